package main

import (
	"bufio"
	"cmp"
	"fmt"
	"runtime"
	"runtime/metrics"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// The longest duration that a script waits out.
const shortDuration = 20 * time.Microsecond

// A world holds the objects of one run of a script.
type world struct {
	channelObjects
	syncObjects
	sharedObjects
	timeObjects
	contextObjects
	errorObjects
	pipeObjects
	bufioObjects
	ioObjects
	xsyncObjects
	rateObjects

	// Set by a step that may have left a timer due within shortDuration.
	timerDueSoon atomic.Bool

	logMutex sync.Mutex
	events   []event
	finished []atomic.Bool
}

type event struct {
	step int
	text string
}

func (w *world) log(step int, text string) {
	w.logMutex.Lock()
	defer w.logMutex.Unlock()
	w.events = append(w.events, event{step, text})
}

func (w *world) start(s *step) {
	run := func() {
		defer w.finished[s.number].Store(true)
		s.performAndLog()
	}
	// A wait for the disk would pass for a blocked step.
	if strings.HasPrefix(s.words[0], "file_") {
		run()
	} else {
		go run()
	}
}

func (w *world) settle() {
	yieldUntilAllBlocked()
	if w.timerDueSoon.Swap(false) {
		passShortTimers()
		yieldUntilAllBlocked()
	}
}

var runnable = []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}}

// The caller has the only P, and nobody waits for the collector or the kernel,
// so a goroutine that is not runnable is blocked. Unlike synctest.Wait, this
// counts a wait for a lock.
func yieldUntilAllBlocked() {
	for {
		runtime.Gosched()
		if metrics.Read(runnable); runnable[0].Value.Uint64() == 0 {
			return
		}
	}
}

// One P fires its timers in order, so all earlier ones precede this one. An
// idle Go runtime would round the wait up to a millisecond, hence the loop.
func passShortTimers() {
	var fired atomic.Bool
	time.AfterFunc(shortDuration, func() { fired.Store(true) })
	for !fired.Load() {
		runtime.Gosched()
	}
}

func (w *world) printEvents(out *bufio.Writer, step int) {
	slices.SortFunc(w.events, func(a, b event) int {
		return cmp.Or(a.step-b.step, strings.Compare(a.text, b.text))
	})
	fmt.Fprintf(out, "%d:", step)
	for _, e := range w.events {
		fmt.Fprintf(out, " [%d %s]", e.step, e.text)
	}
	out.WriteByte('\n')
	w.events = w.events[:0]
}

func runScript(script []string, out *bufio.Writer) {
	w := &world{finished: make([]atomic.Bool, len(script))}
	w.initSync()
	w.initTime()
	w.initContexts()
	w.initPipes()
	w.initBufio()
	w.initIO()
	w.initXsync()
	goroutines := runtime.NumGoroutine()
	for number, line := range script {
		s := &step{w, number, strings.Fields(line)}
		if s.words[0] == "unrecovered" || s.words[0] == "stray_unlock" {
			out.Flush() // The process may end.
		}
		w.start(s)
		w.settle()
		w.printEvents(out, number)
	}
	fmt.Fprintf(out, "%d blocked:", runtime.NumGoroutine()-goroutines)
	for number := range script {
		if !w.finished[number].Load() {
			fmt.Fprintf(out, " %d", number)
		}
	}
	out.WriteString("\n\n")
	out.Flush()
}
