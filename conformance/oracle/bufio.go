package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"slices"
)

type chunk struct {
	data []byte
	err  error
}

// A source gives what it was fed, at most a chunk at a time, and else EOF.
type source struct {
	chunks []chunk
	failed bool // A chunk has come with an error.
}

func (s *source) Read(buffer []byte) (int, error) {
	if len(s.chunks) == 0 {
		return 0, io.EOF
	}
	first := &s.chunks[0]
	n := copy(buffer, first.data)
	if first.data = first.data[n:]; len(first.data) > 0 {
		return n, nil
	}
	s.chunks, s.failed = s.chunks[1:], s.failed || first.err != nil
	return n, first.err
}

// A sink records each write. A limit, and its error, apply to the next only.
type sink struct {
	written string
	limit   int
	err     error
}

func (s *sink) Write(data []byte) (int, error) {
	if s.limit > 0 {
		data = data[:min(len(data), s.limit)]
	}
	err := s.err
	*s = sink{written: s.written + fmt.Sprintf("x%x,", data)}
	return len(data), err
}

type bufioObjects struct {
	source source
	sink   sink
	reader *bufio.Reader
	writer *bufio.Writer
}

func (o *bufioObjects) initBufio() {
	o.reader = bufio.NewReaderSize(&o.source, 16)
	o.writer = bufio.NewWriterSize(&o.sink, 8)
}

func scan(s *step) (text string) {
	scanner := bufio.NewScanner(&s.source)
	scanner.Split(map[string]bufio.SplitFunc{
		"lines": bufio.ScanLines, "words": bufio.ScanWords,
		"runes": bufio.ScanRunes, "bytes": bufio.ScanBytes,
	}[s.word()])
	scanner.Buffer(make([]byte, s.int()), s.int())
	for scanner.Scan() {
		text += fmt.Sprintf("x%x,", scanner.Bytes())
	}
	return text + showError(scanner.Err())
}

// Discard alone reads on past an error that it has yet to report, and gort's
// does not. Peek reports that error first.
func discard(s *step) string {
	n := s.int()
	if n > 0 {
		if _, err := s.reader.Peek(1); err != nil {
			return showCount(0, err)
		}
	}
	return showCount(s.reader.Discard(n))
}

// Go's WriteTo also reads past an error that comes with bytes. Where there may be
// one, this goes by Read, which does not.
func writeTo(s *step) string {
	var copied bytes.Buffer
	var err error
	if slices.ContainsFunc(s.source.chunks, func(c chunk) bool { return c.err != nil }) || s.source.failed {
		_, err = copied.ReadFrom(struct{ io.Reader }{s.reader})
		s.reader.Peek(0) // Like WriteTo, it forbids an UnreadByte.
	} else {
		_, err = s.reader.WriteTo(struct{ io.Writer }{&copied})
	}
	return showBytes(copied.Bytes(), err)
}

func reading(read operation) operation {
	return func(s *step) string { return fmt.Sprint(read(s), " ", s.reader.Buffered()) }
}

func writing(write operation) operation {
	return func(s *step) string {
		s.sink.written = ""
		result := write(s)
		return fmt.Sprint(result, " ", s.sink.written, s.writer.Buffered())
	}
}

func init() {
	define(map[string]operation{
		"feed": func(s *step) string {
			s.source.chunks = append(s.source.chunks, chunk{s.bytes(), s.failure()})
			return done
		},
		"scan": scan,
		"read_full": func(s *step) string {
			return s.readFrom(func(buffer []byte) (int, error) { return io.ReadFull(&s.source, buffer) })
		},
		"copy_n": func(s *step) string {
			var copied bytes.Buffer
			_, err := io.CopyN(&copied, &s.source, int64(s.int()))
			return showBytes(copied.Bytes(), err)
		},

		"reader_read":        reading(func(s *step) string { return s.readFrom(s.reader.Read) }),
		"reader_peek":        reading(func(s *step) string { return showBytes(s.reader.Peek(s.int())) }),
		"reader_discard":     reading(discard),
		"reader_string":      reading(func(s *step) string { return showBytes(s.reader.ReadBytes('\n')) }),
		"reader_slice":       reading(func(s *step) string { return showBytes(s.reader.ReadSlice('\n')) }),
		"reader_unread_byte": reading(func(s *step) string { return showError(s.reader.UnreadByte()) }),
		"reader_unread_rune": reading(func(s *step) string { return showError(s.reader.UnreadRune()) }),
		"reader_write_to":    reading(writeTo),
		"reader_byte": reading(func(s *step) string {
			b, err := s.reader.ReadByte()
			return showCount(int(b), err)
		}),
		"reader_rune": reading(func(s *step) string {
			r, size, err := s.reader.ReadRune()
			return fmt.Sprint(r, " ", showCount(size, err))
		}),
		"reader_line": reading(func(s *step) string {
			line, isPrefix, err := s.reader.ReadLine()
			return fmt.Sprint(isPrefix, " ", showBytes(line, err))
		}),

		"sink_limit":   func(s *step) string { s.sink.limit, s.sink.err = s.int(), s.failure(); return done },
		"writer_write": writing(func(s *step) string { return showCount(s.writer.Write(s.bytes())) }),
		"writer_rune":  writing(func(s *step) string { return showCount(s.writer.WriteRune(rune(s.int()))) }),
		"writer_flush": writing(func(s *step) string { return showError(s.writer.Flush()) }),
		"writer_read_from": writing(func(s *step) string {
			n, err := s.writer.ReadFrom(&s.source)
			return showCount(int(n), err)
		}),
		"writer_reset": writing(func(s *step) string { s.writer.Reset(&s.sink); return done }),
	})
}
