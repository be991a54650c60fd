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
	// maxNamedPorts is twice the ports of the largest cluster. Only a request that repeats itself names more.
	maxNamedPorts = 1 << 20
)

// A RequestBuilder checks operators' requests and turns them into commit.Requests. It shares no state with a Manager,
// so it needs no lock.
type RequestBuilder struct {
	cluster.Directory
	Settings
	// IsAlias reports whether a port's device has a name besides the configured one. It may be nil.
	IsAlias func(port netip.Addr, name string) bool
}

// Switch builds the request for a switch that names ranks, ports or rails.
func (b RequestBuilder) Switch(now time.Time, request api.SwitchRequest) (commit.Request, error) {
	changes, err := b.changes(request)
	if err != nil {
		return commit.Request{}, err
	}
	changeSet := hold.ChangeSet{Changes: changes}
	return b.request(now, changeSet, b.NodesReaching(changeSet.Ports()), request.SwitchOptions)
}

// Pause builds the request that stops automatic moves, or restarts them.
func (b RequestBuilder) Pause(now time.Time, pause bool, options api.SwitchOptions) (commit.Request, error) {
	return b.request(now, hold.ChangeSet{Pause: pause, Resume: !pause}, b.NodeNames(), options)
}

func (b RequestBuilder) request(
	now time.Time, changeSet hold.ChangeSet, nodes []string, options api.SwitchOptions,
) (commit.Request, error) {
	owner := cmp.Or(strings.TrimSpace(options.Owner), "operator")
	changeSet.Claim = hold.Claim{Owner: owner, Reason: strings.TrimSpace(options.Reason), Since: now}
	changeSet.Force = options.Force
	timeout, err := time.ParseDuration(cmp.Or(options.Timeout, b.Timeout.String()))
	if err != nil || timeout < time.Millisecond || timeout > maxTimeout {
		return commit.Request{}, fmt.Errorf(`timeout: %.40q is not a time from "1ms" to "1h"`, options.Timeout)
	}
	err = errors.Join(checkWords("owner", changeSet.Owner, maxOwner), checkWords("reason", changeSet.Reason, maxReason))
	if err != nil {
		return commit.Request{}, err
	}
	addsHold := slices.ContainsFunc(changeSet.Changes, func(change hold.Change) bool { return change.Hold })
	if !changeSet.ByOperator() && (changeSet.Changes == nil || addsHold) {
		return commit.Request{}, errors.New("owner: a group's name serves only to lift that group's holds")
	}
	return commit.Request{
		Proposal: commit.Proposal{
			Nodes: nodes, ChangeSet: changeSet, Summary: summarize(changeSet), DryRun: options.DryRun,
		},
		Timeout: timeout, SkipDown: options.SkipDown,
		Home: func(change hold.Change) string {
			place, _ := b.Place(change.Port)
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

func (b RequestBuilder) changes(request api.SwitchRequest) (changes []hold.Change, err error) {
	if ranks := RequestOf(request.Backup, request.Default); len(ranks) > 0 {
		if changes, err = hold.ChangesOf(ranks.Sorted(), b.DefaultGroup, b.Directory); err != nil {
			return nil, err
		}
	}
	for _, list := range []struct {
		names []string
		find  func(string) ([]cluster.Place, error)
		hold  bool
	}{
		{request.Drain, b.named, true},
		{request.DrainRails, b.OnRail, true},
		{request.Undrain, b.named, false},
		{request.UndrainRails, b.OnRail, false},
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

func (b RequestBuilder) named(pattern string) ([]cluster.Place, error) {
	return b.Named(pattern, b.IsAlias)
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
func summarize(changeSet hold.ChangeSet) string {
	labels := map[bool][]string{}
	for _, change := range changeSet.Changes {
		labels[change.Hold] = append(labels[change.Hold], change.Label)
	}
	// The two addresses of one device have the same label.
	labels[true], labels[false] = slices.Compact(labels[true]), slices.Compact(labels[false])
	var actions []string
	add := func(wanted bool, action string) {
		if wanted {
			actions = append(actions, action)
		}
	}
	add(labels[true] != nil, "hold "+text.List(labels[true]))
	add(labels[false] != nil, "release "+text.List(labels[false]))
	add(changeSet.Pause, "pause automatic moves")
	add(changeSet.Resume, "resume automatic moves")
	summary := strings.Join(actions, " and ") + " for " + changeSet.Owner
	if changeSet.Reason != "" {
		summary += ": " + changeSet.Reason
	}
	return summary
}
