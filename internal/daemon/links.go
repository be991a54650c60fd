package daemon

import (
	"errors"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/kernel"
)

// A forwarder writes the links' paths into the programs' maps, and tells the reconciler what the routes must follow.
type forwarder struct {
	view  *cluster.View
	plane *dataPlane
	// reconciler is nil until the instance takes over.
	reconciler *kernel.Reconciler
}

func (f *forwarder) steer(work failover.Work) {
	for _, update := range work.Peerings {
		f.setPeering(update.Link, update.Peering)
	}
	// This write to shared memory moves the packets.
	for _, update := range work.Updates {
		f.plane.datapath.Steer(update.Link, update.Forwarding)
	}
	for _, update := range work.Alternates {
		f.plane.datapath.SetAlternates(update.Link, update.Alternates)
	}
}

func (f *forwarder) probeNeighbours(paths []cluster.PathID) {
	for _, path := range paths {
		f.reconciler.ProbeNeighbour(path)
	}
}

func (f *forwarder) keepDampings(updates []failover.DampingUpdate) {
	for _, update := range updates {
		f.plane.datapath.SetDamping(update.Path, update.Damping)
	}
}

func (f *forwarder) route(link cluster.LinkID, forwarding cluster.Forwarding) {
	f.reconciler.SetForwarding(link, forwarding)
}

// steeredLinks returns the paths of the links that the programs are steering.
func (f *forwarder) steeredLinks() map[cluster.LinkID]cluster.Forwarding {
	steered := map[cluster.LinkID]cluster.Forwarding{}
	for link := range f.view.LinkIDs() {
		if forwarding := f.plane.datapath.Forwarding(link); forwarding != cluster.Unsteered {
			steered[link] = forwarding
		}
	}
	return steered
}

// stopSteering leaves every link to the host's routes, for a daemon that only observes.
func (f *forwarder) stopSteering() error {
	if len(f.plane.datapath.TakenOver()) > 0 {
		return errors.New("an earlier nicd has a port taken over, which would end if this one only observed")
	}
	for link, forwarding := range f.steeredLinks() {
		if forwarding.Active != cluster.NoPath && forwarding.Active != f.view.Home(link) {
			return errors.New("an earlier nicd has links on a backup, which they would lose if this one only observed")
		}
	}
	for link := range f.view.LinkIDs() {
		f.plane.datapath.Steer(link, cluster.Unsteered)
		f.plane.datapath.SetPeering(link, cluster.Peering{})
		f.reconciler.SetForwarding(link, cluster.Unsteered)
	}
	return nil
}

func (f *forwarder) setPeering(link cluster.LinkID, peering cluster.Peering) {
	home := f.view.Home(link)
	known := f.plane.datapath.ConfirmedMAC(home)
	f.plane.datapath.SetPeering(link, peering)
	hasNewMAC := known != bpf.MAC{} && peering.MAC != bpf.MAC{} && known != peering.MAC
	if hasNewMAC && !f.plane.datapath.Routed(home) {
		f.reconciler.ReplaceMAC(known, peering.MAC)
	}
	if peering.Accepts {
		f.plane.tuner.LinkUp(f.view.Local(home).Address, f.view.Remote(home).Address, peering.AckDelay)
	}
}
