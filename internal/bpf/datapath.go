// Package bpf loads the tc programs of /bpf, which run on each port. They note what every path sends
// and hears, answer probes, and redirect a link's packets away from a dead port.
//
// Attached programs go on working when the process ends.
package bpf

//go:generate go tool bpf2go -cc clang-14 -target bpfel -type pair nicd ../../bpf/nicd.c -- -mcpu=v3 -Wall -Werror -idirafter /usr/include/x86_64-linux-gnu -idirafter /usr/include/aarch64-linux-gnu

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/linkstate"
)

// A Pair is the addresses of a local and a remote port. It is both a path and the link
// whose home that path is. Methods name a pair by its index in the list given to Load.
type Pair struct {
	Local, Remote netip.Addr
	// Peer is the same for the pairs that lead to one node.
	Peer uint32
}

// Options are fixed when the programs are loaded.
type Options struct {
	// Port is the UDP port of probes and of nicd's messages.
	Port uint16
	// AlarmDelay is how long traffic may go unanswered before an Alarm is raised; bulk TCP has three times as long.
	// A path then raises none for four and a half times as long, or longer if those that raise them often exceed 4,000 a second.
	AlarmDelay time.Duration
	Classes    Classes
}

// Classes sort packets into an HTB qdisc. The zero Classes leave them alone.
type Classes struct {
	// Qdisc is its handle. Probes, neighbour discovery and packets with Mark pass its classes by.
	Qdisc, Mark uint32
	ByDSCP      [64]uint32
}

// A Datapath is one loaded set of programs and their state.
// Its methods, except Close, Attach and IDs, may be called concurrently.
type Datapath struct {
	objects nicdObjects
	spec    *ebpf.CollectionSpec
	// copies are of the two programs. A second is loaded if one has to move to the front, since none can be attached twice.
	copies [][2]attachable
	clsact bool
	memory []byte
	pairs  []nicdPair // in memory, which the kernel writes too
	alarms *ringbuf.Reader
}

// Load loads the programs, with every link unsteered. They see no packet until Attach.
func Load(pairs []Pair, options Options) (*Datapath, error) {
	d := &Datapath{clsact: NeedsClsact()}
	if err := d.load(pairs, options); err != nil {
		return nil, errors.Join(fmt.Errorf("load BPF programs: %w", err), d.Close())
	}
	return d, nil
}

func (d *Datapath) load(pairs []Pair, options Options) error {
	entries := max(len(pairs), 1)
	index := newIndex(pairs)
	spec, err := d.tailoredSpec(uint32(entries), index, options)
	if err != nil {
		return err
	}
	d.spec = spec
	if err := spec.LoadAndAssign(&d.objects, nil); err != nil {
		return err
	}
	if err := d.addCopy(d.objects.nicdPrograms); err != nil {
		return err
	}
	if d.alarms, err = ringbuf.NewReader(d.objects.NicdAlarms); err != nil {
		return err
	}
	// The library's Memory offers no atomic access.
	size := entries * int(unsafe.Sizeof(nicdPair{}))
	if d.memory, err = unix.Mmap(d.objects.NicdPairs.FD(), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return err
	}
	d.pairs = unsafe.Slice((*nicdPair)(unsafe.Pointer(&d.memory[0])), len(pairs))

	for i, pair := range pairs {
		var token [8]byte
		rand.Read(token[:])
		d.pairs[i] = nicdPair{Via: noPair, Standby: noPair, Peer: pair.Peer, Token: binary.NativeEndian.Uint64(token[:])}
		d.pairs[i].Local.Words, d.pairs[i].Remote.Words, d.pairs[i].NextHop.Words = words(pair.Local), words(pair.Remote), words(pair.Remote)
	}
	return index.store(d.objects.NicdIndex)
}

const noPair = math.MaxUint32

func (d *Datapath) tailoredSpec(pairs uint32, index *index, options Options) (*ebpf.CollectionSpec, error) {
	spec, err := loadNicd()
	if err != nil {
		return nil, err
	}
	var parts nicdSpecs
	if err := spec.Assign(&parts); err != nil {
		return nil, err
	}
	parts.NicdIndex.MaxEntries, parts.NicdPairs.MaxEntries, parts.NicdWatches.MaxEntries = uint32(len(index.slots)), pairs, pairs
	parts.NicdAlarms.MaxEntries = 256 << 10 // 16,384 alarms, and a multiple of every page size
	// A kernel without tcx may lack the function too, and the library would search its modules, which takes CAP_SYS_ADMIN.
	for i, instruction := range parts.NicdEgress.Instructions {
		if d.clsact && instruction.IsKfuncCall() {
			parts.NicdEgress.Instructions[i] = asm.Mov.Imm(asm.R0, 0)
		}
	}
	return spec, errors.Join(
		parts.NicdPort.Set(options.Port), parts.AlarmDelay.Set(uint64(options.AlarmDelay)), parts.ReadsDirectly.Set(!d.clsact),
		parts.HashFactors.Set(index.factors), parts.HashShift.Set(index.shift),
		parts.QdiscHandle.Set(options.Classes.Qdisc), parts.OwnMark.Set(options.Classes.Mark), parts.ClassesByDscp.Set(options.Classes.ByDSCP),
	)
}

func words(address netip.Addr) (w [4]uint32) {
	bytes := address.As16()
	for i := range w {
		w[i] = binary.NativeEndian.Uint32(bytes[4*i:])
	}
	return w
}

// Close releases this process's hold on the programs. Those that are attached stay.
func (d *Datapath) Close() error {
	var err error
	if d.alarms != nil {
		err = d.alarms.Close()
	}
	if d.memory != nil {
		err = errors.Join(err, unix.Munmap(d.memory))
	}
	for _, spare := range d.copies[min(1, len(d.copies)):] {
		err = errors.Join(err, spare[0].Close(), spare[1].Close())
	}
	return errors.Join(err, d.objects.Close())
}

// Bind tells the programs which device a path leaves by, or zero for none.
func (d *Datapath) Bind(path, ifindex int) {
	atomic.StoreUint32(&d.pairs[path].Ifindex, uint32(ifindex))
}

// SetRouted says whether a path crosses a router. Other links' packets then go on it wrapped in its own addresses.
func (d *Datapath) SetRouted(path int, routed bool) { setFlag(&d.pairs[path].Routed, routed) }

// SetNarrow says whether a path takes smaller packets than its device does.
func (d *Datapath) SetNarrow(path int, narrow bool) { setFlag(&d.pairs[path].Narrow, narrow) }

// SetVeth says whether a path leaves by a veth, whose refusals are then kept from TCP.
func (d *Datapath) SetVeth(path int, veth bool) { setFlag(&d.pairs[path].Refuses, veth) }

func setFlag(flag *uint32, set bool) {
	var value uint32
	if set {
		value = 1
	}
	atomic.StoreUint32(flag, value)
}

// SetNextHop gives the neighbour by which a path leaves, which is at first its far end.
func (d *Datapath) SetNextHop(path int, nextHop netip.Addr) {
	for i, word := range words(nextHop) {
		atomic.StoreUint32(&d.pairs[path].NextHop.Words[i], word)
	}
}

// Samples returns how many of a path's samples have come back since the last call, how many of those were slow, and the longest
// that any took. A small sample is a probe with 8 bytes of padding, and a large one has more. SlowAfter is for those to come.
func (d *Datapath) Samples(path int, slowAfter time.Duration) (small, large, slow int, slowest time.Duration) {
	p := &d.pairs[path]
	atomic.StoreUint32(&p.SlowAfter, uint32(slowAfter.Microseconds()))
	take := func(count *uint32) int { return int(atomic.SwapUint32(count, 0)) }
	return take(&p.SmallSamples), take(&p.LargeSamples), take(&p.SlowSamples), time.Duration(take(&p.SlowestSample)) * time.Microsecond
}

// Steer sends a link's packets by the path via, and by standby while via has no carrier.
// A negative index means no path.
func (d *Datapath) Steer(link, via, standby int) {
	atomic.StoreUint32(&d.pairs[link].Via, uint32(via))
	atomic.StoreUint32(&d.pairs[link].Standby, uint32(standby))
}

// Evidence returns what a path has heard since the last call.
func (d *Datapath) Evidence(path int) linkstate.Evidence {
	p := &d.pairs[path]
	return linkstate.Evidence{
		Heard:    atomic.SwapUint32(&p.Heard, 0) != 0,
		Answered: atomic.SwapUint32(&p.Answered, 0) != 0,
		RTT:      time.Duration(atomic.LoadUint64(&p.Rtt)),
	}
}

// Probe returns the UDP payload that probes a path. The egress program adds the time.
func (d *Datapath) Probe(path int) []byte {
	probe := append(make([]byte, 0, 32), "nicdQ1A1"...)
	for _, word := range []uint64{d.pairs[path].Token, 0, math.MaxUint64} {
		probe = binary.NativeEndian.AppendUint64(probe, word)
	}
	return probe
}

// Witness returns a probe for a path that also asks the far end about another. If traffic
// arrives there and probes do not, that other path counts as heard.
func (d *Datapath) Witness(path, about int) []byte {
	question, _ := binary.Append(append(d.Probe(path), 1, 1, 0, 0), binary.NativeEndian, [][4]uint32{d.pairs[about].Local.Words, d.pairs[about].Remote.Words})
	return question
}
