package switchover

import (
	"slices"

	"github.com/nicd/nicd/internal/peer/wire"
)

// spreadHints gives each of the rank's links the hints of all the ranks that share it.
func (s *Session) spreadHints() {
	m := s.manager
	hinting := slices.DeleteFunc(slices.Clone(m.sessions), func(other *Session) bool {
		return other.home != s.home || other.hint.Ports == nil
	})
	for link := range m.view.LinkIDs() {
		if !s.owns(link) {
			continue
		}
		var hints []wire.Hint
		for _, other := range hinting {
			if other.owns(link) {
				hints = append(hints, other.hint)
			}
		}
		m.engine.SetHints(m.queue.Now(), link, hints)
	}
}
