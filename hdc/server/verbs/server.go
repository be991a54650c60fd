// Package verbs serves verbs.sock, where programs that run with the library in hdc/verbs attach.
//
// A program claims each queue pair by its two addresses and numbers. Once the kernel has confirmed that the program
// owns the queue pair, the server tells the program which paths to use, and relays messages between it and the owner of
// the far end. The server does not read those messages, except for the nonce that each begins with.
package verbs

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/control/localsock"
	"github.com/nicd/nicd/internal/control/rundir"
	"github.com/nicd/nicd/internal/support/wake"
	"github.com/nicd/nicd/linkstate"
	"github.com/nicd/nicd/linkstate/rdma"
)

const (
	programsPerUser = 512
	// Further claims are ignored, so their queue pairs stay unprotected.
	claimsPerUser = 16384
	// Above framesPerUser a second, a user's frames are read late.
	framesPerUser = 20000
)

// Listen creates the socket.
func Listen(runDir string) (*localsock.Listener, error) {
	limits := localsock.Limits{Connections: programsPerUser, PerSecond: framesPerUser}
	return localsock.Listen(runDir, rundir.Verbs, limits)
}

// A Node is what a Server needs of its daemon.
type Node struct {
	// Do runs work on the manager.
	Do func(func(*switchover.Manager))
	// Send queues a message for another node, and never blocks.
	Send func(node string, message commit.Message)
	// Owners returns the owner of each queue pair on a port, by number. It may block.
	Owners func(linkstate.RDMA) (map[uint32]rdma.Owner, error)
	// Report logs some of the programs that are refused.
	Report func(string)
	// Activity gets the count of programs and messages.
	Activity *Activity
}

// An endpoint is one real queue pair in the cluster.
type endpoint struct {
	address netip.Addr
	number  uint32
}

// A Server attaches programs to one switchover manager.
type Server struct {
	node     Node
	checkDue wake.Signal
	refusals rate.Sometimes

	// mu guards the rest, and the clients and their claims. The manager takes it, so never call Node.Do under it.
	mu     sync.Mutex
	view   *cluster.View
	rights localsock.Rights
	// owned has the claims that the kernel has confirmed.
	owned     map[endpoint]*claim
	unchecked map[*claim]bool
	claimsOf  map[uint32]int
}

// NewServer returns a server. Call Configure before Serve.
func NewServer(node Node) *Server {
	return &Server{
		node: node, checkDue: wake.New(),
		owned: map[endpoint]*claim{}, unchecked: map[*claim]bool{}, claimsOf: map[uint32]int{},
		// Any user can be refused, and the library tries again and again.
		refusals: rate.Sometimes{First: 1, Interval: time.Minute},
	}
}

// Configure must be called together with each Reconfigure of the manager.
func (s *Server) Configure(view *cluster.View, rights localsock.Rights) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.view = view
	s.rights = rights
}

// Serve attaches programs until ctx ends, and then hangs up on them.
func (s *Server) Serve(ctx context.Context, listener *localsock.Listener) error {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() { s.checkOwners(ctx) })
	listener.Serve(ctx, s.serve)
	return nil
}

func (s *Server) currentRights() localsock.Rights {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rights
}
