// A server and a client of the multiplexer.
//
//	mux serve ADDRESS    Serves until SIGINT or SIGTERM.
//	mux try ADDRESS      Tries each service, and the last waits for that signal.
//
// A stream's first line names its service.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"gort/examples/ports/mux/mux"
)

func config(server bool) mux.Config {
	return mux.Config{Server: server, KeepAlive: 20 * time.Millisecond, Timeout: 30 * time.Second}
}

func serveStream(ctx context.Context, session *mux.Session, stream net.Conn) error {
	stream.SetDeadline(time.Now().Add(time.Minute))
	in := bufio.NewReader(stream)
	service, err := in.ReadString('\n')
	if err != nil {
		return fmt.Errorf("service: %w", err)
	}
	switch service {
	case "echo\n":
		_, err = io.Copy(stream, in)
		return err
	case "wait\n": // Reads no more.
		if _, err := io.WriteString(stream, "waiting\n"); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-session.Done():
		}
		_, err = io.WriteString(stream, "shutting down\n")
		return err
	}
	return errors.New("no such service")
}

// serveSession lets the streams that have begun finish when ctx is done.
func serveSession(ctx context.Context, conn net.Conn, served *atomic.Int64) {
	session := mux.Start(conn, config(true))
	defer session.Close()
	var streams sync.WaitGroup
	defer streams.Wait()
	for {
		stream, err := session.Accept(ctx)
		if err != nil {
			return
		}
		served.Add(1)
		streams.Go(func() {
			if err := serveStream(ctx, session, stream); err != nil {
				fmt.Println("stream failed:", err)
			}
			stream.Close()
		})
	}
}

func serve(address string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	fmt.Println("listening on", listener.Addr())
	var served atomic.Int64
	var sessions sync.WaitGroup
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			break
		}
		if err != nil {
			fmt.Println(err)
			time.Sleep(100 * time.Millisecond)
			continue
		}
		sessions.Go(func() { serveSession(ctx, conn, &served) })
	}
	sessions.Wait()
	fmt.Printf("%v; served %d streams\n", context.Cause(ctx), served.Load())
	return nil
}

func call(session *mux.Session, service string, use func(*mux.Stream) error) error {
	stream, err := session.Open(context.Background())
	if err != nil {
		return fmt.Errorf("%s: %w", service, err)
	}
	defer stream.Close()
	if _, err = io.WriteString(stream, service+"\n"); err == nil {
		err = use(stream)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", service, err)
	}
	return nil
}

func echo(stream *mux.Stream, text string) error {
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		if _, err := io.WriteString(stream, text); err == nil {
			stream.CloseWrite()
		}
	})
	answer, err := io.ReadAll(stream)
	if err == nil && string(answer) != text {
		return errors.New("wrong answer")
	}
	return err
}

// echoMany has more streams than may be open, each larger than the window.
func echoMany(session *mux.Session) error {
	errs := make([]error, 2*mux.MaxStreams)
	var calls sync.WaitGroup
	for i := range errs {
		calls.Go(func() {
			var text strings.Builder
			for word := 0; text.Len() < 2*mux.Window; word++ {
				fmt.Fprint(&text, word*(i+1), " ")
			}
			errs[i] = call(session, "echo", func(s *mux.Stream) error { return echo(s, text.String()) })
		})
	}
	calls.Wait()
	return errors.Join(errs...)
}

// stall fills a stream that nobody reads, which must hold up no other.
func stall(session *mux.Session, stream *mux.Stream) error {
	if _, err := stream.Write(make([]byte, mux.Window-len("wait\n"))); err != nil {
		return err
	}
	stream.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
	n, err := io.WriteString(stream, "more")
	fmt.Printf("wrote %d bytes past the window: %v\n", n, err)
	if err := echoMany(session); err != nil {
		return err
	}
	fmt.Println("echoed")
	lines := bufio.NewScanner(stream)
	for lines.Scan() {
		fmt.Println("server:", lines.Text())
	}
	return lines.Err()
}

func try(address string) error {
	conn, err := net.DialTimeout("tcp", address, 30*time.Second)
	if err != nil {
		return err
	}
	session := mux.Start(conn, config(false))
	defer session.Close()
	err = call(session, "absent", func(s *mux.Stream) error {
		if _, err := io.Copy(io.Discard, s); err != nil {
			return err
		}
		_, err := io.WriteString(s, "hello?")
		return err
	})
	if !errors.Is(err, mux.ErrReset) {
		return errors.Join(errors.New("a closed stream was not reset"), err)
	}
	fmt.Println(err)
	if err := call(session, "wait", func(s *mux.Stream) error { return stall(session, s) }); err != nil {
		return err
	}
	<-session.Done()
	fmt.Println(session.Err())
	return nil
}

func main() {
	if len(os.Args) != 3 || (os.Args[1] != "serve" && os.Args[1] != "try") {
		fmt.Fprintln(os.Stderr, "usage: mux serve|try ADDRESS")
		os.Exit(2)
	}
	run := try
	if os.Args[1] == "serve" {
		run = serve
	}
	if err := run(os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, "mux:", err)
		os.Exit(1)
	}
}
