package main

import (
	"encoding/xml"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
)

func mustParse(t *testing.T, line string) options {
	t.Helper()
	o, err := parseOptions(strings.Fields(line))
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func mustContain(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

// invented gives gort a median of 10 ns on every row, and Go 20 ns on all but
// spawn, where it has 80.
func invented(o options) results {
	all := results{samples: map[trial]map[string]samples{}, failures: map[trial]error{}}
	for _, r := range o.rows {
		for _, procs := range o.procs {
			all.samples[trial{r, procs, gortSide}] = map[string]samples{"ns": {13, 9, 10}}
			all.samples[trial{r, procs, goSide}] = map[string]samples{"ns": {20}}
			all.samples[trial{theSet[0], procs, goSide}] = map[string]samples{"ns": {70, 90}}
		}
	}
	return all
}

func TestOptionsMayFollowRows(t *testing.T) {
	o := mustParse(t, "yield --procs 4,1,4 spawn --rounds 2")
	if !slices.Equal(o.rows, theSet[:2]) || !slices.Equal(o.procs, []int{1, 4}) || o.rounds != 2 {
		t.Errorf("got %+v", o)
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	for _, line := range []string{"nonesuch", "--nonesuch", "--procs 0", "--procs 1,", "--rounds 0",
		"--scale 0", "--time 0", "--scale NaN", "--update spawn", "--update --scale 0.5",
		"--update --compare old", "--within 0", "nonesuch-*", "["} {
		if _, err := parseOptions(strings.Fields(line)); err == nil {
			t.Errorf("%q was accepted", line)
		}
	}
}

func TestReportsWithoutTheFigureAreRefused(t *testing.T) {
	for _, output := range []string{"", `{"benchmarks": []}`, `{"benchmarks": [{"bytes": 1}]}`} {
		if _, err := parseFigures([]byte(output), perOperation); err == nil {
			t.Errorf("%q was accepted", output)
		}
	}
}

func TestNumbersKeepThreeDigits(t *testing.T) {
	for value, want := range map[float64]string{0.01234: "0.0123", 9.996: "10.0", 99.96: "100", 1004567: "1,000,000"} {
		if got := formatNumber(value); got != want {
			t.Errorf("formatNumber(%v) = %q, want %q", value, got, want)
		}
	}
}

func TestTableHasMediansSpreadsRatiosAndMean(t *testing.T) {
	o := mustParse(t, "--procs 2 --boost spawn yield")
	all := invented(o)
	all.failures[trial{theSet[1], 2, boostSide}] = errors.New("crashed")
	mustContain(t, speedTable(o, all, &table{rows: theSet}),
		"WaitGroup | 10.0 ±10% | 80.0 ±6% | 8.00x | | |",
		"goroutines | 10.0 ±10% | 20.0 | 2.00x | failed | |",
		"| **geometric mean** | | | | 4.00x | | |")
}

func TestMeanLeavesOutTheSecondStackSize(t *testing.T) {
	o := mustParse(t, "--procs 2 spawn park-256k")
	mustContain(t, speedTable(o, invented(o), &table{rows: theSet}), "| 2.00x | | **geometric mean** | | | | 8.00x |")
}

func TestTableHasTheLimitTheOtherBuildAndTheGainFromMorePs(t *testing.T) {
	o := mustParse(t, "--compare old stage*")
	all := invented(o)
	for side, ns := range map[side]float64{gortSide: 4, limitSide: 3, otherSide: 5} {
		all.samples[trial{o.rows[0], 2, side}] = map[string]samples{"ns": {ns}}
	}
	mustContain(t, speedTable(o, all, tables[0]), "| 4.00 | 20.0 | 5.00x | 3.00 | 0.75x | 5.00 | 1.25x | 2.50x | 1.00x |")
}

func TestSummaryAndChartGiveTheHeadlines(t *testing.T) {
	o := mustParse(t, "--procs 2 all")
	all := invented(o)
	for _, r := range mustParse(t, "blocking-*").rows {
		all.samples[trial{r, 2, goSide}] = map[string]samples{"ns": {1}}
	}
	mustContain(t, blocks(o, all, "")["summary"],
		"| applications | 21 | 1.50x | jobs-300ns, 2.00x | blocking-200us, 0.10x |",
		"| applications, not blocking | 19 | 2.00x |", "| microbenchmarks | 13 | 2.23x | spawn, 8.00x |")
	svg := chart(o, all)
	mustContain(t, svg, ">8.00x<", ">1.50x<")
	if err := xml.Unmarshal([]byte(svg), new(struct{})); err != nil {
		t.Error(err)
	}
}

func TestOverloadMarksWhatIsTwiceAsBadAsGo(t *testing.T) {
	o := mustParse(t, "--procs 1 load-spinners")
	ours, theirs := map[string]samples{}, map[string]samples{}
	for _, f := range overloadFigures() {
		ours[f.key], theirs[f.key] = samples{20}, samples{10}
	}
	ours["started-p99"], ours["rate"] = samples{21}, samples{4}
	ours["channel-median"], theirs["channel-median"] = samples{0.05}, samples{0.01}
	all := results{samples: map[trial]map[string]samples{{o.rows[0], 1, gortSide}: ours, {o.rows[0], 1, goSide}: theirs}}
	mustContain(t, overloadTables(o, all, &table{rows: overload}),
		"| load-spinners | gort | 20 / **21** | 0.05 / 20 |", "| **4.00** | 20 |", "| | Go | 10 / 10 | 0.01 / 10 |")
}

func TestThePageHasEveryBlock(t *testing.T) {
	t.Chdir("../..")
	texts := blocks(mustParse(t, "--boost all"), results{}, "")
	if _, err := pageWith(texts); err != nil || len(texts) != len(tables)+1 {
		t.Errorf("%d blocks: %v", len(texts), err)
	}
}

func TestUpdateRewritesOnlyWhatWasMeasured(t *testing.T) {
	t.Chdir(t.TempDir())
	const rest = "<!-- end set -->\nprose\n<!-- begin extras -->\nkept\n<!-- end extras -->\n"
	o := mustParse(t, "--update")
	err := errors.Join(os.Mkdir("docs", 0o755),
		os.WriteFile(pagePath, []byte("title\n<!-- begin set -->\nstale\n"+rest), 0o644),
		updatePage(o, invented(o), []string{"--update"}))
	if err != nil {
		t.Fatal(err)
	}
	content, _ := os.ReadFile(pagePath)
	page := string(content)
	mustContain(t, page, "title <!-- begin set --> Measured by `benchmarks/run --update`", "| 8.00x |")
	if strings.Contains(page, "stale") || !strings.HasSuffix(page, rest) {
		t.Errorf("got:\n%s", page)
	}
	if _, err := pageWith(map[string]string{"absent": ""}); err == nil {
		t.Error("a block without markers was accepted")
	}
}
