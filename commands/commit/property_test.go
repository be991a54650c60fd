package commit

import (
	"encoding/json"
	"flag"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover/hold"
)

var seeds = flag.Uint64("seeds", 300, "how many random histories each property test tries")

// lead records what the caller is told, if it is told anything certain.
func (h *host) lead(told map[string]Decision) {
	changeSet := hold.ChangeSet{Changes: []hold.Change{{Hold: true}}}
	request := Request{Proposal: Proposal{Nodes: h.names, ChangeSet: changeSet}, Timeout: 5 * time.Second}
	h.queue.Soon(func() {
		h.node.Lead(request, func(result api.SwitchResult, refusal *api.Refusal) {
			if refusal == nil {
				told[result.ID] = Commit
			} else if refusal.Code != api.CodeInDoubt {
				told[result.ID] = Abort
			}
		})
	})
}

func (w *world) anyHost() *host { return w.hosts[w.names[w.random.IntN(len(w.names))]] }

// checkAgreed judges by the disks, so a decision that was applied and not stored counts as forgotten.
func (w *world) checkAgreed(t *testing.T, seed uint64, told map[string]Decision, among []string) (commits int) {
	t.Helper()
	committed := map[string]int{}
	for _, name := range among {
		h := w.hosts[name]
		if open := h.node.Switches(); len(open) > 0 || len(h.stored().Votes) > 0 {
			t.Errorf("seed %d: %s has not settled %v", seed, name, open)
		}
		for id, decision := range h.stored().Applied {
			if decision == Commit {
				committed[id]++
			}
		}
	}
	for id, count := range committed {
		if count != len(among) || told[id] == Abort {
			t.Errorf("seed %d: %d nodes committed %s, and its caller was told %q", seed, count, id, told[id])
		}
	}
	for id, decision := range told {
		if decision == Commit && committed[id] == 0 {
			t.Errorf("seed %d: %s was acknowledged and then forgotten", seed, id)
		}
	}
	return len(committed)
}

func TestASwitchNeverSplits(t *testing.T) {
	t.Parallel()
	commits := 0
	for seed := range *seeds {
		w, told := newWorld(seed, "a", "b", "c"), map[string]Decision{}
		w.trouble = float64(seed%3) / 10
		for range 30 {
			switch h := w.anyHost(); {
			case h.node == nil:
				h.start()
			case w.random.IntN(4) == 0:
				h.node = nil
				if w.random.IntN(2) == 0 {
					h.start()
				}
			default:
				h.lead(told)
			}
			w.run(w.delay() << w.random.IntN(8))
		}
		w.trouble = 0
		for _, name := range w.names {
			if w.hosts[name].node == nil {
				w.hosts[name].start()
			}
		}
		w.run(time.Minute)
		commits += w.checkAgreed(t, seed, told, w.names)
		if w.splits > 0 {
			t.Errorf("seed %d: a split was reported", seed)
		}
	}
	if commits < int(*seeds)/2 {
		t.Errorf("only %d switches were committed, which proves little", commits)
	}
}

func TestTheSurvivorsResolveASwitchAlike(t *testing.T) {
	t.Parallel()
	decisions := map[string]int{}
	for seed := range *seeds {
		w, told := newWorld(seed, "a", "b", "c", "d"), map[string]Decision{}
		leader, survivors := w.hosts["a"], w.names[1:]
		w.trouble = 0.1
		leader.lead(told)
		for range 5000 {
			w.run(time.Millisecond)
			if len(w.hosts["b"].state.Votes) > 0 && w.random.IntN(40) == 0 || len(w.hosts["c"].state.Outcomes) > 0 {
				break
			}
		}
		leader.node, w.trouble = nil, 0
		w.run(10 * time.Second)
		d := w.hosts["d"]
		d.queue.Soon(func() {
			d.node.Resolve(w.names, false, func(resolved []api.Resolution, refusal *api.Refusal) {
				if refusal != nil {
					t.Errorf("seed %d: %v", seed, refusal)
				}
				for _, r := range resolved {
					decisions[r.Verdict]++
				}
			})
		})
		w.run(10 * time.Second)
		// A caller may have heard of a commit that only the leader knew. That is the price of declaring it gone.
		w.checkAgreed(t, seed, nil, survivors)
	}
	if decisions["commit"] == 0 || decisions["abort"] == 0 {
		t.Errorf("the histories gave only %v", decisions)
	}
}

func FuzzReceive(f *testing.F) {
	f.Add([]byte(`[{"step":"call","id":"x","proposal":{"id":"x","leader":"b"},"budget_ns":1000000000},
		{"step":"check","id":"x","proposal":{"id":"x","leader":"b"}}, {"step":"prepare","id":"x"},
		{"step":"settle","id":"x","verdict":"commit"}]`))
	f.Add([]byte(`[{"step":"ask","id":"x","answer":{}}, {"step":"inquire","id":"x"},
		{"step":"list","answer":{"doubts":[null]}}, {"step":"new"}]`))
	f.Fuzz(func(t *testing.T, lines []byte) {
		var messages []Message
		if json.Unmarshal(lines, &messages) != nil || len(messages) > 16 {
			return
		}
		w := newWorld(0, "a", "b")
		a, prepared := w.hosts["a"], map[string]bool{}
		for _, m := range messages {
			if m.Valid() {
				prepared[m.ID] = prepared[m.ID] || m.Step == StepPrepare
				a.queue.Soon(func() { a.node.Receive("b", m) })
				w.run(100 * time.Millisecond)
			}
		}
		for id, decision := range a.state.Applied {
			if decision == Commit && !prepared[id] {
				t.Errorf("%q was committed without a vote", id)
			}
		}
	})
}
