package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/vm/guest"
)

// guestFigures come last, since the guests stay once they are booted.
func (b *bench) guestFigures() []figure {
	runs := min(b.runs, 7)
	inside := func(name string) trial {
		return b.inGuests(func(ctx context.Context, p *guest.Pair) (value float64, _ error) {
			if err := p.Run(ctx, "systemctl stop nicd"); err != nil {
				return 0, err
			}
			output, err := p.A.Run(ctx, "bench -inside '%s'", name)
			_, scanErr := fmt.Sscan(output, &value)
			return value, errors.Join(err, scanErr)
		})
	}
	rdma := func(name string, set rdmaFault) figure {
		return figure{
			name: "emulated, RDMA stall, " + name, unit: " ms", target: noTarget, runs: runs,
			trial:  b.inGuests(set.stall(true)),
			rivals: []rival{{name: "its own retries, timeout 14", trial: b.inGuests(set.stall(false)), share: 0.25}},
		}
	}
	bonded := func(f fault, toward string, bonds ...bond) figure {
		made := figure{
			name: "emulated, UDP outage, " + f.name + toward, unit: " ms", target: noTarget, runs: runs,
			trial: inside(f.name + toward),
		}
		for _, with := range bonds {
			withBond := rival{name: "bond, " + string(with), trial: inside(f.name + string(with) + toward), share: 1}
			made.rivals = append(made.rivals, withBond)
		}
		return made
	}
	pullCable := func(ctx context.Context, g *guest.Guest, on bool) error { return g.SetCable(ctx, 0, !on) }
	silence := func(ctx context.Context, g *guest.Guest, on bool) error { return g.SetSilent(ctx, 0, on) }
	return []figure{
		bonded(cut, "", byCarrier, byARP), bonded(silent, "", byARP),
		bonded(cut, towardAHostWithoutNicd, byCarrier), bonded(silent, towardAHostWithoutNicd, byARP),
		rdma("cable pulled", pullCable), rdma("silent", silence),
	}
}

func (b *bench) inGuests(take func(context.Context, *guest.Pair) (float64, error)) trial {
	return func(ctx context.Context, _ *lab.Lab) (_ float64, err error) {
		if b.guests == nil {
			if b.guests, err = guest.Boot(ctx); err != nil {
				return 0, err
			}
		}
		return take(ctx, b.guests)
	}
}

// An rdmaFault begins or ends a fault of a guest's first port.
type rdmaFault func(ctx context.Context, g *guest.Guest, on bool) error

// stall measures the longest that either end waits for a message. Without the daemons, the stream has the same standby,
// and moves when its queue pair fails.
func (set rdmaFault) stall(withDaemons bool) func(context.Context, *guest.Pair) (float64, error) {
	const ackTimeout = 14
	// An emulated guest can stand still for tens of milliseconds. Daemons that are about to stop must not move the link
	// for such a pause.
	silence := map[bool]string{true: "'50ms'", false: "'1s'"}[withDaemons]
	settings := "[failback]\nhold_down = '200ms'\n[detect]\nsilence = " + silence
	return func(ctx context.Context, p *guest.Pair) (longest float64, _ error) {
		earlier := map[*guest.Guest]int{}
		eachEnd := func(read func(*guest.Guest, []guest.Report)) func() error {
			return func() (err error) {
				for _, g := range []*guest.Guest{p.A, p.B} {
					reports, readErr := g.Reports(ctx)
					err = errors.Join(err, readErr)
					if err == nil {
						read(g, reports)
					}
				}
				return err
			}
		}
		err := inOrder(
			func() error {
				return errors.Join(p.AddRDMA(ctx), p.Protect(ctx, p.Config(settings, 2)))
			},
			func() error { return p.StartStream(ctx, ackTimeout) },
			func() error { return p.Run(ctx, "%t || systemctl stop nicd", withDaemons) },
			func() error { return p.AwaitStream(ctx, "rxe0", true) },
			eachEnd(func(g *guest.Guest, reports []guest.Report) { earlier[g] = len(reports) + 2 }),
			// Reading the reports disturbs a guest. So two reports go by before the fault, and the rest are read well
			// after the fault.
			func() error {
				return errors.Join(lab.Pause(ctx, 2*time.Second), set(ctx, p.A, true), lab.Pause(ctx, 3*time.Second))
			},
			func() error { return p.AwaitStream(ctx, "rxe1", false) },
			eachEnd(func(g *guest.Guest, reports []guest.Report) {
				// The stall ends with the first report of messages by the backup, or with the next.
				reports = reports[earlier[g]:]
				isByBackup := func(r guest.Report) bool { return r.Device == "rxe1" && r.GapMS > 0 }
				moved := slices.IndexFunc(reports, isByBackup)
				for _, report := range reports[:min(moved+2, len(reports))] {
					longest = max(longest, report.GapMS)
				}
			}),
			func() error { return set(ctx, p.A, false) },
			func() error { _, err := p.FinishStream(ctx); return err },
		)
		return longest, err
	}
}
