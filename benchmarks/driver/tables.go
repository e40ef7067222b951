package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// speedTable has a group of columns for each GOMAXPROCS, and then what each
// side gains from the last over the first.
func speedTable(o options, all results, t *table) string {
	rows := o.chosen(t)
	rivals := []side{goSide}
	for _, rival := range []side{limitSide, boostSide, otherSide} {
		if slices.ContainsFunc(rows, func(r *row) bool { return slices.Contains(o.sidesOf(r, 0), rival) }) {
			rivals = append(rivals, rival)
		}
	}
	header, means := []string{"Row", "One operation"}, []string{"**geometric mean**", ""}
	for _, procs := range o.procs {
		header, means = append(header, "ns at "+countOfPs(procs)+": gort"), append(means, "")
		for _, rival := range rivals {
			header = append(header, string(rival), "÷ gort")
			means = append(means, "", formatRatio(all.meanRatio(rows, procs, rival)))
		}
	}
	fewest, most := slices.Min(o.procs), slices.Max(o.procs)
	if fewest != most {
		header = append(header, countOfPs(fewest)+" ÷ "+countOfPs(most)+": gort", "Go")
		means = append(means, "", "")
	}
	lines := [][]string{header}
	for _, r := range rows {
		line := []string{r.name, r.work}
		for _, procs := range o.procs {
			line = append(line, all.cells(r, procs, "ns", rivals...)...)
		}
		if fewest != most {
			for _, s := range []side{gortSide, goSide} {
				gain := all.samples[trial{r, fewest, s}]["ns"].median() / all.samples[trial{r, most, s}]["ns"].median()
				line = append(line, formatRatio(gain))
			}
		}
		lines = append(lines, line)
	}
	return markdown(append(lines, means), 2)
}

func threadsTable(o options, all results, t *table) string {
	lines := [][]string{{"Row", "One operation", "ns: gort", "Without gort", "÷ gort", "Go's locked threads", "÷ gort"}}
	for _, r := range o.chosen(t) {
		lines = append(lines, append([]string{r.name, r.work}, all.cells(r, r.procs[0], "ns", bareSide, goSide)...))
	}
	return markdown(lines, 2)
}

func extrasTable(o options, all results, t *table) string {
	lines := [][]string{{"Row", "What is measured", "Unit", "Ps", string(gortSide), string(goSide), "Go ÷ gort"}}
	for _, r := range o.chosen(t) {
		name, work := r.name, r.work
		for _, procs := range o.procsOf(r) {
			for _, f := range r.reports() {
				lines = append(lines, append([]string{name, work, f.unit, strconv.Itoa(procs)}, all.cells(r, procs, f.key, goSide)...))
				name, work = "", ""
			}
		}
	}
	return markdown(lines, 3)
}

// legend says what each row measures.
func legend(o options, rows []*row) string {
	lines := [][]string{{"Row", "Of what", "How many"}}
	for _, r := range rows {
		lines = append(lines, []string{r.name, r.work, withCommas(o.sizeOf(r))})
	}
	return markdown(lines, 2)
}

func countOfPs(procs int) string {
	if procs == 1 {
		return "1 P"
	}
	return fmt.Sprint(procs, " Ps")
}

// cells returns gort's figure, then each rival's with its ratio.
func (all results) cells(r *row, procs int, key string, rivals ...side) []string {
	cells := []string{all.cell(trial{r, procs, gortSide}, key)}
	for _, rival := range rivals {
		t := trial{r, procs, rival}
		cells = append(cells, all.cell(t, key), formatRatio(all.ratio(t, key)))
	}
	return cells
}

func (all results) cell(t trial, key string) string {
	switch s := all.samples[t][key]; {
	case all.failures[t] != nil:
		return "failed"
	case len(s) == 0:
		return ""
	case len(s) == 1 || s.median() <= 0:
		return formatNumber(s.median())
	default:
		return fmt.Sprintf("%s ±%.0f%%", formatNumber(s.median()), s.spread())
	}
}

// formatNumber keeps three significant digits.
func formatNumber(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'e', 2, 64), 64)
	if rounded >= 100 {
		return withCommas(int(rounded))
	}
	return fmt.Sprintf("%#.3g", rounded)
}

func withCommas(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", withCommas(n/1000), n%1000)
}

func formatRatio(ratio float64) string {
	if math.IsNaN(ratio) || math.IsInf(ratio, 0) {
		return ""
	}
	return fmt.Sprintf("%.2fx", ratio)
}

// markdown lays out a table that also reads well in a terminal. Its first line
// is the header, and the columns after textColumns are aligned to the right.
func markdown(lines [][]string, textColumns int) string {
	widths := make([]int, len(lines[0]))
	for _, line := range lines {
		for i, cell := range line {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell), 3)
		}
	}
	var rule []string
	for i, width := range widths {
		if i < textColumns {
			rule, widths[i] = append(rule, strings.Repeat("-", width)), -width
		} else {
			rule = append(rule, strings.Repeat("-", width-1)+":")
		}
	}
	var text strings.Builder
	for _, line := range append([][]string{lines[0], rule}, lines[1:]...) {
		for i, cell := range line {
			fmt.Fprintf(&text, "| %*s ", widths[i], cell)
		}
		text.WriteString("|\n")
	}
	return text.String()
}
