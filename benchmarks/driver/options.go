package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
)

const usage = `usage: benchmarks/run [OPTION...] [ROW...]

Builds the workloads on gort and in Go, and times them in turns. A ROW is a name
from --list; a pattern such as 'io-*'; a whole table: "applications", "set" (the
default), "features", "idioms", "threads", "overload" or "extras"; or "all".

  --procs 1,2     the values of GOMAXPROCS, for rows that do not fix their own
  --rounds 5      runs of each program; slow rows take fewer
  --within 8m     starts no further round that would end later than this
  --scale 1       multiplies each row's size: try "--scale 10 overload"
  --time 1        multiplies how long a workload is repeated, or a load lasts
  --boost         times Boost.Fiber too
  --program FILE  runs this build of //benchmarks:on_gort, and makes none
  --compare FILE  times this other build too, such as an earlier commit's
  --update        rewrites the tables of docs/performance.md that ran in full
  --verbose       prints each command and its figures
  --list          prints the rows and their sizes
`

type options struct {
	rows                         []*row
	procs                        []int
	rounds                       int
	program, compare             string
	within                       time.Duration
	time                         float64
	scale                        float64
	boost, update, verbose, list bool
}

func parseOptions(args []string) (o options, err error) {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	procs := flags.String("procs", "1,2", "")
	flags.StringVar(&o.program, "program", "", "")
	flags.StringVar(&o.compare, "compare", "", "")
	flags.DurationVar(&o.within, "within", 24*time.Hour, "")
	flags.Float64Var(&o.time, "time", 1, "")
	flags.IntVar(&o.rounds, "rounds", 5, "")
	flags.Float64Var(&o.scale, "scale", 1, "")
	flags.BoolVar(&o.boost, "boost", false, "")
	flags.BoolVar(&o.update, "update", false, "")
	flags.BoolVar(&o.verbose, "verbose", false, "")
	flags.BoolVar(&o.list, "list", false, "")

	var names []string
	for { // Options may follow rows.
		if err = flags.Parse(args); err != nil {
			return o, err
		}
		if flags.NArg() == 0 {
			break
		}
		names, args = append(names, flags.Arg(0)), flags.Args()[1:]
	}
	if names == nil && o.list {
		names = []string{"all"}
	} else if names == nil {
		names = []string{"set"}
	}
	if o.rows, err = findRows(names); err != nil {
		return o, err
	}
	if o.procs, err = parseProcs(*procs); err != nil {
		return o, err
	}
	return o, o.validate()
}

func parseProcs(list string) (procs []int, err error) {
	for field := range strings.SplitSeq(list, ",") {
		count, err := strconv.ParseInt(field, 10, 32)
		if err != nil || count < 1 {
			return nil, fmt.Errorf("--procs takes positive numbers such as 1,2, not %q", list)
		}
		procs = append(procs, int(count))
	}
	slices.Sort(procs)
	return slices.Compact(procs), nil
}

func (o options) validate() error {
	switch {
	case o.rounds < 1:
		return errors.New("--rounds must be at least 1")
	case !(o.scale > 0 && o.scale <= 100):
		return errors.New("--scale must be above 0 and at most 100")
	case !(o.time > 0 && o.time <= 30):
		return errors.New("--time must be above 0 and at most 30")
	case o.within <= 0:
		return errors.New("--within must be above 0")
	case o.update && o.compare != "":
		return errors.New("--update records only this build, so it does not go with --compare")
	case o.update && o.scale != 1:
		return errors.New("--update records only the usual sizes, so it does not go with --scale")
	case o.update && !slices.ContainsFunc(tables, o.covers):
		return errors.New(`--update needs a whole table, such as "set", or "all"`)
	}
	return nil
}

// chosen returns the rows of a table that are to run.
func (o options) chosen(t *table) []*row {
	return slices.DeleteFunc(slices.Clone(t.rows), func(r *row) bool { return !slices.Contains(o.rows, r) })
}

func (o options) covers(t *table) bool { return len(o.chosen(t)) == len(t.rows) }

func (o options) procsOf(r *row) []int {
	if r.procs == nil {
		return o.procs
	}
	return r.procs
}

// sidesOf returns what runs a row in a round.
func (o options) sidesOf(r *row, round int) []side {
	sides := []side{goSide, gortSide}
	if r.rivals != nil {
		sides = append(slices.Clone(r.rivals), gortSide)
	}
	if o.boost && r.boost && (round == 0 || r.maxRounds == 0) { // It takes seconds on slow rows.
		sides = append(sides, boostSide)
	}
	if slices.Contains(applications, r) {
		sides = append(sides, limitSide)
	}
	if o.compare != "" {
		sides = append(sides, otherSide)
	}
	return sides
}

func (o options) sizeOf(r *row) int { return max(1, int(float64(r.size)*o.scale)) }
