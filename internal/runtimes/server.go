// Package runtimes serves hdc.sock and the channels in files. Each runtime has goroutines of its own, which alone touch
// its memory and do the work that grows with its group, so that none can delay another, or a failover.
package runtimes

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/hdc/device"
	"github.com/nicd/nicd/internal/localsock"
	"github.com/nicd/nicd/internal/rundir"
	"github.com/nicd/nicd/internal/share"
	"github.com/nicd/nicd/internal/switchboard"
	"github.com/nicd/nicd/internal/text"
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

// A Server attaches runtimes to one board.
type Server struct {
	View         *cluster.View
	DefaultGroup *cluster.Group
	Rights       localsock.Rights
	Profiles     []share.Profile
	// Do calls work on the board, or drops it if the daemon is stopping.
	Do func(func(*switchboard.Board))

	mu    sync.Mutex // guards ranks
	ranks map[uint32]int
}

// Serve attaches runtimes until ctx ends, and then hangs up on them. It leaves the listener open for the next server.
func (s *Server) Serve(ctx context.Context, listener *localsock.Listener) error {
	if err := listener.SetDeadline(time.Time{}); err != nil {
		return err
	}
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() {
		<-ctx.Done()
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
	g := guest{device.OverSocket(conn.UnixConn), conn.Caller, conn.Limiter}
	if err := s.Rights.CheckAttach(conn.Caller); err != nil {
		g.Refuse(commands.Failf(commands.Denied, "%v", err))
	} else if failure := s.attach(ctx, g); failure != nil {
		g.Refuse(failure)
	}
}

// A guest is a runtime at the door, with the user whom it counts against.
type guest struct {
	device.Guest
	caller  localsock.Caller
	limiter *rate.Limiter
}

// attach returns when the runtime has gone, or at once with the reason that it gets no channel.
func (s *Server) attach(ctx context.Context, g guest) *commands.Failure {
	hello, failure := g.Hello()
	if failure != nil {
		return failure
	}
	if g.limiter.WaitN(ctx, len(hello.Addresses)/32) != nil {
		return nil
	}
	group, failure := s.groupOf(g.caller, hello)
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
	for _, p := range s.Profiles {
		profiles = append(profiles, hdc.Profile{Name: p.Name, Amount: amountOf(p.Amount)})
	}
	channel.SetProfiles(profiles)
	return newRuntime(s, g, hello, group, channel).run(ctx)
}

func (s *Server) charge(uid uint32, ranks int) (total int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ranks == nil {
		s.ranks = map[uint32]int{}
	}
	s.ranks[uid] += ranks
	return s.ranks[uid]
}

func (s *Server) groupOf(caller localsock.Caller, hello device.Hello) (*cluster.Group, *commands.Failure) {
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
	return group, switchboard.RankHere(hello.Rank, group, s.View)
}
