package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A side is one implementation of the workloads.
type side string

const (
	goSide    side = "Go"
	gortSide  side = "gort"
	bareSide  side = "without gort"
	boostSide side = "Boost.Fiber"
	limitSide side = "limit"       // An application's computation alone.
	otherSide side = "other build" // That of --compare.
)

const (
	programs  = "build/benchmarks/"
	minTime   = 0.05 // Seconds for which a timed workload is repeated.
	loadTime  = 2.0  // Seconds for which a load of the overload suite lasts.
	timeLimit = 3 * time.Minute
)

// build puts the programs in their own directory, where another Bazel
// configuration cannot replace them during the run.
func build(o options) error {
	commands := [][]string{
		{"tools/ensure", "debian", "golang-golang-x-sync-dev", "golang-golang-x-time-dev"},
		{"go", "build", "-C", "benchmarks/go", "-buildvcs=false", "-o", "../../" + programs + "on_go"},
	}
	targets := []string{"on_gort"}
	if o.program != "" {
		commands, targets = append(commands, []string{"install", o.program, programs + "on_gort"}), nil
	}
	if o.compare != "" {
		commands = append(commands, []string{"install", o.compare, programs + "on_other"})
	}
	if o.boost {
		commands = append(commands, []string{"tools/ensure", "debian", "libboost-fiber1.81-dev"})
		targets = append(targets, "on_boost")
	}
	for _, target := range targets {
		commands = append(commands,
			[]string{"./bazelw", "build", "-c", "opt", "--ui_event_filters=-info", "--show_result=0", "//benchmarks:" + target},
			[]string{"install", "bazel-bin/benchmarks/" + target, programs})
	}
	for _, words := range commands {
		command := exec.Command(words[0], words[1:]...)
		command.Stdout, command.Stderr = os.Stderr, os.Stderr
		if err := command.Run(); err != nil {
			return fmt.Errorf("%s: %w", strings.Join(words, " "), err)
		}
	}
	return nil
}

// A trial is one program on one row at one GOMAXPROCS.
type trial struct {
	row   *row
	procs int
	side  side
}

// command starts with environment variables.
func (t trial) command(o options) []string {
	words := []string{fmt.Sprint("GOMAXPROCS=", t.procs), fmt.Sprintf("BENCHMARK_SECONDS=%f", loadTime*o.time)}
	workload, size, seconds := t.row.workload(), strconv.Itoa(o.sizeOf(t.row)), fmt.Sprintf("%f", minTime*o.time)
	switch t.side {
	case goSide:
		return append(words, programs+"on_go", "-test.benchtime="+seconds+"s", workload, size)
	case boostSide:
		words = append(words, programs+"on_boost")
	case otherSide:
		words = append(words, programs+"on_other")
	default:
		workload += map[side]string{bareSide: "-bare", limitSide: "-ideal"}[t.side]
		words = append(words, programs+"on_gort")
	}
	if t.row.noRuntime {
		words = append(words, "--no-runtime")
	}
	return append(words, "--benchmark_format=json", "--benchmark_min_time="+seconds, "--benchmark_filter=^"+workload+"/", size)
}

// results holds each trial's samples by figure, or the reason why it has none.
type results struct {
	samples  map[trial]map[string]samples
	failures map[trial]error
	rounds   int // How many were run.
}

// measure runs every round of every row before the next round, and rotates the
// sides, so that a change in the machine's load falls on all alike.
func measure(o options) results {
	all := results{samples: map[trial]map[string]samples{}, failures: map[trial]error{}}
	deadline, took := time.Now().Add(o.within), map[*row]time.Duration{}
	for round := range o.rounds {
		rows := slices.DeleteFunc(slices.Clone(o.rows), func(r *row) bool { return r.maxRounds != 0 && round >= r.maxRounds })
		end := time.Now()
		for _, r := range rows {
			end = end.Add(took[r])
		}
		if round > 0 && end.After(deadline) {
			break
		}
		all.rounds++
		log.Printf("round %d of %d", round+1, o.rounds)
		for _, r := range rows {
			sides := o.sidesOf(r, round)
			took[r] = 0
			for _, procs := range o.procsOf(r) {
				for i := range sides {
					t, start := trial{r, procs, sides[(i+round)%len(sides)]}, time.Now()
					all.add(o, t)
					if slices.Contains(o.sidesOf(r, round+1), t.side) {
						took[r] += time.Since(start)
					}
				}
			}
		}
	}
	return all
}

func (all results) add(o options, t trial) {
	if all.failures[t] != nil || t.side == boostSide && t.row.boostSlow && t.procs == 1 {
		return
	}
	words := t.command(o)
	figures, err := runOnce(words, t.row.reports())
	if t.side == otherSide && errors.Is(err, errNoWorkload) {
		return
	}
	if err != nil {
		log.Printf("%s: %v", strings.Join(words, " "), err)
		all.failures[t] = err
		delete(all.samples, t)
		return
	}
	if o.verbose {
		log.Printf("%s: %v", strings.Join(words, " "), figures)
	}
	if all.samples[t] == nil {
		all.samples[t] = map[string]samples{}
	}
	for key, value := range figures {
		all.samples[t][key] = append(all.samples[t][key], value)
	}
}

var errNoWorkload = errors.New("the program has no such workload")

// runOnce runs a command that starts with environment variables.
func runOnce(words []string, wanted []figure) (map[string]float64, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeLimit)
	defer cancel()
	command := exec.CommandContext(ctx, "env", words...)
	var stderr bytes.Buffer
	command.Stderr = &stderr
	output, err := command.Output()
	if ctx.Err() != nil {
		return nil, fmt.Errorf("not finished after %v", timeLimit)
	}
	if strings.Contains(stderr.String(), "Failed to match any benchmarks") {
		return nil, errNoWorkload
	}
	if err != nil {
		return nil, fmt.Errorf("%w\n%s", err, &stderr)
	}
	return parseFigures(output, wanted)
}

func parseFigures(output []byte, wanted []figure) (map[string]float64, error) {
	var report struct{ Benchmarks []map[string]any }
	if err := json.Unmarshal(output, &report); err != nil {
		return nil, err
	}
	if len(report.Benchmarks) != 1 {
		return nil, fmt.Errorf("%d benchmarks ran, not one", len(report.Benchmarks))
	}
	figures := map[string]float64{}
	for _, f := range wanted {
		value, ok := report.Benchmarks[0][f.key].(float64)
		if !ok {
			return nil, fmt.Errorf("no figure %q was reported", f.key)
		}
		figures[f.key] = value
	}
	return figures, nil
}

// ratio returns how many times lower gort's median is than a rival's, or NaN.
func (all results) ratio(rival trial, key string) float64 {
	return all.samples[rival][key].median() / all.samples[trial{rival.row, rival.procs, gortSide}][key].median()
}

// meanRatio is the geometric mean over the rows that the rival ran, or NaN.
func (all results) meanRatio(rows []*row, procs int, rival side) float64 {
	var sum, count float64
	for _, r := range rows {
		if t := (trial{r, procs, rival}); all.samples[t] != nil && !r.aside {
			sum += math.Log(all.ratio(t, "ns"))
			count++
		}
	}
	return math.Exp(sum / count)
}

type samples []float64

// quantile interpolates between the nearest samples.
func (s samples) quantile(fraction float64) float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(s))
	index, part := math.Modf(fraction * float64(len(s)-1))
	return (1-part)*sorted[int(index)] + part*sorted[min(int(index)+1, len(s)-1)]
}

func (s samples) median() float64 { return s.quantile(0.5) }

// spread is half the distance between the quartiles, as a percentage of the median.
func (s samples) spread() float64 { return 50 * (s.quantile(0.75) - s.quantile(0.25)) / s.median() }
