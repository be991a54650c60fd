// Package ports follows the state of local ports over netlink.
package ports

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/linkstate"
)

// A Spec names a port. Without a device, the port is whichever one holds the address.
type Spec struct {
	Address netip.Addr
	Device  string
}

// A Watcher follows a fixed list of ports.
type Watcher struct {
	specs    []Spec
	ports    []linkstate.Port
	host     host
	socket   atomic.Pointer[nl.NetlinkSocket]
	rechecks chan int
	hardware []hardware
	claims   []claimWatch
	// lacksAddressSince has, by port, the time since which the device has had other addresses, but neither a carrier
	// nor the port's address.
	lacksAddressSince map[int]time.Time
}

// Open starts to listen, and returns the ports as they are, in the order of their specs.
func Open(specs []Spec) (*Watcher, []linkstate.Port, error) {
	w := &Watcher{
		specs: specs, ports: make([]linkstate.Port, len(specs)), rechecks: make(chan int, len(specs)),
		hardware: newHardware(len(specs)), claims: newClaimWatches(specs), lacksAddressSince: map[int]time.Time{},
	}
	if err := w.subscribe(); err != nil {
		return nil, nil, err
	}
	w.refresh()
	for i := range w.hardware {
		w.hardware[i].answer()
	}
	w.refresh()
	return w, w.ports, nil
}

// Close releases the watcher, after Run has returned.
func (w *Watcher) Close() { w.socket.Load().Close() }

// Run calls changed with all the ports whenever one changes, until ctx ends.
func (w *Watcher) Run(ctx context.Context, changed func([]linkstate.Port)) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return w.follow(ctx, changed) })
	group.Go(func() error {
		w.serveRechecks(ctx)
		return nil
	})
	for i := range w.hardware {
		group.Go(func() error { return w.hardware[i].serve(ctx, w.Recheck) })
		group.Go(func() error { return w.claims[i].serve(ctx, w.Recheck) })
	}
	return group.Wait()
}

// Recheck asks the kernel about a device now, without blocking. Unasked, the kernel may delay the event of a lost
// carrier for a second.
func (w *Watcher) Recheck(index int) {
	select {
	case w.rechecks <- index:
	default:
	}
}

// serveRechecks has a goroutine of its own because a request waits for the kernel's RTNL lock.
func (w *Watcher) serveRechecks(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case index := <-w.rechecks:
			header := nl.NewIfInfomsg(unix.AF_UNSPEC)
			header.Index = int32(index)
			request := nl.NewNetlinkRequest(unix.RTM_GETLINK, 0)
			request.AddData(header)
			// The answer arrives among the events. If the socket has just been replaced, the new dump has the answer.
			_ = w.socket.Load().Send(request)
		}
	}
}

// subscribe listens first and reads the state second, so that no change falls in between.
func (w *Watcher) subscribe() error {
	socket, err := rtnl.Subscribe(unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV6_IFADDR)
	if err != nil {
		return err
	}
	host, err := readHost()
	if err != nil {
		socket.Close()
		return err
	}
	w.host = host
	if old := w.socket.Swap(socket); old != nil {
		old.Close()
	}
	return nil
}

func (w *Watcher) follow(ctx context.Context, changed func([]linkstate.Port)) error {
	for {
		err := w.receive(ctx, changed)
		// After an overflow the queued events are older than the lost ones, so start afresh.
		for errors.Is(err, unix.ENOBUFS) && ctx.Err() == nil {
			if err = w.subscribe(); errors.Is(err, nl.ErrDumpInterrupted) {
				time.Sleep(10 * time.Millisecond)
				err = unix.ENOBUFS
			}
		}
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return fmt.Errorf("watch ports: %w", err)
		}
	}
}

// receive follows the present socket until it fails or ctx ends.
func (w *Watcher) receive(ctx context.Context, changed func([]linkstate.Port)) error {
	socket := w.socket.Load()
	defer context.AfterFunc(ctx, socket.Close)()
	for {
		if w.refresh() {
			changed(w.ports)
		}
		messages, from, err := socket.Receive()
		if err != nil {
			return err
		}
		if from.Pid != nl.PidKernel {
			continue
		}
		for _, message := range messages {
			if err := w.host.apply(message); err != nil {
				return err
			}
		}
	}
}

// hasLastedWithoutAddress reports whether a port without a carrier has lost its address and kept other addresses.
// Keepalived does that when it gives the address to another host. A network manager removes all addresses, but one at a
// time, so the state must last for a while.
func (w *Watcher) hasLastedWithoutAddress(i int, port linkstate.Port) bool {
	const wait = 500 * time.Millisecond
	if port.State != linkstate.PortNoCarrier || !w.host.keepsOnlyOthers(w.specs[i].Address, port) {
		delete(w.lacksAddressSince, i)
		return false
	}
	if w.lacksAddressSince[i].IsZero() {
		w.lacksAddressSince[i] = time.Now()
		time.AfterFunc(wait, func() { w.Recheck(port.Index) })
	}
	return time.Since(w.lacksAddressSince[i]) >= wait
}

// refresh replaces w.ports with a new slice, since callers may keep the old slice. It reports whether any port differs.
func (w *Watcher) refresh() bool {
	before := w.ports
	w.ports = make([]linkstate.Port, len(w.specs))
	for i, spec := range w.specs {
		port := w.host.locate(spec, before[i])
		isTaken := w.claims[i].isClaimed() || w.hasLastedWithoutAddress(i, port)
		isGone := before[i].State == linkstate.PortReleased || isTaken
		if w.host.hasReleased(spec.Address, port, isGone) {
			port.State = linkstate.PortReleased
		}
		w.claims[i].askBy(w.host.askingDevice(spec.Address, port))
		if port.State == linkstate.PortUp && (before[i].State != linkstate.PortUp || before[i].Index != port.Index) {
			w.hardware[i].ask(port, w.host.devices[port.Cable])
		}
		port.Megabits, port.NUMA = w.hardware[i].known()
		port.Cable = cmp.Or(int(w.hardware[i].cable.Load()), port.Cable)
		w.ports[i] = port
	}
	return !slices.Equal(before, w.ports)
}
