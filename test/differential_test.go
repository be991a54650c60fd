package test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/hosts"
)

var (
	hostsSeed   = flag.Uint64("hosts-seed", 1, "the seed of the first random set-up of hosts; each later one adds 1")
	hostsRounds = flag.Uint64("hosts-rounds", 12, "how many random set-ups of hosts to compare with and without nicd")
)

// settleWindow bounds the waits for what may never happen: a set-up can rule out protection, or end a connection.
// A wait that ends too soon makes the comparison lenient, and cannot make it fail.
const settleWindow = 3 * time.Second

// twins are two labs with the same set-up. Only one runs nicd.
type twins struct {
	t             *testing.T
	control, ours *site
	// replies holds, for each lab and flow, every way in which an echo has arrived.
	replies map[*site][]map[hosts.Arrival]bool
	// connections are those that both labs have kept so far, the control's first.
	connections [][2]lastingConnection
	// onlyWithNicd counts the probes that only nicd delivered during a fault.
	onlyWithNicd int
}

func (tw *twins) both(step func(*site)) {
	step(tw.control)
	step(tw.ours)
}

// sample tries every flow in both labs at once, for a short time.
func (tw *twins) sample() (control, ours []view) {
	views := map[*site][]view{}
	var tasks sync.WaitGroup
	ctx, cancel := context.WithTimeout(tw.control.ctx, 2*dropWindow)
	defer cancel()
	tw.both(func(s *site) {
		found := make([]view, len(s.services))
		views[s] = found
		for i, service := range s.services {
			tasks.Go(func() { found[i].datagram, _ = service.Probe(ctx, smallDatagram) })
			tasks.Go(func() {
				if connection, err := service.Connect(ctx); err == nil {
					found[i].connection = connection.Arrival
					connection.Close()
				}
			})
		}
	})
	tasks.Wait()
	for s, found := range views {
		for i := range found {
			found[i].datagram.Request = withoutLoweredTTL(s.services[i], found[i].datagram.Request)
			tw.replies[s][i][found[i].datagram.Reply] = true
		}
	}
	return views[tw.control], views[tw.ours]
}

// withoutLoweredTTL leaves the TTL out of a request's arrival, if nicd may lower it.
func withoutLoweredTTL(service *hosts.Service, request hosts.Arrival) hosts.Arrival {
	if mayBeLowered(service.Client.TTL) {
		request.TTL = 0
	}
	return request
}

func (v view) arrivals() []hosts.Arrival {
	return []hosts.Arrival{v.datagram.Request, v.datagram.Reply, v.connection}
}

// covers reports whether all that arrived in another view arrived in this one too, and in the same way.
func (v view) covers(other view) bool {
	return slices.EqualFunc(v.arrivals(), other.arrivals(), func(own, others hosts.Arrival) bool {
		return own == others || others == hosts.Arrival{}
	})
}

// wantNoLess samples until each flow has once done as well with nicd as without. It returns the last samples.
func (tw *twins) wantNoLess(when string) (control, ours []view) {
	tw.t.Helper()
	worse := map[int]string{}
	for i := range tw.ours.services {
		worse[i] = ""
	}
	delivered := make([]bool, len(worse))
	for len(worse) > 0 {
		control, ours = tw.sample()
		if tw.control.ctx.Err() != nil {
			tw.t.Fatalf("%s, nicd makes things worse:\n%s", when, strings.Join(slices.Sorted(maps.Values(worse)), ""))
		}
		for i := range worse {
			// Once the control has delivered a flow, a sample in which the control was too slow proves nothing.
			slow := delivered[i] && control[i] == view{}
			delivered[i] = delivered[i] || control[i] != view{}
			if ours[i].covers(control[i]) && (!slow || ours[i] != view{}) {
				delete(worse, i)
			} else if !slow {
				worse[i] = fmt.Sprintf("flow %q:\n got %v\nwant %v\n", tw.ours.services[i].Name, ours[i], control[i])
			}
		}
	}
	return control, ours
}

// seen returns every way in which a flow's requests and replies have arrived in a lab.
func (tw *twins) seen(s *site, flow int) map[string]bool {
	seen := map[string]bool{}
	for _, arrival := range s.services[flow].Arrivals() {
		seen["a request "+withoutLoweredTTL(s.services[flow], arrival).String()] = true
	}
	for arrival := range tw.replies[s][flow] {
		if arrival != (hosts.Arrival{}) {
			seen["a reply "+arrival.String()] = true
		}
	}
	return seen
}

// wantNoMore checks that whatever has arrived with nicd, at any time, can arrive in the same way without it.
// The labs must be healthy, so that the control can still deliver what it was too slow to deliver earlier.
func (tw *twins) wantNoMore(when string) {
	tw.t.Helper()
	for {
		var extra []string
		for i, service := range tw.ours.services {
			allowed := tw.seen(tw.control, i)
			for arrival := range tw.seen(tw.ours, i) {
				if !allowed[arrival] {
					extra = append(extra, fmt.Sprintf("flow %q: got %s; without nicd only %q",
						service.Name, arrival, slices.Sorted(maps.Keys(allowed))))
				}
			}
		}
		if extra == nil {
			return
		}
		if tw.control.ctx.Err() != nil {
			tw.t.Fatalf("%s, nicd has let through what the host does not:\n%s", when, strings.Join(extra, "\n"))
		}
		tw.sample()
	}
}

// connect opens a connection in both labs for each flow that the control connected in a sample.
func (tw *twins) connect(control []view) {
	tw.t.Helper()
	for i, v := range control {
		if v.connection == (hosts.Arrival{}) {
			continue
		}
		var pair [2]lastingConnection
		for j, s := range []*site{tw.control, tw.ours} {
			pair[j] = lastingConnection{s.connect("healthy", s.services[i]), s.services[i]}
		}
		tw.connections = append(tw.connections, pair)
	}
	// An unbound IPv6 socket keeps the route that it found without a source, until any rule changes.
	tw.both(func(s *site) {
		for _, node := range s.Nodes {
			s.shell(node, "ip -6 rule add priority 5000 lookup 5000; ip -6 rule delete priority 5000")
		}
	})
}

// wantSurvivors checks that each connection that has survived without nicd has survived with it.
func (tw *twins) wantSurvivors(when string) {
	tw.t.Helper()
	ctx, cancel := context.WithTimeout(tw.control.ctx, settleWindow)
	defer cancel()
	survived := make([]bool, len(tw.connections))
	var tasks sync.WaitGroup
	for i, pair := range tw.connections {
		tasks.Go(func() { survived[i] = pair[0].Exchange(ctx, 4<<10) == nil })
	}
	tasks.Wait()
	var survivors [][2]lastingConnection
	for i, pair := range tw.connections {
		if survived[i] {
			tw.ours.check(when+", on an old connection", pair[1].service, pair[1].Exchange(tw.ours.ctx, 4<<10))
			survivors = append(survivors, pair)
		}
	}
	tw.connections = survivors
}

// awaitSettled gives nicd time to bring its links home, and reports whether they are all protected.
func (tw *twins) awaitSettled() bool {
	ctx, cancel := context.WithTimeout(tw.ours.ctx, settleWindow)
	defer cancel()
	return tw.ours.AwaitHome(ctx) == nil
}

func (tw *twins) compareHealthy(when string) (control []view) {
	tw.t.Helper()
	tw.wantSurvivors(when)
	control, _ = tw.wantNoLess(when)
	tw.wantNoMore(when)
	tw.ours.wantSameLookups(when, tw.control.routeLookups(), tw.ours.routeLookups())
	return control
}

// randomPort picks a port in either lab. It prefers eth0, which most flows use.
func randomPort(random *rand.Rand) func(*site) *lab.Port {
	node := random.IntN(2)
	rail := random.IntN(4) / 3
	return func(s *site) *lab.Port { return s.Nodes[node].Ports[rail] }
}

// compareInFault breaks the same port in both labs, for as long as a comparison takes.
func (tw *twins) compareInFault(random *rand.Rand) {
	tw.t.Helper()
	port := randomPort(random)
	faults := []struct {
		name           string
		inject, repair func(*lab.Port) error
	}{
		{"a cut", (*lab.Port).Cut, (*lab.Port).Plug},
		{"a silent fault", blackhole(lab.BothWays), blackhole(lab.Neither)},
		{"an outbound fault", blackhole(lab.Outbound), blackhole(lab.Neither)},
		{"an inbound fault", blackhole(lab.Inbound), blackhole(lab.Neither)},
	}
	fault := faults[random.IntN(len(faults))]
	name := fmt.Sprintf("%s of %s", fault.name, port(tw.ours))
	tw.t.Log(name)

	tw.both(func(s *site) { s.must(fault.inject(port(s))) })
	for i, pair := range tw.connections {
		if i%2 == 0 { // the others stay idle
			// Errors are ignored, since a broken connection shows later.
			_ = pair[0].Send()
			_ = pair[1].Send()
		}
	}
	control, ours := tw.wantNoLess("during " + name)
	for i := range ours {
		if !control[i].covers(ours[i]) {
			tw.onlyWithNicd++
		}
	}
	tw.both(func(s *site) { s.must(fault.repair(port(s))) })
	tw.compareHealthy("after " + name)
}

// compareInDrain compares a drained lab with the healthy control. A drain may be refused, but must do no harm.
func (tw *twins) compareInDrain(random *rand.Rand) {
	tw.t.Helper()
	port := randomPort(random)(tw.ours)
	for _, command := range []string{"drain", "undrain"} {
		r := tw.ours.run(port.Node, static, command, port.String(), "--timeout", settleWindow.String())
		tw.t.Logf("%s %s: exit status %d", command, port, r.status)
		tw.compareHealthy(fmt.Sprintf("after %s %s", command, port))
	}
}

func newTwins(t *testing.T, random *rand.Rand, spec lab.Spec) *twins {
	t.Helper()
	setups := hosts.Random(random, spec.Topology)
	early := 1 + random.IntN(len(setups)-1)
	for i, setup := range setups {
		if i == early {
			t.Log("nicd starts")
		}
		t.Log("set-up:", setup.Name)
	}
	tw := &twins{t: t, replies: map[*site][]map[hosts.Arrival]bool{}}
	tw.control = newControl(t, spec, setups...)
	tw.ours = newControl(t, spec, setups[:early]...)
	tw.ours.must(tw.ours.a.StartDaemon(), tw.ours.b.StartDaemon())
	tw.ours.status(tw.ours.a)
	tw.ours.status(tw.ours.b)
	tw.ours.must(tw.ours.hosts.Apply(setups[early:]...))
	tw.ours.serve()
	tw.both(func(s *site) {
		for range s.services {
			tw.replies[s] = append(tw.replies[s], map[hosts.Arrival]bool{})
		}
		// Until a port's link-local address is ready, forwarded IPv6 finds no neighbour.
		s.await("no tentative address", func() bool {
			return s.shell(s.a, "ip address show tentative")+s.shell(s.b, "ip address show tentative") == ""
		})
	})
	return tw
}

func TestRandomHostsAreNeverWorseOffWithNicd(t *testing.T) {
	t.Parallel()
	specs := []lab.Spec{rails4, rails6, flat4, flat6, routed4, routed6}
	for seed := *hostsSeed; seed < *hostsSeed+*hostsRounds; seed++ {
		spec := specs[seed%uint64(len(specs))]
		t.Run(fmt.Sprintf("seed-%d-%s", seed, fabricName(spec)), func(t *testing.T) {
			t.Parallel()
			t.Logf("to repeat: go test ./test -run RandomHosts -hosts-seed %d -hosts-rounds 1", seed)
			random := rand.New(rand.NewPCG(seed, 0))
			tw := newTwins(t, random, spec)
			if !tw.awaitSettled() {
				t.Log("not every link is protected:\n" + tw.ours.run(tw.ours.a, static, "status").stdout)
			}
			tw.connect(tw.compareHealthy("healthy"))
			tw.compareInDrain(random)
			tw.compareInFault(random)
			tw.awaitSettled()
			tw.compareInFault(random)
			t.Logf("%d flows, %d connections survived, %d probes got through a fault only with nicd",
				len(tw.ours.services), len(tw.connections), tw.onlyWithNicd)
		})
	}
}
