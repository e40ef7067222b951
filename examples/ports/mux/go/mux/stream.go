package mux

import (
	"bytes"
	"cmp"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// A side is a stream's reading or its writing.
type side struct {
	turn     sync.Mutex // Held for a whole call.
	wake     chan struct{}
	deadline time.Time
	err      error
}

func (d *side) expired() bool {
	return !d.deadline.IsZero() && !time.Now().Before(d.deadline)
}

// A Stream is a net.Conn with CloseWrite. It must be closed.
type Stream struct {
	session *Session
	id      uint32

	mu                 sync.Mutex // Guards the rest. A side's turn comes first.
	reading, writing   side
	inbox              bytes.Buffer
	consumed           int // Read, and not yet given back as credit.
	credit             int
	closed, peerClosed bool
}

func newStream(session *Session, id uint32) *Stream {
	return &Stream{
		session: session,
		id:      id,
		reading: side{wake: make(chan struct{}, 1)},
		writing: side{wake: make(chan struct{}, 1)},
		credit:  Window,
	}
}

func (s *Stream) Read(buffer []byte) (int, error) {
	s.reading.turn.Lock()
	defer s.reading.turn.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; ; s.await(&s.reading) {
		switch {
		case s.closed:
			return 0, net.ErrClosed
		case s.reading.expired():
			return 0, os.ErrDeadlineExceeded
		case s.inbox.Len() > 0:
			n, _ := s.inbox.Read(buffer)
			if s.consumed += n; s.consumed >= Window/2 {
				s.send(frameCredit, s.consumed, nil)
				s.consumed = 0
			}
			return n, nil
		case s.reading.err != nil:
			return 0, s.reading.err
		}
	}
}

func (s *Stream) Write(data []byte) (int, error) {
	s.writing.turn.Lock()
	defer s.writing.turn.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	for written := 0; ; {
		switch {
		case s.writing.err != nil:
			return written, s.writing.err
		case s.writing.expired():
			return written, os.ErrDeadlineExceeded
		case s.credit == 0 && written < len(data):
			s.await(&s.writing)
			continue
		}
		n := min(len(data)-written, s.credit, maxBody)
		if err := s.send(frameData, n, data[written:][:n]); err != nil {
			return written, err
		}
		s.credit -= n
		if written += n; written == len(data) {
			return written, nil
		}
	}
}

// CloseWrite makes the peer read io.EOF after what was written.
func (s *Stream) CloseWrite() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writing.err != nil {
		return s.writing.err
	}
	s.writing.err = net.ErrClosed
	notify(s.writing.wake)
	return s.send(frameEOF, 0, nil)
}

func (s *Stream) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	s.closed = true
	s.writing.err = net.ErrClosed
	s.changed()
	if s.peerClosed {
		s.session.forget(s.id, true)
	} else {
		s.send(frameClose, 0, nil)
	}
	return nil
}

func (s *Stream) LocalAddr() net.Addr  { return s.session.conn.LocalAddr() }
func (s *Stream) RemoteAddr() net.Addr { return s.session.conn.RemoteAddr() }

func (s *Stream) SetDeadline(t time.Time) error {
	s.SetReadDeadline(t)
	return s.SetWriteDeadline(t)
}

func (s *Stream) SetReadDeadline(t time.Time) error {
	return s.setDeadline(&s.reading, t)
}

func (s *Stream) SetWriteDeadline(t time.Time) error {
	return s.setDeadline(&s.writing, t)
}

func (s *Stream) setDeadline(d *side, t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	d.deadline = t
	notify(d.wake)
	return nil
}

// receive reports whether the frame was valid.
func (s *Stream) receive(k kind, value uint32, body []byte) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.peerClosed:
		return false
	case k == frameData && s.inbox.Len()+s.consumed+len(body) <= Window:
		s.inbox.Write(body)
	case k == frameCredit && value <= uint32(Window-s.credit):
		s.credit += int(value)
	case k == frameEOF:
		s.reading.err = cmp.Or(s.reading.err, io.EOF)
	case k == frameClose:
		s.peerClosed = true
		s.reading.err = cmp.Or(s.reading.err, io.EOF)
		s.writing.err = cmp.Or(s.writing.err, ErrReset)
		if s.closed {
			s.session.forget(s.id, false)
		}
	default:
		return false
	}
	s.changed()
	return true
}

// end is for the end of the session. What has arrived can still be read.
func (s *Stream) end(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reading.err = cmp.Or(s.reading.err, err)
	s.writing.err = cmp.Or(s.writing.err, err)
	s.changed()
}

func (s *Stream) changed() {
	notify(s.reading.wake)
	notify(s.writing.wake)
}

// await drops s.mu until something may have changed.
func (s *Stream) await(d *side) {
	var expiry <-chan time.Time
	if !d.deadline.IsZero() {
		expiry = time.After(time.Until(d.deadline))
	}
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-d.wake:
	case <-expiry:
	}
}

func (s *Stream) send(k kind, value int, body []byte) error {
	return s.session.send(k, s.id, uint32(value), body)
}
