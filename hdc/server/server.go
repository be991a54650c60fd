// Package server serves hdc.sock and the channels in files. Each runtime has goroutines of its own. Only those
// goroutines access the runtime's memory or do work that grows with its group, so no runtime can delay another
// runtime or a failover.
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
	"github.com/nicd/nicd/hdc/shm"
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
	// Above these rates, in rings a second, a runtime's doorbell is answered late.
	ringsPerChannel = 2000
	ringsPerUser    = 20000
	// Reading choicesPerRing choices counts as one more ring.
	choicesPerRing = 256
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

// A Server attaches runtimes to one switchover manager.
type Server struct {
	do         func(func(*switchover.Manager))
	report     func(string)
	refusals   rate.Sometimes
	settings   atomic.Pointer[Settings]
	configured wake.Signal

	mu    sync.Mutex // guards ranks
	ranks map[uint32]int
}

// NewServer returns a server. The function do runs work on the manager, and must drop the work once the daemon is
// stopping, so that the groups' holds remain for the next daemon. The function report is called once for each new
// error with a file, and for some of the runtimes that are refused.
func NewServer(do func(func(*switchover.Manager)), report func(string)) *Server {
	return &Server{
		do: do, report: report, configured: wake.New(), ranks: map[uint32]int{},
		// Any user can be refused, and a library that has lost its channel tries again and again.
		refusals: rate.Sometimes{First: 3, Interval: time.Minute},
	}
}

// Configure must be called before Serve, and then together with each Reconfigure of the manager.
func (s *Server) Configure(settings Settings) {
	s.settings.Store(&settings)
	s.configured.Send()
}

// Serve attaches runtimes until ctx ends, and then hangs up on them.
func (s *Server) Serve(ctx context.Context, listener *localsock.Listener) error {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() { s.serveFiles(ctx) })
	listener.Serve(ctx, s.serve)
	return nil
}

func (s *Server) serve(ctx context.Context, conn *localsock.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	const ringsPerAttach = 20
	if conn.Limiter.WaitN(ctx, ringsPerAttach) != nil {
		return
	}
	c := client{device.OverSocket(conn.UnixConn), conn.Caller, conn.Limiter}
	settings := s.settings.Load()
	if err := settings.Rights.CheckAttach(conn.Caller); err != nil {
		s.refuse(c, commands.Failf(commands.Denied, "%v", err))
	} else if failure := s.attach(ctx, c, settings); failure != nil {
		s.refuse(c, failure)
	}
}

func (s *Server) refuse(c client, failure *commands.Failure) {
	c.Refuse(failure)
	s.refusals.Do(func() {
		s.report(fmt.Sprintf("refused a runtime (process %d of user %d): %s",
			c.caller.PID, c.caller.UID, failure.Cause))
	})
}

// A client is a runtime that wants to attach, and the user whose limits apply.
type client struct {
	device.Client
	caller  localsock.Caller
	limiter *rate.Limiter
}

// attach serves a client until the client has gone, or returns at once the reason for refusing the client.
func (s *Server) attach(ctx context.Context, c client, settings *Settings) *commands.Failure {
	request, failure := c.AttachRequest()
	if failure != nil {
		return failure
	}
	if c.limiter.WaitN(ctx, len(request.Addresses)/32) != nil {
		return nil
	}
	group, failure := settings.groupOf(c.caller, request)
	if failure != nil {
		return failure
	}
	defer s.charge(c.caller.UID, -group.Size())
	if s.charge(c.caller.UID, group.Size()) > ranksPerUser {
		return commands.Failf(commands.Again, "one user's channels may have %d ranks in all", ranksPerUser)
	}
	channel, err := c.NewChannel(group.Size())
	if err != nil {
		return commands.Failf(commands.Internal, "%v", err)
	}
	defer channel.Close()
	var profiles []hdc.Profile
	for _, p := range settings.Profiles {
		profiles = append(profiles, hdc.Profile{Name: p.Name, Amount: amountOf(p.Amount)})
	}
	channel.SetProfiles(profiles)
	return newRuntime(s, c, request, group, channel).run(ctx, settings)
}

// charge adds ranks to a user's total, and returns the new total.
func (s *Server) charge(uid uint32, ranks int) (total int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ranks[uid] += ranks
	return s.ranks[uid]
}

func (s *Settings) groupOf(caller localsock.Caller, request shm.AttachRequest) (*cluster.Group, *commands.Failure) {
	group := s.DefaultGroup
	if request.Group != "" {
		if text.Printable(request.Group) != request.Group {
			return nil, commands.Failf(commands.Para, "a group's id must be printable text")
		}
		for rank, address := range request.Addresses {
			if _, known := s.View.Place(address); !known {
				return nil, commands.Failf(commands.Para,
					"rank %d has the address %s, which is no port in nicd's configuration", rank, address)
			}
		}
		group = cluster.NewGroup(cluster.GroupName(caller.UID, request.Group), request.Addresses)
	}
	return group, switchover.RankHere(request.Rank, group, s.View)
}
