package qos

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

// Settings are the configuration's queues, profiles and preemption options.
type Settings struct {
	PreemptionOptions
	// Queues are in order of name, so each parent comes before its children.
	Queues []Queue
	// Profiles are in order of name, and nil if they are off.
	Profiles []Profile
	// Minimum is the least that a lease is slowed to.
	Minimum Amount
}

// A Queue is a claim on every port. Dots in its name make the tree.
type Queue struct {
	Name            string
	Guaranteed, Max Percent
	Priority        int
	Preemptible     bool
	Leaf            bool
	// DSCP lists the classes of kernel traffic that belong to the queue.
	DSCP []uint8
}

// Parent returns the parent's name, or "" for a queue at the top.
func (q Queue) Parent() string { return q.Name[:max(strings.LastIndexByte(q.Name, '.'), 0)] }

// A Percent is a part of a port, by device. The key "" stands for all that are not named.
type Percent map[string]float64

// On returns the percentage for one device.
func (p Percent) On(device string) float64 {
	if percent, named := p[device]; named {
		return percent
	}
	return p[""]
}

// Of returns that part of a device's capacity.
func (p Percent) Of(device string, capacity Amount) Amount {
	return capacity.times(p.On(device)/100, math.Floor)
}

// A Profile is an amount with a name.
type Profile struct {
	Name string
	Amount
}

// Shapes reports whether kernel traffic is to be shaped.
func (s Settings) Shapes() bool {
	return !s.Observe && slices.ContainsFunc(s.Queues, func(q Queue) bool { return q.DSCP != nil })
}

// Find returns a queue's index, or -1.
func (s Settings) Find(name string) int {
	return slices.IndexFunc(s.Queues, func(q Queue) bool { return q.Name == name })
}

// Leaf returns the index of a queue that can have leases.
func (s Settings) Leaf(name string) (int, error) {
	switch at := s.Find(name); {
	case s.Queues == nil:
		return 0, errors.New("sharing is off: the configuration has no [[queue]]")
	case at < 0:
		return 0, fmt.Errorf("there is no queue %.80q", name)
	case !s.Queues[at].Leaf:
		return 0, fmt.Errorf("queue %s has others under it: name one of those", name)
	default:
		return at, nil
	}
}

// Profile looks a profile up.
func (s Settings) Profile(name string) (Amount, error) {
	switch at := slices.IndexFunc(s.Profiles, func(p Profile) bool { return p.Name == name }); {
	case s.Profiles == nil:
		return Amount{}, errors.New("profiles are off: the configuration has no share.profiles_file")
	case at < 0:
		return Amount{}, fmt.Errorf("there is no profile %.80q", name)
	default:
		return s.Profiles[at].Amount, nil
	}
}
