package daemon

import (
	"math/rand/v2"
	"reflect"
	"time"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/kernel"
	"github.com/nicd/nicd/internal/kernel/host"
	"github.com/nicd/nicd/internal/kernel/routes"
	"github.com/nicd/nicd/internal/kernel/shaping"
	"github.com/nicd/nicd/internal/outside"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/internal/qos"
)

func (in *instance) engineSettings() (failover.Settings, error) {
	bootID, err := host.BootID()
	if err != nil {
		return failover.Settings{}, err
	}
	return failover.Settings{
		Hello: wire.Hello{
			BootID: bootID, Version: host.Version(), Config: in.config.Digest(), AckDelay: in.plane.tuner.AckDelay(),
		},
		Role:         in.role(),
		Silence:      in.config.Silence,
		HoldDown:     in.config.HoldDown,
		AutoFailback: in.config.AutoFailback,
		Ranking:      in.config.Ranking,
		Labels:       in.plane.datapath.Labels(),
		Evidence:     in.plane.datapath.Evidence,
		SampleCounts: in.peers.sampleCounts,
		Damping:      in.plane.datapath.Damping,
	}, nil
}

func (in *instance) newManagerSettings() switchover.Settings {
	return switchover.Settings{
		DefaultGroup: cluster.NewGroup(cluster.DefaultGroup, in.config.Ranks),
		Timeout:      in.config.SwitchTimeout,
		Salt:         rand.Uint32(),
		Observe:      in.Observe,
		Share:        in.sharing(),
		HasStore:     in.syncer != nil,
		Takeovers:    &in.loop.takeovers,
		Brief:        func() api.NodeSummary { return *in.status.summary.latest.Load() },
	}
}

func (in *instance) datapathOptions() bpf.Options {
	return bpf.Options{
		Port:            in.config.Port,
		AlarmHoldoff:    in.config.Silence / 4,
		LastResortDelay: 2 * in.config.Silence,
		Classes:         shaping.Classes(in.sharing(), routes.OwnMark),
		Handshakes:      in.plane.tuner.Handshakes(),
		ProtectsOutside: in.protectsOutside(),
		Coverage:        in.coverage.counts,
	}
}

func (in *instance) minimumRTO() time.Duration {
	if in.Observe {
		return 0
	}
	return in.config.RTOMin
}

// sharing returns the QoS settings, with Observe set if the whole daemon only observes.
func (in *instance) sharing() qos.Settings {
	settings := in.config.Share
	settings.Observe = settings.Observe || in.Observe
	return settings
}

func (in *instance) kernelOptions() kernel.Options {
	takeovers := kernel.TakeoverOptions{
		Protect: in.protectsOutside(), Watch: in.config.Outside.Watch, Report: in.reports.noteDevices,
	}
	in.loop.withLock(func() { takeovers.Earlier = in.takeovers.devices })
	return kernel.Options{
		TableBase: in.config.TableBase, Dirs: in.disk.kernelDirs(), Share: in.sharing(),
		Observe: in.Observe, Routed: in.reports.noteRoute, DetourBan: in.reports.noteDetourBan,
		Takeovers: takeovers,
	}
}

// protectsOutside is false for a daemon that only observes, since even a probe from a test address may shut a port.
func (in *instance) protectsOutside() bool { return in.config.Outside.Protect && !in.Observe }

func (in *instance) takeoverSettings() outside.Settings {
	return outside.Settings{
		Protect: in.protectsOutside(), Silence: in.config.Silence,
		HoldDown: in.config.HoldDown, AutoFailback: in.config.AutoFailback,
	}
}

func (in *instance) role() wire.Role {
	if in.Observe {
		return wire.Observing
	}
	return wire.Steering
}

// hasPortsOf reports whether two instances configure this node's ports, tables and queues alike.
func (in *instance) hasPortsOf(other *instance) bool {
	return in.config.TableBase == other.config.TableBase && reflect.DeepEqual(in.view.Self, other.view.Self) &&
		reflect.DeepEqual(in.sharing(), other.sharing())
}
