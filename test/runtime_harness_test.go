package test

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

// noFailback leaves nothing but a switch or a rollback to bring a link home.
const noFailback = "[failback]\nauto = false\n"

// attach makes this process a runtime. Unless the options name a group, it takes the node's rank.
func (c *cluster) attach(node *lab.Node, options hdc.Options) *hdc.Channel {
	c.t.Helper()
	options.RunDir = node.RunDir()
	if options.Group == "" {
		options.Rank = rankOf(node)
	}
	channel, err := hdc.Attach(c.ctx, options)
	c.must(err)
	c.t.Cleanup(channel.Close)
	return channel
}

func addressesOf(ports ...*lab.Port) (addresses []netip.Addr) {
	for _, port := range ports {
		addresses = append(addresses, port.Address)
	}
	return addresses
}

// awaitTable checks its condition only when the channel reports a change, so it hangs if a wake-up is lost.
func (c *cluster) awaitTable(channel *hdc.Channel, what string, holds func() bool) {
	c.t.Helper()
	for changed := channel.Changed(); !holds(); changed = channel.Changed() {
		select {
		case <-changed:
		case <-c.ctx.Done():
			c.t.Fatalf("never woke to %s", what)
		}
	}
}

func (c *cluster) awaitRow(
	channel *hdc.Channel, rank uint32, state hdc.State, port hdc.Port, cause hdc.Cause,
) (link hdc.Link) {
	c.t.Helper()
	c.awaitTable(channel, fmt.Sprintf("rank %d %s on %s (%s)", rank, state, port, cause), func() bool {
		var result commands.Result
		link, result = channel.Link(rank)
		return result == commands.Success && link.State == state && link.Port == port && link.Cause == cause
	})
	return link
}

func (c *cluster) awaitBallot(channel *hdc.Channel) (pending hdc.Pending) {
	c.t.Helper()
	c.awaitTable(channel, "a ballot", func() bool {
		var result commands.Result
		pending, result = channel.Pending()
		return result == commands.Success && pending.Ballot != 0
	})
	return pending
}

// A rankCall makes a call on the channel that has index i in a list.
type rankCall func(ctx context.Context, i int, channel *hdc.Channel) commands.Reply

// together makes one call on each channel at once, and checks that every reply holds want.
func (c *cluster) together(channels []*hdc.Channel, call rankCall, want string) {
	c.t.Helper()
	replies := make(chan commands.Reply, len(channels))
	for i, channel := range channels {
		go func() { replies <- call(c.ctx, i, channel) }()
	}
	for range channels {
		if got := (<-replies).String(); !strings.Contains(got, want) {
			c.t.Fatalf("got %q, want %q", got, want)
		}
	}
}

func rank0ToBackup(ctx context.Context, _ int, channel *hdc.Channel) commands.Reply {
	return channel.SetPorts(ctx, []uint32{0}, []bool{true})
}

// wantVia checks, without waiting, where both ends have a link.
func (c *cluster) wantVia(from, to *lab.Port, device string) {
	c.t.Helper()
	if there, back := c.link(from, to), c.link(to, from); there.Via != device || back.Via != device {
		c.t.Fatalf("the link from %s to %s leaves by %s and returns by %s, want %s",
			from, to, there.Via, back.Via, device)
	}
}

// held returns the cluster's holds, each as "port owner".
func (c *cluster) held() (held []string) {
	c.t.Helper()
	holds, err := c.a.Client().Holds(c.ctx)
	c.must(err)
	for _, h := range holds.Holds {
		held = append(held, h.Port+" "+h.Owner)
	}
	return held
}

func (c *cluster) wantHeld(want ...string) {
	c.t.Helper()
	if got := c.held(); !slices.Equal(got, want) {
		c.t.Fatalf("the holds are %q, want %q", got, want)
	}
}

func (c *cluster) awaitSwitch(node *lab.Node, state string) {
	c.t.Helper()
	c.await(fmt.Sprintf("a switch %s on %s", state, node.Name), func() bool {
		return slices.ContainsFunc(c.status(node).Switches, func(s api.Switch) bool { return s.State == state })
	})
}

func (c *cluster) awaitNoSwitch(nodes ...*lab.Node) {
	c.t.Helper()
	for _, node := range nodes {
		c.await("the end of the switch on "+node.Name, func() bool { return len(c.status(node).Switches) == 0 })
	}
}

// block drops what a rule matches at a node's input, until the returned function is called.
func (c *cluster) block(node *lab.Node, match string) (unblock func()) {
	c.t.Helper()
	c.shell(node, `nft 'table inet guard { chain input { type filter hook input priority 0; %s drop; }; }'`, match)
	return func() { c.shell(node, "nft flush ruleset") }
}

// proofsFromA matches the full-size proofs of a/eth0's links, and not their probes.
const proofsFromA = "ip saddr 10.0.0.1 meta l4proto udp meta length > 1000"
