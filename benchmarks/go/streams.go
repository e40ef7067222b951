// The features that move bytes or report failure: errors, io, bufio and pipes.
//
// The loops are written out: Go would not inline a step that was passed in.

package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
)

// split gives each of 4 goroutines its part of size.
func split(steps func(count int)) func(size int) {
	return func(size int) { inParallel(4, func(int) { steps(size / 4) }) }
}

func check(ok bool) {
	if !ok {
		panic("wrong result")
	}
}

// opaque hides a value's origin from the compiler, as a real program's layers
// do: an error is then really made, and an interface's methods are called
// through it.
//
//go:noinline
func opaque[T any](value T) T { return value }

func buried(cause error) error {
	return fmt.Errorf("start: %w", fmt.Errorf("load index: %w", fmt.Errorf("read: %w", cause)))
}

//go:noinline
func failure() error { return errors.New("the queue is full") }

func newError(count int) {
	for range count {
		check(failure() != nil)
	}
}

func wrapError(count int) {
	cause := failure()
	for range count {
		check(fmt.Errorf("submit: %w", cause) != nil)
	}
}

func unwrapError(count int) {
	err := buried(failure())
	for range count {
		check(errors.Unwrap(err) != nil)
	}
}

//go:noinline
func joined(a, b, c error) error { return errors.Join(a, b, c) }

func joinErrors(count int) {
	a, b, c := errors.New("no disk"), errors.New("no network"), errors.New("no time")
	for range count {
		check(joined(a, b, c) != nil)
	}
}

func isSentinel(count int) {
	cause := failure()
	err := buried(cause)
	for range count {
		check(errors.Is(err, cause))
	}
}

func isNotEOF(count int) {
	err := buried(failure())
	for range count {
		check(!errors.Is(err, io.EOF))
	}
}

func findErrno(count int) {
	err := buried(syscall.EPIPE)
	for range count {
		number, _ := errors.AsType[syscall.Errno](err)
		check(number == syscall.EPIPE)
	}
}

// line has 44 bytes, 42 characters and 8 words.
const line = "a naïve café serves seven quick brown fox\n"

func lines(bytes int) string { return strings.Repeat(line, bytes/len(line)+1)[:bytes] }

// An endless gives lines for ever, and has only Read.
type endless struct {
	text   string
	offset int
}

func newEndless() io.Reader { return opaque[io.Reader](&endless{text: lines(1000 * len(line))}) }

func (e *endless) Read(buffer []byte) (int, error) {
	n := copy(buffer, e.text[e.offset:])
	e.offset = (e.offset + n) % len(e.text)
	return n, nil
}

// A counter has only Write. The padding keeps two off one cache line.
type counter struct {
	bytes int
	_     [56]byte
}

func newCounter() io.Writer { return opaque[io.Writer](&counter{}) }

func (c *counter) Write(data []byte) (int, error) {
	c.bytes += len(data)
	return len(data), nil
}

func readAtTheEnd(count int) {
	reader, buffer := opaque[io.Reader](strings.NewReader("")), make([]byte, 24)
	for range count {
		_, err := reader.Read(buffer)
		check(err == io.EOF)
	}
}

func readEach(reader io.Reader, bytes, count int) {
	buffer := make([]byte, bytes)
	for range count {
		n, _ := reader.Read(buffer)
		check(n == bytes)
	}
}

func readHeader(count int) {
	reader, header := bufio.NewReader(newEndless()), make([]byte, 12)
	for range count {
		_, err := io.ReadFull(reader, header)
		check(err == nil)
	}
}

func readAll(bytes int) func(count int) {
	return func(count int) {
		reader := newEndless()
		for range count {
			check(len(value(io.ReadAll(io.LimitReader(reader, int64(bytes))))) == bytes)
		}
	}
}

func copyText(count int) {
	text, buffer := lines(300), new(bytes.Buffer)
	for range count {
		buffer.Reset()
		check(value(io.Copy(buffer, strings.NewReader(text))) == 300)
	}
}

func copyN(bytes int64) func(count int) {
	return func(count int) {
		from, to := newEndless(), newCounter()
		for range count {
			check(value(io.CopyN(to, from, bytes)) == bytes)
		}
	}
}

func copyToNewBuffer(count int) {
	from := newEndless()
	for range count {
		var buffer bytes.Buffer
		value(io.CopyN(&buffer, from, 170_000))
		check(buffer.Len() == 170_000)
	}
}

func readThreeParts(count int) {
	text, to := lines(70), newCounter()
	for range count {
		all := io.MultiReader(strings.NewReader("head"), strings.NewReader(text), strings.NewReader("tail"))
		check(value(io.Copy(to, all)) == 78)
	}
}

func teeToTwo(count int) {
	readEach(io.TeeReader(newEndless(), io.MultiWriter(newCounter(), newCounter())), 200, count)
}

func readSection(count int) {
	section := opaque(io.NewSectionReader(strings.NewReader(lines(9000)), 50, 8000))
	buffer, offset := make([]byte, 60), int64(0)
	for range count {
		offset = (offset + 61) % 7000
		n, _ := section.ReadAt(buffer, offset)
		check(n == len(buffer))
	}
}

func queueInBuffer(count int) {
	buffer, room := bytes.NewBufferString(lines(500)), make([]byte, len(line))
	for range count {
		buffer.WriteString(line)
		n, _ := buffer.Read(room)
		check(n == len(room))
	}
}

func readByte(count int) {
	reader := bufio.NewReader(newEndless())
	for range count {
		b, _ := reader.ReadByte()
		check(b != 0)
	}
}

func readRune(count int) {
	reader := bufio.NewReader(newEndless())
	for range count {
		r, _, _ := reader.ReadRune()
		check(r != 0 && r < 0x100)
	}
}

func readString(count int) {
	reader := bufio.NewReader(newEndless())
	for range count {
		text, _ := reader.ReadString('\n')
		check(len(text) == len(line))
	}
}

func scanFields(data []byte, _ bool) (advance int, token []byte, err error) {
	end := bytes.IndexByte(data, ' ')
	if end < 0 {
		return 0, nil, nil
	}
	return end + 1, data[:end], nil
}

func scan(split bufio.SplitFunc) func(count int) {
	return func(count int) {
		scanner := bufio.NewScanner(newEndless())
		scanner.Split(split)
		for range count {
			check(scanner.Scan() && len(scanner.Bytes()) > 0)
		}
	}
}

func scanShortText(count int) {
	text := lines(3 * len(line))
	for range count {
		found := 0
		for scanner := bufio.NewScanner(strings.NewReader(text)); scanner.Scan(); {
			found++
		}
		check(found == 3)
	}
}

func writeByte(count int) {
	writer := bufio.NewWriter(newCounter())
	for range count {
		check(writer.WriteByte('x') == nil)
	}
}

func writeString(count int) {
	writer, text := bufio.NewWriter(newCounter()), lines(27)
	for range count {
		_, err := writer.WriteString(text)
		check(err == nil)
	}
}

// throughPipe sends size writes of that many bytes to a reader whose buffer
// holds 20,000.
func throughPipe[R io.Reader, W io.WriteCloser](makePipe func() (R, W), bytes int) func(size int) {
	return func(size int) {
		reader, writer := makePipe()
		go func() {
			defer writer.Close()
			message := []byte(lines(bytes))
			for range size {
				checkEqual(value(writer.Write(message)), bytes)
			}
		}()
		buffer, total := make([]byte, 20_000), 0
		for n := 1; n > 0; total += n {
			n, _ = reader.Read(buffer)
		}
		checkEqual(total, size*bytes)
	}
}

var streams = map[string]func(size int){
	"error-new":    split(newError),
	"error-wrap":   split(wrapError),
	"error-unwrap": split(unwrapError),
	"error-join":   split(joinErrors),
	"error-is":     split(isSentinel),
	"error-is-not": split(isNotEOF),
	"error-errno":  split(findErrno),

	"io-eof":            split(readAtTheEnd),
	"io-read":           split(func(count int) { readEach(newEndless(), 40, count) }),
	"io-read-full":      split(readHeader),
	"io-read-all-small": split(readAll(700)),
	"io-read-all-large": split(readAll(1_300_000)),
	"io-copy-text":      split(copyText),
	"io-copy-small":     split(copyN(450)),
	"io-copy-large":     split(copyN(900_000)),
	"io-copy-buffer":    split(copyToNewBuffer),
	"io-multi-reader":   split(readThreeParts),
	"io-tee":            split(teeToTwo),
	"io-section":        split(readSection),
	"io-buffer":         split(queueInBuffer),

	"bufio-read-byte":    split(readByte),
	"bufio-read-rune":    split(readRune),
	"bufio-read-string":  split(readString),
	"bufio-scan-lines":   split(scan(bufio.ScanLines)),
	"bufio-scan-words":   split(scan(bufio.ScanWords)),
	"bufio-scan-own":     split(scan(scanFields)),
	"bufio-scan-short":   split(scanShortText),
	"bufio-write-byte":   split(writeByte),
	"bufio-write-string": split(writeString),

	"pipe-io-small":  throughPipe(io.Pipe, 90),
	"pipe-io-large":  throughPipe(io.Pipe, 50_000),
	"pipe-net-small": throughPipe(net.Pipe, 90),
	"pipe-net-large": throughPipe(net.Pipe, 50_000),
}
