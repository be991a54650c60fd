package verbs

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/netip"
	"sync"

	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/control/localsock"
	"github.com/nicd/nicd/internal/support/wake"
	"github.com/nicd/nicd/linkstate"
)

// A client is one attached program. It keeps only the latest of each update, so a program that does not read costs
// no more memory than one that does.
type client struct {
	*Server
	caller  localsock.Caller
	detach  func()
	filled  wake.Signal
	program *switchover.Program // used only inside Node.Do

	claims      map[uint32]*claim
	links       map[switchover.Ends]*link
	ports       map[netip.Addr]linkstate.RDMA
	hasNewPorts bool
	newLinks    map[*link]bool
	newClaims   map[*claim]bool
}

// A link has the claims whose home it is, and their paths.
type link struct {
	paths  linkBody
	claims map[*claim]bool
}

// A claim is one queue pair of a program's.
type claim struct {
	client        *client
	id            uint32
	local, remote endpoint
	pair          switchover.QueuePair
	// nonce is that of the far end for which the ownership was last confirmed.
	nonce uint64
	// unsent and unchecked wait for the ownership to be confirmed, and inbound waits to be written to the program.
	unsent, unchecked, inbound *payload
	shown                      linkBody
}

func (cl *claim) isReleased() bool { return cl.client.claims[cl.id] != cl }

func (s *Server) newClient(caller localsock.Caller, detach func()) *client {
	return &client{
		Server: s, caller: caller, detach: detach, filled: wake.New(), claims: map[uint32]*claim{},
		links: map[switchover.Ends]*link{}, newLinks: map[*link]bool{}, newClaims: map[*claim]bool{},
	}
}

func (s *Server) serve(ctx context.Context, conn *localsock.Conn) {
	defer conn.Close()
	ctx, detach := context.WithCancel(ctx)
	defer detach()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	const framesPerAttach = 20
	if conn.Limiter.WaitN(ctx, framesPerAttach) != nil {
		return
	}
	rights := s.currentRights()
	if err := rights.CheckAttach(conn.Caller); err != nil {
		s.refusals.Do(func() {
			s.node.Report(fmt.Sprintf("refused process %d, which runs under nicd exec: %v", conn.Caller.PID, err))
		})
		return
	}
	c := s.newClient(conn.Caller, detach)
	s.node.Do(func(manager *switchover.Manager) {
		if s.currentRights() == rights {
			c.program = manager.OpenProgram(c.caller.PID, c)
		} else {
			detach()
		}
	})
	defer c.close()
	s.node.Activity.programs.Add(1)
	defer s.node.Activity.programs.Add(-1)

	var writer sync.WaitGroup
	defer writer.Wait()
	defer detach()
	writer.Go(func() { c.write(ctx, conn) })
	c.read(ctx, conn)
}

func (c *client) onProgram(work func(*switchover.Program)) {
	c.node.Do(func(*switchover.Manager) {
		if c.program != nil {
			work(c.program)
		}
	})
}

func (c *client) close() {
	c.mu.Lock()
	for id := range c.claims {
		c.release(id)
	}
	c.mu.Unlock()
	c.onProgram((*switchover.Program).Close)
}

func (c *client) read(ctx context.Context, conn *localsock.Conn) {
	input := bufio.NewReader(conn)
	var raw [frameSize]byte
	for conn.Limiter.Wait(ctx) == nil {
		if _, err := io.ReadFull(input, raw[:]); err != nil {
			return
		}
		f, err := parseFrame(&raw)
		if err != nil {
			return
		}
		if c.take(f) {
			c.tellManager(f.ID)
		}
	}
}

// take applies a frame, and reports whether the manager needs to hear of its claim.
func (c *client) take(f frame) (hasChanged bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch cl := c.claims[f.ID]; {
	case cl == nil && f.Type == frameClaim:
		c.addClaim(f.ID, decode[claimBody](&f.Payload))
	case cl == nil:
	case f.Type == frameRelease:
		c.release(f.ID)
		return true
	case f.Type == frameReport:
		cl.pair = decode[reportBody](&f.Payload).parse(cl.pair.Home)
		return true
	case f.Type == frameMessage:
		c.relay(cl, &f.Payload)
	}
	return false
}

// tellManager gives the manager a claim's present state. The manager knows only of confirmed claims.
func (c *client) tellManager(id uint32) {
	c.onProgram(func(program *switchover.Program) {
		var pair switchover.QueuePair
		c.mu.Lock()
		cl := c.claims[id]
		isOwned := cl != nil && c.owned[cl.local] == cl
		if isOwned {
			pair = cl.pair
		}
		c.mu.Unlock()
		if isOwned {
			program.Set(id, pair)
		} else {
			program.Remove(id)
		}
	})
}

func (c *client) addClaim(id uint32, body claimBody) {
	if c.claimsOf[c.caller.UID] >= claimsPerUser {
		return
	}
	c.claimsOf[c.caller.UID]++
	home := body.Home.parse()
	cl := &claim{
		client: c, id: id, local: endpoint{home.Local, body.Number}, remote: endpoint{home.Remote, body.RemoteNumber},
		pair: switchover.QueuePair{Home: home, Path: home, Number: body.Number, Why: whyUnpaired},
	}
	c.claims[id] = cl
	if c.links[home] == nil {
		c.links[home] = &link{claims: map[*claim]bool{}}
	}
	c.links[home].claims[cl] = true
	c.wantCheck(cl)
}

func (c *client) release(id uint32) {
	cl := c.claims[id]
	l := c.links[cl.pair.Home]
	c.claimsOf[c.caller.UID]--
	delete(c.claims, id)
	delete(c.newClaims, cl)
	delete(c.unchecked, cl)
	delete(l.claims, cl)
	if len(l.claims) == 0 {
		delete(c.links, cl.pair.Home)
		delete(c.newLinks, l)
	}
	if c.owned[cl.local] == cl {
		delete(c.owned, cl.local)
	}
}
