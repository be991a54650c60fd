package daemon

import (
	"time"

	"github.com/cilium/ebpf/btf"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/bpf/rto"
	"github.com/nicd/nicd/internal/cluster"
)

// A dataPlane is the BPF programs in the kernel. It outlives a reload, which applies only the difference.
type dataPlane struct {
	// datapath is nil until the first instance has started.
	datapath   *bpf.Datapath
	tuner      *rto.Tuner
	recordKept bool
	events     *announcer
}

func (p *dataPlane) close() {
	if p.datapath != nil {
		p.datapath.Close()
	}
	p.tuner.Close()
}

// configure gives the programs a configuration. The programs are loaded anew only if one of their constants has
// changed, or the cluster has outgrown their maps.
func (p *dataPlane) configure(view *cluster.View, options bpf.Options, minimumRTO time.Duration) error {
	kernelTypes := btf.NewCache()
	if err := p.tuner.SetMinimum(minimumRTO, kernelTypes); err != nil {
		p.events.warnf("TCP will take 200 ms to resend what a fault loses: %v", err)
	}
	if p.datapath != nil && p.datapath.Serves(view, options) {
		return p.datapath.Apply(view)
	}
	loaded, err := p.load(view, options, kernelTypes)
	if err != nil {
		return err
	}
	p.datapath = loaded
	p.recordKept = false
	return nil
}

// keepRecord stores the record and rearms the alarms, once for each set of attached programs.
func (p *dataPlane) keepRecord() {
	if p.recordKept {
		return
	}
	p.recordKept = true
	p.datapath.RearmAlarms()
	if err := p.datapath.Keep(); err != nil {
		p.events.warnf(
			"a restart will send links home until their peers say otherwise; is the unit up to date? %v", err)
	}
}

func (p *dataPlane) load(view *cluster.View, options bpf.Options, kernelTypes *btf.Cache) (*bpf.Datapath, error) {
	if p.datapath != nil {
		loaded, err := bpf.Load(view, options, p.datapath.Record, kernelTypes)
		if err == nil {
			p.datapath.Close()
		}
		return loaded, err
	}
	earlier, err := bpf.FindRecord()
	if err != nil {
		return nil, err
	}
	defer earlier.Close()
	return bpf.Load(view, options, earlier, kernelTypes)
}
