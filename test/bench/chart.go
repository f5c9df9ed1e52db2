package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// chart draws, as SVG, a pair of bars for each rate that was measured beside Node.
func chart(figures []figure) string {
	const (
		width, left, widest  = 860, 340, 390
		top, rowHeight, bar  = 52, 38, 14
		goColour, nodeColour = "#007d9c", "#b4bcc2"
	)
	figures = slices.DeleteFunc(slices.Clone(figures), func(f figure) bool { return f.base != nodeSide || f.metric != rate })
	highest := 0.0
	for _, f := range figures {
		highest = max(highest, f.value, f.baseValue)
	}

	var b strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }
	drawBar := func(x, y int, length float64, colour, label string) {
		line(`<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/>`, x, y, length, bar, colour)
		line(`<text x="%.1f" y="%d">%s</text>`, float64(x)+length+6, y+bar-2, label)
	}
	line(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12" fill="#1f2328">`,
		width, top+len(figures)*rowHeight+8)
	line(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	line(`<text x="%d" y="28" text-anchor="end" font-size="15" font-weight="bold">Jobs a second</text>`, left-10)
	drawBar(left, 16, bar, goColour, "bullgo")
	drawBar(left+80, 16, bar, nodeColour, "Node BullMQ")
	for i, f := range figures {
		y := top + i*rowHeight
		line(`<text x="%d" y="%d" text-anchor="end">%s</text>`, left-10, y+bar+4, html.EscapeString(f.title))
		drawBar(left, y, widest*f.value/highest, goColour, fmt.Sprintf(`%s <tspan font-weight="bold">%.1fx</tspan>`, number(f.value), f.ratio))
		drawBar(left, y+bar+1, widest*f.baseValue/highest, nodeColour, number(f.baseValue))
	}
	line(`</svg>`)
	return b.String()
}
