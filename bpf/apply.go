package bpf

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"hash/fnv"
	"slices"
	"sync/atomic"

	"github.com/nicd/nicd/internal/cluster"
)

// slots holds the array index of each of the view's ports, paths and links. An index does not change while its port,
// path or link is configured.
type slots struct {
	ports, paths, links []uint32
	pathsBySlot         []cluster.PathID
}

func (s slots) pathIn(slot uint32) cluster.PathID {
	if slot == none {
		return cluster.NoPath
	}
	return s.pathsBySlot[slot]
}

func (s slots) ofPath(path cluster.PathID) uint32 {
	if path == cluster.NoPath {
		return none
	}
	return s.paths[path]
}

// A pathKey identifies a path across views.
type pathKey struct {
	ends nicdEnds
	peer uint64
}

func (p *nicdPath) key() pathKey { return pathKey{nicdEnds{Local: p.Local, Remote: p.Remote}, p.Peer} }
func (p *nicdPath) inUse() bool  { return p.Peer != 0 }

// Apply changes the maps by the difference between their content and a view. Entries that are in both are not touched.
// A link whose active path has gone returns home. The caller must call SetPort for each port afterwards.
func (d *Datapath) Apply(view *cluster.View) error {
	d.view = view
	keys := pathKeys(view)
	d.assignSlots(keys)

	// A packet must never find a half-written path, so a path is added to the lookup tables last, and removed first.
	ends := make(map[nicdEnds]uint32, len(keys))
	for path, key := range keys {
		ends[key.ends] = d.slots.paths[path]
	}
	if err := d.removePaths(keys); err != nil {
		return err
	}
	d.writePorts()
	d.addPaths(keys)
	d.countBackups()
	return errors.Join(syncTable(d.byName[nicdMapNicdEnds1], ends, nil), d.assignLabels(), d.applyPrefixes())
}

func pathKeys(view *cluster.View) []pathKey {
	keys := make([]pathKey, len(view.Paths))
	for peer, node := range view.Peers {
		name := fnv.New64a()
		name.Write([]byte(node.Name))
		for path := range view.PathsOf(peer) {
			ends := nicdEnds{Local: toAddress(view.Local(path).Address), Remote: toAddress(view.Remote(path).Address)}
			keys[path] = pathKey{ends, name.Sum64() | 1} // zero is no peer
		}
	}
	return keys
}

func (d *Datapath) assignSlots(keys []pathKey) {
	ports := map[nicdAddress]uint32{}
	paths, links := make(map[pathKey]uint32, len(keys)), make(map[pathKey]uint32, len(keys))
	for slot := range d.ports {
		if address := d.ports[slot].Address; address != (nicdAddress{}) {
			ports[address] = uint32(slot)
		}
	}
	for slot := range d.paths {
		if path := &d.paths[slot]; path.inUse() {
			paths[path.key()] = uint32(slot)
			links[path.key()] = path.Link
		}
	}
	var addresses []nicdAddress
	for _, port := range d.view.Self.Ports {
		addresses = append(addresses, toAddress(port.Address))
	}
	homes := make([]pathKey, 0, len(d.view.Links))
	for _, link := range d.view.Links {
		homes = append(homes, keys[link.Home])
	}
	d.slots = slots{
		ports:       assign(addresses, ports, len(d.ports)),
		paths:       assign(keys, paths, len(d.paths)),
		links:       assign(homes, links, len(d.links)),
		pathsBySlot: slices.Repeat([]cluster.PathID{cluster.NoPath}, len(d.paths)),
	}
	for path, slot := range d.slots.paths {
		d.slots.pathsBySlot[slot] = cluster.PathID(path)
	}
}

// assign returns a slot for each key: the key's present slot, or else a free one. Slots that this call frees are taken
// last, since packets in flight may still refer to them.
func assign[K comparable](keys []K, present map[K]uint32, capacity int) []uint32 {
	wasUsed, isKept := make([]bool, capacity), make([]bool, capacity)
	for _, slot := range present {
		wasUsed[slot] = true
	}
	for _, key := range keys {
		if slot, kept := present[key]; kept {
			isKept[slot] = true
		}
	}
	var free, freed []uint32
	for slot := range uint32(capacity) {
		if !wasUsed[slot] {
			free = append(free, slot)
		} else if !isKept[slot] {
			freed = append(freed, slot)
		}
	}
	free = append(free, freed...)

	assigned := make([]uint32, len(keys))
	for i, key := range keys {
		slot, kept := present[key]
		if !kept {
			slot, free = free[0], free[1:]
		}
		assigned[i] = slot
	}
	return assigned
}

// removePaths empties the slots of the paths that the view lacks, and of their links.
func (d *Datapath) removePaths(keys []pathKey) error {
	gone := map[uint32]bool{}
	for slot := range d.paths {
		path := d.slots.pathsBySlot[slot]
		if d.paths[slot].inUse() && (path == cluster.NoPath || keys[path] != d.paths[slot].key()) {
			gone[uint32(slot)] = true
		}
	}
	if len(gone) == 0 {
		return nil
	}
	for slot := range d.paths {
		if path := &d.paths[slot]; path.inUse() {
			d.links[path.Link].leave(gone)
		}
	}
	err := errors.Join(
		deleteFrom(d.byName[nicdMapNicdMacs1], func(_ nicdMacKey, slot uint32) bool { return gone[slot] }),
		deleteFrom(d.byName[nicdMapNicdEnds1], func(_ nicdEnds, slot uint32) bool { return gone[slot] }),
	)
	for slot := range gone {
		d.paths[slot] = nicdPath{}
	}
	return err
}

// leave removes every reference that a link has to the paths that are gone.
func (l *nicdLink) leave(gone map[uint32]bool) {
	switch {
	case gone[l.Home]:
		atomic.StoreUint32(&l.Active, none)
		atomic.StoreUint32((*uint32)(&l.Peering), 0)
	case gone[l.Active]:
		atomic.StoreUint32(&l.Active, l.Home)
	}
	if gone[l.Standby] || l.Standby == l.Active {
		atomic.StoreUint32(&l.Standby, none)
	}
	atomic.StoreUint32(&l.AskedBy, none)
	for _, path := range []*uint32{&l.Alternates[0], &l.Alternates[1], &l.Alternates[2], &l.HeardBy, &l.Repair} {
		if gone[atomic.LoadUint32(path)] {
			atomic.StoreUint32(path, none)
		}
	}
}

func (d *Datapath) writePorts() {
	for slot := range d.ports {
		if !slices.Contains(d.slots.ports, uint32(slot)) {
			d.ports[slot] = nicdPort{}
		}
	}
	for i, port := range d.view.Self.Ports {
		if address := toAddress(port.Address); d.port(i).Address != address {
			*d.port(i) = nicdPort{Address: address}
		}
		setFlag(&d.port(i).NeverBackup, port.NeverBackup)
	}
}

func (d *Datapath) addPaths(keys []pathKey) {
	for link := range d.view.LinkIDs() {
		home := d.view.Home(link)
		if d.path(home).inUse() {
			continue
		}
		var token [8]byte
		rand.Read(token[:])
		*d.link(link) = nicdLink{
			Home: d.slots.paths[home], Active: none, Standby: none, RoutedBy: none, AskedBy: none,
			Alternates: [...]uint32{none, none, none}, Repair: none, HeardBy: none,
		}
		*d.path(home) = nicdPath{
			Local:  keys[home].ends.Local,
			Remote: keys[home].ends.Remote,
			Token:  binary.NativeEndian.Uint64(token[:]),
			Port:   d.slots.ports[d.view.Paths[home].Local],
			Link:   d.slots.links[link],
		}
		atomic.StoreUint64(&d.path(home).Peer, keys[home].peer) // last, since a hint may find the path from now on
	}
}
