// Package rto shortens the minimum RTO of the TCP connections that ride a link, in every network namespace of the
// node, so that what a fault has lost is resent within milliseconds. rto.c has the rules.
//
// A socket keeps its minimum RTO when the process ends.
package rto

//go:generate go tool bpf2go -cc clang-14 -target bpfel rto rto.c -- -mcpu=v3 -Wall -Werror -idirafter /usr/include/x86_64-linux-gnu -idirafter /usr/include/aarch64-linux-gnu

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

const (
	// defaultMinimum is the kernel's own minimum RTO, which can only be lowered.
	defaultMinimum = 200 * time.Millisecond
	// ackDelayTicks bounds a shortened delayed ACK: the kernel allows no fewer than two, and a timer adds up to one.
	ackDelayTicks = 3
)

// A Tuner owns the programs. Its methods may be called concurrently, but Close only once Run has returned.
type Tuner struct {
	spec       *ebpf.CollectionSpec
	handshakes *ebpf.Map
	tick       time.Duration
	findCgroup func() (string, error)
	wake       chan struct{}

	mu sync.Mutex
	// programs is nil until a minimum has been set, and does not change after that.
	programs *programs
	on       bool
	// pending has the links that wait for a scan, each with its peer's AckDelay.
	pending map[rtoHomes]uint8
}

// programs are loaded and attached. Nothing is pinned, so they cannot outlive the process.
type programs struct {
	rtoObjects
	cgroup   link.Link
	iterator *link.Iter
}

// Open returns a Tuner that is off until SetMinimum is called.
func Open() (*Tuner, error) {
	spec, err := loadRto()
	if err != nil {
		return nil, err
	}
	// The coarse clock advances once in each of the kernel's ticks.
	var resolution unix.Timespec
	if err := unix.ClockGetres(unix.CLOCK_MONOTONIC_COARSE, &resolution); err != nil {
		return nil, fmt.Errorf("read the length of the kernel's tick: %w", err)
	}
	handshakes, err := ebpf.NewMap(spec.Maps[rtoMapNicdHandshakes])
	if err != nil {
		return nil, fmt.Errorf("create the map of TCP handshakes: %w", err)
	}
	return &Tuner{
		spec:       spec,
		handshakes: handshakes,
		tick:       time.Duration(resolution.Nano()),
		findCgroup: cgroupRoot,
		wake:       make(chan struct{}, 1),
		pending:    map[rtoHomes]uint8{},
	}, nil
}

// Handshakes is the map nicd_handshakes, for the tc program that includes handshake.h. The Tuner closes it.
func (t *Tuner) Handshakes() *ebpf.Map { return t.handshakes }

// SetMinimum sets the minimum RTO of later connections. Zero turns the Tuner off. The first other value attaches the
// programs. If attaching fails, the Tuner stays off and the next call tries again. kernelTypes may be nil.
func (t *Tuner) SetMinimum(minimum time.Duration, kernelTypes *btf.Cache) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.programs == nil && minimum == 0 {
		return nil
	}
	if t.programs == nil {
		attached, err := t.attach(kernelTypes)
		if err != nil {
			return fmt.Errorf("lower TCP's minimum RTO: %w", err)
		}
		t.programs = attached
	}
	if err := t.programs.MinimumUs.Set(uint32(min(minimum, defaultMinimum).Microseconds())); err != nil {
		return fmt.Errorf("set TCP's minimum RTO: %w", err)
	}
	t.on = minimum > 0
	return nil
}

// AckDelay returns the value that peers pass to LinkUp: a bound, in milliseconds, on the delayed ACK of every socket at
// this node's end of a link. The value is zero, for no bound, if the Tuner is off. It is also zero if the node forwards
// packets, since a socket behind NAT may then answer from the node's address.
func (t *Tuner) AckDelay() uint8 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.on || forwards() {
		return 0
	}
	return t.ackDelayMillis()
}

// Close detaches the programs.
func (t *Tuner) Close() error {
	if t.programs == nil {
		return t.handshakes.Close()
	}
	return errors.Join(t.programs.close(), t.handshakes.Close())
}

func (t *Tuner) ackDelayMillis() uint8 {
	return uint8((ackDelayTicks*t.tick + time.Millisecond - 1) / time.Millisecond)
}

func (t *Tuner) attach(kernelTypes *btf.Cache) (*programs, error) {
	cgroup, err := t.findCgroup()
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		t.spec.Variables[rtoVarTickUs].Set(uint32(t.tick.Microseconds())),
		t.spec.Variables[rtoVarAckDelayMs].Set(t.ackDelayMillis()),
	)
	if err != nil {
		return nil, err
	}
	p := &programs{}
	shared := map[string]*ebpf.Map{rtoMapNicdHandshakes: t.handshakes}
	options := &ebpf.CollectionOptions{MapReplacements: shared, Cache: kernelTypes}
	if err := t.spec.LoadAndAssign(&p.rtoObjects, options); err != nil {
		return nil, fmt.Errorf("load the programs: %w", err)
	}
	p.iterator, err = link.AttachIter(link.IterOptions{Program: p.NicdRtoScan})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("attach to the TCP sockets: %w", err), p.Close())
	}
	p.cgroup, err = attachToCgroup(cgroup, p.NicdRto)
	if err != nil {
		return nil, errors.Join(err, p.iterator.Close(), p.Close())
	}
	return p, nil
}

func (p *programs) close() error {
	return errors.Join(p.cgroup.Close(), p.iterator.Close(), p.Close())
}

// attachToCgroup makes a bpf_link. link.AttachCgroup could fall back to an attachment that outlives the process.
func attachToCgroup(path string, program *ebpf.Program) (link.Link, error) {
	cgroup, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer cgroup.Close()
	options := link.RawLinkOptions{Target: int(cgroup.Fd()), Program: program, Attach: ebpf.AttachCGroupSockOps}
	attached, err := link.AttachRawLink(options)
	if errors.Is(err, unix.E2BIG) {
		return nil, fmt.Errorf("the cgroup %s has no room for another sock_ops program", path)
	}
	if err != nil {
		return nil, fmt.Errorf("attach to the cgroup %s: %w", path, err)
	}
	return attached, nil
}

func cgroupRoot() (string, error) {
	for _, path := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		var filesystem unix.Statfs_t
		if unix.Statfs(path, &filesystem) == nil && filesystem.Type == unix.CGROUP2_SUPER_MAGIC {
			return path, nil
		}
	}
	return "", errors.New("cgroup2 is mounted neither at /sys/fs/cgroup nor at /sys/fs/cgroup/unified")
}

func forwards() bool {
	for _, path := range []string{"/proc/sys/net/ipv4/ip_forward", "/proc/sys/net/ipv6/conf/all/forwarding"} {
		// A kernel without IPv6 lacks the second file.
		value, err := os.ReadFile(path)
		if err == nil && strings.TrimSpace(string(value)) != "0" {
			return true
		}
	}
	return false
}
