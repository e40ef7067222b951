package main

import (
	"bytes"
	"fmt"
	"io"
	"strings"
)

// WriteAt records the offset too.
func (s *sink) WriteAt(data []byte, offset int64) (int, error) {
	s.written += fmt.Sprint(offset, ":")
	return s.Write(data)
}

type ioObjects struct {
	text         *strings.Reader
	section      *io.SectionReader
	offsetWriter *io.OffsetWriter
	readers      [3]io.Reader
}

func (o *ioObjects) initIO() {
	for slot := range o.readers {
		o.readers[slot] = io.MultiReader()
	}
}

type seekingReader interface {
	io.ReadSeeker
	io.ReaderAt
}

func (s *step) seekingReader() seekingReader {
	if s.word() == "text" {
		return s.text
	}
	return s.section
}

func init() {
	define(map[string]operation{
		"text_new": func(s *step) string {
			s.text = strings.NewReader(string(s.bytes()))
			offset := int64(s.int())
			s.section = io.NewSectionReader(s.text, offset, int64(s.int()))
			s.offsetWriter = io.NewOffsetWriter(&s.sink, offset)
			return fmt.Sprint(s.section.Size())
		},
		"seeker_read": func(s *step) string { return s.readFrom(s.seekingReader().Read) },
		"seeker_read_at": func(s *step) string {
			reader := s.seekingReader()
			return s.readFrom(func(buffer []byte) (int, error) { return reader.ReadAt(buffer, int64(s.int())) })
		},
		"seeker_seek": func(s *step) string {
			seeker := map[string]io.Seeker{"text": s.text, "section": s.section, "offset": s.offsetWriter}[s.word()]
			position, err := seeker.Seek(int64(s.int()), s.int())
			return fmt.Sprint(position, " ", showError(err))
		},
		"seeker_copy": writing(func(s *step) string {
			n, err := io.CopyBuffer(&s.sink, s.seekingReader(), make([]byte, s.int()))
			return showCount(int(n), err)
		}),
		"offset_write": writing(func(s *step) string { return showCount(io.WriteString(s.offsetWriter, string(s.bytes()))) }),
		"offset_write_at": writing(func(s *step) string {
			return showCount(s.offsetWriter.WriteAt(s.bytes(), int64(s.int())))
		}),

		"multi_text": func(s *step) string {
			slot := s.int()
			s.readers[slot] = strings.NewReader(string(s.bytes()))
			return done
		},
		"multi_join": func(s *step) string {
			slot, first, second := s.int(), s.int(), s.int()
			s.readers[slot] = io.MultiReader(s.readers[first], s.readers[second])
			return done
		},
		"multi_read": func(s *step) string { return s.readFrom(s.readers[s.int()].Read) },
		"multi_copy": func(s *step) string {
			var copied bytes.Buffer
			// By Read: Go's WriteTo can panic when two MultiReaders share a third.
			_, err := copied.ReadFrom(s.readers[s.int()])
			return showBytes(copied.Bytes(), err)
		},
	})
}
