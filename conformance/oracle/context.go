package main

import (
	"context"
	"fmt"
	"strconv"
	"time"
)

type contextObjects struct {
	contexts [6]context.Context // The last stays nil.
	cancels  [6]context.CancelCauseFunc
	stops    [2]func() bool
	origin   time.Time
}

// Long durations are multiples of this, so a deadline tells which one set it.
const deadlineUnit = 1000 * time.Hour

func (o *contextObjects) initContexts() {
	for i := range len(o.contexts) - 1 {
		o.contexts[i], o.cancels[i] = context.Background(), func(error) {}
	}
	for i := range o.stops {
		o.stops[i] = func() bool { return false }
	}
	o.origin = time.Now()
}

func (s *step) context() context.Context { return s.contexts[s.int()] }
func (s *step) deadline() time.Time      { return s.origin.Add(s.duration()) }

func init() {
	define(map[string]operation{
		"derive":  derive,
		"cancel":  func(s *step) string { s.cancels[s.int()](s.failure()); return done },
		"done":    func(s *step) string { c := s.context(); <-c.Done(); return c.Err().Error() },
		"inspect": inspect,
		"on_done": func(s *step) string {
			slot := s.int()
			s.stops[slot] = context.AfterFunc(s.context(), s.callback())
			return done
		},
		"on_done_stop": func(s *step) string { return strconv.FormatBool(s.stops[s.int()]()) },
	})
}

func ignoringCause(c context.Context, cancel context.CancelFunc) (context.Context, context.CancelCauseFunc) {
	return c, func(error) { cancel() }
}

func makeChild(s *step) (context.Context, context.CancelCauseFunc) {
	switch parent := s.context(); s.word() {
	case "cancel":
		return ignoringCause(context.WithCancel(parent))
	case "cancel_cause":
		return context.WithCancelCause(parent)
	case "timeout":
		return ignoringCause(context.WithTimeout(parent, s.duration()))
	case "timeout_cause":
		return ignoringCause(context.WithTimeoutCause(parent, s.duration(), s.failure()))
	case "deadline":
		return ignoringCause(context.WithDeadline(parent, s.deadline()))
	case "deadline_cause":
		return ignoringCause(context.WithDeadlineCause(parent, s.deadline(), s.failure()))
	case "value":
		return context.WithValue(parent, s.int(), s.word()), func(error) {}
	default:
		return context.WithoutCancel(parent), func(error) {}
	}
}

func derive(s *step) string {
	slot := s.int()
	s.contexts[slot], s.cancels[slot] = makeChild(s)
	return done
}

func inspect(s *step) string {
	c := s.context()
	deadline, hasDeadline := c.Deadline()
	units := int(deadline.Sub(s.origin).Round(deadlineUnit) / deadlineUnit)
	value := func(key int) string { return showFound(c.Value(key), c.Value(key) != nil) }
	return fmt.Sprintf("err=%s cause=%s cancelable=%t deadline=%s values=%s,%s",
		showFound(c.Err(), c.Err() != nil),
		showFound(context.Cause(c), context.Cause(c) != nil),
		c.Done() != nil, showFound(units, hasDeadline), value(0), value(1))
}
