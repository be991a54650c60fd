package metrics

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/linkstate"
)

// state is a collector that turns the daemon's status into samples.
type state struct {
	status func(context.Context) (api.Status, error)

	mu      sync.Mutex // guards the rest
	samples samples
	stale   time.Time
}

// Describe sends no description, since the ports can change.
func (*state) Describe(chan<- *prometheus.Desc) {}

func (s *state) Collect(to chan<- prometheus.Metric) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().After(s.stale) {
		ctx, cancel := context.WithTimeout(context.Background(), clientTimeout/2)
		defer cancel()
		status, err := s.status(ctx)
		if err != nil {
			to <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
			return
		}
		s.samples = nil
		s.stale = time.Now().Add(status.CacheTTL())
		s.samples.addNode(status)
		s.samples.addPorts(status)
		s.samples.addOutside(status.Outside)
	}
	for _, sample := range s.samples {
		to <- sample
	}
}

type samples []prometheus.Metric

// describe builds a description. labels alternates names and values.
func describe(name, help string, labels []string) *prometheus.Desc {
	named := prometheus.Labels{}
	for pair := range slices.Chunk(labels, 2) {
		named[pair[0]] = strings.ToValidUTF8(pair[1], "?") // a device's name is any bytes
	}
	return prometheus.NewDesc(name, help, nil, named)
}

func (s *samples) add(name, help string, value float64, labels ...string) {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	*s = append(*s, prometheus.MustNewConstMetric(describe(name, help, labels), kind, value))
}

var oneIf = map[bool]float64{true: 1}

func (s *samples) addNode(status api.Status) {
	s.add("nicd_info", "The node's name, its nicd's version and the hash of its configuration.", 1,
		"node", status.Node, "version", status.Version, "config", status.Config)
	s.add("nicd_paused", "Whether automatic moves are paused.", oneIf[status.Paused])
	if status.Etcd != nil {
		s.add("nicd_etcd_up", "Whether etcd answers.", oneIf[status.Etcd.State == api.StateUp])
	}
	peers := map[string]float64{api.StateUp: 0, api.StateDown: 0, api.StateAbsent: 0}
	for _, peer := range status.Peers {
		peers[peer.State]++
	}
	for state, count := range peers {
		s.add("nicd_peers", "Other nodes' daemons.", count, "state", state)
	}
	var unprotected, failedOver, cutOff float64
	for _, link := range status.Links {
		unprotected += oneIf[link.State == api.StateUp && !link.Protected]
		cutOff += oneIf[link.State == api.StateDown && link.Blame == api.BlamePeer]
		failedOver += oneIf[link.OnBackup && link.Code != api.CodeHeld]
	}
	s.add("nicd_unprotected_links", "Links that work, and would not survive a fault.", unprotected)
	s.add("nicd_links_to_cut_off_peers", "Links that have no path, because nothing reaches their peer.", cutOff)
	s.add("nicd_failed_over_links", "Links that are on a backup, other than for a hold.", failedOver)
}

func (s *samples) addPorts(status api.Status) {
	type class struct {
		home     netip.Addr
		severity api.Severity
	}
	links := map[class]float64{}
	for _, link := range status.Links {
		links[class{link.Local, link.Severity()}]++
	}
	for _, port := range status.Ports {
		labels := []string{"device", port.Device, "address", port.Address.String(), "rail", port.Rail}
		in := func(state string) []string { return slices.Concat(labels, []string{"state", state}) }
		s.add("nicd_port_up", "Whether a port is usable.", oneIf[port.State == api.StateUp], labels...)
		s.add("nicd_port_held", "Whether a port is held.", oneIf[port.Held], labels...)
		s.add("nicd_uncovered_bytes_per_second", "Traffic on a port that nicd could not move.",
			float64(port.Uncovered.BytesPerSecond), labels...)
		if port.RDMA != nil {
			isReady := port.RDMA.State == linkstate.RDMAReady.String()
			s.add("nicd_port_rdma_ready", "Whether a queue pair can be opened on a port.", oneIf[isReady], labels...)
		}
		paths := map[string]int{"alive": port.Paths.Alive, "lossy": port.Paths.Lossy, "dead": port.Paths.Dead}
		for state, count := range paths {
			s.add("nicd_paths", "Paths from a port.", float64(count), in(state)...)
		}
		for severity := range api.Protected + 1 {
			count := links[class{port.Address, severity}]
			s.add("nicd_links", "Links whose home is a port.", count, in(severity.Code())...)
		}
		s.add("nicd_repairs_total", "Local repairs of the links whose home is a port.",
			float64(port.Repairs), labels...)
		s.add("nicd_probes_total", "Probes from a port whose fate is known.", float64(port.Probes.Sent), labels...)
		s.add("nicd_send_errors_total", "Probes and messages that this host refused to send.",
			float64(port.Probes.Refused), labels...)
		s.add("nicd_probes_lost_total", "Probes that did not come back.", float64(port.Probes.Lost), labels...)
		delay := describe("nicd_probe_delay_seconds", "Probes' round trips.", labels)
		*s = append(*s, prometheus.MustNewConstSummary(delay, port.Probes.Timed, port.Probes.Delay.Seconds(), nil))
	}
}

func (s *samples) addOutside(outside *api.Outside) {
	if outside == nil {
		return
	}
	s.add("nicd_outside_protected", "Whether traffic with hosts without nicd would survive a fault.",
		oneIf[outside.Unprotected() == ""])
	s.add("nicd_outside_moves_total", "Changes of the cable that carries a port's frames.", float64(outside.Moves))
	for _, port := range outside.Ports {
		s.add("nicd_port_taken_over", "Whether a port's frames go by another port's cable.",
			oneIf[port.IsTakenOver()], "device", port.Device)
	}
}
