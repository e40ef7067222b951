package main

import (
	"fmt"
	"strings"
)

// ways are those in which a goroutine becomes runnable.
var ways = []string{"started", "channel", "lock", "timer", "socket", "preempted", "syscall"}

// A wait below this many milliseconds is not marked, whatever Go's is.
const negligibleWait = 0.1

func overloadFigures() []figure {
	figures := []figure{{key: "rate"}, {key: "threads"}}
	for _, way := range ways {
		figures = append(figures, figure{key: way + "-median"}, figure{key: way + "-p99"}, figure{key: way + "-samples"})
	}
	return figures
}

// overloadTables has one table for each GOMAXPROCS, with two lines for a load. gort's
// figures are bold where they are over twice as bad as Go's.
func overloadTables(o options, all results, t *table) string {
	var tables []string
	for _, procs := range o.procs {
		header := append([]string{"Wait at " + countOfPs(procs) + ", ms: median / p99", ""}, ways...)
		lines := [][]string{append(header, "Work a second", "Threads")}
		for _, r := range o.chosen(t) {
			ours, theirs := trial{r, procs, gortSide}, trial{r, procs, goSide}
			lines = append(lines, all.overloadLine(r.name, ours, theirs), all.overloadLine("", theirs, theirs))
		}
		tables = append(tables, markdown(lines, 2))
	}
	return strings.Join(append(tables, legend(o, o.chosen(t))), "\n")
}

func (all results) overloadLine(label string, t, reference trial) []string {
	line := []string{label, string(t.side)}
	if all.failures[t] != nil {
		return append(append(line, "failed"), make([]string, len(ways)+1)...)
	}
	both := func(key string) (float64, float64) {
		return all.samples[t][key].median(), all.samples[reference][key].median()
	}
	wait := func(key string) string {
		own, other := both(key)
		return boldIf(own > 2*other && own >= negligibleWait, formatMillis(own))
	}
	for _, way := range ways {
		line = append(line, wait(way+"-median")+" / "+wait(way+"-p99"))
	}
	rate, otherRate := both("rate")
	threads, otherThreads := both("threads")
	return append(line, boldIf(2*rate < otherRate, formatNumber(rate)), boldIf(threads > 2*otherThreads, withCommas(int(threads))))
}

func formatMillis(millis float64) string {
	switch {
	case millis < 1:
		return fmt.Sprintf("%.2f", millis)
	case millis < 10:
		return fmt.Sprintf("%.1f", millis)
	}
	return withCommas(int(millis + 0.5))
}

func boldIf(condition bool, text string) string {
	if condition {
		return "**" + text + "**"
	}
	return text
}
