package kernel

import (
	"errors"
	"slices"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

// usesLoopback reports whether lo is to have its program. Adding a clsact qdisc drops what lo sends at that instant. So
// where the program needs one, it is added only once a path crosses routers, since few other detours use IP in IP.
func (d *devices) usesLoopback() bool {
	if d.observes {
		return false
	}
	if !bpf.NeedsClsact() || d.undo.Devices[bpf.Loopback] != nil {
		return true
	}
	return slices.ContainsFunc(d.view.Paths, func(path cluster.Path) bool {
		return d.ports[path.Local].Routes(d.view.Peers[path.Peer].Ports[path.Remote].Address)
	})
}

// configureLoopback leaves lo alone if it has an ingress qdisc of the host's.
func (d *devices) configureLoopback() error {
	err := d.addHooks(linkstate.Port{Index: bpf.Loopback, Device: "lo"})
	if err == nil {
		err = d.datapath.AttachLoopback(d.undo.Programs)
	}
	readyErr := d.datapath.SetLoopbackReady(err == nil)
	if errors.Is(err, errIngressQdisc) {
		return readyErr
	}
	return errors.Join(err, readyErr)
}
