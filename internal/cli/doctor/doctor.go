// Package doctor finds what on this machine would defeat a failover, and prints the fix. The checks change nothing.
package doctor

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/cluster/clusterkey"
	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/control/localsock"
	"github.com/nicd/nicd/internal/support/text"
	"github.com/nicd/nicd/linkstate"
	"github.com/nicd/nicd/linkstate/ports"
)

// A Checker examines one node.
type Checker struct {
	config *config.Config
	view   *cluster.View
	ports  []linkstate.Port
	// status is nil if no daemon answers.
	status *api.Status
	// Unreachable are the nodes that the daemon cannot connect to.
	Unreachable []string
	sysfs       string
	findings    []api.Finding
}

// New returns a Checker with the present state of the node's ports.
func New(conf *config.Config, view *cluster.View, status *api.Status, sysfs string) (*Checker, error) {
	var specs []ports.Spec
	for _, port := range view.Self.Ports {
		specs = append(specs, ports.Spec{Address: port.Address, Device: port.Device})
	}
	watcher, ports, err := ports.Open(specs)
	if err != nil {
		return nil, err
	}
	watcher.Close()
	return &Checker{config: conf, view: view, ports: ports, status: status, sysfs: sysfs}, nil
}

// Findings runs every check, and returns the findings, the worst first. A check that cannot run is a finding too.
func (c *Checker) Findings() []api.Finding {
	c.findings = []api.Finding{}
	c.checkFiles()
	c.checkPrivilege()
	c.checkPorts()
	c.checkMTUs()
	c.checkQdiscs()
	c.checkRules()
	c.checkManagers("/")
	c.checkPeers()
	c.checkOutside()
	c.checkRDMA()
	err := errors.Join(c.checkOtherPrograms(), c.checkOtherDevices(), c.checkNeighbours(), c.checkFirewall())
	if err != nil {
		c.found(api.LevelWarning, "access", "run this as root", "some checks could not be made: %v", err)
	}
	levels := []string{api.LevelProblem, api.LevelWarning, api.LevelNote}
	slices.SortStableFunc(c.findings, func(a, b api.Finding) int {
		return slices.Index(levels, a.Level) - slices.Index(levels, b.Level)
	})
	return c.findings
}

func (c *Checker) found(level, check, fix, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	c.findings = append(c.findings, api.Finding{Level: level, Check: check, Message: message, Fix: fix})
}

func (c *Checker) checkFiles() {
	for _, warning := range c.config.Warnings() {
		c.found(api.LevelWarning, "configuration", "edit the configuration", "%s", warning)
	}
	rights := localsock.Rights{AdminGroup: c.config.AdminGroup, AttachGroup: c.config.AttachGroup}
	if err := rights.Check(); err != nil {
		c.found(api.LevelWarning, "configuration", "create the group", "%s", text.OneLine(err.Error()))
	}
	if c.config.KeyFile == "" {
		c.found(api.LevelProblem, "key", `make one with "nicd keygen", and name it in key_file`,
			"nicd will not start without a key")
		return
	}
	if _, err := clusterkey.Load(c.config.KeyFile); errors.Is(err, os.ErrPermission) {
		c.found(api.LevelWarning, "access", "run this as root", "the key could not be checked: %v", err)
	} else if err != nil {
		c.found(api.LevelProblem, "key", `copy the key from another node, or make the first with "nicd keygen"`,
			"%v", err)
	} else if file, err := os.Stat(c.config.KeyFile); err == nil && file.Mode()&0o007 != 0 {
		c.found(api.LevelWarning, "key", "chmod 600 "+c.config.KeyFile, "every user can read the cluster key")
	}
}

func (c *Checker) checkPeers() {
	if c.status == nil {
		c.found(api.LevelNote, "peers", "start nicd, with --observe if you like, and run this again",
			"with no daemon, the peers' keys, files and paths are not checked")
		return
	}
	if at := slices.IndexFunc(c.status.Links, func(l api.Link) bool { return l.Code == api.CodePaused }); at >= 0 {
		c.found(api.LevelProblem, "pause", "nicd resume", "%s", c.status.Links[at].Reason)
	}
	for _, uncovered := range c.status.UncoveredPorts() {
		c.found(api.LevelWarning, "coverage",
			"run nicd at the far end, or set outside.protect; list a VLAN as a port, or a routed subnet in prefixes",
			"%s", uncovered)
	}
	names := map[string][]string{}
	for _, peer := range c.status.Peers {
		names[peer.Code] = append(names[peer.Code], peer.Name)
		if peer.ConfigDiffers {
			names["differs"] = append(names["differs"], peer.Name)
		}
	}
	for _, kind := range []struct{ code, level, check, fix, format string }{
		{
			api.CodeKeyMismatch, api.LevelProblem, "key",
			"give every node the same key_file and the same names for the nodes",
			"key mismatch: messages from %s fail authentication",
		},
		{
			"differs", api.LevelProblem, "configuration", "give every node the same file, and reload",
			"the configuration differs on %s in its nodes, ports or ranks",
		},
		{
			api.CodeNoHello, api.LevelWarning, "peers", "start nicd there, and let its UDP port through",
			"no nicd on %s has said hello",
		},
		{
			api.CodePeerQuiet, api.LevelWarning, "peers", "look at the daemon there, and at both ends' firewalls",
			"nicd on %s has stopped answering",
		},
	} {
		if peers := names[kind.code]; peers != nil {
			c.found(kind.level, kind.check, kind.fix, kind.format, list(peers))
		}
	}
	if at := slices.IndexFunc(c.status.Links, func(l api.Link) bool { return l.Code == api.CodeNoBackup }); at >= 0 {
		link := c.status.Links[at]
		c.found(api.LevelProblem, "backup", fmt.Sprintf(`"nicd explain %s" shows each path`, link.Peer),
			"the link from %s to %s has %s", link.Local, link.Remote, link.Reason)
	}
}
