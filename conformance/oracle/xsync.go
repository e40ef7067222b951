package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"
)

// A gate holds functions until steps tell them, one by one, how to end.
type gate chan string

func (g gate) await() error {
	switch outcome := <-g; outcome {
	case "goexit":
		runtime.Goexit()
	case "nil":
	default:
		return errors.New(outcome)
	}
	return nil
}

func (g gate) open(outcome string) string {
	select {
	case g <- outcome:
		return "true"
	default:
		return "false"
	}
}

type xsyncObjects struct {
	errgroup        *errgroup.Group
	errgroupContext context.Context
	errgroupGate    gate
	limited         bool
	// How many are inside Go, inside Wait, and in a function of the group.
	starting, waiting, active atomic.Int32

	semaphore      *semaphore.Weighted
	held           atomic.Int64
	acquireCancels [3]context.CancelFunc

	flights     singleflight.Group
	flightGates [2]gate
}

func (o *xsyncObjects) initXsync() {
	o.errgroup, o.errgroupContext = errgroup.WithContext(context.Background())
	o.errgroupGate = make(gate)
	o.semaphore = semaphore.NewWeighted(4)
	o.acquireCancels = [3]context.CancelFunc{func() {}, func() {}, func() {}}
	o.flightGates = [2]gate{make(gate), make(gate)}
}

// enter adds one to count, and returns the function that takes it off.
func enter(count *atomic.Int32) func() {
	count.Add(1)
	return func() { count.Add(-1) }
}

func (w *world) groupMember() error {
	defer enter(&w.active)()
	return w.errgroupGate.await()
}

// A blocked Go would race with a Wait, when the last function ends.
func errgroupGo(s *step) string {
	if s.waiting.Load() > 0 {
		return skipped
	}
	defer enter(&s.starting)()
	s.errgroup.Go(s.groupMember)
	return done
}

func errgroupWait(s *step) string {
	if s.starting.Load() > 0 {
		return skipped
	}
	defer enter(&s.waiting)()
	return showError(s.errgroup.Wait())
}

// Only the misuse that panics is defined.
func errgroupLimit(s *step) string {
	limit := s.int()
	if s.active.Load() > 0 && (!s.limited || limit < 0) {
		return skipped
	}
	s.errgroup.SetLimit(limit)
	s.limited = limit >= 0
	return done
}

// Each has a new context, since this version of x/sync may ignore one that is
// already canceled.
func acquireWeight(s *step) string {
	c, cancel := context.WithCancel(context.Background())
	s.acquireCancels[s.int()] = cancel
	n := int64(s.int())
	err := s.semaphore.Acquire(c, n)
	if err == nil {
		s.held.Add(n)
	}
	return showError(err)
}

func tryAcquireWeight(s *step) string {
	n := int64(s.int())
	ok := s.semaphore.TryAcquire(n)
	if ok {
		s.held.Add(n)
	}
	return strconv.FormatBool(ok)
}

func releaseWeight(s *step) string {
	n := int64(s.int())
	if n > s.held.Load() {
		return skipped
	}
	s.held.Add(-n)
	s.semaphore.Release(n)
	return done
}

// flight returns a key, and a function whose value is this step's number.
func (s *step) flight() (string, func() (any, error)) {
	key := s.int()
	return strconv.Itoa(key), func() (any, error) { return s.number, s.flightGates[key].await() }
}

func showFlight(value any, err error, shared bool) string {
	return fmt.Sprint(value, " ", showError(err), " ", shared)
}

func init() {
	define(map[string]operation{
		"errgroup_go":      errgroupGo,
		"errgroup_try_go":  func(s *step) string { return strconv.FormatBool(s.errgroup.TryGo(s.groupMember)) },
		"errgroup_finish":  func(s *step) string { return s.errgroupGate.open(s.word()) },
		"errgroup_wait":    errgroupWait,
		"errgroup_context": func(s *step) string { return showError(s.errgroupContext.Err()) },
		"errgroup_limit":   errgroupLimit,

		"acquire":        acquireWeight,
		"try_acquire":    tryAcquireWeight,
		"release":        releaseWeight,
		"acquire_cancel": func(s *step) string { s.acquireCancels[s.int()](); return done },

		"flight_do": func(s *step) string { return showFlight(s.flights.Do(s.flight())) },
		"flight_chan": func(s *step) string {
			result := <-s.flights.DoChan(s.flight())
			return showFlight(result.Val, result.Err, result.Shared)
		},
		"flight_finish": func(s *step) string { return s.flightGates[s.int()].open(s.word()) },
		"flight_forget": func(s *step) string { s.flights.Forget(s.word()); return done },
	})
}
