//go:build vm

// Package vm tests nicd in two emulated guests, one test at a time. test/vm/run runs it.
package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nicd/nicd/test/vm/guest"
)

// patience is far beyond what any test needs. It only turns a hang into a failure.
const patience = 10 * time.Minute

// settings has a long silence, because an emulated guest can pause for longer than any switch would queue a packet.
const settings = "[detect]\nsilence = \"400ms\"\n[failback]\nhold_down = \"200ms\"\n"

var guests *guest.Pair

func TestMain(m *testing.M) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	var err error
	guests, err = guest.Boot(ctx)
	cancel()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer guests.Close()
	m.Run()
}

// A pair is the guests, with methods that fail the test.
type pair struct {
	*guest.Pair
	t   *testing.T
	ctx context.Context
	// usesSRQ is set while the RDMA jobs have a shared receive queue.
	usesSRQ bool
}

func newPair(t *testing.T) *pair {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	began := time.Now().Unix()
	t.Cleanup(func() {
		cancel()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		_ = guests.Each(func(g *guest.Guest) error {
			if t.Failed() {
				log, err := g.Run(ctx, "journalctl -u nicd -o short-precise --since @%d | "+
					"grep -v -e goroutine -e '.go:' | tail -n 60; nicd status || true", began)
				t.Logf("%s:\n%s%v", g.Name, log, err)
				// The next test must not fail for this one.
				_, _ = g.Run(ctx, `pkill -KILL -x 'namespace-tests|stream|rping|tour|pulse' || true
					ip link set port0 up; systemctl stop nicd; nicd cleanup --force; rm -rf /var/lib/nicd`)
			}
			return errors.Join(g.SetCable(ctx, 0, true), g.SetSilent(ctx, 0, false))
		})
	})
	return &pair{Pair: guests, t: t, ctx: ctx}
}

// newProtectedPair has nicd on the first two rails, with further settings.
func newProtectedPair(t *testing.T, further string) *pair {
	t.Helper()
	p := newPair(t)
	p.must(p.Protect(p.ctx, p.Config(settings+further, 2)))
	return p
}

func (p *pair) must(errs ...error) {
	p.t.Helper()
	if err := errors.Join(errs...); err != nil {
		p.t.Fatal(err)
	}
}

// on runs a script on a guest, which must succeed, and returns its output.
func (p *pair) on(g *guest.Guest, format string, args ...any) string {
	p.t.Helper()
	output, err := g.Run(p.ctx, format, args...)
	p.must(err)
	return output
}

// want checks that an output holds some words.
func (p *pair) want(output string, words ...string) {
	p.t.Helper()
	for _, word := range words {
		if !strings.Contains(output, word) {
			p.t.Fatalf("want %q in:\n%s", word, output)
		}
	}
}

// await repeats a command on a guest until its output holds some words, and returns that output.
func (p *pair) await(g *guest.Guest, command, words string) string {
	p.t.Helper()
	for last := ""; ; time.Sleep(200 * time.Millisecond) {
		output, err := g.Run(p.ctx, "%s || true", command)
		if err != nil {
			p.t.Fatalf("never saw %q from %s: %v\n%s", words, command, err, last)
		}
		last = output
		if strings.Contains(output, words) {
			return output
		}
	}
}

// removeNicd leaves the guests as if nicd had never run, for a test's control.
func (p *pair) removeNicd() {
	p.t.Helper()
	p.must(p.Run(p.ctx, "systemctl stop nicd; nicd cleanup --force"))
}

// setUp runs a script on both guests, and another when the test ends.
// In both scripts $me is the guest's number and $peer is the other's. The second goes on after a command fails.
func (p *pair) setUp(script, undo string) {
	p.t.Helper()
	run := func(ctx context.Context, script string) error {
		return p.Each(func(g *guest.Guest) error {
			_, err := g.Run(ctx, "me=%d peer=%d\n%s", g.Number, 3-g.Number, script)
			return err
		})
	}
	p.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(p.ctx), time.Minute)
		defer cancel()
		if err := run(ctx, "set +e\n"+undo+"\ntrue"); err != nil {
			p.t.Error(err)
		}
	})
	p.must(run(p.ctx, script))
}

// awaitOnBackup waits until both daemons have some number of links on a backup.
func (p *pair) awaitOnBackup(links int) {
	p.t.Helper()
	for _, g := range []*guest.Guest{p.A, p.B} {
		p.await(g, "nicd status", fmt.Sprintf(" %d on a backup", links))
	}
}
