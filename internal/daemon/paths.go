package daemon

import (
	"cmp"
	"sync"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/nudge"
	"github.com/nicd/nicd/internal/steering"
	"github.com/nicd/nicd/linkstate"
)

// paths is what an instance knows of the paths besides their health, and passes between its parts.
type paths struct {
	mtus          []int // as last given to the steerer
	routesChanged nudge.Nudge

	routesMu  sync.Mutex // guards newRoutes
	newRoutes []steering.Route
}

func newPaths(view *cluster.View) paths {
	return paths{mtus: make([]int, len(view.Paths)), routesChanged: nudge.New()}
}

func (in *instance) bind(ports []linkstate.Port) {
	before := in.ports
	in.ports = ports
	for i, port := range ports {
		in.transport.Bind(i, port.Index)
	}
	for path := range in.view.PathIDs() {
		pair := in.view.Paths[path]
		if port := ports[pair.Local]; before == nil || port != before[pair.Local] {
			in.datapath.Bind(int(path), port.Index)
			in.datapath.SetVeth(int(path), port.Veth)
			in.datapath.SetRouted(int(path), in.routed(path))
		}
	}
}

func (in *instance) routed(path cluster.PathID) bool {
	return in.ports[in.view.Paths[path].Local].Routes(in.view.Remote(path).Address)
}

// noteRoute is called by the steerer.
func (in *instance) noteRoute(route steering.Route) {
	in.datapath.SetNextHop(int(route.Path), route.NextHop)
	in.routesMu.Lock()
	defer in.routesMu.Unlock()
	in.newRoutes = append(in.newRoutes, route)
	in.routesChanged.Send()
}

func (in *instance) takeRoutes() {
	in.routesMu.Lock()
	routes := in.newRoutes
	in.newRoutes = nil
	in.routesMu.Unlock()
	for _, route := range routes {
		in.engine.SetRouted(time.Now(), route.Path, route.Exists && in.routed(route.Path))
	}
}

// fullSize returns the size for a packet that tests a path's MTU, and keeps the routes of its detours within that.
func (in *instance) fullSize(path cluster.PathID) int {
	trial, safe := in.transport.Size(path)
	far := cmp.Or(in.engine.FarMTU(path), trial)
	if safe = min(safe, far); safe != in.mtus[path] && safe != 0 {
		in.mtus[path] = safe
		in.steerer.SetMTU(path, safe)
		in.datapath.SetNarrow(int(path), safe < in.ports[in.view.Paths[path].Local].MTU)
	}
	return min(trial, far)
}

func (in *instance) tally(path cluster.PathID, slowAfter time.Duration) (t failover.Tally) {
	t.Small, t.Large, t.Slow, t.Slowest = in.datapath.Samples(int(path), slowAfter)
	return t
}

func (in *instance) send(work failover.Work) {
	for _, letter := range work.Letters {
		if letter.Message.Proof == nil {
			in.transport.Tell(letter.Path, letter.Message)
		}
	}
	in.transport.Post()
	for _, letter := range work.Letters {
		if letter.Message.Proof == nil {
			continue
		}
		if size := in.fullSize(letter.Path); size > 0 {
			if in.routed(letter.Path) && in.view.Home(letter.Link) != letter.Path && !letter.Message.Proof.IsAnswer {
				// The kernel takes no note of a router's "too big" for a wrapper, so a plain packet has to draw it.
				in.transport.Sample(letter.Path, nil, size)
			}
			in.transport.Prove(letter.Link, letter.Path, letter.Message, size, in.routed(letter.Path))
		}
	}
	for _, probe := range work.Probes {
		if probe.About == cluster.NoPath {
			in.transport.Probe(probe.Path, in.datapath.Probe(int(probe.Path)))
		} else {
			in.transport.Probe(probe.Path, in.datapath.Witness(int(probe.Path), int(probe.About)))
		}
	}
	for _, sample := range work.Samples {
		size := 0
		if sample.Large {
			size = in.fullSize(sample.Path)
		}
		in.transport.Sample(sample.Path, in.datapath.Probe(int(sample.Path)), size)
	}
	for _, path := range work.Unresolved {
		in.steerer.ForgetNeighbour(path)
	}
}
