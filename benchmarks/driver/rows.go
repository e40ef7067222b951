package main

import (
	"cmp"
	"fmt"
	"path"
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
	boostSlow bool     // It takes up to half a minute on one thread, which is left out.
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
	{"features", features, speedTable},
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
	{name: "direct-2us", size: 10_000, work: "the same, of 2 µs"},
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
	{name: "skynet", size: 1_111_111, boost: true, boostSlow: true, maxRounds: 3, work: "a goroutine, in a tree of 1,111,111 with fan-out 10"},
	{name: "request", size: 32_000, work: "a call with WithTimeout, a reply channel and a select; 64 clients, 8 workers"},
	{name: "park", size: 1_000_000, boost: true, boostSlow: true, maxRounds: 1, work: "a goroutine, of a million parked and then released"},
	{name: "park-256k", size: 1_000_000, aside: true, procs: two, maxRounds: 1, work: "the same, after SetDefaultStackSize(256 KiB); not in the mean"},
}

// features has the rest of the API, each part through the calls that programs make.
var features = []*row{
	{name: "error-new", size: 100_000, work: "an error with a text of 17 bytes"},
	{name: "error-wrap", size: 40_000, work: "a Wrap of an error; in Go, Errorf with %w"},
	{name: "error-unwrap", size: 100_000, work: "an Unwrap"},
	{name: "error-join", size: 30_000, work: "a Join of three errors"},
	{name: "error-is", size: 200_000, work: "an Is that finds its target under three Wraps"},
	{name: "error-is-not", size: 200_000, work: "an Is that does not find Eof there"},
	{name: "error-errno", size: 200_000, work: "finding the error number there"},

	{name: "io-eof", size: 400_000, work: "a Read at the end of a stream, and the comparison with Eof"},
	{name: "io-read", size: 400_000, work: "a Read of 40 bytes through an io::Reader"},
	{name: "io-read-full", size: 300_000, work: "a ReadFull of 12 bytes from a bufio::Reader"},
	{name: "io-read-all-small", size: 30_000, work: "a ReadAll of 700 bytes"},
	{name: "io-read-all-large", size: 40, work: "a ReadAll of 1.3 MB"},
	{name: "io-copy-text", size: 100_000, work: "a Copy of a new string reader's 300 bytes to a Buffer"},
	{name: "io-copy-small", size: 50_000, work: "a CopyN of 450 bytes, between types with only Read and Write"},
	{name: "io-copy-large", size: 400, work: "the same, of 900 KB"},
	{name: "io-copy-buffer", size: 200, work: "a CopyN of 170 KB to a new Buffer"},
	{name: "io-multi-reader", size: 10_000, work: "a Copy of a new MultiReader of three short texts"},
	{name: "io-tee", size: 200_000, work: "a Read of 200 bytes, teed to a MultiWriter of two"},
	{name: "io-section", size: 400_000, work: "a ReadAt of 60 bytes from a SectionReader"},
	{name: "io-buffer", size: 600_000, work: "44 bytes written to a Buffer, and read"},

	{name: "bufio-read-byte", size: 3_000_000, work: "a ReadByte"},
	{name: "bufio-read-rune", size: 2_000_000, work: "a ReadRune, of mostly ASCII"},
	{name: "bufio-read-string", size: 200_000, work: "a ReadString of a 44-byte line"},
	{name: "bufio-scan-lines", size: 400_000, work: "a Scan of such a line"},
	{name: "bufio-scan-words", size: 400_000, work: "a Scan of a word"},
	{name: "bufio-scan-own", size: 400_000, work: "a Scan of a field, by the program's own split function"},
	{name: "bufio-scan-short", size: 20_000, work: "a new Scanner, over three lines"},
	{name: "bufio-write-byte", size: 3_000_000, work: "a WriteByte"},
	{name: "bufio-write-string", size: 1_000_000, work: "a WriteString of 27 bytes"},

	{name: "pipe-io-small", size: 20_000, work: "a write of 90 bytes through an io::Pipe"},
	{name: "pipe-io-large", size: 3_000, work: "the same, of 50 KB, in three reads"},
	{name: "pipe-net-small", size: 20_000, work: "a write of 90 bytes through a net::Pipe"},
	{name: "pipe-net-large", size: 3_000, work: "the same, of 50 KB, in three reads"},

	{name: "errgroup", size: 24_000, work: "a task, in groups of 6 with a context"},
	{name: "errgroup-limit", size: 24_000, work: "a task, in groups of 300 with a limit of 5"},
	{name: "semaphore-free", size: 200_000, work: "an Acquire and a Release that never wait"},
	{name: "semaphore-scarce", size: 24_000, work: "the same round a Gosched, with room for 2 of 12 goroutines"},
	{name: "singleflight-alone", size: 48_000, work: "a Do, with a key for each of 12 goroutines"},
	{name: "singleflight-shared", size: 48_000, work: "a Do, with one key for all"},
	{name: "rate-allow", size: 100_000, work: "an Allow that succeeds"},
	{name: "rate-wait", size: 80_000, work: "a Wait that need not wait"},

	{name: "context-value", size: 400_000, work: "a Value that is found 7 contexts up"},
	{name: "context-with-value", size: 200_000, work: "a WithValue of one shared context, and a Value"},
	{name: "context-tree-small", size: 52_000, work: "a context, in trees of 13 that are made and canceled"},
	{name: "context-tree-large", size: 48_000, work: "the same, in trees of 3,000"},
	{name: "context-after-func", size: 60_000, work: "an AfterFunc on one shared context, and its stop"},
	{name: "ticker-new", size: 40_000, work: "a NewTicker, a poll and a Stop"},
	{name: "ticker-ticks", size: 45_000, work: "a tick, among 1,500 tickers of 70 µs"},
	{name: "selector-small", size: 40_000, work: "a Selector's choice among 5 channels; in Go, reflect.Select"},
	{name: "selector-large", size: 4_500, work: "the same, among 90"},

	{name: "net-udp", size: 1_500, work: "a round trip of a 350-byte datagram on loopback"},
	{name: "net-accept", size: 300, work: "a TCP connection, dialed, accepted and closed"},
	{name: "net-proxy", size: 400, work: "100 KB through a Copy from one TCP connection to another"},

	{name: "chan-string-short", size: 200_000, work: "a string of 11 bytes through a 100-slot channel"},
	{name: "chan-string-long", size: 200_000, work: "the same, of 180 bytes, which C++ copies and Go shares"},
	{name: "chan-pointer", size: 150_000, work: "a pointer to a new 48-byte object through such a channel"},
	{name: "chan-struct", size: 60_000, work: "a struct of 1 KB through such a channel"},
	{name: "chan-struct-direct", size: 40_000, work: "the same, through an unbuffered channel"},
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
	{name: "parked-100k", program: "parked", size: 100_000, procs: two, maxRounds: 3, figures: footprint, work: "100,000 goroutines parked; resident memory and page tables"},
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
// stands for its rows, "all" for every row, and a pattern such as "io-*" for
// those that it matches.
func findRows(names []string) ([]*row, error) {
	var all []*row
	groups := map[string][]*row{}
	for _, t := range tables {
		all, groups[t.name] = append(all, t.rows...), t.rows
	}
	groups["all"] = all
	var chosen []*row
	for _, name := range names {
		if groups[name] == nil {
			groups[name] = slices.DeleteFunc(slices.Clone(all), func(r *row) bool {
				matches, _ := path.Match(name, r.name)
				return !matches
			})
		}
		if len(groups[name]) == 0 {
			return nil, fmt.Errorf("there is no row %q; --list shows them", name)
		}
		chosen = append(chosen, groups[name]...)
	}
	return slices.DeleteFunc(all, func(r *row) bool { return !slices.Contains(chosen, r) }), nil
}
