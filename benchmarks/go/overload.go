// The overload suite: how long runnable goroutines wait, under a load that wants
// more than all the Ps. loads.go has the loads, and this file the probes, one for
// each way of becoming runnable.

package main

import (
	"cmp"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const rest = 10 * time.Millisecond // Between a probe's samples.

// A window is the time for which a load runs. Each goroutine of the load reads the
// clock for itself, so the load ends whatever the scheduler does.
type window struct {
	length time.Duration
	end    time.Time
	_      [64]byte
	units  atomic.Int64
}

func (w *window) isOpen() bool { return time.Until(w.end) > 0 }

// count counts a unit of the load's work, unless the window has closed.
func (w *window) count() bool {
	if !w.isOpen() {
		return false
	}
	w.units.Add(1)
	return true
}

// waits are those that one probe has seen.
type waits struct {
	*window
	millis []float64
}

// rest sleeps, and says whether the load is still there to take a sample under.
func (w *waits) rest(duration time.Duration) bool {
	time.Sleep(duration)
	return w.isOpen()
}

func (w *waits) add(wait time.Duration) { w.millis = append(w.millis, 1000*wait.Seconds()) }

func (w *waits) report(way string, result figures) {
	result[way+"-samples"] = float64(len(w.millis))
	if len(w.millis) == 0 { // It never got to take a sample, so it has waited throughout.
		w.add(w.length)
	}
	slices.Sort(w.millis)
	checkEqual(w.millis[0] >= 0, true)
	result[way+"-median"] = w.millis[len(w.millis)/2]
	result[way+"-p99"] = w.millis[len(w.millis)*99/100]
}

func started(w *waits) {
	for w.rest(rest) {
		start := time.Now()
		inParallel(1, func(int) { w.add(time.Since(start)) })
	}
}

// woken starts a goroutine that calls block, and a rest later calls wake. The wait
// counts from then.
func woken(w *waits, prepare, block, wake func()) {
	for open := true; open; {
		prepare()
		var resumed time.Time
		var sleeper sync.WaitGroup
		sleeper.Go(func() {
			block()
			resumed = time.Now()
		})
		open = w.rest(rest)
		woken := time.Now()
		wake()
		sleeper.Wait()
		if open {
			w.add(resumed.Sub(woken))
		}
	}
}

func byChannel(w *waits) {
	c := make(chan int, 1)
	woken(w, func() {}, func() { checkEqual(<-c, 1) }, func() { c <- 1 })
}

func byLock(w *waits) {
	var mu sync.Mutex
	pass := func() {
		mu.Lock()
		mu.Unlock()
	}
	woken(w, mu.Lock, pass, mu.Unlock)
}

func bySocket(w *waits) {
	listener := value(net.Listen("tcp", "127.0.0.1:0"))
	near, far := connect(listener)
	must(listener.Close())
	woken(w, func() {},
		func() { checkEqual(value(near.Read(make([]byte, 1))), 1) },
		func() { checkEqual(value(far.Write([]byte("x"))), 1) })
}

func byTimer(w *waits) {
	for w.isOpen() {
		due := time.Now().Add(rest)
		time.Sleep(rest)
		w.add(time.Since(due))
	}
}

// preempted samples the longest pause in 25 ms of work, which outlasts a time slice.
func preempted(w *waits) {
	want := compute(seed, 10)
	for w.rest(10 * rest) {
		var longest time.Duration
		last := time.Now()
		for range 2500 {
			checkEqual(compute(seed, 10), want)
			now := time.Now()
			longest, last = max(longest, now.Sub(last)), now
		}
		w.add(longest)
	}
}

// backFromSystemCall makes a call that is long enough to lose its P.
func backFromSystemCall(w *waits) {
	for w.rest(rest) {
		due := time.Now().Add(30 * time.Millisecond)
		kernelSleep(30_000)
		w.add(time.Since(due))
	}
}

var ways = []struct {
	name  string
	probe func(*waits)
}{
	{"started", started}, {"channel", byChannel}, {"lock", byLock}, {"timer", byTimer},
	{"socket", bySocket}, {"preempted", preempted}, {"syscall", backFromSystemCall},
}

// probeUnder runs all the probes beside load, which returns once the window has closed.
func probeUnder(load func(*window)) figures {
	length := value(time.ParseDuration(cmp.Or(os.Getenv("BENCHMARK_SECONDS"), "3") + "s"))
	w := &window{length: length, end: time.Now().Add(length)}
	seen := make([]waits, len(ways))
	var started, probes sync.WaitGroup
	for i, way := range ways {
		seen[i].window = w
		started.Add(1)
		probes.Go(func() {
			started.Done()
			way.probe(&seen[i])
		})
	}
	started.Wait()
	load(w)
	probes.Wait()

	// Go's idle threads do not end, so their number is still at its peak.
	result := figures{"rate": float64(w.units.Load()) / length.Seconds(), "threads": processStatus("Threads:")}
	for i, way := range ways {
		seen[i].report(way.name, result)
	}
	return result
}

// connect returns the two ends of a loopback TCP connection.
func connect(listener net.Listener) (client, server net.Conn) {
	client = value(net.Dial("tcp", listener.Addr().String()))
	return client, value(listener.Accept())
}
