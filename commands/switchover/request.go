package switchover

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/internal/support/text"
)

const (
	maxOwner   = 128
	maxReason  = 256
	maxTimeout = time.Hour
	// Twice the ports of the largest cluster would be a request that repeats itself.
	maxNamedPorts = 1 << 20
)

// A RequestBuilder turns operators' requests into motions. It shares nothing with a board, so it can work beside one.
type RequestBuilder struct {
	cluster.Directory
	Settings
	// IsAlias reports whether a port's device has a name besides the configured one. It may be nil.
	IsAlias func(port netip.Addr, name string) bool
}

// Switch returns the motion for a request that names ports.
func (c RequestBuilder) Switch(now time.Time, request api.SwitchRequest) (commit.Request, error) {
	changes, err := c.changes(request)
	if err != nil {
		return commit.Request{}, err
	}
	intent := hold.ChangeSet{Changes: changes}
	return c.request(now, intent, c.NodesReaching(intent.Ports()), request.SwitchOptions)
}

// Pause returns the motion that stops automatic moves, or restarts them.
func (c RequestBuilder) Pause(now time.Time, pause bool, options api.SwitchOptions) (commit.Request, error) {
	return c.request(now, hold.ChangeSet{Pause: pause, Resume: !pause}, c.NodeNames(), options)
}

func (c RequestBuilder) request(now time.Time, intent hold.ChangeSet, nodes []string, options api.SwitchOptions) (commit.Request, error) {
	intent.Claim = hold.Claim{Owner: cmp.Or(strings.TrimSpace(options.Owner), "operator"), Reason: strings.TrimSpace(options.Reason), Since: now}
	intent.Force = options.Force
	timeout, err := time.ParseDuration(cmp.Or(options.Timeout, c.Timeout.String()))
	if err != nil || timeout < time.Millisecond || timeout > maxTimeout {
		return commit.Request{}, fmt.Errorf(`timeout: %.40q is not a time from "1ms" to "1h"`, options.Timeout)
	}
	if err := errors.Join(checkWords("owner", intent.Owner, maxOwner), checkWords("reason", intent.Reason, maxReason)); err != nil {
		return commit.Request{}, err
	}
	if !intent.ByOperator() && (intent.Changes == nil || slices.ContainsFunc(intent.Changes, func(c hold.Change) bool { return c.Hold })) {
		return commit.Request{}, errors.New("owner: a group's name serves only to lift that group's holds")
	}
	return commit.Request{
		Proposal: commit.Proposal{Nodes: nodes, ChangeSet: intent, Summary: summarize(intent), DryRun: options.DryRun},
		Timeout:  timeout, SkipDown: options.SkipDown,
		Home: func(change hold.Change) string {
			place, _ := c.Place(change.Port)
			return place.Node
		},
	}, nil
}

func checkWords(key, words string, limit int) error {
	if len(words) > limit || text.Printable(words) != words {
		return fmt.Errorf("%s: want one line of at most %d bytes, with no control characters", key, limit)
	}
	return nil
}

func (c RequestBuilder) changes(request api.SwitchRequest) (changes []hold.Change, err error) {
	if ranks := RequestOf(request.Backup, request.Default); len(ranks) > 0 {
		if changes, err = hold.ChangesOf(ranks.Sorted(), c.DefaultGroup, c.Directory); err != nil {
			return nil, err
		}
	}
	for _, list := range []struct {
		names []string
		find  func(string) ([]cluster.Place, error)
		hold  bool
	}{
		{request.Drain, c.named, true},
		{request.DrainRails, c.OnRail, true},
		{request.Undrain, c.named, false},
		{request.UndrainRails, c.OnRail, false},
	} {
		for _, name := range list.names {
			places, err := list.find(name)
			if err != nil {
				return nil, err
			}
			for _, place := range places {
				changes = append(changes, hold.Change{Port: place.Address, Hold: list.hold, Label: place.String()})
			}
			if len(changes) > maxNamedPorts {
				return nil, fmt.Errorf("the request names more than %d ports", maxNamedPorts)
			}
		}
	}
	if len(changes) == 0 {
		return nil, errors.New("the request names no rank and no port")
	}
	return hold.Merge(changes)
}

func (c RequestBuilder) named(pattern string) ([]cluster.Place, error) {
	return c.Named(pattern, c.IsAlias)
}

// RequestOf joins two lists of ranks into a request.
func RequestOf(backup, home []uint32) (request commands.Request) {
	for _, rank := range backup {
		request = append(request, commands.Choice{Rank: rank, Backup: true})
	}
	for _, rank := range home {
		request = append(request, commands.Choice{Rank: rank})
	}
	return request
}

// summarize gives words such as "hold a/eth0 for operator".
func summarize(intent hold.ChangeSet) string {
	labels := map[bool][]string{}
	for _, change := range intent.Changes {
		labels[change.Hold] = append(labels[change.Hold], change.Label)
	}
	labels[true], labels[false] = slices.Compact(labels[true]), slices.Compact(labels[false]) // a device's two addresses have one name
	var deeds []string
	add := func(wanted bool, deed string) {
		if wanted {
			deeds = append(deeds, deed)
		}
	}
	add(labels[true] != nil, "hold "+text.List(labels[true]))
	add(labels[false] != nil, "release "+text.List(labels[false]))
	add(intent.Pause, "pause automatic moves")
	add(intent.Resume, "resume automatic moves")
	summary := strings.Join(deeds, " and ") + " for " + intent.Owner
	if intent.Reason != "" {
		summary += ": " + intent.Reason
	}
	return summary
}
