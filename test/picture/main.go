// Command picture draws its standard input as a terminal would, in SVG:
//
//	go run ./cmd/nicd demo | sed -n '/^Packets/,/^9.* ms/p' | go run ./test/picture >docs/demo.svg
package main

import (
	"fmt"
	"html"
	"io"
	"log"
	"os"
	"strings"

	"github.com/mattn/go-runewidth"
)

const cellWidth, lineHeight, margin = 7.3, 15, 16

func main() {
	output, err := io.ReadAll(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	var body strings.Builder
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	columns := 0
	for i, line := range lines {
		columns = max(columns, runewidth.StringWidth(line))
		if line != "" {
			y := margin + (i+1)*lineHeight
			fmt.Fprintf(&body, "<text x='%d' y='%d' xml:space='preserve'>%s</text>\n",
				margin, y, html.EscapeString(line))
		}
	}
	fmt.Printf(`<svg xmlns='http://www.w3.org/2000/svg' width='%.0f' height='%d' `+
		`font-family='DejaVu Sans Mono, Menlo, monospace' font-size='12' fill='#ddd'>
<rect width='100%%' height='100%%' rx='6' fill='#1c1f24'/>
%s</svg>
`, float64(columns)*cellWidth+2*margin, len(lines)*lineHeight+2*margin, &body)
}
