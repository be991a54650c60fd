// Package lab builds clusters in network namespaces, runs the real daemon and real traffic
// in them, and breaks them. The demo, the tests and the benchmark all use it.
//
// Nodes are a, b, c and so on, with za after z. Each has a port ethN on every rail N.
// Their eth0 ports have the ranks 0, 1, 2 and so on.
package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nicd/nicd/internal/cluster/clusterkey"
)

// A Spec describes a lab.
type Spec struct {
	Nodes, Rails int
	IPv6         bool
	Topology     Topology
	// NoRails leaves the rails out of the configuration, as Flat and Meshed always do.
	NoRails bool
	// LateCarrier makes the kernel batch carrier events, as it does for real NICs and not for veth.
	LateCarrier bool
	// Multipath makes the TCP streams offer MPTCP.
	Multipath bool
	// PortKeys are added to the entry of every port on a rail, such as "weight = 3".
	PortKeys map[int]string
	// Binary is the nicd to run, and Settings is TOML to add to its configuration.
	Binary, Settings string
}

// A Lab is a cluster and the switches between its nodes.
type Lab struct {
	Spec
	Nodes []*Node
	// Dir holds the configuration, the key and each node's directories.
	Dir    string
	Fabric *Namespace

	closers   []func()
	lastIndex int
}

// A Node is a host.
type Node struct {
	*Namespace
	Name  string
	Ports []*Port
	// Flags are added to the daemon's command line.
	Flags []string

	lab    *Lab
	daemon *exec.Cmd
	log    Buffer
}

// New builds a lab. No daemon runs in it yet.
func New(spec Spec) (*Lab, error) {
	l := &Lab{Spec: spec}
	if err := l.build(); err != nil {
		l.Close()
		return nil, fmt.Errorf("build the lab: %w", err)
	}
	return l, nil
}

func (l *Lab) build() (err error) {
	if l.Dir, err = os.MkdirTemp("", "nicd-lab-"); err != nil {
		return err
	}
	l.closers = append(l.closers, func() { os.RemoveAll(l.Dir) })
	if l.Fabric, err = newNamespace(); err != nil {
		return err
	}
	l.closers = append(l.closers, l.Fabric.close)
	if err := l.buildFabric(); err != nil {
		return err
	}
	for n := range l.Spec.Nodes {
		if err := l.addNode(n); err != nil {
			return err
		}
	}
	return errors.Join(clusterkey.Generate(filepath.Join(l.Dir, "key")), l.WriteConfig(l.Config()))
}

// AddHost makes a machine that has no port yet, and is not among the Nodes.
func (l *Lab) AddHost(name string) (*Node, error) {
	namespace, err := newNamespace()
	if err != nil {
		return nil, err
	}
	node := &Node{Namespace: namespace, Name: name, lab: l}
	l.closers = append(l.closers, namespace.close, node.Kill)
	return node, nil
}

func (l *Lab) addNode(n int) error {
	node, err := l.AddHost(strings.Repeat("z", n/26) + string(rune('a'+n%26)))
	if err != nil {
		return err
	}
	l.Nodes = append(l.Nodes, node)
	for rail := range l.Rails {
		port := node.NewPort(rail, fmt.Sprintf("eth%d", rail), l.addressOf(n, rail))
		node.Ports = append(node.Ports, port)
		if err := port.Install(); err != nil {
			return err
		}
	}
	return nil
}

// Close ends the lab's traffic and daemons, and removes it.
func (l *Lab) Close() {
	for _, closer := range slices.Backward(l.closers) {
		closer()
	}
	l.closers = nil
}

// OnClose registers a function for Close to call. Close calls the functions in reverse order.
func (l *Lab) OnClose(closer func()) { l.closers = append(l.closers, closer) }

// StartUntilClose starts a program that is killed when the lab is closed.
func (l *Lab) StartUntilClose(in *Namespace, command *exec.Cmd) error {
	if err := in.Start(command); err != nil {
		return err
	}
	l.closers = append(l.closers, func() {
		_ = syscall.Kill(-command.Process.Pid, syscall.SIGKILL) // with its children
		_ = command.Wait()                                      // reports only the kill
	})
	return nil
}

// Config returns the configuration that describes the lab.
func (l *Lab) Config() string {
	parts := []string{"key_file = \"key\"\n", l.Settings, "\n"}
	for _, node := range l.Nodes {
		parts = append(parts, l.Entry(node))
	}
	return strings.Join(parts, "")
}

// Entry returns a node's part of a configuration. Only the lab's own nodes get a rank.
func (l *Lab) Entry(node *Node) string {
	var entry strings.Builder
	fmt.Fprintf(&entry, "\n[[node]]\nname = %q\nport = [\n", node.Name)
	for _, port := range node.Ports {
		fmt.Fprintf(&entry, "  { address = %q, device = %q", port.Address, port.Device)
		if !l.NoRails && (l.Topology == Switched || l.Topology == Routed) {
			fmt.Fprintf(&entry, ", rail = \"r%d\"", port.Rail)
		}
		for _, keys := range []string{l.PortKeys[port.Rail], port.Keys} {
			if keys != "" {
				entry.WriteString(", " + keys)
			}
		}
		if rank := slices.Index(l.Nodes, node); rank >= 0 && port == node.Ports[0] {
			fmt.Fprintf(&entry, ", rank = %d", rank)
		}
		entry.WriteString(" },\n")
	}
	return entry.String() + "]\n"
}

// ConfigPath is the file that the daemons read.
func (l *Lab) ConfigPath() string { return filepath.Join(l.Dir, "nicd.toml") }

// WriteConfig replaces the file at ConfigPath.
func (l *Lab) WriteConfig(config string) error {
	return os.WriteFile(l.ConfigPath(), []byte(config), 0o600)
}

// Protect starts the daemons that are not running, and waits until all links are protected.
func (l *Lab) Protect(ctx context.Context) error {
	for _, node := range l.Nodes {
		if node.daemon == nil {
			if err := node.StartDaemon(); err != nil {
				return err
			}
		}
	}
	for _, node := range l.Nodes {
		if err := node.AwaitProtected(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Await polls until a condition holds or ctx ends.
func Await(ctx context.Context, holds func() bool) error {
	const longestPause = 200 * time.Millisecond
	for pause := 5 * time.Millisecond; ; pause = min(pause+pause/8, 25*time.Millisecond) {
		began := time.Now()
		if holds() {
			return nil
		}
		// The pause grows with the cost of the check, so that polling does not starve a slow machine.
		if err := Pause(ctx, min(pause+3*time.Since(began), longestPause)); err != nil {
			return err
		}
	}
}

// Pause sleeps unless ctx ends first.
func Pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
