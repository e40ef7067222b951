package main

import (
	"cmp"
	"fmt"
	"slices"
)

// A figure is one of the numbers that a workload reports.
type figure struct{ key, unit string }

// A row is a workload at one size.
type row struct {
	name      string
	work      string
	size      int
	program   string   // The workload's name, if it is not the row's.
	figures   []figure // If nil, perOperation.
	procs     []int    // If nil, those of --procs.
	maxRounds int      // If not 0, caps --rounds: the row is slow.
	rivals    []side   // If nil, Go.
	boost     bool     // Boost.Fiber has the primitives.
	aside     bool     // The geometric mean leaves it out.
	noRuntime bool     // The C++ runs on plain threads.
}

// A table is a group of rows, and a block of docs/performance.md.
type table struct {
	name   string
	rows   []*row
	format func(options, results, *table) string
}

var tables = []*table{
	{"applications", applications, speedTable},
	{"set", theSet, speedTable},
	{"idioms", idioms, speedTable},
	{"threads", threads, threadsTable},
	{"overload", overload, overloadTables},
	{"extras", extras, extrasTable},
}

func (r *row) workload() string { return cmp.Or(r.program, r.name) }

func (r *row) reports() []figure {
	if r.figures == nil {
		return perOperation
	}
	return r.figures
}

var (
	perOperation = []figure{{"ns", "ns"}}
	footprint    = []figure{{"ns", "ns each"}, {"bytes", "bytes each"}}
	delay        = []figure{{"median", "µs, median"}, {"worst", "µs, worst"}}
	bareAndGo    = []side{bareSide, goSide}
	one, two     = []int{1}, []int{2}
)

var applications = []*row{
	{name: "jobs-300ns", size: 40_000, work: "a 0.3 µs job, in a pool of 8 workers between 128-slot channels"},
	{name: "jobs-1us", size: 20_000, work: "the same, of 1 µs"},
	{name: "jobs-3us", size: 8_000, work: "the same, of 3 µs"},
	{name: "direct-300ns", size: 25_000, work: "a 0.3 µs job, in a pool of 8 workers between unbuffered channels"},
	{name: "direct-1us", size: 15_000, work: "the same, of 1 µs"},
	{name: "direct-3us", size: 8_000, work: "the same, of 3 µs"},
	{name: "pairs-2", size: 12_000, work: "a question and its answer, of 1 µs each, in 2 independent pairs"},
	{name: "pairs-16", size: 12_000, work: "the same, in 16 pairs"},
	{name: "stages", size: 10_000, work: "an item through four buffered stages of 0.6 µs"},
	{name: "phases-10us", size: 600, work: "a phase between barriers, in which 4 workers compute for 10 µs each"},
	{name: "phases-100us", size: 60, work: "the same, for 100 µs"},
	{name: "bursts", size: 50, work: "16 new goroutines of 20 µs, after 2 ms of idleness"},
	{name: "fork-join", size: 10_000, work: "a 2 µs leaf of a recursion that forks and joins"},
	{name: "transfers", size: 32_000, work: "a 0.7 µs transfer between two of 64 locked accounts; 16 tellers"},
	{name: "publish", size: 300, work: "a message to 200 subscribers, who take 0.3 µs each"},
	{name: "scatter", size: 1_600, work: "8 answers of 2 µs, gathered under WithTimeout; 16 clients"},
	{name: "sleepers", size: 50_000, work: "a sleep of 1 to 2 ms and 1 µs of work, among 5,000 goroutines"},
	{name: "blocking-10us", size: 3_200, work: "a 10 µs nanosleep in Blocking and 5 µs of work, among 32 goroutines"},
	{name: "blocking-200us", size: 1_600, work: "the same, with 200 µs"},
	{name: "mux", size: 9_600, work: "a 1 µs request of 256 bytes through the multiplexer port; 32 streams on one loopback connection"},
}

// theSet is the microbenchmarks.
var theSet = []*row{
	{name: "spawn", size: 50_000, boost: true, work: "a goroutine, in batches of 1,000 with a WaitGroup"},
	{name: "yield", size: 160_000, boost: true, work: "a Gosched, among 8 goroutines"},
	{name: "ping-pong", size: 50_000, boost: true, work: "a round trip over two unbuffered channels"},
	{name: "spsc", size: 400_000, boost: true, work: "a value through a 128-slot channel, 1 to 1"},
	{name: "mpmc", size: 400_000, boost: true, work: "a value through a 128-slot channel, 8 to 8"},
	{name: "select", size: 160_000, work: "a select over 4 buffered channels, a producer each"},
	{name: "mutex", size: 1_600_000, boost: true, work: "an increment of one counter, among 16 goroutines"},
	{name: "rwmutex", size: 1_600_000, work: "a lock, among 16 goroutines, with 1% writes"},
	{name: "cond", size: 100_000, boost: true, work: "a turn, between two goroutines"},
	{name: "sieve", size: 3_000, boost: true, maxRounds: 3, work: "a prime, of the first 3,000"},
	{name: "skynet", size: 1_111_111, boost: true, maxRounds: 3, work: "a goroutine, in a tree of 1,111,111 with fan-out 10"},
	{name: "request", size: 32_000, work: "a call with WithTimeout, a reply channel and a select; 64 clients, 8 workers"},
	{name: "park", size: 1_000_000, boost: true, maxRounds: 3, work: "a goroutine, of a million parked and then released"},
	{name: "park-256k", size: 1_000_000, aside: true, maxRounds: 3, work: "the same, after SetDefaultStackSize(256 KiB); not in the mean"},
}

var idioms = []*row{
	{name: "poll-done", size: 1_600_000, work: "a select on one shared ctx.Done(), with a default"},
	{name: "poll-err", size: 3_200_000, work: "a call of one shared ctx.Err()"},
	{name: "derive", size: 160_000, work: "a WithCancel of one shared context, and its cancel"},
	{name: "value-load", size: 3_200_000, work: "a Load of one atomic::Value"},
	{name: "value-borrow", size: 3_200_000, work: "a Borrow of one atomic::Value; in Go, a Load"},
	{name: "map-hot-key", size: 3_200_000, work: "a Load of one key of a sync::Map"},
	{name: "map-strings", size: 160_000, work: "a Store of a string, in a sync::Map of 1,024 strings"},
}

var threads = []*row{
	{name: "threads-1-to-1", size: 50_000, procs: two, rivals: bareAndGo, noRuntime: true, work: "a value through 128 slots, from one thread to another"},
	{name: "threads-16-to-1", size: 32_000, procs: two, rivals: bareAndGo, noRuntime: true, work: "the same, from 16 threads"},
	{name: "threads-round-trip", size: 2_000, procs: two, rivals: bareAndGo, noRuntime: true, work: "a round trip between two threads"},
	{name: "std-mutex", size: 2_000_000, procs: two, rivals: bareAndGo[:1], work: "an uncontended std::mutex, locked and unlocked on a goroutine"},
}

var overload = []*row{
	load("spinners", 16, "goroutines that only compute"),
	load("pollers", 16, "goroutines that call ctx.Err() after every 5 µs of work"),
	load("pairs", 16, "pairs that trade a value after every 5 µs of work"),
	load("server", 200, "loopback connections, each with a 50 µs request always in flight"),
	load("timers", 2_000, "goroutines that sleep for 1 ms and work for 5 µs"),
	load("syscalls", 200, "goroutines that make a plain 1 ms nanosleep and work for 20 µs"),
	load("logging", 500, "goroutines that take a library's locks every 20 ms, beside 4 that do all the time"),
	load("spawns", 2_000, "goroutines of 5 µs in each batch, from 4 spawners"),
}

func load(name string, size int, work string) *row {
	return &row{name: "load-" + name, size: size, work: work, figures: overloadFigures(), maxRounds: 1}
}

var extras = append([]*row{
	{name: "workers", size: 5_000, work: "a 10 µs job, in a pool of 8 workers"},
	{name: "pipeline", size: 250, work: "an item through two unbuffered stages of 100 µs"},
	{name: "map", size: 800_000, work: "a call on a sync.Map of 1,024 keys; 8 goroutines, 10% stores"},
	{name: "pool", size: 1_600_000, work: "a Get and a Put on a sync.Pool, among 8 goroutines"},
	{name: "timers-1k", program: "timers", size: 1_000, procs: two, work: "a Stop and an AfterFunc, with 1,000 pending"},
	{name: "timers-1m", program: "timers", size: 1_000_000, procs: two, maxRounds: 1, work: "the same, with a million pending"},
	{name: "parked-100k", program: "parked", size: 100_000, procs: two, figures: footprint, work: "100,000 goroutines parked; resident memory and page tables"},
	{name: "parked-1m", program: "parked", size: 1_000_000, procs: two, maxRounds: 1, figures: footprint, work: "the same, with a million"},
	{name: "idle", size: 1_000, procs: two, maxRounds: 1, figures: []figure{{"cpu", "% of a core"}}, work: "1 s with every goroutine parked"},
	{name: "crunch", size: 600, procs: two, maxRounds: 1, figures: []figure{{"time", "% of ideal time"}, {"threads", "threads at peak"}}, work: "600 goroutines that compute for 15 ms each"},
	{name: "spinners", size: 40, procs: two, maxRounds: 3, figures: delay, work: "lateness of a 1 ms sleep among 4 spinning goroutines"},
	{name: "sleep", size: 200, procs: two, figures: delay[:1], work: "lateness of a 100 µs Sleep"},
	{name: "nanosleep", size: 200, procs: two, figures: delay[:1], work: "lateness of the kernel's 100 µs nanosleep"},
	{name: "hand-off-rare", size: 15, procs: one, maxRounds: 3, figures: delay, work: "wait behind a blocking read, after 50 ms without one"},
	{name: "hand-off-often", size: 100, procs: one, maxRounds: 3, figures: delay, work: "wait behind a blocking read, one after another"},
	{name: "starved-mutex", size: 50, procs: two, maxRounds: 3, figures: delay, work: "wait for a Mutex that another goroutine relocks at once"},
	{name: "starved-writer", size: 30, procs: two, maxRounds: 3, figures: delay, work: "wait to write, among 4 readers that never pause"},
}, withManyProcs("spawn", "ping-pong", "mpmc", "mutex", "skynet", "request")...)

// withManyProcs derives rows from those of the set.
func withManyProcs(names ...string) (rows []*row) {
	for _, r := range theSet {
		if slices.Contains(names, r.name) {
			rows = append(rows, &row{name: r.name + "-many", program: r.name, size: r.size,
				procs: []int{16, 64}, maxRounds: 3, work: r.name + ", with many Ps"})
		}
	}
	return rows
}

// findRows returns the named rows, in the order of the tables. A table's name
// stands for its rows, and "all" for every row.
func findRows(names []string) ([]*row, error) {
	var all []*row
	groups := map[string][]*row{}
	for _, t := range tables {
		all, groups[t.name] = append(all, t.rows...), t.rows
	}
	groups["all"] = all
	for _, r := range all {
		groups[r.name] = []*row{r}
	}
	var chosen []*row
	for _, name := range names {
		if groups[name] == nil {
			return nil, fmt.Errorf("there is no row %q; --list shows them", name)
		}
		chosen = append(chosen, groups[name]...)
	}
	return slices.DeleteFunc(all, func(r *row) bool { return !slices.Contains(chosen, r) }), nil
}
