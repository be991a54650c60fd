package bpf

import (
	"math/bits"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/nicd/nicd/internal/outside"
)

// These constants must match nic.h.
const (
	noNIC      = 0xff
	maxWatched = outside.MaxWatched
	alarmOfNIC = 1 << 31
)

// OwnCableMark is the mark of takeover.h for a frame that is to leave by its device's own cable.
const OwnCableMark = 0x6e696374

// maxOwnedMACs is far beyond the macvlan devices of any one host.
const maxOwnedMACs = 16384

// SetNICs names the devices that take part in takeovers. A device that the record has already keeps its state.
func (r *Record) SetNICs(devices []outside.Device) {
	for id := range r.nics {
		nic := &r.nics[id]
		at := slices.IndexFunc(devices, func(d outside.Device) bool { return int(d.ID) == id })
		if at >= 0 && nic.Ifindex == uint32(devices[at].Index) && toMAC(nic.TestMac) == devices[at].TestMAC() {
			continue
		}
		if nic.Ifindex != 0 {
			r.removeNIC(id)
		}
		if at >= 0 {
			*nic = nicdNic{TestMac: toWord(devices[at].TestMAC()), Cables: uint32(id) | noNIC<<8, Previous: noNIC}
			atomic.StoreUint32(&nic.Ifindex, uint32(devices[at].Index)) // last, since packets find it from now on
		}
	}
}

func (r *Record) removeNIC(id int) {
	atomic.StoreUint32(&r.nics[id].Ifindex, 0)
	for other := range r.nics {
		atomic.AndUint32(&r.nics[other].Segment, ^(1 << id))
	}
}

// SetWatched names the hosts whose answers the programs count.
func (r *Record) SetWatched(hosts []netip.Addr) {
	present := map[netip.Addr]uint32{}
	for slot := range r.watched {
		if address := r.watched[slot].Address; address != (nicdAddress{}) {
			present[address.addr()] = uint32(slot)
		}
	}
	slots := assign(hosts, present, len(r.watched))
	for slot := range r.watched {
		var address nicdAddress
		if at := slices.Index(slots, uint32(slot)); at >= 0 {
			address = toAddress(hosts[at])
		}
		if r.watched[slot].Address != address {
			r.watched[slot] = nicdWatched{Address: address}
		}
	}
}

// SetOwners says which devices have each MAC address.
func (r *Record) SetOwners(devices []outside.Device) error {
	owners := map[uint64]uint32{}
	for _, device := range devices {
		for _, mac := range device.MACs() {
			owners[toWord(mac)] |= 1 << device.ID
		}
	}
	return syncTable(r.byName[nicdMapNicdOwners1], owners, nil)
}

// SteerNIC sends a device's next frame by the cable that a steering names.
func (d *Datapath) SteerNIC(steering outside.Steering) {
	nic := &d.nics[steering.Device]
	if steering.IsCovered && atomic.LoadUint32(&nic.IsCovered) == 0 && d.options.Coverage != nil {
		d.options.Coverage.grownAt.Store(coarseNow())
	}
	setFlag(&nic.CarriesOthers, steering.CarriesOthers)
	setFlag(&nic.IsCovered, steering.IsCovered)
	setFlag(&nic.HasFault, steering.HasFault)
	setFlag(&nic.IsWatched, steering.IsWatched)
	atomic.StoreUint32(&nic.Previous, uint32(uint8(steering.Previous)))
	atomic.StoreUint32(&nic.Cables, uint32(uint8(steering.Via))|uint32(uint8(steering.Standby))<<8)
}

// Cables returns the device whose cable carries a device's frames, and the standby.
func (r *Record) Cables(id outside.ID) (via, standby outside.ID) {
	cables := atomic.LoadUint32(&r.nics[id].Cables)
	return outside.ID(int8(cables)), outside.ID(int8(cables >> 8))
}

// TakeHeard reports whether a unicast frame has come by a device's cable since the last call.
func (r *Record) TakeHeard(id outside.ID) bool { return atomic.SwapUint32(&r.nics[id].Heard, 0) != 0 }

// SeenOnSegment lists the devices whose announcements have come by a device's cable.
func (r *Record) SeenOnSegment(id outside.ID) (seen []outside.ID) {
	for mask := atomic.LoadUint32(&r.nics[id].Segment); mask != 0; mask &= mask - 1 {
		seen = append(seen, outside.ID(bits.TrailingZeros32(mask)))
	}
	return seen
}

// Answers returns the count of a watched host's answers that have come by a device's cable.
func (r *Record) Answers(id outside.ID, host netip.Addr) outside.Answers {
	address := toAddress(host)
	for slot := range r.watched {
		if r.watched[slot].Address != address {
			continue
		}
		answers := &r.watched[slot].ByNic[id]
		return outside.Answers{
			MAC:       toMAC(atomic.LoadUint64(&answers.Mac)),
			ToOwnMAC:  atomic.LoadUint32(&answers.ToOwnMac),
			ToTestMAC: atomic.LoadUint32(&answers.ToTestMac),
		}
	}
	return outside.Answers{}
}

// TakenOver returns the ifindex of each device whose frames go by another device's cable.
func (r *Record) TakenOver() (ifindexes []int) {
	for id := range r.nics {
		ifindex := atomic.LoadUint32(&r.nics[id].Ifindex)
		if via, _ := r.Cables(outside.ID(id)); ifindex != 0 && int(via) != id {
			ifindexes = append(ifindexes, int(ifindex))
		}
	}
	return ifindexes
}
