package switchover

import (
	"net/netip"
	"slices"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/internal/support/text"
)

// maxHoldsPerPort bounds the operators' holds. Groups are bounded by their channels.
const maxHoldsPerPort = 64

// holds works out which holds are in force, and gives them to the engine.
type holds struct {
	*env
	// stored is the part of the manager's records that has the committed holds and the pause.
	stored *hold.Set
	disk   *disk
	groups *groups
	// rdmaDown returns the holds that RDMA faults call for. They are never stored.
	rdmaDown func() []failover.Hold

	// provisional are the switches whose changes apply on top of the stored holds, oldest first.
	provisional []*switchRun
}

// inForce applies the provisional changes to the stored holds, and then any further changes.
func (hs *holds) inForce(further ...hold.ChangeSet) hold.Set {
	set := *hs.stored
	for _, r := range hs.provisional {
		set = set.With(r.changeSet)
	}
	for _, changeSet := range further {
		set = set.With(changeSet)
	}
	return set
}

// hasOpposite reports whether a resume is provisional, if the change set is a pause, or the reverse.
func (hs *holds) hasOpposite(changeSet hold.ChangeSet) bool {
	return slices.ContainsFunc(hs.provisional, func(r *switchRun) bool {
		return changeSet.Pause && r.changeSet.Resume || changeSet.Resume && r.changeSet.Pause
	})
}

// standing returns the holds of inForce for the engine, with those that faults call for.
func (hs *holds) standing(further ...hold.ChangeSet) []failover.Hold {
	inForce := slices.Concat(hs.rdmaDown(), hs.takeoverHolds())
	for _, h := range hs.inForce(further...).Holds {
		words := "by " + h.Owner
		if h.Reason != "" {
			words += " (" + h.Reason + ")"
		}
		if h.ByOperator() {
			inForce = append(inForce, failover.Hold{Port: h.Port, Words: words})
		} else if g := hs.groups.byName[h.Owner]; g != nil {
			inForce = append(inForce, failover.Hold{Port: h.Port, Group: g.Group, Words: words})
		}
	}
	return inForce
}

// enforce gives the engine the holds in force, and the pause.
func (hs *holds) enforce() {
	hs.engine.SetHolds(hs.queue.Now(), hs.standing())
	hs.engine.SetPaused(hs.queue.Now(), hs.stored.Pause != nil)
	if takeovers := hs.settings.Takeovers; takeovers != nil {
		takeovers.SetHolds(drained(hs.inForce()), hs.stored.Pause != nil)
	}
}

// list returns the stored holds and the pause. It omits the holds on a port that has left the configuration, although
// they stay stored in case the port returns.
func (hs *holds) list() []api.Hold {
	var list []api.Hold
	for _, h := range hs.stored.Holds {
		if place, known := hs.view.Place(h.Port); known {
			list = append(list, api.Hold{
				Node: place.Node, Port: place.String(), Address: h.Port,
				Owner: h.Owner, Reason: h.Reason, Since: h.Since,
			})
		}
	}
	if pause := hs.stored.Pause; pause != nil {
		list = append(list, api.Hold{
			Node: hs.view.Self.Name, Owner: pause.Owner, Reason: pause.Reason, Since: pause.Since,
		})
	}
	return list
}

// stillHeld returns the other owners' holds on the ports that a change set releases.
func (hs *holds) stillHeld(changeSet hold.ChangeSet) []api.Hold {
	released := map[netip.Addr]bool{}
	for _, change := range changeSet.Changes {
		released[change.Port] = !change.Hold
	}
	return slices.DeleteFunc(hs.list(), func(h api.Hold) bool {
		return h.Owner == changeSet.Owner || !released[h.Address]
	})
}

func (hs *holds) checkRoom(after hold.Set) *api.Refusal {
	for _, port := range hs.view.Self.Ports {
		onPort := after.Without(func(h hold.Hold) bool { return h.Port != port.Address || !h.ByOperator() })
		if len(onPort.Holds) > maxHoldsPerPort {
			return api.Refusef(api.CodeTooLarge, "%s has %d owners' holds already", port.Name(), maxHoldsPerPort)
		}
	}
	return nil
}

// setProvisional adds or removes a switch's provisional changes.
func (hs *holds) setProvisional(r *switchRun, provisional bool) {
	hs.provisional = slices.DeleteFunc(hs.provisional, func(other *switchRun) bool { return other == r })
	if provisional {
		hs.provisional = append(hs.provisional, r)
	}
	hs.enforce()
}

// endGroup lifts the holds of a group that has ended.
func (hs *holds) endGroup(name string) {
	before := *hs.stored
	*hs.stored = before.Without(func(h hold.Hold) bool { return h.Owner == name })
	if lifted := len(before.Holds) - len(hs.stored.Holds); lifted > 0 {
		hs.announcef(api.EventHoldsEnded, "%s has ended, and with it %s", name, text.Count(lifted, "hold"))
		hs.disk.save(func(error) {}) // if it fails, the holds end again after a restart
	}
	hs.enforce()
}
