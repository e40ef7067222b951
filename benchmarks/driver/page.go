package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
)

const (
	pagePath  = "docs/performance.md"
	chartPath = "docs/performance.svg"
)

// updatePage rewrites each block whose rows have all been measured.
func updatePage(o options, all results, args []string) error {
	origin := fmt.Sprintf("Measured by `benchmarks/run %s`, in %d rounds, on %s.\n\n", strings.Join(args, " "), all.rounds, machine())
	texts := blocks(o, all, origin)
	if texts["summary"] != "" {
		if err := os.WriteFile(chartPath, []byte(chart(o, all)), 0o644); err != nil {
			return err
		}
	}
	page, err := pageWith(texts)
	if err != nil {
		return err
	}
	return os.WriteFile(pagePath, []byte(page), 0o644)
}

// blocks returns the text of each table that is run in full, by its name.
func blocks(o options, all results, origin string) map[string]string {
	texts := map[string]string{}
	for _, t := range tables {
		if o.covers(t) {
			texts[t.name] = origin + t.format(o, all, t)
		}
	}
	if len(o.measuredHeadlines()) == len(headlines) {
		texts["summary"] = summary(o, all)
	}
	return texts
}

// pageWith returns the page's text with the named blocks replaced.
func pageWith(blocks map[string]string) (string, error) {
	content, err := os.ReadFile(pagePath)
	if err != nil {
		return "", err
	}
	page := string(content)
	for name, block := range blocks {
		begin, end := "<!-- begin "+name+" -->\n", "<!-- end "+name+" -->"
		before, rest, _ := strings.Cut(page, begin)
		_, after, found := strings.Cut(rest, end)
		if !found {
			return "", fmt.Errorf("%s lacks the markers %q and %q", pagePath, begin, end)
		}
		page = before + begin + block + end + after
	}
	return page, nil
}

// machine describes the hardware and the compilers.
func machine() string {
	find := func(pattern string, command ...string) string {
		output, _ := exec.Command(command[0], command[1:]...).Output()
		if match := regexp.MustCompile(pattern).FindSubmatch(output); match != nil {
			return string(match[1])
		}
		return "(unknown)"
	}
	return fmt.Sprintf("%d cores of %s, Linux %s, GCC %s, Go %s", runtime.NumCPU(),
		find(`Model name:\s*(.*)`, "env", "LC_ALL=C", "lscpu"), find(`(\d+\.\d+)`, "uname", "-r"),
		find(`(.+)`, "g++", "-dumpfullversion"), strings.TrimPrefix(runtime.Version(), "go"))
}
