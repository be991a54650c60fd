package top

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mattn/go-runewidth"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/text"
)

// A Frame is one screenful. Rates are those since the overview before, if there was one.
type Frame struct {
	Before, Now   api.Overview
	Width, Height int
	Colour        bool
	// Trouble says why Now is not of now.
	Trouble error
}

// A mark tells a standing by its shape as well as by its colour.
type mark struct{ glyph, colour string }

var marks = [...]mark{
	api.NoPath: {"X", "1;31"}, api.OnHeldPort: {"H", "1;35"}, api.OnBackup: {"B", "1;33"}, api.Unprotected: {"u", "33"},
	api.Absent: {"-", "2"}, api.Protected: {"o", "32"}, api.NoLink: {" ", "0"},
}

const (
	// figuresWidth is that of the columns between a port's name and the grid.
	figuresWidth = 37
	// leastNews is how many lines stay for faults and events, however many ports there are.
	leastNews = 6
)

// Lines never outgrow the screen.
func (f Frame) Lines() []string {
	heading := f.paint("1", f.fit(f.Now.Summary))
	if f.Trouble != nil {
		heading = f.paint(marks[api.NoPath].colour, f.fit(fmt.Sprint("STALE: ", f.Trouble)))
	}
	lines := slices.Concat([]string{heading, ""}, f.ports(), []string{f.legend()})

	var faults, events []string
	for _, l := range f.Now.Faults {
		faults = append(faults, f.paint(marks[l.Severity()].colour, f.fit(fmt.Sprintf("%s %s: %s, %s", l.Peer, l.Remote, l.Severity(), l.Reason))))
	}
	for _, event := range f.Now.Events {
		events = append(events, f.fit(event.Time.Local().Format(time.TimeOnly)+" "+event.Message))
	}
	room := max(f.Height-len(lines)-2, 0)
	if faults = faults[:min(len(faults), max(room/2, room-len(events)))]; len(faults) > 0 {
		lines = slices.Concat(lines, []string{""}, faults)
	}
	lines = slices.Concat(lines, []string{""}, events[max(len(events)-room+len(faults), 0):])
	return lines[:min(len(lines), f.Height)]
}

func (f Frame) fit(line string) string { return runewidth.Truncate(text.Printable(line), f.Width, "") }

func column(words string, width int) string {
	return runewidth.FillRight(runewidth.Truncate(text.Printable(words), width, ""), width)
}

func (f Frame) paint(colour, words string) string {
	if !f.Colour {
		return words
	}
	return "\x1b[" + colour + "m" + words + "\x1b[0m"
}

func (f Frame) legend() string {
	var parts []string
	for standing := api.Protected; standing >= 0 && f.Width >= 80; standing-- {
		parts = append(parts, f.paint(marks[standing].colour, marks[standing].glyph)+" "+strings.ToLower(standing.String()))
	}
	return strings.Join(parts, "  ")
}

// nameWidth cuts no name short, since those of one card's ports differ only at the end.
func (f Frame) nameWidth() int {
	width := len("PORT")
	for _, row := range f.Now.Rows {
		width = max(width, runewidth.StringWidth(row.Device))
	}
	return width
}

// grid gives a few peers a column each under their names, and has many share a cell.
func (f Frame) grid() (heading string, peersPerCell, cellWidth int) {
	peers, room := f.Now.Peers, f.Width-f.nameWidth()-figuresWidth
	if len(peers) == 0 || room < 1 {
		return "", 0, 0
	}
	for _, peer := range peers {
		cellWidth = max(cellWidth, runewidth.StringWidth(peer)+1)
	}
	if cellWidth*len(peers) <= room {
		for _, peer := range peers {
			heading += column(peer, cellWidth)
		}
		return heading, 1, cellWidth
	}
	if heading, peersPerCell = peers[0]+" to "+peers[len(peers)-1], (len(peers)+room-1)/room; peersPerCell > 1 {
		heading = fmt.Sprintf("%d a cell: %s", peersPerCell, heading)
	}
	return heading, peersPerCell, 1
}

// ports keeps the worst if they do not all fit.
func (f Frame) ports() []string {
	heading, peersPerCell, cellWidth := f.grid()
	const format = "%s %s %-4s %6s %6s %8s  "
	lines := []string{f.paint("7", column(fmt.Sprintf(format, column("PORT", f.nameWidth()), column("RAIL", 6), "", "OUT", "IN", "DELAY")+heading, f.Width))}
	rows, room := slices.Clone(f.Now.Rows), max(f.Height-4-leastNews, 2)
	var footer []string
	if len(rows) > room {
		worst := func(r api.Row) api.Severity { return slices.Min(append([]api.Severity{api.NoLink}, r.Severities...)) }
		slices.SortStableFunc(rows, func(a, b api.Row) int { return cmp.Compare(worst(a), worst(b)) })
		rows, footer = rows[:room-1], []string{f.fit(fmt.Sprintf("and %d more ports", len(rows)-room+1))}
	}
	for _, row := range rows {
		state := map[bool]string{true: "held", false: "up"}[row.Held]
		if row.State != api.StateUp {
			state = "DOWN"
		}
		out, in, delay := f.rates(row)
		var line strings.Builder
		line.WriteString(f.fit(fmt.Sprintf(format, column(row.Device, f.nameWidth()), column(row.Rail, 6), state, out, in, delay)))
		for first := 0; peersPerCell > 0 && first < len(row.Severities); first += peersPerCell {
			m := marks[slices.Min(row.Severities[first:min(first+peersPerCell, len(row.Severities))])]
			line.WriteString(f.paint(m.colour, column(m.glyph, cellWidth)))
		}
		lines = append(lines, line.String())
	}
	return append(lines, footer...)
}

// rates gives a dash for what cannot be known yet, or has begun to count anew.
func (f Frame) rates(row api.Row) (out, in, delay string) {
	out, in, delay = "-", "-", "-"
	at := slices.IndexFunc(f.Before.Rows, func(r api.Row) bool { return r.Address == row.Address })
	if at < 0 {
		return out, in, delay
	}
	before, seconds := f.Before.Rows[at], f.Now.Time.Sub(f.Before.Time).Seconds()
	if seconds > 0 && row.SentBytes >= before.SentBytes && row.ReceivedBytes >= before.ReceivedBytes {
		out, in = bitRate(8*float64(row.SentBytes-before.SentBytes)/seconds), bitRate(8*float64(row.ReceivedBytes-before.ReceivedBytes)/seconds)
	}
	if row.Probes.Timed > before.Probes.Timed {
		delay = text.Milliseconds((row.Probes.Delay - before.Probes.Delay) / time.Duration(row.Probes.Timed-before.Probes.Timed))
	}
	return out, in, delay
}

func bitRate(bits float64) string {
	units := []string{"b", "kb", "Mb", "Gb", "Tb"}
	for bits >= 999.5 && len(units) > 1 {
		bits, units = bits/1000, units[1:]
	}
	return fmt.Sprintf("%.3g%s", bits, units[0])
}
