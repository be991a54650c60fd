package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cli/propose"
	"github.com/nicd/nicd/internal/control"
	"github.com/nicd/nicd/internal/support/text"
)

const (
	// maxSettingsSize is the size of the largest ConfigMap.
	maxSettingsSize = 1 << 20
	// A round of either loop is followed by a rest, which grows with the round's cost.
	leastRest   = time.Second
	longestRest = 10 * time.Second
	restFactor  = 10
	// retryReloadAfter is the wait after the daemon has refused a file. The cause, such as a full table, may pass.
	retryReloadAfter = 30 * time.Second
)

// A configurer keeps the daemon's configuration current.
type configurer struct {
	node, settingsDir string
	file              configFile
	daemon            *control.Client

	// isLoaded says that the daemon has the file, and refusal says why it would not take the file.
	isLoaded  bool
	refusal   error
	refusedAt time.Time
}

// An outcome is the result of one update.
type outcome struct {
	self    node
	leftOut []string
}

// repeat calls round until ctx ends.
func repeat(ctx context.Context, round func()) {
	for ctx.Err() == nil {
		began := time.Now()
		round()
		select {
		case <-ctx.Done():
		case <-time.After(min(leastRest+restFactor*time.Since(began), longestRest)):
		}
	}
}

// run updates the file and the daemon, and tells the reporter the result. records returns nil while they are unknown.
func (c *configurer) run(ctx context.Context, records func() []record, r *reporter) {
	repeat(ctx, func() {
		if c.file.isSetAside() {
			return
		}
		result, err := c.update(ctx, records())
		if err != nil {
			r.tell(nil, []string{fmt.Sprintf("keeping the last configuration: %v", err)})
			return
		}
		c.reload(ctx)
		if c.refusal != nil {
			result.leftOut = append(result.leftOut, fmt.Sprintf("the daemon refuses the configuration: %v", c.refusal))
		}
		r.tell(result.self.Ports, result.leftOut)
	})
}

// update writes the file if it would change. With nil for the records, the peers stay as they are.
func (c *configurer) update(ctx context.Context, records []record) (outcome, error) {
	if c.node == "" {
		return outcome{}, errors.New("NODE_NAME is not set")
	}
	settings, err := text.ReadFile(filepath.Join(c.settingsDir, "nicd.toml"), maxSettingsSize)
	if err != nil {
		return outcome{}, err
	}
	old, before := c.file.read()
	self, err := c.findSelf(before)
	if err != nil {
		return outcome{}, err
	}
	gone := sync.OnceValue(func() map[string]bool { return c.silentPeers(ctx) })
	isGone := func(name string) bool { return records != nil && gone()[name] }
	members, leftOut := chooseMembers(self, before, records, isGone)
	content, err := render(settings, members)
	if err != nil || bytes.Equal(content, old) {
		return outcome{self, leftOut}, err
	}
	if err := c.file.replace(content, c.node, len(members)); err != nil {
		return outcome{}, err
	}
	logrus.Infof("wrote a configuration with %s", text.Count(len(members), "node"))
	c.isLoaded = false
	c.refusal = nil
	return outcome{self, leftOut}, nil
}

func (c *configurer) findSelf(before []node) (node, error) {
	content, err := text.ReadFile(filepath.Join(c.settingsDir, "rails.toml"), maxSettingsSize)
	if err != nil {
		return node{}, err
	}
	rails, err := parseRails(content)
	if err != nil {
		return node{}, fmt.Errorf("rails.toml: %w", err)
	}
	host, err := propose.ReadDevices()
	if err != nil {
		return node{}, err
	}
	self := node{Name: c.node}
	if at := slices.IndexFunc(before, func(n node) bool { return n.Name == c.node }); at >= 0 {
		self = before[at]
	}
	if self.Ports, err = rails.portsOf(host, self.Ports); err != nil {
		return node{}, err
	}
	return self, self.check()
}

// silentPeers returns the peers that the daemon does not hear. If the daemon itself does not answer, it returns none.
func (c *configurer) silentPeers(ctx context.Context) map[string]bool {
	status, _ := c.daemon.Status(ctx)
	silent := map[string]bool{}
	for _, peer := range status.Peers {
		silent[peer.Name] = peer.State != api.StateUp
	}
	return silent
}

// reload has the daemon read the file, unless it has. A daemon that does not answer is asked again in the next round.
func (c *configurer) reload(ctx context.Context) {
	if c.isLoaded || c.refusal != nil && time.Since(c.refusedAt) < retryReloadAfter {
		return
	}
	_, err := c.daemon.Reload(ctx)
	c.isLoaded = err == nil
	c.refusal = nil
	if _, isRefusal := errors.AsType[*api.Refusal](err); isRefusal {
		c.refusal = err
		c.refusedAt = time.Now()
	}
}
