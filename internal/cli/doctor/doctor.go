// Package doctor finds what on this machine would defeat a failover, and says how to mend it. It changes nothing.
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

// An Exam is one node as it is found.
type Exam struct {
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

// New looks the node's ports up.
func New(c *config.Config, view *cluster.View, status *api.Status, sysfs string) (*Exam, error) {
	var specs []ports.Spec
	for _, port := range view.Self.Ports {
		specs = append(specs, ports.Spec{Address: port.Address, Device: port.Device})
	}
	watcher, ports, err := ports.Open(specs)
	if err != nil {
		return nil, err
	}
	watcher.Close()
	return &Exam{config: c, view: view, ports: ports, status: status, sysfs: sysfs}, nil
}

// Findings returns the worst first. A check that cannot be made is a finding too.
func (e *Exam) Findings() []api.Finding {
	e.findings = []api.Finding{}
	e.checkFiles()
	e.checkPrivilege()
	e.checkPorts()
	e.checkMTUs()
	e.checkQdiscs()
	e.checkRules()
	e.checkManagers("/")
	e.checkPeers()
	e.checkRDMA()
	err := errors.Join(e.checkOtherPrograms(), e.checkOtherDevices(), e.checkNeighbours(), e.checkFirewall())
	if err != nil {
		e.found(api.LevelWarning, "access", "run this as root", "some checks could not be made: %v", err)
	}
	levels := []string{api.LevelProblem, api.LevelWarning, api.LevelNote}
	slices.SortStableFunc(e.findings, func(a, b api.Finding) int { return slices.Index(levels, a.Level) - slices.Index(levels, b.Level) })
	return e.findings
}

func (e *Exam) found(level, check, fix, format string, args ...any) {
	e.findings = append(e.findings, api.Finding{Level: level, Check: check, Message: fmt.Sprintf(format, args...), Fix: fix})
}

func (e *Exam) checkFiles() {
	for _, warning := range e.config.Warnings() {
		e.found(api.LevelWarning, "configuration", "edit the configuration", "%s", warning)
	}
	rights := localsock.Rights{AdminGroup: e.config.AdminGroup, AttachGroup: e.config.AttachGroup}
	if err := rights.Check(); err != nil {
		e.found(api.LevelWarning, "configuration", "create the group", "%s", text.OneLine(err.Error()))
	}
	if e.config.KeyFile == "" {
		e.found(api.LevelProblem, "key", `make one with "nicd keygen", and name it in key_file`, "nicd will not start without a key")
		return
	}
	if _, err := clusterkey.Load(e.config.KeyFile); errors.Is(err, os.ErrPermission) {
		e.found(api.LevelWarning, "access", "run this as root", "the key could not be checked: %v", err)
	} else if err != nil {
		e.found(api.LevelProblem, "key", `copy the key from another node, or make the first with "nicd keygen"`, "%v", err)
	} else if file, err := os.Stat(e.config.KeyFile); err == nil && file.Mode()&0o007 != 0 {
		e.found(api.LevelWarning, "key", "chmod 600 "+e.config.KeyFile, "every user can read the cluster key")
	}
}

func (e *Exam) checkPeers() {
	if e.status == nil {
		e.found(api.LevelNote, "peers", "start nicd, with --observe if you like, and run this again", "with no daemon, the peers' keys, files and paths are not checked")
		return
	}
	if at := slices.IndexFunc(e.status.Links, func(l api.Link) bool { return l.Code == api.CodePaused }); at >= 0 {
		e.found(api.LevelProblem, "pause", "nicd resume", "%s", e.status.Links[at].Reason)
	}
	for _, uncovered := range e.status.UncoveredPorts() {
		e.found(api.LevelWarning, "coverage",
			"run nicd at the far end; list a VLAN as a port, or a routed subnet in prefixes",
			"%s", uncovered)
	}
	names := map[string][]string{}
	for _, peer := range e.status.Peers {
		if names[peer.Code] = append(names[peer.Code], peer.Name); peer.ConfigDiffers {
			names["differs"] = append(names["differs"], peer.Name)
		}
	}
	for _, kind := range [][5]string{
		{api.CodeKeyMismatch, api.LevelProblem, "key", "give every node the same key_file and the same names for the nodes", "key mismatch: messages from %s fail authentication"},
		{"differs", api.LevelProblem, "configuration", "give every node the same file, and reload", "the configuration differs on %s in its nodes, ports or ranks"},
		{api.CodeNoHello, api.LevelWarning, "peers", "start nicd there, and let its UDP port through", "no nicd on %s has said hello"},
		{api.CodePeerQuiet, api.LevelWarning, "peers", "look at the daemon there", "nicd on %s has stopped answering"},
	} {
		if peers := names[kind[0]]; peers != nil {
			e.found(kind[1], kind[2], kind[3], kind[4], list(peers))
		}
	}
	if at := slices.IndexFunc(e.status.Links, func(l api.Link) bool { return l.Code == api.CodeNoBackup }); at >= 0 {
		link := e.status.Links[at]
		e.found(api.LevelProblem, "backup", fmt.Sprintf(`"nicd explain %s" shows each path`, link.Peer), "the link from %s to %s has %s", link.Local, link.Remote, link.Reason)
	}
}
