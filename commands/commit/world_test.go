package commit

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/internal/support/schedule"
)

// A world runs real Nodes over a model of the network and the disks, on a virtual clock.
type world struct {
	random *rand.Rand
	clock  schedule.Queue
	hosts  map[string]*host
	names  []string
	// trouble is the chance that a message is lost or repeated, a write fails, or a node says no.
	trouble float64
	splits  int
}

// A host implements Host. Its applied decisions stand for its holds, and are stored with its records.
type host struct {
	*world
	name  string
	disk  []byte
	node  *Node // nil while it is down
	queue *schedule.Queue
	state *hostState
	// diskFree is when the last write will be over.
	diskFree time.Time
}

type hostState struct {
	Records
	Applied map[string]Decision
}

func newWorld(seed uint64, names ...string) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), hosts: map[string]*host{}, names: names}
	w.clock.Run(time.Unix(0, 0))
	for _, name := range names {
		w.hosts[name] = &host{world: w, name: name, disk: []byte(`{"Applied": {}}`)}
		w.hosts[name].start()
	}
	return w
}

func (w *world) unlucky() bool { return w.random.Float64() < w.trouble }
func (w *world) delay() time.Duration {
	return time.Duration(w.random.Int64N(int64(time.Millisecond) << w.random.IntN(6)))
}

func (w *world) run(d time.Duration) {
	for end := w.clock.Now().Add(d); ; {
		due := end
		for _, name := range w.names {
			if h := w.hosts[name]; h.node != nil {
				h.queue.Run(w.clock.Now())
				due = schedule.Earliest(due, h.queue.Due())
			}
		}
		if !w.clock.Now().Before(end) {
			return
		}
		w.clock.Run(schedule.Earliest(due, w.clock.Due()))
	}
}

func (h *host) stored() (state *hostState) {
	if err := json.Unmarshal(h.disk, &state); err != nil {
		panic(err)
	}
	return state
}

func (h *host) start() {
	h.queue, h.state = new(schedule.Queue), h.stored()
	h.queue.Run(h.clock.Now())
	h.node = NewNode(h.name, h, h.queue, &h.state.Records, nil, h.random.Uint32())
}

// later does work after a while, unless the host has crashed by then.
func (h *host) later(d time.Duration, work func()) {
	queue := h.queue
	h.clock.After(d, func() {
		if h.queue == queue && h.node != nil {
			h.queue.Soon(work)
		}
	})
}

func (h *host) Save(then func(error)) {
	written, _ := json.Marshal(h.state)
	h.diskFree = slices.MaxFunc([]time.Time{h.diskFree, h.clock.Now()}, time.Time.Compare).Add(h.delay() + 1)
	h.later(h.diskFree.Sub(h.clock.Now()), func() {
		var err error
		if h.unlucky() {
			err = errors.New("disk full")
		}
		if err == nil || h.random.IntN(2) == 0 { // a write that fails may have been made
			h.disk = written
		}
		h.later(h.delay(), func() { then(err) })
	})
}

func (h *host) Send(name string, m Message) {
	to := h.hosts[name]
	if to == nil || to.node == nil {
		h.later(h.delay(), func() { h.node.Unreachable(name, "down") })
		return
	}
	line, _ := json.Marshal(m)
	for again := !h.unlucky(); again; again = h.unlucky() {
		var arrived Message
		_ = json.Unmarshal(line, &arrived)
		delay := h.delay()
		if h.unlucky() {
			delay *= 200
		}
		to.later(delay, func() { to.node.Receive(h.name, arrived) })
	}
}

func (h *host) Announce(kind api.EventType, _ string) {
	if kind == api.EventSplit {
		h.splits++
	}
}

func (*host) Knows(string) bool           { return true }
func (*host) Brief() api.NodeSummary      { return api.NodeSummary{} }
func (*host) Pause() hold.PauseOrder      { return hold.PauseOrder{} }
func (*host) Holds() []api.Hold           { return nil }
func (h *host) Join(p *Proposal) Resource { return resource{h, p.ID} }

type resource struct {
	*host
	id string
}

func (s resource) answer(then func(Answer)) {
	answer := Answer{Changes: true}
	if s.random.Float64() < s.trouble/4 {
		answer = Refuse(api.CodeSilent, "no path")
	}
	s.later(s.delay(), func() { then(answer) })
}

func (s resource) Call(_ time.Time, then func(Answer))  { s.answer(then) }
func (s resource) Check(_ time.Time, then func(Answer)) { s.answer(then) }
func (resource) Resume([]commands.ReservedLink)         {}

func (s resource) Prepare(_ time.Time, then func(Answer, []commands.ReservedLink)) {
	s.answer(func(a Answer) { then(a, nil) })
}

func (s resource) Settle(decision Decision, _ *api.Refusal, done func()) {
	if s.state.Applied[s.id] != Commit { // a late repeat of a call may make a participant that never votes
		s.state.Applied[s.id] = decision
	}
	s.later(s.delay(), done)
}
