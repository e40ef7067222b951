// Package mux carries many streams over one connection.
//
// A frame is three big-endian 32-bit words: its kind, its stream and a value.
// Only data has a body. A sender may have Window bytes unread on each stream, so
// the receiving loop never waits for the application, and one slow stream delays
// no other.
package mux

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

const (
	Window     = 64 << 10
	MaxStreams = 64 // That each side may have open.
	maxBody    = 16 << 10
)

var (
	ErrProtocol = errors.New("mux: protocol error")
	ErrReset    = errors.New("mux: stream closed by peer")
	ErrGoodbye  = errors.New("mux: session closed by peer")
)

type kind uint32

const (
	frameOpen   kind = iota
	frameData        // The value is the body's size.
	frameCredit      // The value is how many more bytes may be sent.
	frameEOF
	frameClose // A side's last frame on a stream.
	framePing
	framePong
	frameGoodbye // A side's last frame of all.
)

// Config sets up a session. Exactly one of the two sides is the server.
type Config struct {
	Server    bool
	KeepAlive time.Duration // How often to ping.
	Timeout   time.Duration // How long the peer may be silent, or not read.
}

// A Session is one side of a connection. It must be closed.
type Session struct {
	conn     net.Conn
	config   Config
	incoming chan *Stream
	slots    chan struct{} // Has a value for each stream that this side opened.
	queued   chan struct{}
	done     chan struct{}
	finished chan struct{}

	mu      sync.Mutex // Guards the rest. A stream's lock comes first.
	streams map[uint32]*Stream
	opened  uint32
	queue   []byte
	err     error
}

// Start takes over conn.
func Start(conn net.Conn, config Config) *Session {
	s := &Session{
		conn:     conn,
		config:   config,
		incoming: make(chan *Stream, MaxStreams),
		slots:    make(chan struct{}, MaxStreams),
		queued:   make(chan struct{}, 1),
		done:     make(chan struct{}),
		finished: make(chan struct{}),
		streams:  map[uint32]*Stream{},
	}
	go s.run()
	return s
}

// Open makes a stream. It waits while MaxStreams are open.
func (s *Session) Open(ctx context.Context) (*Stream, error) {
	select {
	case s.slots <- struct{}{}:
	case <-s.done:
		return nil, s.Err()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return nil, s.err
	}
	id := s.opened * 2
	if s.config.Server {
		id++
	}
	s.opened++
	s.streams[id] = newStream(s, id)
	s.enqueue(frameOpen, id, 0, nil)
	return s.streams[id], nil
}

// Accept waits for a stream that the peer has opened.
func (s *Session) Accept(ctx context.Context) (*Stream, error) {
	select {
	case stream, ok := <-s.incoming:
		if !ok {
			return nil, s.Err()
		}
		return stream, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Close ends all streams, and waits until the peer has what was written.
func (s *Session) Close() {
	s.fail(net.ErrClosed)
	<-s.finished
}

// Done is closed when the session ends.
func (s *Session) Done() <-chan struct{} { return s.done }

// Err says why the session has ended, or is nil.
func (s *Session) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

func (s *Session) run() {
	var sender sync.WaitGroup
	sender.Go(func() {
		if err := s.sendLoop(); err != nil {
			s.fail(fmt.Errorf("mux: send: %w", err))
			s.conn.Close()
		}
	})
	s.fail(s.receiveLoop())
	s.conn.Close()
	sender.Wait()
	close(s.incoming)
	close(s.finished)
}

func (s *Session) fail(err error) {
	s.mu.Lock()
	if s.err != nil {
		s.mu.Unlock()
		return
	}
	s.enqueue(frameGoodbye, 0, 0, nil)
	s.err = err
	streams := s.streams
	s.streams = nil
	s.mu.Unlock()
	for _, stream := range streams {
		stream.end(err)
	}
	close(s.done)
}

// enqueue needs s.mu.
func (s *Session) enqueue(k kind, id, value uint32, body []byte) {
	for _, word := range []uint32{uint32(k), id, value} {
		s.queue = binary.BigEndian.AppendUint32(s.queue, word)
	}
	s.queue = append(s.queue, body...)
	notify(s.queued)
}

// send never waits: the windows bound the queue.
func (s *Session) send(k kind, id, value uint32, body []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.enqueue(k, id, value, body)
	}
	return s.err
}

// forget drops a stream that both sides have closed. The last to close says so
// in the same step, since the peer may then open another at once.
func (s *Session) forget(id uint32, last bool) {
	s.mu.Lock()
	delete(s.streams, id)
	if last && s.err == nil {
		s.enqueue(frameClose, id, 0, nil)
	}
	s.mu.Unlock()
	if s.ours(id) {
		<-s.slots
	}
}

func (s *Session) ours(id uint32) bool { return (id%2 == 1) == s.config.Server }

func (s *Session) sendLoop() error {
	pings := time.NewTicker(s.config.KeepAlive)
	defer pings.Stop()
	var batch []byte
	for last := false; !last; {
		select {
		case <-pings.C:
			s.send(framePing, 0, 0, nil)
			continue
		case <-s.queued:
		}
		s.mu.Lock()
		batch, s.queue = s.queue, batch[:0]
		last = s.err != nil
		s.mu.Unlock()
		s.conn.SetWriteDeadline(time.Now().Add(s.config.Timeout))
		if _, err := s.conn.Write(batch); err != nil {
			return err
		}
	}
	return nil
}

// receiveLoop goes on after Close, until the peer hangs up: closing a socket
// with input unread would reset it, and the peer might lose data.
func (s *Session) receiveLoop() error {
	in := bufio.NewReaderSize(s.conn, Window)
	header, buffer := make([]byte, 12), make([]byte, maxBody)
	for {
		if s.Err() == nil {
			s.conn.SetReadDeadline(time.Now().Add(s.config.Timeout))
		}
		_, err := io.ReadFull(in, header)
		k := kind(binary.BigEndian.Uint32(header))
		id := binary.BigEndian.Uint32(header[4:])
		value := binary.BigEndian.Uint32(header[8:])
		var body []byte
		if err == nil && k == frameData {
			if value > maxBody {
				return ErrProtocol
			}
			body = buffer[:value]
			_, err = io.ReadFull(in, body)
		}
		// Without a goodbye, the end must not pass for that of a stream.
		if err == io.EOF {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return fmt.Errorf("mux: receive: %w", err)
		}
		if k == frameGoodbye {
			return ErrGoodbye
		}
		if !s.dispatch(k, id, value, body) {
			return ErrProtocol
		}
	}
}

// dispatch reports whether the frame was valid.
func (s *Session) dispatch(k kind, id, value uint32, body []byte) bool {
	s.mu.Lock()
	stream := s.streams[id]
	valid := true
	switch {
	case s.err != nil || k == framePong:
	case k == framePing:
		if len(s.queue) == 0 { // Any frame is a sign of life.
			s.enqueue(framePong, 0, 0, nil)
		}
	case k == frameOpen:
		valid = stream == nil && !s.ours(id) &&
			len(s.streams) < 2*MaxStreams && len(s.incoming) < MaxStreams
		if valid {
			s.streams[id] = newStream(s, id)
			s.incoming <- s.streams[id]
		}
	default:
		s.mu.Unlock()
		return stream != nil && stream.receive(k, value, body)
	}
	s.mu.Unlock()
	return valid
}

func notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
