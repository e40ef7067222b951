package main

import (
	"fmt"
	"math"
	"strings"
)

// chart draws gort's speed over Go's as SVG. The scale is logarithmic and bars
// start at 1x, so a loss points left and is as long as the same gain.
func chart(o options, all results) string {
	const width, left, right, top, bar, gap = 760, 210, 700, 64, 12, 9
	colours := []string{"#9ecae1", "#2171b5", "#fdae6b", "#d94801"}
	groups := chartGroups(o, all)
	low, high := 0.0, 1.0
	for _, g := range groups {
		for _, ratio := range g.ratios {
			low, high = min(low, math.Floor(math.Log2(ratio))), max(high, math.Ceil(math.Log2(ratio)))
		}
	}
	x := func(ratio float64) float64 { return left + (right-left)*(math.Log2(ratio)-low)/(high-low) }
	pitch := bar*len(o.procs) + gap
	bottom := top + pitch*len(groups)

	var svg strings.Builder
	put := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	put(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">`, width, bottom+30)
	put(`<rect width="100%%" height="100%%" fill="white"/>`)
	put(`<text x="%d" y="22" font-size="15">gort's speed as a multiple of Go's</text>`, left)
	for i, procs := range o.procs {
		put(`<rect x="%d" y="35" width="%d" height="%[2]d" fill="%s"/>`, left+140*i, bar, colours[i%len(colours)])
		put(`<text x="%d" y="45">GOMAXPROCS=%d</text>`, left+140*i+bar+5, procs)
	}
	for power := low; power <= high; power++ {
		tick := math.Exp2(power)
		put(`<path d="M%.1f %dV%d" stroke="#ddd"/>`, x(tick), top-gap, bottom)
		put(`<text x="%.1f" y="%d" text-anchor="middle">%gx</text>`, x(tick), bottom+16, tick)
	}
	for i, g := range groups {
		y := top + i*pitch
		put(`<text x="%d" y="%d" text-anchor="end">%s</text>`, left-12, y+pitch/2, g.name)
		for j, ratio := range g.ratios {
			from, to := x(min(ratio, 1)), x(max(ratio, 1))
			put(`<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s"/>`, from, y+j*bar, to-from, bar-1, colours[j%len(colours)])
			put(`<text x="%.1f" y="%d" font-size="10">%s</text>`, to+4, y+j*bar+9, formatRatio(ratio))
		}
	}
	put(`<path d="M%.1f %dV%d" stroke="#444"/>`, x(1), top-gap, bottom)
	put(`</svg>`)
	return svg.String()
}

// A group of bars has one ratio for each GOMAXPROCS. An empty one is a gap.
type group struct {
	name   string
	ratios []float64
}

func chartGroups(o options, all results) (groups []group) {
	add := func(name string, rows ...*row) {
		g := group{name: name}
		for _, procs := range o.procs {
			g.ratios = append(g.ratios, all.meanRatio(rows, procs, goSide))
		}
		groups = append(groups, g)
	}
	for _, s := range headlines {
		add("mean: "+s.name, s.rows...)
	}
	groups = append(groups, group{})
	for _, r := range theSet {
		if !r.aside {
			add(r.name, r)
		}
	}
	return groups
}
