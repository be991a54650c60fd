package daemon

import (
	"errors"

	"github.com/cilium/ebpf/btf"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/bpf/rto"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/kernel/routes"
	"github.com/nicd/nicd/internal/kernel/shaping"
)

// A dataPlane is the BPF programs in the kernel. It outlives a reload, which applies only the difference.
type dataPlane struct {
	// datapath is nil until the first instance has started.
	datapath   *bpf.Datapath
	tuner      *rto.Tuner
	recordKept bool
}

func (p *dataPlane) closeDataPlane() {
	if p.datapath != nil {
		p.datapath.Close()
	}
	p.tuner.Close()
}

// configureDataPlane gives the programs the instance's configuration. The programs are loaded anew only if one of their
// constants has changed, or the cluster has outgrown their maps.
func (in *instance) configureDataPlane() error {
	kernelTypes := btf.NewCache()
	minimumRTO := in.config.RTOMin
	if in.Observe {
		minimumRTO = 0
	}
	if err := in.tuner.SetMinimum(minimumRTO, kernelTypes); err != nil {
		in.warnf("TCP will take 200 ms to resend what a fault loses: %v", err)
	}
	options := in.datapathOptions()
	if in.datapath != nil && in.datapath.Serves(in.view, options) {
		return in.datapath.Apply(in.view)
	}
	loaded, err := in.loadDatapath(options, kernelTypes)
	if err != nil {
		return err
	}
	in.datapath = loaded
	in.recordKept = false
	return nil
}

func (in *instance) datapathOptions() bpf.Options {
	return bpf.Options{
		Port:            in.config.Port,
		AlarmHoldoff:    in.config.Silence / 4,
		LastResortDelay: 2 * in.config.Silence,
		Classes:         shaping.Classes(in.sharing(), routes.OwnMark),
		Handshakes:      in.tuner.Handshakes(),
		Coverage:        in.coverage.counts,
	}
}

// keepRecord stores the record and rearms the alarms, once for each set of attached programs.
func (in *instance) keepRecord() {
	if in.recordKept {
		return
	}
	in.recordKept = true
	in.datapath.RearmAlarms()
	if err := in.datapath.Keep(); err != nil {
		in.warnf("a restart will send links home until their peers say otherwise; is the unit up to date? %v", err)
	}
}

func (in *instance) loadDatapath(options bpf.Options, kernelTypes *btf.Cache) (*bpf.Datapath, error) {
	if in.datapath != nil {
		loaded, err := bpf.Load(in.view, options, in.datapath.Record, kernelTypes)
		if err == nil {
			in.datapath.Close()
		}
		return loaded, err
	}
	earlier, err := bpf.FindRecord()
	if err != nil {
		return nil, err
	}
	defer earlier.Close()
	return bpf.Load(in.view, options, earlier, kernelTypes)
}

// steeredLinks returns the paths of the links that the programs are steering.
func (in *instance) steeredLinks() map[cluster.LinkID]cluster.Forwarding {
	steered := map[cluster.LinkID]cluster.Forwarding{}
	for link := range in.view.LinkIDs() {
		if forwarding := in.datapath.Forwarding(link); forwarding != cluster.Unsteered {
			steered[link] = forwarding
		}
	}
	return steered
}

// stopSteering leaves every link to the host's routes, for a daemon that only observes.
func (in *instance) stopSteering() error {
	for link, forwarding := range in.steeredLinks() {
		if forwarding.Active != cluster.NoPath && forwarding.Active != in.view.Home(link) {
			return errors.New("an earlier nicd has links on a backup, which they would lose if this one only observed")
		}
	}
	for link := range in.view.LinkIDs() {
		in.datapath.Steer(link, cluster.Unsteered)
		in.datapath.SetPeering(link, cluster.Peering{})
		in.reconciler.SetForwarding(link, cluster.Unsteered)
	}
	return nil
}

func (in *instance) setPeering(link cluster.LinkID, peering cluster.Peering) {
	home := in.view.Home(link)
	known := in.datapath.ConfirmedMAC(home)
	in.datapath.SetPeering(link, peering)
	hasNewMAC := known != bpf.MAC{} && peering.MAC != bpf.MAC{} && known != peering.MAC
	if hasNewMAC && !in.datapath.Routed(home) {
		in.reconciler.ReplaceMAC(known, peering.MAC)
	}
	if peering.Accepts {
		in.tuner.LinkUp(in.view.Local(home).Address, in.view.Remote(home).Address, peering.AckDelay)
	}
}
