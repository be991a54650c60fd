package switchover

import (
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/internal/support/schedule"
)

// catchUpAfter lets a pause that is under way reach every node, and bounds the rate of questions.
const catchUpAfter = time.Second

// catchUpOnPauses asks a peer that disagrees on the pause for its latest order, and obeys that order if it is the
// later. A pause goes on without disks and without the nodes that are down, so a node may have missed or forgotten one.
func (m *Manager) catchUpOnPauses() {
	m.queue.When(func() bool { return m.engine.DisagreesOnPause() != "" }, schedule.Forever, func() {
		m.queue.After(catchUpAfter, func() {
			node := m.engine.DisagreesOnPause()
			if node == "" {
				m.catchUpOnPauses()
				return
			}
			m.engine.ForgetDisagreement(m.queue.Now())
			m.Commit.Pause(node, func(theirs hold.PauseOrder) {
				m.obey(node, theirs)
				m.catchUpOnPauses()
			})
		})
	})
}

func (m *Manager) obey(node string, order hold.PauseOrder) {
	if !order.Supersedes(m.records.PauseOrder) {
		return
	}
	if order.Pause != nil && m.records.Pause == nil {
		m.announcef(api.EventSwitched, "caught up with %s: automatic moves are paused by %s", node, order.Pause.Owner)
	} else if order.Pause == nil && m.records.Pause != nil {
		m.announcef(api.EventSwitched, "caught up with %s: automatic moves are resumed", node)
	}
	m.records.PauseOrder = order
	m.holds.enforce()
	m.disk.save(func(error) {}) // if it fails, the node catches up again after a restart
}
