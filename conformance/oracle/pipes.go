package main

import (
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"time"
)

type pipeObjects struct {
	pipeReader *io.PipeReader
	pipeWriter *io.PipeWriter
	conns      [2]net.Conn
}

func (o *pipeObjects) initPipes() {
	o.pipeReader, o.pipeWriter = io.Pipe()
	o.conns[0], o.conns[1] = net.Pipe()
}

func (s *step) bytes() []byte { return must(hex.DecodeString(s.word()[1:])) }

func showBytes(data []byte, err error) string { return fmt.Sprintf("x%x %s", data, showError(err)) }
func showCount(n int, err error) string       { return fmt.Sprint(n, " ", showError(err)) }

func (s *step) readFrom(read func([]byte) (int, error)) string {
	buffer := make([]byte, s.int())
	n, err := read(buffer)
	return showBytes(buffer[:n], err)
}

func setDeadline(s *step) string {
	conn := s.conns[s.int()]
	set := map[string]func(time.Time) error{
		"read": conn.SetReadDeadline, "write": conn.SetWriteDeadline, "both": conn.SetDeadline,
	}[s.word()]
	return showError(set(map[string]time.Time{
		"past": s.origin.Add(-time.Second), "far": s.origin.Add(deadlineUnit),
	}[s.word()]))
}

func init() {
	define(map[string]operation{
		"pipe_read":         func(s *step) string { return s.readFrom(s.pipeReader.Read) },
		"pipe_write":        func(s *step) string { return showCount(s.pipeWriter.Write(s.bytes())) },
		"pipe_close_reader": func(s *step) string { return showError(s.pipeReader.CloseWithError(s.failure())) },
		"pipe_close_writer": func(s *step) string { return showError(s.pipeWriter.CloseWithError(s.failure())) },
		"conn_read":         func(s *step) string { return s.readFrom(s.conns[s.int()].Read) },
		"conn_write":        func(s *step) string { return showCount(s.conns[s.int()].Write(s.bytes())) },
		"conn_close":        func(s *step) string { return showError(s.conns[s.int()].Close()) },
		"conn_deadline":     setDeadline,
	})
}
