// Package steering makes the kernel's routes, rules and ports match what the daemon wants.
//
// It is handed the whole desired state, applies it idempotently with additions before removals,
// and puts back what others take away. All that it installs stays when the process ends.
package steering

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/bpf"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/nudge"
	"github.com/nicd/nicd/internal/share"
	"github.com/nicd/nicd/linkstate"
)

const (
	// reviewDelay lets a burst of changes end, and a failover's own routes go first.
	reviewDelay = 10 * time.Millisecond
	// Reviews that follow each other closely are spaced out up to this, so two programs cannot spin in a fight.
	maxReviewDelay = time.Second
	// A device that is coming or going makes a write fail once or twice. That is no news.
	failuresToReport = 5
	// No event tells of a change to a device's tcx programs, so they are looked at this often.
	routineReview = 2 * time.Second
	// Damage is gathered for this long, so that one cause gives one report.
	damageSettles = 500 * time.Millisecond
)

// Options say where in the kernel nicd works.
type Options struct {
	RulePriority, TableBase int
	RTOMin                  time.Duration
	StateDir                string
	Datapath                *bpf.Datapath
	Share                   share.Settings
	// Observe installs the programs and nothing else.
	Observe bool
	// Routed is told of each path's route when it changes. It must not block.
	Routed func(Route)
}

// A Route is what the host's own routing says of a path.
type Route struct {
	Path    cluster.PathID
	Exists  bool
	NextHop netip.Addr
}

// Reporters are called from Run.
type Reporters struct {
	Failing  func(error)
	Repaired func(Damage)
}

// A Steerer owns nicd's part of the kernel's network state. It writes from a goroutine of its
// own, because a write can wait long for the RTNL lock that a resetting driver holds.
type Steerer struct {
	writer *writer

	mu    sync.Mutex // guards the rest of this group
	ports []linkstate.Port
	// updates holds only the latest of each kind for a pair, so it cannot grow while a write is stuck.
	updates      map[update]func()
	portsChanged time.Time
	replan       bool // all routes, for the ports have changed

	changed, drifted nudge.Nudge
}

// Open reads what an earlier daemon left, and changes nothing.
// It returns the path of each link that is being steered already.
func Open(view *cluster.View, ports []linkstate.Port, options Options) (*Steerer, map[cluster.LinkID]cluster.Forwarding, error) {
	w, adopted, err := openWriter(view, ports, options)
	if err != nil {
		return nil, nil, err
	}
	return &Steerer{
		writer: w, ports: ports, updates: map[update]func(){},
		changed: nudge.New(), drifted: nudge.New(),
	}, adopted, nil
}

// Close releases the sockets, after Run has returned.
func (s *Steerer) Close() { s.writer.close() }

// SetPorts reports the local ports. It does not block.
func (s *Steerer) SetPorts(ports []linkstate.Port) {
	s.mu.Lock()
	unsettling := !slices.EqualFunc(s.ports, ports, sameButForALostCarrier)
	s.ports, s.portsChanged, s.replan = ports, time.Now(), s.replan || unsettling
	s.mu.Unlock()
	if unsettling {
		s.changed.Send()
		s.drifted.Send() // the kernel drops a downed device's routes without a word
	}
}

// A lost carrier takes no route away, and the links that it moves get new courses.
func sameButForALostCarrier(before, after linkstate.Port) bool {
	if before.State == linkstate.PortUp && after.State == linkstate.PortNoCarrier {
		before.State = after.State
	}
	return before == after
}

// SetCourse gives a link its paths. It does not block.
func (s *Steerer) SetCourse(link cluster.LinkID, course cluster.Forwarding) {
	s.change(update{"course", cluster.PathID(link)}, func() { s.writer.courses[link] = course })
}

// SetMTU gives the largest packet that a path takes. It does not block.
func (s *Steerer) SetMTU(path cluster.PathID, mtu int) {
	s.change(update{"MTU", path}, func() { s.writer.mtus[path] = mtu })
}

// ForgetNeighbour has the MAC address of a path's far end asked for again. It does not block.
func (s *Steerer) ForgetNeighbour(path cluster.PathID) {
	s.change(update{"neighbour", path}, func() { s.writer.forgetNeighbour(path) })
}

type update struct {
	kind string
	pair cluster.PathID
}

func (s *Steerer) change(key update, change func()) {
	s.mu.Lock()
	s.updates[key] = change
	s.mu.Unlock()
	s.changed.Send()
}

// Start sets the kernel up, before Run. It fails on any fault but a device
// that is down or gone, which is routine and is left to Run.
func (s *Steerer) Start() error {
	err := s.sync()
	if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ENETDOWN) {
		s.drifted.Send()
		return nil
	}
	return err
}

// sync reads the kernel afresh and brings it in line.
func (s *Steerer) sync() error {
	s.handOver()
	return s.writer.review()
}

// Flush writes whatever has been set and not yet written. It may not be called while Run runs.
func (s *Steerer) Flush() error {
	s.handOver()
	return s.writer.apply()
}

func (s *Steerer) handOver() {
	s.mu.Lock()
	if s.writer.ports = s.ports; s.replan {
		s.writer.stale = slices.Repeat([]bool{true}, len(s.writer.stale))
	}
	updates := s.updates
	s.updates, s.replan = map[update]func(){}, false
	s.mu.Unlock()
	for key, change := range updates {
		change()
		s.writer.stale[s.writer.view.Paths[key.pair].Peer] = true
	}
}

// takeDamage leaves out the routes if a port has changed lately, since the kernel drops those with a device or an address.
func (s *Steerer) takeDamage() (damage Damage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if damage, s.writer.damage = s.writer.damage, (Damage{}); time.Since(s.portsChanged) < 2*maxReviewDelay+damageSettles && damage.Rules == 0 {
		damage.Routes = 0
	}
	return damage
}

// Run keeps the kernel in line until ctx ends. It retries what fails, and reports what goes on failing.
func (s *Steerer) Run(ctx context.Context, report Reporters) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return watchDrift(ctx, s.writer.notices, s.drifted.Send) })
	group.Go(func() error {
		s.keep(ctx, report)
		return nil
	})
	return group.Wait()
}

func (s *Steerer) keep(ctx context.Context, report Reporters) {
	routine := time.NewTicker(routineReview)
	defer routine.Stop()
	var review, settled <-chan time.Time
	var reviewed time.Time
	delay, failures := reviewDelay, 0
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.changed:
			if s.Flush() != nil {
				s.drifted.Send()
			}
		case <-routine.C:
			if s.writer.equipDevices() != nil {
				s.drifted.Send()
			}
		case <-settled:
			settled = nil
			if damage := s.takeDamage(); damage != (Damage{}) {
				report.Repaired(damage)
			}
		case <-s.drifted:
			if review == nil {
				delay = nextDelay(delay, time.Since(reviewed))
				review = time.After(delay)
			}
		case <-review:
			err := s.sync()
			review, reviewed = nil, time.Now()
			if failures++; err == nil {
				failures = 0
				break
			}
			if failures == failuresToReport {
				report.Failing(err)
			}
			s.drifted.Send()
		}
		if settled == nil && s.writer.damage != (Damage{}) {
			settled = time.After(damageSettles)
		}
	}
}

func nextDelay(last, calm time.Duration) time.Duration {
	if calm > 2*last {
		return reviewDelay
	}
	return min(2*last, maxReviewDelay)
}
