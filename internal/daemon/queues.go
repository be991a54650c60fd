package daemon

import (
	"cmp"
	"context"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/kernel/shaping"
	"github.com/nicd/nicd/internal/qos"
	"github.com/nicd/nicd/linkstate"
)

const (
	readQueuesEvery = 250 * time.Millisecond
	// Rates are averaged over this many readings.
	readingsInRate = 4
)

// sharing returns the QoS settings, with Observe set if the whole daemon only observes.
func (in *instance) sharing() qos.Settings {
	settings := in.config.Share
	settings.Observe = settings.Observe || in.Observe
	return settings
}

// watchQueues reads the ports' qdiscs, if the ranking or the status needs them. A read can block, so it is made outside
// the lock.
func (in *instance) watchQueues(ctx context.Context) error {
	byQueue, shapes := in.config.Ranking.ByQueue, in.sharing().Shapes()
	if !byQueue && !shapes {
		return nil
	}
	meters := make([]shaping.Meter, len(in.view.Self.Ports))
	ticker := time.NewTicker(readQueuesEvery)
	defer ticker.Stop()
	for tick := 0; ; tick++ {
		var ports []linkstate.Port
		in.handle(func() { ports = in.ports })
		lengths, rates := make([]int, len(ports)), map[string][]int64{}
		for i, port := range ports {
			if byQueue && port.Index != 0 {
				lengths[i] = shaping.ReadBacklogs(port.Index).Total()
			}
			if shapes && port.Index != 0 && tick%readingsInRate == 0 {
				name := cmp.Or(in.view.Self.Ports[i].Device, port.Device)
				rates[name] = meters[i].Rates(port.Index, len(in.config.Share.Queues))
			}
		}
		in.handle(func() {
			in.engine.SetQueues(time.Now(), lengths)
			if len(rates) > 0 {
				in.kernelRates = rates
			}
		})
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
	}
}

func (in *instance) addKernelRates(queues []api.Queue) {
	for i, q := range queues {
		if rates := in.kernelRates[q.Device]; rates != nil {
			queues[i].Use.Bandwidth += rates[in.config.Share.Find(q.Name)]
		}
	}
}

func (d *daemon) Profiles(ctx context.Context) ([]api.Profile, error) {
	in, err := d.running(ctx)
	if err != nil {
		return nil, err
	}
	return ListProfiles(in.config.Share)
}

// ListProfiles returns the profiles in some settings. It refuses if profiles are off.
func ListProfiles(settings qos.Settings) (profiles []api.Profile, _ error) {
	if _, err := settings.Profile("default"); err != nil {
		return nil, api.Refusef(api.CodeProfilesOff, "%v", err)
	}
	for _, p := range settings.Profiles {
		profiles = append(profiles, api.Profile{Name: p.Name, Amount: api.AmountOf(p.Amount)})
	}
	return profiles, nil
}
