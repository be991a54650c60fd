// Package runtimes serves hdc.sock and the channels in files. Each runtime has goroutines of its own, which alone touch
// its memory and do the work that grows with its group, so that none can delay another, or a failover.
package server

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/hdc/server/device"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/control/localsock"
	"github.com/nicd/nicd/internal/control/rundir"
	"github.com/nicd/nicd/internal/qos"
	"github.com/nicd/nicd/internal/support/text"
	"github.com/nicd/nicd/internal/support/wake"
)

const (
	channelsPerUser = 512
	// ranksPerUser bounds the memory of one user's channels, at about 240 bytes a rank.
	ranksPerUser = 32 * commands.MaxRanks
	// Past these rates a runtime's doorbell is answered late.
	ringsPerChannel = 2000
	ringsPerUser    = 20000
	// Taking in this many choices counts as one more ring.
	choicesPerRing = 256

	acceptAgainAfter = 100 * time.Millisecond
)

// Listen creates the socket.
func Listen(runDir string) (*localsock.Listener, error) {
	return localsock.Listen(runDir, rundir.HDC, localsock.Limits{Connections: channelsPerUser, PerSecond: ringsPerUser})
}

// Settings are what a Server takes from the configuration.
type Settings struct {
	View         *cluster.View
	DefaultGroup *cluster.Group
	Rights       localsock.Rights
	Profiles     []qos.Profile
	Files        []hdc.File
}

// A Server attaches runtimes to one board.
type Server struct {
	do         func(func(*switchover.Manager))
	report     func(string)
	refusals   rate.Sometimes
	settings   atomic.Pointer[Settings]
	configured wake.Signal

	mu    sync.Mutex // guards ranks
	ranks map[uint32]int
}

// NewServer takes a function that calls work on the board. That must drop the work once the daemon is stopping, so that
// the groups' holds are there for the next daemon. Report hears once of each new trouble with a file, and of some
// of the runtimes that are refused.
func NewServer(do func(func(*switchover.Manager)), report func(string)) *Server {
	return &Server{
		do: do, report: report, configured: wake.New(), ranks: map[uint32]int{},
		// Any user can be refused, and a library that has lost its channel tries again and again.
		refusals: rate.Sometimes{First: 3, Interval: time.Minute},
	}
}

// Configure must be called before Serve, and then together with each Reconfigure of the board.
func (s *Server) Configure(settings Settings) {
	s.settings.Store(&settings)
	s.configured.Send()
}

// Serve attaches runtimes until ctx ends, and then hangs up on them.
func (s *Server) Serve(ctx context.Context, listener *localsock.Listener) error {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() {
		s.serveFiles(ctx)
		_ = listener.SetDeadline(time.Now())
	})
	for ctx.Err() == nil {
		if conn, err := listener.Accept(); err == nil {
			tasks.Go(func() { s.serve(ctx, conn.(*localsock.Conn)) })
		} else {
			pause(ctx, acceptAgainAfter) // out of descriptors, perhaps, which must not stop failovers
		}
	}
	return nil
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func (s *Server) serve(ctx context.Context, conn *localsock.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	const ringsPerAttach = 20
	if conn.Limiter.WaitN(ctx, ringsPerAttach) != nil {
		return
	}
	g := client{device.OverSocket(conn.UnixConn), conn.Caller, conn.Limiter}
	settings := s.settings.Load()
	if err := settings.Rights.CheckAttach(conn.Caller); err != nil {
		s.refuse(g, commands.Failf(commands.Denied, "%v", err))
	} else if failure := s.attach(ctx, g, settings); failure != nil {
		s.refuse(g, failure)
	}
}

func (s *Server) refuse(g client, failure *commands.Failure) {
	g.Refuse(failure)
	s.refusals.Do(func() {
		s.report(fmt.Sprintf("refused a runtime (process %d of user %d): %s", g.caller.PID, g.caller.UID, failure.Cause))
	})
}

// A client is a runtime at the door, with the user whom it counts against.
type client struct {
	device.Client
	caller  localsock.Caller
	limiter *rate.Limiter
}

// attach returns when the runtime has gone, or at once with the reason that it gets no channel.
func (s *Server) attach(ctx context.Context, g client, settings *Settings) *commands.Failure {
	hello, failure := g.AttachRequest()
	if failure != nil {
		return failure
	}
	if g.limiter.WaitN(ctx, len(hello.Addresses)/32) != nil {
		return nil
	}
	group, failure := settings.groupOf(g.caller, hello)
	if failure != nil {
		return failure
	}
	defer s.charge(g.caller.UID, -group.Size())
	if s.charge(g.caller.UID, group.Size()) > ranksPerUser {
		return commands.Failf(commands.Again, "one user's channels may have %d ranks in all", ranksPerUser)
	}
	channel, err := g.NewChannel(group.Size())
	if err != nil {
		return commands.Failf(commands.Internal, "%v", err)
	}
	defer channel.Close()
	var profiles []hdc.Profile
	for _, p := range settings.Profiles {
		profiles = append(profiles, hdc.Profile{Name: p.Name, Amount: amountOf(p.Amount)})
	}
	channel.SetProfiles(profiles)
	return newRuntime(s, g, hello, group, channel).run(ctx, settings)
}

func (s *Server) charge(uid uint32, ranks int) (total int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ranks[uid] += ranks
	return s.ranks[uid]
}

func (s *Settings) groupOf(caller localsock.Caller, hello device.AttachRequest) (*cluster.Group, *commands.Failure) {
	group := s.DefaultGroup
	if hello.Group != "" {
		if text.Printable(hello.Group) != hello.Group {
			return nil, commands.Failf(commands.Para, "a group's id must be printable text")
		}
		for rank, address := range hello.Addresses {
			if _, known := s.View.Place(address); !known {
				return nil, commands.Failf(commands.Para, "rank %d has the address %s, which is no port in nicd's configuration", rank, address)
			}
		}
		group = cluster.NewGroup(cluster.GroupName(caller.UID, hello.Group), hello.Addresses)
	}
	return group, switchover.RankHere(hello.Rank, group, s.View)
}
