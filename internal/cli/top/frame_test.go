package top

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/mattn/go-runewidth"

	"github.com/nicd/nicd/internal/api"
)

// large returns a frame with one link on a backup, from the last port to a peer in the middle.
func large(ports, peers int) Frame {
	var status api.Status
	for peer := range peers {
		status.Peers = append(status.Peers, api.Peer{Name: fmt.Sprintf("gpu%04d", peer)})
	}
	for port := range ports {
		home := netip.AddrFrom4([4]byte{10, byte(port), 0, 1})
		status.Ports = append(status.Ports, api.Port{
			Device:  fmt.Sprintf("enp59s0f%02d", port),
			Rail:    "导轨导轨\x1b[2J",
			Address: home,
			State:   api.StateUp,
		})
		for i, peer := range status.Peers {
			onBackup := port == ports-1 && i == peers/2
			link := api.Link{Peer: peer.Name, Local: home, Protected: true, OnBackup: onBackup}
			status.Links = append(status.Links, link)
		}
	}
	f := Frame{Before: status.Overview(time.Unix(0, 0)), Now: status.Overview(time.Unix(2, 0)), Width: 80, Height: 24}
	f.Now.Rows[ports-1].SentBytes = 3_125_000_000
	for i := range 32 {
		f.Now.Events = append(f.Now.Events, api.Event{Message: fmt.Sprint("event ", i, strings.Repeat(" \x1b[2J", 40))})
	}
	return f
}

func TestOneFaultAmongThousandsShowsOnASmallScreen(t *testing.T) {
	for _, ports := range []int{8, 32} {
		screen := strings.Join(large(ports, 1024).Lines(), "\n")
		for _, want := range []string{
			"32 a cell: gpu0000 to gpu1023",
			"12.5Gb",
			strings.Repeat("o", 16) + "B" + strings.Repeat("o", 15),
			"gpu0512",
			"event 31",
		} {
			if !strings.Contains(screen, want) {
				t.Errorf("want %q in:\n%s", want, screen)
			}
		}
	}
}

func TestAFrameFitsAnyScreen(t *testing.T) {
	for _, peers := range []int{0, 2, 20, 1024} {
		f := large(8, peers)
		for f.Width = 1; f.Width < 200; f.Width += 7 {
			for f.Height = 1; f.Height < 60; f.Height += 5 {
				for i, line := range f.Lines() {
					if i >= f.Height || runewidth.StringWidth(line) > f.Width || strings.Contains(line, "\x1b") {
						t.Fatalf("%d peers at %dx%d: line %d is %q", peers, f.Width, f.Height, i, line)
					}
				}
			}
		}
	}
}
