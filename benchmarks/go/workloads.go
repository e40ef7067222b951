// Command go runs one workload on Go's runtime, and prints its figures in the
// shape of Google Benchmark's JSON:
//
//	PROGRAM [-test.benchtime=0.2s] NAME SIZE
//
// Each file has a twin of the same name in ../gort.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// figures are named measurements. Lower is better in each.
type figures map[string]float64

// timed workloads do size operations, and are repeated.
var timed = map[string]func(size int){
	"spawn":     spawn,
	"yield":     yield,
	"ping-pong": pingPong,
	"spsc":      func(size int) { queue(size, 1) },
	"mpmc":      func(size int) { queue(size, 8) },
	"select":    selectOfFour,
	"mutex":     mutexCounter,
	"rwmutex":   readMostly,
	"cond":      takeTurns,
	"sieve":     sieve,
	"skynet":    skynet,
	"request":   requests,
	"park":      func(size int) { whileParked(size, func() {}) },
	"park-256k": func(size int) { whileParked(size, func() {}) },

	"jobs-300ns":     func(size int) { workerPool(size, 300, 128) },
	"jobs-1us":       func(size int) { workerPool(size, 1000, 128) },
	"jobs-3us":       func(size int) { workerPool(size, 3000, 128) },
	"direct-300ns":   func(size int) { workerPool(size, 300, 0) },
	"direct-1us":     func(size int) { workerPool(size, 1000, 0) },
	"direct-2us":     func(size int) { workerPool(size, 2000, 0) },
	"direct-3us":     func(size int) { workerPool(size, 3000, 0) },
	"pairs-2":        func(size int) { pairs(size, 2) },
	"pairs-16":       func(size int) { pairs(size, 16) },
	"stages":         stages,
	"phases-10us":    func(size int) { phases(size, 10) },
	"phases-100us":   func(size int) { phases(size, 100) },
	"fork-join":      forkJoin,
	"transfers":      transfers,
	"publish":        publish,
	"scatter":        scatterGather,
	"sleepers":       sleepers,
	"blocking-10us":  func(size int) { blockingCalls(size, 10) },
	"blocking-200us": func(size int) { blockingCalls(size, 200) },
	"mux":            multiplex,

	"poll-done":    pollDone,
	"poll-err":     pollErr,
	"derive":       derive,
	"value-load":   loadValue,
	"value-borrow": loadValue,
	"map-hot-key":  loadHotKey,
	"map-strings":  storeStrings,

	"threads-1-to-1":     func(size int) { toOne(size, 1) },
	"threads-16-to-1":    func(size int) { toOne(size, 16) },
	"threads-round-trip": roundTrip,

	"workers":  func(size int) { workerPool(size, 10_000, 128) },
	"pipeline": pipeline,
	"map":      sharedMap,
	"pool":     sharedPool,
}

// probes take their own measurements, and run once.
var probes = map[string]func(size int) figures{
	"bursts": bursts,

	"load-spinners": loadSpinners,
	"load-pollers":  loadPollers,
	"load-pairs":    loadPairs,
	"load-server":   loadServer,
	"load-timers":   loadTimers,
	"load-syscalls": loadSystemCalls,
	"load-logging":  loadLogging,
	"load-spawns":   loadSpawns,

	"crunch":         crunch,
	"timers":         timers,
	"parked":         parked,
	"idle":           idle,
	"spinners":       amongSpinners,
	"sleep":          shortSleep,
	"nanosleep":      nanosleep,
	"hand-off-rare":  func(size int) figures { return handOff(size, 50*time.Millisecond) },
	"hand-off-often": func(size int) figures { return handOff(size, 0) },
	"starved-mutex":  starvedWaiter,
	"starved-writer": starvedWriter,
}

func main() {
	log.SetFlags(0)
	testing.Init()
	flag.Parse()
	maps.Copy(timed, streams)
	maps.Copy(timed, features)
	name := flag.Arg(0)
	size, err := strconv.Atoi(flag.Arg(1))
	if err != nil || size < 1 || timed[name] == nil && probes[name] == nil {
		log.Fatalf("usage: %s NAME SIZE\n`benchmarks/run --list` gives the names and usual sizes.", os.Args[0])
	}
	var result figures
	inParallel(1, func(int) { result = measure(name, size) })
	must(json.NewEncoder(os.Stdout).Encode(map[string][]figures{"benchmarks": {result}}))
}

func measure(name string, size int) figures {
	if probe := probes[name]; probe != nil {
		return probe(size)
	}
	result := testing.Benchmark(func(b *testing.B) {
		for range b.N {
			timed[name](size)
		}
	})
	return figures{"ns": float64(result.T) / float64(result.N*size)}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func value[T any](result T, err error) T {
	must(err)
	return result
}

func checkEqual[T comparable](got, want T) {
	if got != want {
		panic(fmt.Sprintf("wrong result: got %v, want %v", got, want))
	}
}

// inParallel runs body(0) to body(count-1), a goroutine each, and waits for them.
func inParallel(count int, body func(int)) {
	var wg sync.WaitGroup
	for i := range count {
		wg.Go(func() { body(i) })
	}
	wg.Wait()
}

// scramble is one step of a xorshift generator, which must not start from 0.
func scramble(x uint64) uint64 {
	x ^= x << 13
	x ^= x >> 7
	return x ^ x<<17
}

const seed = 1

// work takes about that many nanoseconds on a 3 GHz core. Like its twin, it is
// not inlined.
//
//go:noinline
func work(seed, nanos int) int {
	const nanosPerStep = 2
	x := uint64(seed)
	for range nanos / nanosPerStep {
		x = scramble(x)
	}
	return int(x >> 32)
}

func compute(seed, micros int) int { return work(seed, 1000*micros) }

// kernelSleep blocks in a system call.
func kernelSleep(micros int) {
	left := syscall.NsecToTimespec(1000 * int64(micros))
	for syscall.Nanosleep(&left, &left) != nil {
	}
}

func microsSince(start time.Time) float64 {
	return float64(time.Since(start)) / float64(time.Microsecond)
}

// processStatus returns the number after field in /proc/self/status.
func processStatus(field string) (value float64) {
	status, err := os.ReadFile("/proc/self/status")
	must(err)
	_, rest, _ := strings.Cut(string(status), "\n"+field)
	_, err = fmt.Sscan(rest, &value)
	must(err)
	return value
}
