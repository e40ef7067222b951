package main

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

// A selection is rows whose geometric mean is a headline figure.
type selection struct {
	name string
	rows []*row
}

var headlines = []selection{
	{"applications", applications},
	{"applications, not blocking", slices.DeleteFunc(slices.Clone(applications), func(r *row) bool {
		return strings.HasPrefix(r.name, "blocking-")
	})},
	{"microbenchmarks", theSet},
	{"features", features},
	{"idioms", idioms},
}

// measuredHeadlines returns those whose rows all run.
func (o options) measuredHeadlines() []selection {
	return slices.DeleteFunc(slices.Clone(headlines), func(s selection) bool { return !o.covers(&table{rows: s.rows}) })
}

// summary has a line for each headline, which ends with the row where Go is
// furthest ahead at the most Ps.
func summary(o options, all results) string {
	most := slices.Max(o.procs)
	lines := [][]string{{"Workloads", "Rows"}}
	for _, procs := range o.procs {
		lines[0] = append(lines[0], "gort's speed over Go's at "+countOfPs(procs))
	}
	lines[0] = append(lines[0], "Best row at "+countOfPs(most), "Worst row")
	for _, s := range o.measuredHeadlines() {
		ratio := func(r *row) float64 { return all.ratio(trial{r, most, goSide}, "ns") }
		rows := slices.DeleteFunc(slices.Clone(s.rows), func(r *row) bool { return r.aside || math.IsNaN(ratio(r)) })
		if len(rows) == 0 {
			continue
		}
		slices.SortStableFunc(rows, func(a, b *row) int { return cmp.Compare(ratio(b), ratio(a)) })
		line := []string{s.name, withCommas(len(rows))}
		for _, procs := range o.procs {
			line = append(line, formatRatio(all.meanRatio(rows, procs, goSide)))
		}
		for _, r := range []*row{rows[0], rows[len(rows)-1]} {
			line = append(line, r.name+", "+formatRatio(ratio(r)))
		}
		lines = append(lines, line)
	}
	return markdown(lines, 1)
}
