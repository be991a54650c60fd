package sim

import (
	"cmp"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/failover/policy"
	"github.com/nicd/nicd/internal/qos"
	"github.com/nicd/nicd/internal/support/text"
)

// A Failure is what the loss of one port, or of one rail, would do.
type Failure struct {
	Event string `json:"event"`
	Port  string `json:"port,omitempty"`
	Rail  string `json:"rail,omitempty"`
	Moved int    `json:"moved"`
	// CutOff counts the links with no path left, and Links names the first of those. Overloads counts the overloaded
	// ports, and Overloaded names the worst of those.
	CutOff     int        `json:"cut_off"`
	Links      []string   `json:"cut_off_links"`
	Overloads  int        `json:"overloaded"`
	Overloaded []Overload `json:"overloaded_ports"`
	Message    string     `json:"message"`
}

// An Overload is a port that would be asked for more than its speed.
type Overload struct {
	Port    string  `json:"port"`
	Percent float64 `json:"percent"`
}

// mostNamed is how many links and ports a failure names.
const mostNamed = 100

// A surveyPort is a port and its load.
type surveyPort struct {
	name string
	*cluster.Port
	node int
	// load is in bits a second, and is spread evenly over the port's links.
	load  float64
	links int
}

type survey struct {
	*config.Scenario
	ports  []surveyPort
	byNode [][]int
}

// An impact is a Failure while it is computed. The field shift has the change of load, by index into survey.ports.
type impact struct {
	Failure
	shift map[int]float64
}

// EachFailure tries the loss of every port and every rail, with the policy that the daemons would use on a healthy
// cluster. A port's load is what its leases ask for or, in a scenario without leases, a percentage of its speed.
func EachFailure(s *config.Scenario, percent float64) (failures []Failure) {
	v := newSurvey(s, percent)
	rails := map[string][]int{}
	for i, port := range v.ports {
		rails[port.Rail] = append(rails[port.Rail], i)
	}
	delete(rails, "")
	losses := make([][]int, len(v.ports))
	for i, port := range v.ports {
		losses[i] = []int{i}
		failures = append(failures, Failure{Event: "port-failure", Port: port.name})
	}
	for _, rail := range slices.Sorted(maps.Keys(rails)) {
		losses = append(losses, rails[rail])
		failures = append(failures, Failure{Event: "rail-failure", Rail: rail})
	}
	var workers sync.WaitGroup
	for first, step := 0, runtime.GOMAXPROCS(0); first < step; first++ {
		workers.Go(func() {
			for i := first; i < len(losses); i += step {
				failures[i] = v.try(failures[i], losses[i])
			}
		})
	}
	workers.Wait()
	return failures
}

func newSurvey(s *config.Scenario, percent float64) *survey {
	v := &survey{Scenario: s, byNode: make([][]int, len(s.Nodes))}
	asked := map[string]float64{}
	for _, l := range s.Leases {
		asked[l.Port.String()] += float64(l.Count) * float64(l.Amount[qos.Bandwidth])
	}
	for n, node := range s.Nodes {
		for p, port := range node.Ports {
			name := cluster.Place{Node: node.Name, Port: port}.String()
			if s.Leases == nil {
				asked[name] = float64(speedOf(port)) * percent / 100
			}
			v.byNode[n] = append(v.byNode[n], len(v.ports))
			v.ports = append(v.ports, surveyPort{name: name, Port: &node.Ports[p], node: n, load: asked[name]})
		}
	}
	for i := range v.ports {
		for j := range v.ports[:i] {
			if a, b := &v.ports[i], &v.ports[j]; a.node != b.node && a.MayReach(*b.Port) {
				a.links++
				b.links++
			}
		}
	}
	return v
}

// pathsBetween lists two nodes' paths as the node whose name sorts first has them, since that node decides the order.
func (v *survey) pathsBetween(a, b int) (paths []policy.Path, ends [][2]int, point float64) {
	if v.Nodes[a].Name > v.Nodes[b].Name {
		a, b = b, a
	}
	for _, i := range v.byNode[a] {
		for _, j := range v.byNode[b] {
			if local, remote := v.ports[i].Port, v.ports[j].Port; local.MayReach(*remote) {
				path := policy.Path{
					Local:     local,
					Remote:    remote,
					Speed:     assumedSpeed,
					Candidate: policy.Candidate{Name: local.Name()},
				}
				paths = append(paths, path)
				ends = append(ends, [2]int{i, j})
			}
		}
	}
	seatA, seats := v.Seat(v.Nodes[a].Name)
	seatB, _ := v.Seat(v.Nodes[b].Name)
	return paths, ends, policy.Point(seatA, seatB, seats)
}

func (v *survey) try(failure Failure, lost []int) Failure {
	x := impact{failure, map[int]float64{}}
	dead := make([]bool, len(v.ports))
	hit := make([]bool, len(v.Nodes))
	for _, port := range lost {
		dead[port] = true
		hit[v.ports[port].node] = true
	}
	for a := range v.Nodes {
		for b := 0; hit[a] && b < len(v.Nodes); b++ {
			if b > a || b < a && !hit[b] {
				v.reroute(&x, dead, a, b)
			}
		}
	}
	for _, i := range slices.Sorted(maps.Keys(x.shift)) {
		const rounding = 1e-6
		port := v.ports[i]
		percent := 100 * (port.load + x.shift[i]) / float64(speedOf(*port.Port))
		if percent > 100+rounding && x.shift[i] > rounding {
			x.Overloaded = append(x.Overloaded, Overload{port.name, percent})
		}
	}
	slices.SortStableFunc(x.Overloaded, func(a, b Overload) int { return cmp.Compare(b.Percent, a.Percent) })
	x.Overloads = len(x.Overloaded)
	x.Overloaded = append([]Overload{}, x.Overloaded[:min(len(x.Overloaded), mostNamed)]...)
	x.Links = append([]string{}, x.Links...)
	x.Message = x.describe()
	return x.Failure
}

func (v *survey) reroute(x *impact, dead []bool, a, b int) {
	paths, ends, point := v.pathsBetween(a, b)
	lives := func(path int) bool { return !dead[ends[path][0]] && !dead[ends[path][1]] }
	for home := range paths {
		if lives(home) {
			continue
		}
		backups := policy.Backups(paths, policy.Link{Home: home, Point: point}, v.Ranking.Best)
		at := slices.IndexFunc(backups, lives)
		if at < 0 {
			x.CutOff++
			if x.CutOff <= mostNamed {
				x.Links = append(x.Links, v.ports[ends[home][0]].name+" to "+v.ports[ends[home][1]].name)
			}
			continue
		}
		x.Moved++
		for end, from := range ends[home] {
			load := v.ports[from].load / float64(v.ports[from].links)
			x.shift[from] -= load
			x.shift[ends[backups[at]][end]] += load
		}
	}
}

// Harmful reports whether a link is cut off or a port overloaded.
func (f Failure) Harmful() bool { return f.CutOff+f.Overloads > 0 }

func (f Failure) describe() string {
	words := fmt.Sprintf("without %s, %s would move", cmp.Or(f.Port, "rail "+f.Rail), text.Count(f.Moved, "link"))
	const shown = 3
	first := func(names []string, count int) string {
		if count > shown {
			return fmt.Sprintf("%s and %d more", text.List(names[:shown]), count-shown)
		}
		return text.List(names)
	}
	if f.CutOff > 0 {
		words += fmt.Sprintf("; %d cut off: %s", f.CutOff, first(f.Links, f.CutOff))
	}
	var ports []string
	for _, o := range f.Overloaded {
		ports = append(ports, fmt.Sprintf("%s at %.0f%%", o.Port, o.Percent))
	}
	if ports != nil {
		words += "; overloaded: " + first(ports, f.Overloads)
	}
	return words
}
