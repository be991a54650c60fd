package bpf

import (
	"slices"
	"sync/atomic"

	"github.com/nicd/nicd/internal/cluster"
)

// maxLabelledHops is the most routers across which a packet with TTL 64 is labelled. See takes_label in label.h.
const maxLabelledHops = 6

// Labels returns this node's label for each link, or zero for a link that has none.
func (d *Datapath) Labels() []uint8 {
	labels := make([]uint8, len(d.view.Links))
	for link := range d.view.LinkIDs() {
		labels[link] = uint8(d.link(link).Label)
	}
	return labels
}

func (d *Datapath) assignLabels() error {
	table := make(map[nicdLabelKey]uint32, len(d.view.Links))
	for peer := range d.view.Peers {
		links := slices.Collect(d.view.LinksOf(peer))
		labels, ports := make([]uint32, len(links)), make([]int, len(links))
		for i, link := range links {
			labels[i] = d.link(link).Label
			ports[i] = d.view.Paths[d.view.Home(link)].Local
		}
		completeLabels(labels, ports)
		for i, link := range slices.Backward(links) {
			atomic.StoreUint32(&d.link(link).Label, labels[i])
			if labels[i] != 0 {
				key := nicdLabelKey{Peer: d.path(d.view.Home(link)).Peer, Label: uint64(labels[i])}
				table[key] = d.slots.links[link]
			}
		}
	}
	return syncTable(d.byName[nicdMapNicdLabels1], table, nil)
}

// completeLabels labels those of a peer's links that have no label, given each link's home port. No label changes,
// since the peer may be using it. Every port gets one label before any port gets two. When the labels run out, a link
// shares the label of its port: on a switched path the receiver needs only the port.
func completeLabels(labels []uint32, ports []int) {
	if len(labels) == 0 {
		return
	}
	// A new label follows the highest in use, so that one that has just been freed is not given again at once.
	next := slices.Max(labels)
	unused := func() uint32 {
		for range cluster.MaxLabel {
			next = next%cluster.MaxLabel + 1
			if !slices.Contains(labels, next) {
				return next
			}
		}
		return 0
	}
	byPort := map[int]uint32{}
	for i, label := range labels {
		byPort[ports[i]] = max(byPort[ports[i]], label)
	}
	for i, port := range ports {
		if byPort[port] == 0 {
			labels[i] = unused()
			byPort[port] = labels[i]
		}
	}
	for i, port := range ports {
		if labels[i] == 0 {
			labels[i] = unused()
		}
		if labels[i] == 0 {
			labels[i] = byPort[port]
		}
	}
}

// ProofOverhead returns how many bytes the egress program adds to a link's proof on a path. It must match proof.h.
func (d *Datapath) ProofOverhead(link cluster.LinkID, path cluster.PathID, isAnswer bool) int {
	if path == d.view.Home(link) || !d.Routed(path) {
		return 0
	}
	peering := d.Peering(link)
	translates := peering.Label != 0 && !peering.SharedLabel && atomic.LoadUint32(&d.path(path).Hops) <= maxLabelledHops
	if translates && (isAnswer || !peering.Prefixes) {
		return 0
	}
	return cluster.EncapSize(d.view.Remote(path).Address)
}
