// Command jobs runs programs for clients that prove who they are by mutual TLS.
// ../cpp is its port to gort.
//
//	jobs serve CONFIG   Serves until SIGINT or SIGTERM.
//	jobs send CONFIG    Sends the commands on standard input, and prints the replies.
//
// A configuration has a setting on each line. Paths start from its directory,
// where jobs also run. A client needs only the first four:
//
//	address HOST:PORT
//	cert FILE
//	key FILE
//	ca FILE             The authority that signed the other side's certificate.
//	journal FILE        Job N's output goes to FILE.N.
//	workers COUNT       How many jobs run at once.
//	program NAME FILE   One for each program that clients may run.
//
// The commands:
//
//	run SECONDS NAME ARG...   Queues a job, which is killed after running that long.
//	watch N                   Prints job N's output as it comes, and then its result.
//	list                      Prints every job's state.
//
// In both, quotes keep spaces in a word, and a line that starts with # is
// skipped. A job is on the disk before it is acknowledged. One that a shutdown
// or a crash interrupts runs again at the next start.
package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

const maxLine = 64 << 10

var errShutdown = errors.New("shutting down")

// split returns the words of a line, and none for a comment.
func split(line string) ([]string, error) {
	line = strings.Trim(strings.TrimPrefix(line, "\uFEFF"), " \t\r\n")
	if strings.ContainsFunc(line, func(c rune) bool { return c < ' ' && c != '\t' }) {
		return nil, errors.New("control character: use UTF-8, with LF or CRLF")
	}
	if strings.HasPrefix(line, "#") {
		return nil, nil
	}
	var words []string
	var quote byte
	inWord := false
	for _, c := range []byte(line) {
		if quote == 0 && (c == ' ' || c == '\t') {
			inWord = false
			continue
		}
		if !inWord {
			words, inWord = append(words, ""), true
		}
		switch {
		case c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		default:
			words[len(words)-1] += string([]byte{c})
		}
	}
	if quote != 0 {
		return nil, errors.New("unclosed quote")
	}
	return words, nil
}

// number returns 0 unless the word is a number from 1 to limit.
func number(word string, limit int) int {
	if n, err := strconv.Atoi(word); err == nil && n > 0 && n <= limit {
		return n
	}
	return 0
}

var settingNames = []string{"address", "cert", "key", "ca", "journal", "workers"}

type config struct {
	settings map[string]string
	programs map[string]string
	tls      *tls.Config
}

func (c *config) set(line string) error {
	words, err := split(line)
	if err != nil || len(words) == 0 {
		return err
	}
	table := c.settings
	if words[0] == "program" {
		if len(words) != 3 {
			return errors.New("usage: program NAME FILE")
		}
		table, words = c.programs, words[1:]
		if words[1], err = exec.LookPath(words[1]); err != nil {
			return err
		}
	} else if !slices.Contains(settingNames, words[0]) {
		return fmt.Errorf("unknown setting '%s'", words[0])
	} else if len(words) != 2 {
		return fmt.Errorf("usage: %s VALUE", words[0])
	}
	if _, ok := table[words[0]]; ok {
		return fmt.Errorf("%s is set twice", words[0])
	}
	table[words[0]] = words[1]
	return nil
}

// loadConfig also enters the file's directory.
func loadConfig(path string, required []string) (*config, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if err := os.Chdir(filepath.Dir(path)); err != nil {
		return nil, err
	}
	c := &config{settings: map[string]string{}, programs: map[string]string{}}
	for i, line := range strings.Split(string(text), "\n") {
		if err := c.set(line); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, i+1, err)
		}
	}
	for _, name := range required {
		if c.settings[name] == "" {
			return nil, fmt.Errorf("%s: %s is not set", path, name)
		}
	}
	cert, err := tls.LoadX509KeyPair(c.settings["cert"], c.settings["key"])
	if err != nil {
		return nil, err
	}
	pem, err := os.ReadFile(c.settings["ca"])
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s: no certificate", c.settings["ca"])
	}
	c.tls = &tls.Config{
		Certificates: []tls.Certificate{cert},
		RootCAs:      pool,
		ClientCAs:    pool,
		ClientAuth:   tls.RequireAndVerifyClientCert,
	}
	return c, nil
}

// A journal has a line for each event: "job N COMMAND" or "end N RESULT".
type journal struct {
	mu   sync.Mutex
	file *os.File
	err  error // After a failure the file may end in half a record, so no more can follow.
}

// open passes each record to replay, and cuts off a last one that a crash tore.
func (j *journal) open(path string, replay func(record string) bool) (err error) {
	if j.file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
		return err
	}
	if err := syscall.Flock(int(j.file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return fmt.Errorf("%s is in use: %w", path, err)
	}
	records := bufio.NewReader(j.file)
	for line, size := 1, 0; ; line++ {
		record, err := records.ReadString('\n')
		if err != nil && err != io.EOF {
			return err
		}
		kind := record[:min(4, len(record))]
		if err == io.EOF && (strings.HasPrefix("job ", kind) || strings.HasPrefix("end ", kind)) {
			if err := j.file.Truncate(int64(size)); err != nil {
				return err
			}
			break
		}
		if err == io.EOF || !replay(strings.TrimSuffix(record, "\n")) {
			return fmt.Errorf("%s:%d: not a journal's record", path, line)
		}
		size += len(record)
	}
	// A new file's name has to reach the disk too.
	directory, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer directory.Close()
	return directory.Sync()
}

func (j *journal) add(kind string, id int, text string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.err == nil {
		_, j.err = fmt.Fprintf(j.file, "%s %d %s\n", kind, id, text)
	}
	if j.err == nil {
		j.err = j.file.Sync()
	}
	return j.err
}

type job struct {
	id    int
	words []string // "run", the seconds, the program and its arguments.

	// The server's mutex guards the rest.
	state  string // "queued", "running" or the result.
	ended  bool
	writes int // Counts the additions to its output.
}

func isRun(words []string) bool {
	return len(words) >= 3 && words[0] == "run" && number(words[1], 1_000_000) > 0
}

type server struct {
	ctx        context.Context
	config     *config
	journal    journal
	submitting sync.Mutex // Keeps the jobs in the journal's order.

	mu      sync.Mutex
	changed *sync.Cond
	jobs    []*job
	taken   int // No job before this one is queued.
}

// update makes a change, and wakes all who wait for one.
func (s *server) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

// await waits until ready, which runs under the mutex, returns true.
func (s *server) await(ready func() bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.ctx.Err() == nil {
		if ready() {
			return nil
		}
		s.changed.Wait()
	}
	return errShutdown
}

func (s *server) outputPath(id int) string {
	return fmt.Sprintf("%s.%d", s.config.settings["journal"], id)
}

func (s *server) replay(record string) bool {
	parts := strings.SplitN(record, " ", 3)
	if len(parts) != 3 {
		return false
	}
	if id := number(parts[1], len(s.jobs)); parts[0] == "end" && id > 0 {
		s.jobs[id-1].state, s.jobs[id-1].ended = parts[2], true
		return true
	}
	id := len(s.jobs) + 1
	words, err := split(parts[2])
	if parts[0] != "job" || number(parts[1], id) != id || err != nil || !isRun(words) {
		return false
	}
	s.jobs = append(s.jobs, &job{id: id, words: words, state: "queued"})
	return true
}

// output adds to a job's file, and tells those who watch it.
type output struct {
	server *server
	job    *job
	file   *os.File
}

func (o output) Write(data []byte) (int, error) {
	defer o.server.update(func() { o.job.writes++ })
	return o.file.Write(data)
}

func (s *server) execute(j *job) error {
	// The configuration may have changed since the job was queued.
	program, ok := s.config.programs[j.words[2]]
	if !ok {
		return errors.New("program no longer allowed")
	}
	file, err := os.OpenFile(s.outputPath(j.id), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(s.ctx, time.Duration(number(j.words[1], 1_000_000))*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, j.words[3:]...)
	cmd.Stdout = output{s, j, file}
	cmd.Stderr = cmd.Stdout
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 2 * time.Second
	if err = cmd.Run(); err != nil && ctx.Err() == context.DeadlineExceeded {
		err = errors.New("timed out")
	}
	if closeErr := file.Close(); err == nil {
		return closeErr
	}
	return err
}

func (s *server) work() {
	var j *job
	take := func() bool {
		for s.taken < len(s.jobs) {
			j = s.jobs[s.taken]
			s.taken++
			if !j.ended {
				j.state = "running"
				return true
			}
		}
		return false
	}
	for s.await(take) == nil {
		result := "succeeded"
		if err := s.execute(j); err != nil && s.ctx.Err() != nil {
			return // Without an end record, it runs again.
		} else if err != nil {
			result = err.Error()
		}
		if err := s.journal.add("end", j.id, result); err != nil {
			fmt.Fprintf(os.Stderr, "job %d will run again: %v\n", j.id, err)
		}
		s.update(func() { j.state, j.ended = result, true })
	}
}

func (s *server) submit(line string, words []string, out *bufio.Writer) error {
	if _, ok := s.config.programs[words[2]]; !ok {
		return fmt.Errorf("program '%s' is not in the configuration", words[2])
	}
	s.submitting.Lock()
	defer s.submitting.Unlock()
	id := len(s.jobs) + 1
	if err := os.WriteFile(s.outputPath(id), nil, 0o600); err != nil {
		return err
	}
	if err := s.journal.add("job", id, strings.TrimRight(line, "\r\n")); err != nil {
		return err
	}
	s.update(func() { s.jobs = append(s.jobs, &job{id: id, words: words, state: "queued"}) })
	_, err := fmt.Fprintf(out, "queued %d\n", id)
	return err
}

// follower reads a job's output, and at its end waits for more until the job ends.
type follower struct {
	output
	out *bufio.Writer // Flushed before each wait.
}

func (f follower) Read(buffer []byte) (int, error) {
	for seen, ended := -1, false; ; {
		if n, err := f.file.Read(buffer); err != io.EOF || ended {
			return n, err
		}
		if err := f.out.Flush(); err != nil {
			return 0, err
		}
		err := f.server.await(func() bool {
			grew := f.job.writes != seen
			seen, ended = f.job.writes, f.job.ended
			return grew || ended
		})
		if err != nil {
			return 0, err
		}
	}
}

func (s *server) watch(j *job, out *bufio.Writer) error {
	file, err := os.Open(s.outputPath(j.id))
	if err != nil {
		return err
	}
	defer file.Close()
	lines := bufio.NewReader(follower{output{s, j, file}, out})
	for {
		line, _, err := lines.ReadLine()
		if err == io.EOF {
			_, err = fmt.Fprintf(out, "job %d: %s\n", j.id, j.state)
			return err
		}
		if err == nil {
			_, err = fmt.Fprintf(out, "| %s\n", line)
		}
		if err != nil {
			return err
		}
	}
}

func (s *server) obey(line string, out *bufio.Writer) error {
	words, err := split(line)
	switch {
	case err != nil || len(words) == 0:
		return err
	case isRun(words):
		return s.submit(line, words, out)
	case words[0] == "watch" && len(words) == 2:
		s.mu.Lock()
		jobs := s.jobs
		s.mu.Unlock()
		if id := number(words[1], len(jobs)); id > 0 {
			return s.watch(jobs[id-1], out)
		}
		return fmt.Errorf("no job %s", words[1])
	case words[0] == "list" && len(words) == 1:
		var text strings.Builder
		s.mu.Lock()
		for _, j := range s.jobs {
			fmt.Fprintf(&text, "job %d: %s\n", j.id, j.state)
		}
		s.mu.Unlock()
		_, err = out.WriteString(text.String())
		return err
	}
	return errors.New("usage: run SECONDS NAME ARG... | watch N | list")
}

func (s *server) converse(conn *tls.Conn) error {
	defer conn.Close()
	ctx, cancel := context.WithTimeout(s.ctx, 10*time.Second)
	defer cancel()
	if err := conn.HandshakeContext(ctx); err != nil {
		return err
	}
	stop := context.AfterFunc(s.ctx, func() {
		conn.SetReadDeadline(time.Now())
		conn.SetWriteDeadline(time.Now().Add(5 * time.Second))
	})
	defer stop()
	in, out := bufio.NewReaderSize(conn, maxLine), bufio.NewWriter(conn)
	fmt.Fprintf(out, "hello %s\n", conn.ConnectionState().PeerCertificates[0].Subject.CommonName)
	for n := 1; out.Flush() == nil && s.ctx.Err() == nil; n++ {
		line, err := in.ReadSlice('\n')
		tooLong := err == bufio.ErrBufferFull
		for err == bufio.ErrBufferFull {
			_, err = in.ReadSlice('\n')
		}
		if err != nil { // A line without its end may have been cut short, so it is not obeyed.
			if err == io.EOF && len(line) == 0 {
				out.WriteString("bye\n")
			}
			break
		}
		if err = errors.New("longer than 64 KiB"); !tooLong {
			err = s.obey(string(line), out)
		}
		if err != nil {
			fmt.Fprintf(out, "error: line %d: %v\n", n, err)
		}
	}
	return out.Flush()
}

func serve(c *config) error {
	workers := number(c.settings["workers"], 1000)
	if workers == 0 {
		return errors.New("workers must be from 1 to 1000")
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	s := &server{ctx: ctx, config: c}
	s.changed = sync.NewCond(&s.mu)
	if err := s.journal.open(c.settings["journal"], s.replay); err != nil {
		return err
	}
	listener, err := tls.Listen("tcp", c.settings["address"], c.tls)
	if err != nil {
		return err
	}
	fmt.Println("listening on", listener.Addr())
	var group sync.WaitGroup
	for range workers {
		group.Go(s.work)
	}
	group.Go(func() {
		<-ctx.Done()
		s.update(func() {})
		listener.Close()
	})
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // Descriptors may have run out.
			continue
		}
		group.Go(func() {
			if err := s.converse(conn.(*tls.Conn)); err != nil {
				fmt.Fprintln(os.Stderr, "client:", err)
			}
		})
	}
	group.Wait()
	fmt.Println(context.Cause(ctx))
	return errors.Join(s.journal.err, s.journal.file.Close())
}

func send(c *config) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	conn, err := (&tls.Dialer{Config: c.tls}).DialContext(ctx, "tcp", c.settings["address"])
	if err != nil {
		return err
	}
	defer conn.Close()
	failure := errors.New("the server hung up")
	refused := false
	replies := bufio.NewScanner(conn)
	for replies.Scan() {
		reply := replies.Text()
		if _, err := fmt.Println(reply); err != nil {
			return err
		}
		refused = refused || strings.HasPrefix(reply, "error: ")
		if strings.HasPrefix(reply, "hello ") {
			go func() {
				// The input's last line may lack its end.
				if _, err := io.Copy(conn, io.MultiReader(os.Stdin, strings.NewReader("\n"))); err != nil {
					fmt.Fprintln(os.Stderr, "sending:", err)
					conn.Close()
				}
				conn.(*tls.Conn).CloseWrite()
			}()
		} else if reply == "bye" && refused {
			failure = errors.New("a command was refused")
		} else if reply == "bye" {
			failure = nil
		}
	}
	if err := replies.Err(); err != nil {
		return err
	}
	return failure
}

func main() {
	if len(os.Args) != 3 || (os.Args[1] != "serve" && os.Args[1] != "send") {
		fmt.Fprintln(os.Stderr, "usage: jobs serve|send CONFIG")
		os.Exit(2)
	}
	run, required := serve, settingNames
	if os.Args[1] == "send" {
		run, required = send, settingNames[:4]
	}
	c, err := loadConfig(os.Args[2], required)
	if err == nil {
		err = run(c)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "jobs:", err)
		os.Exit(1)
	}
}
