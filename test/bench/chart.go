package main

import (
	"errors"
	"fmt"
	"html"
	"os"
	"strings"
)

const (
	chartWidth, labelWidth, barWidth = 760, 250, 440
	lineHeight                       = 22
)

type bar struct {
	name   string
	median float64
	ours   bool
}

// writeChart draws the medians of the figures that name a panel, each panel to its own scale.
func writeChart(path string, results []result) error {
	var titles []string
	panels := map[string][]bar{}
	for _, r := range results {
		if r.panel == "" {
			continue
		}
		if panels[r.panel] == nil {
			titles = append(titles, r.panel)
		}
		panels[r.panel] = append(panels[r.panel], bar{"nicd", r.ours.median(), true})
		for i, rival := range r.rivals {
			panels[r.panel] = append(panels[r.panel], bar{rival.name, r.theirs[i].median(), false})
		}
	}
	if titles == nil {
		return errors.New("no figure of the race has run, so there is nothing to draw")
	}

	var body strings.Builder
	y := 0
	for _, title := range titles {
		y += lineHeight * 3 / 2
		fmt.Fprintf(&body, "<text x='12' y='%d' font-weight='bold'>%s</text>\n", y, html.EscapeString(title))
		longest := 0.0
		for _, b := range panels[title] {
			longest = max(longest, b.median)
		}
		for _, b := range panels[title] {
			y += lineHeight
			length := max(barWidth*b.median/longest, 1)
			colour := map[bool]string{true: "#0969da", false: "#8c959f"}[b.ours]
			label := html.EscapeString(b.name)
			fmt.Fprintf(&body, "<text x='%d' y='%d' text-anchor='end'>%s</text>", labelWidth-8, y, label)
			fmt.Fprintf(&body, "<rect x='%d' y='%d' width='%.1f' height='16' fill='%s'/>",
				labelWidth, y-13, length, colour)
			fmt.Fprintf(&body, "<text x='%.1f' y='%d'>%.1f ms</text>\n", labelWidth+length+6, y, b.median)
		}
	}
	y += lineHeight * 3 / 2
	fmt.Fprintf(&body, "<text x='12' y='%d' fill='#57606a'>"+
		"Medians; shorter is better. On veth pairs in a virtual machine, not on hardware.</text>\n", y)
	const frame = "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' " +
		"font-family='sans-serif' font-size='13'>\n" +
		"<rect width='100%%' height='100%%' fill='white'/>\n%s</svg>\n"
	return os.WriteFile(path, fmt.Appendf(nil, frame, chartWidth, y+lineHeight/2, &body), 0o644)
}
