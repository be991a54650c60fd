package rto

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/lab"
)

const (
	testMinimum = 5 * time.Millisecond
	// settlingCalls is several times the round trips in which rttvar decays from the default minimum.
	settlingCalls = 60
)

// testCgroup holds this process alone, so that the programs see no other process's sockets.
var testCgroup string

func TestMain(m *testing.M) {
	flag.Parse()
	if testing.Short() {
		m.Run()
		return
	}
	if err := runInOwnCgroup(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runInOwnCgroup(m *testing.M) error {
	root, rootErr := cgroupRoot()
	memberships, readErr := os.ReadFile("/proc/self/cgroup")
	if err := errors.Join(rootErr, readErr); err != nil {
		return err
	}
	_, own, _ := strings.Cut("\n"+string(memberships), "\n0::")
	origin := filepath.Join(root, strings.TrimSpace(own))
	var err error
	testCgroup, err = os.MkdirTemp(origin, "nicd-test-")
	if err != nil {
		return err
	}
	join := func(cgroup string) error {
		return os.WriteFile(filepath.Join(cgroup, "cgroup.procs"), []byte(strconv.Itoa(os.Getpid())), 0)
	}
	if err := join(testCgroup); err != nil {
		return errors.Join(err, os.Remove(testCgroup))
	}
	m.Run()
	return errors.Join(join(origin), os.Remove(testCgroup))
}

// skipIfShort skips a test that needs root, under -short.
func skipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("needs root")
	}
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// A pair is two nodes on two rails. On a node with a Tuner, every packet that leaves by eth0 counts as a link's.
type pair struct {
	*lab.Lab
	t    *testing.T
	ctx  context.Context
	a, b *lab.Node
}

func newPair(t *testing.T, ipv6 bool) *pair {
	skipIfShort(t)
	l, err := lab.New(lab.Spec{Nodes: 2, Rails: 2, IPv6: ipv6})
	must(t, err)
	t.Cleanup(l.Close)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return &pair{Lab: l, t: t, ctx: ctx, a: l.Nodes[0], b: l.Nodes[1]}
}

func (p *pair) shell(node *lab.Node, format string, args ...any) {
	p.t.Helper()
	_, err := node.Shell(p.ctx, fmt.Sprintf(format, args...))
	must(p.t, err)
}

// asTheService calls work with only the capabilities that the systemd unit leaves the daemon.
func asTheService(work func() error) error {
	const granted = 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_NET_RAW | 1<<unix.CAP_BPF | 1<<unix.CAP_PERFMON
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var all [2]unix.CapUserData
	if err := unix.Capget(&header, &all[0]); err != nil {
		return err
	}
	few := all
	few[0].Effective = granted & (1<<32 - 1)
	few[1].Effective = granted >> 32
	if err := unix.Capset(&header, &few[0]); err != nil {
		return err
	}
	return errors.Join(work(), unix.Capset(&header, &all[0]))
}

func (p *pair) openTuner() *Tuner {
	var tuner *Tuner
	must(p.t, asTheService(func() (err error) {
		tuner, err = Open()
		return err
	}))
	p.t.Cleanup(func() { must(p.t, tuner.Close()) })
	tuner.findCgroup = func() (string, error) { return testCgroup, nil }
	return tuner
}

func (p *pair) tune(node *lab.Node, minimum time.Duration) *Tuner {
	tuner := p.openTuner()
	p.start(tuner, node, minimum)
	return tuner
}

func (p *pair) start(tuner *Tuner, node *lab.Node, minimum time.Duration) {
	must(p.t, asTheService(func() error { return tuner.SetMinimum(minimum, nil) }))
	var objects egressObjects
	shared := map[string]*ebpf.Map{rtoMapNicdHandshakes: tuner.Handshakes()}
	must(p.t, loadEgressObjects(&objects, &ebpf.CollectionOptions{MapReplacements: shared}))
	defer objects.Close()
	port, err := node.Ports[0].Attributes()
	must(p.t, err)
	p.shell(node, "tc qdisc add dev eth0 clsact")
	where := netlink.FilterAttrs{LinkIndex: port.Index, Parent: netlink.HANDLE_MIN_EGRESS, Protocol: unix.ETH_P_ALL}
	filter := &netlink.BpfFilter{FilterAttrs: where, Fd: objects.NoteAll.FD(), DirectAction: true}
	must(p.t, node.Do(func() error { return netlink.FilterAdd(filter) }))

	run := func() error {
		var failures error
		tuner.Run(p.ctx, func(err error) { failures = errors.Join(failures, err) })
		return failures
	}
	var running sync.WaitGroup
	running.Go(func() {
		if err := node.Do(func() error { return asTheService(run) }); err != nil {
			p.t.Error(err)
		}
	})
	p.t.Cleanup(running.Wait)
}

func ackDelayOf(t *testing.T, tuner *Tuner, node *lab.Node) (delay uint8) {
	must(t, node.Do(func() error {
		delay = tuner.AckDelay()
		return nil
	}))
	return delay
}

// addContainer puts a namespace behind b. Node b forwards all TCP that arrives by eth0 to that namespace.
func (p *pair) addContainer() *lab.Node {
	container, err := p.AddHost("container")
	must(p.t, err)
	p.shell(p.b, `ip link add docker0 type veth peer name eth0 netns %s
		ip address add 172.17.0.1/24 dev docker0; ip link set docker0 up; sysctl -qw net.ipv4.ip_forward=1
		nft 'table ip nat { chain in { type nat hook prerouting priority dstnat
			iif eth0 ip protocol tcp dnat to 172.17.0.2; }; }'`, container.Path())
	p.shell(container, `ip address add 172.17.0.2/24 dev eth0; ip link set eth0 up
		ip route add default via 172.17.0.1`)
	return container
}

type connection struct {
	*pair
	client, server *net.TCPConn
}

// connect opens a connection from a to a server, which a knows by the given address.
func (p *pair) connect(server *lab.Node, address netip.Addr) *connection {
	var listener net.Listener
	must(p.t, server.Do(func() (err error) {
		listener, err = net.Listen("tcp", ":0")
		return err
	}))
	defer listener.Close()
	target := netip.AddrPortFrom(address, listener.Addr().(*net.TCPAddr).AddrPort().Port())
	c := &connection{pair: p}
	must(p.t, p.a.Do(func() (err error) {
		c.client, err = net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(target))
		return err
	}))
	p.OnClose(func() { c.client.Close() })
	accepted, err := listener.Accept()
	must(p.t, err)
	c.server = accepted.(*net.TCPConn)
	p.OnClose(func() { c.server.Close() })
	deadline, _ := p.ctx.Deadline()
	must(p.t, c.client.SetDeadline(deadline), c.server.SetDeadline(deadline))
	return c
}

func (c *connection) pass(from, to net.Conn, size int) {
	c.t.Helper()
	message := make([]byte, size)
	_, writeErr := from.Write(message)
	_, readErr := io.ReadFull(to, message)
	must(c.t, writeErr, readErr)
}

// call makes calls that the server answers after a delay.
func (c *connection) call(count int, delay time.Duration) {
	c.t.Helper()
	for range count {
		c.pass(c.client, c.server, 100)
		time.Sleep(delay)
		c.pass(c.server, c.client, 100)
	}
}

func (c *connection) info(socket *net.TCPConn) (info *unix.TCPInfo) {
	c.t.Helper()
	raw, err := socket.SyscallConn()
	must(c.t, err)
	controlErr := raw.Control(func(fd uintptr) {
		info, err = unix.GetsockoptTCPInfo(int(fd), unix.SOL_TCP, unix.TCP_INFO)
	})
	must(c.t, controlErr, err)
	return info
}

func (c *connection) rto(socket *net.TCPConn) time.Duration {
	return time.Duration(c.info(socket).Rto) * time.Microsecond
}

// awaitRTO makes calls until both ends' RTO is within a limit. On a busy machine it is higher now and then.
func (c *connection) awaitRTO(limit time.Duration) {
	c.t.Helper()
	for c.rto(c.client) > limit || c.rto(c.server) > limit {
		if lab.Pause(c.ctx, time.Millisecond) != nil {
			c.t.Fatalf("the RTOs are %v and %v, want at most %v", c.rto(c.client), c.rto(c.server), limit)
		}
		c.call(1, 0)
	}
}

func (c *connection) wantRTOAtLeast(socket *net.TCPConn, limit time.Duration) {
	c.t.Helper()
	c.call(settlingCalls, 0)
	if rto := c.rto(socket); rto < limit {
		c.t.Errorf("the RTO at %v is %v, want at least %v", socket.LocalAddr(), rto, limit)
	}
}

func (c *connection) wantDefaultRTO() {
	c.t.Helper()
	c.wantRTOAtLeast(c.client, defaultMinimum)
	c.wantRTOAtLeast(c.server, defaultMinimum)
}

// slowCallsResent makes calls whose answers take longer than a short RTO, and counts the requests that were resent.
func (c *connection) slowCallsResent(calls int) int {
	before := c.info(c.client).Total_retrans
	c.call(calls, 30*time.Millisecond)
	return int(c.info(c.client).Total_retrans - before)
}

// wantNoNeedlessResends allows the few resends that a busy machine causes. With a long delayed ACK, most requests
// would be resent.
func (c *connection) wantNoNeedlessResends() {
	c.t.Helper()
	const calls = 40
	resent := c.slowCallsResent(calls)
	c.t.Logf("%d of %d requests were resent, and the RTO is %v", resent, calls, c.rto(c.client))
	if resent > calls/8 {
		c.t.Error("too many requests were resent")
	}
}
