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

// A Frame is one screenful. Rates are measured between Before and Now.
type Frame struct {
	Before, Now   api.Overview
	Width, Height int
	Colour        bool
	// Err says why Now is stale, or is nil.
	Err error
}

// A mark shows a severity by its shape as well as by its colour.
type mark struct{ glyph, colour string }

var marks = [...]mark{
	api.NoPath: {"X", "1;31"}, api.OnHeldPort: {"H", "1;35"}, api.OnBackup: {"B", "1;33"}, api.Unprotected: {"u", "33"},
	api.Absent: {"-", "2"}, api.Protected: {"o", "32"}, api.NoLink: {" ", "0"},
}

const (
	// figuresWidth is the width of the columns between a port's name and the grid.
	figuresWidth = 37
	// minEventLines is how many lines stay for faults and events, however many ports there are.
	minEventLines = 6
)

// Lines returns the frame's lines, which always fit Width and Height.
func (f Frame) Lines() []string {
	heading := f.paint("1", f.fit(f.Now.Summary))
	if f.Err != nil {
		heading = f.paint(marks[api.NoPath].colour, f.fit(fmt.Sprint("STALE: ", f.Err)))
	}
	lines := slices.Concat([]string{heading, ""}, f.ports(), []string{f.legend()})

	var faults, events []string
	for _, l := range f.Now.Faults {
		fault := fmt.Sprintf("%s %s: %s, %s", l.Peer, l.Remote, l.Severity(), l.Reason)
		faults = append(faults, f.paint(marks[l.Severity()].colour, f.fit(fault)))
	}
	for _, event := range f.Now.Events {
		events = append(events, f.fit(event.Time.Local().Format(time.TimeOnly)+" "+event.Message))
	}
	room := max(f.Height-len(lines)-2, 0)
	faults = faults[:min(len(faults), max(room/2, room-len(events)))]
	if len(faults) > 0 {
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
	for severity := api.Protected; severity >= 0 && f.Width >= 80; severity-- {
		m := marks[severity]
		parts = append(parts, f.paint(m.colour, m.glyph)+" "+strings.ToLower(severity.String()))
	}
	return strings.Join(parts, "  ")
}

// nameWidth fits the longest device name, since the names of one card's ports differ only at the end.
func (f Frame) nameWidth() int {
	width := len("PORT")
	for _, row := range f.Now.Rows {
		width = max(width, runewidth.StringWidth(row.Device))
	}
	return width
}

// grid lays out the peers. Each peer gets a named column if there is room. Otherwise peers may share a cell.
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
	heading = peers[0] + " to " + peers[len(peers)-1]
	peersPerCell = (len(peers) + room - 1) / room
	if peersPerCell > 1 {
		heading = fmt.Sprintf("%d a cell: %s", peersPerCell, heading)
	}
	return heading, peersPerCell, 1
}

// ports returns a heading and a line for each port. If the ports do not all fit, the worst are kept.
func (f Frame) ports() []string {
	heading, peersPerCell, cellWidth := f.grid()
	const format = "%s %s %-4s %6s %6s %8s  "
	titles := fmt.Sprintf(format, column("PORT", f.nameWidth()), column("RAIL", 6), "", "OUT", "IN", "DELAY")
	lines := []string{f.paint("7", column(titles+heading, f.Width))}
	rows, room := slices.Clone(f.Now.Rows), max(f.Height-4-minEventLines, 2)
	var footer []string
	if len(rows) > room {
		worst := func(r api.Row) api.Severity { return slices.Min(append([]api.Severity{api.NoLink}, r.Severities...)) }
		slices.SortStableFunc(rows, func(a, b api.Row) int { return cmp.Compare(worst(a), worst(b)) })
		rows, footer = rows[:room-1], []string{f.fit(fmt.Sprintf("and %d more ports", len(rows)-room+1))}
	}
	for _, row := range rows {
		state := "up"
		if row.State != api.StateUp {
			state = "DOWN"
		} else if row.Held {
			state = "held"
		}
		out, in, delay := f.rates(row)
		var line strings.Builder
		figures := fmt.Sprintf(format, column(row.Device, f.nameWidth()), column(row.Rail, 6), state, out, in, delay)
		line.WriteString(f.fit(figures))
		for first := 0; peersPerCell > 0 && first < len(row.Severities); first += peersPerCell {
			m := marks[slices.Min(row.Severities[first:min(first+peersPerCell, len(row.Severities))])]
			line.WriteString(f.paint(m.colour, column(m.glyph, cellWidth)))
		}
		lines = append(lines, line.String())
	}
	return append(lines, footer...)
}

// rates returns a port's rates and mean delay. A figure is a dash without an earlier sample, or after a counter's
// reset.
func (f Frame) rates(row api.Row) (out, in, delay string) {
	out, in, delay = "-", "-", "-"
	at := slices.IndexFunc(f.Before.Rows, func(r api.Row) bool { return r.Address == row.Address })
	if at < 0 {
		return out, in, delay
	}
	before, seconds := f.Before.Rows[at], f.Now.Time.Sub(f.Before.Time).Seconds()
	if seconds > 0 && row.SentBytes >= before.SentBytes && row.ReceivedBytes >= before.ReceivedBytes {
		out = bitRate(8 * float64(row.SentBytes-before.SentBytes) / seconds)
		in = bitRate(8 * float64(row.ReceivedBytes-before.ReceivedBytes) / seconds)
	}
	if row.Probes.Timed > before.Probes.Timed {
		timed := row.Probes.Timed - before.Probes.Timed
		delay = text.Milliseconds((row.Probes.Delay - before.Probes.Delay) / time.Duration(timed))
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
