// Compare generates scripts, runs each on Go and on gort, and stops at the first
// on which they differ. ../run builds and calls it.
package main

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
)

// On a busy machine a worker mostly waits for its interpreters to be scheduled.
const workers = 2

// A tally shows what the scripts exercised.
type tally struct {
	scripts, steps, runs                        int
	parallel, choosing, panicking, dying, stuck int
}

func (t *tally) add(s script, procs int, oracle, subject *side) {
	if procs > 1 {
		t.parallel++
	}
	t.scripts++
	t.steps += len(s.steps)
	t.runs += subject.runs
	count := func(counter *int, matches func(string) bool) {
		for transcript := range oracle.seen {
			if matches(transcript) {
				*counter++
				return
			}
		}
	}
	count(&t.choosing, func(string) bool { return len(oracle.seen) > 1 })
	count(&t.panicking, func(text string) bool { return strings.Contains(text, " panic: ") })
	count(&t.dying, func(text string) bool { return strings.Contains(text, "exit status") })
	count(&t.stuck, func(text string) bool { return strings.Contains(text, "blocked: ") })
}

func (t *tally) print() {
	fmt.Printf("%d scripts of %d steps in all, in %d runs on gort: no mismatch\n", t.scripts, t.steps, t.runs)
	fmt.Printf("%8d ran on several Ps\n", t.parallel)
	fmt.Printf("%8d showed more than one outcome\n", t.choosing)
	fmt.Printf("%8d recovered from a panic\n", t.panicking)
	fmt.Printf("%8d ended the process\n", t.dying)
	fmt.Printf("%8d left steps blocked\n", t.stuck)
}

// A checker hands out seeds to its workers, in order.
type checker struct {
	oraclePath, gortPath string

	mutex     sync.Mutex
	next, end uint64 // A mismatch lowers end to its seed.
	report    string // Of the mismatch with the lowest seed.
	tally     tally
}

func (c *checker) takeSeed() (seed uint64, ok bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.next++
	return c.next - 1, c.next <= c.end
}

func (c *checker) work() {
	onGo := &interpreter{path: c.oraclePath, procs: 1}
	serial := &interpreter{path: c.gortPath, procs: 1}
	parallel := &interpreter{path: c.gortPath, procs: 4}
	defer onGo.stop()
	defer serial.stop()
	defer parallel.stop()

	for seed, ok := c.takeSeed(); ok; seed, ok = c.takeSeed() {
		for _, s := range scriptsOf(seed) {
			if s.timed || seed%4 != 1 {
				c.check(s, onGo, serial)
			} else {
				c.check(s, onGo, parallel)
			}
		}
	}
}

func (c *checker) check(s script, onGo, onGort *interpreter) {
	oracle := newSide("Go", func() string { return onGo.run(s) })
	subject := newSide("gort", func() string { return onGort.run(s) })
	m := compare(oracle, subject)

	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.tally.add(s, onGort.procs, oracle, subject)
	if m != nil && s.seed < c.end {
		c.end = s.seed
		c.report = fmt.Sprintf(
			"Mismatch on seed %d, with GOMAXPROCS=%d. To repeat: conformance/run 1 %[1]d\n\n%[3]s\n%s",
			s.seed, onGort.procs, s, m)
	}
}

func parseNumber(name, text string) uint64 {
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		log.Fatalf("%s must be a whole number below 2^63, not %q", name, text)
	}
	return n
}

func main() {
	log.SetFlags(0)
	runtime.GOMAXPROCS(1) // More would only spin while an interpreter works.
	if len(os.Args) != 5 {
		log.Fatal("usage: compare ORACLE INTERPRETER COUNT FIRST_SEED")
	}
	count, first := parseNumber("COUNT", os.Args[3]), parseNumber("FIRST_SEED", os.Args[4])
	c := &checker{oraclePath: os.Args[1], gortPath: os.Args[2], next: first, end: first + count}
	var group sync.WaitGroup
	for range workers {
		group.Go(c.work)
	}
	group.Wait()
	if c.report != "" {
		fmt.Print(c.report)
		os.Exit(1)
	}
	c.tally.print()
}
