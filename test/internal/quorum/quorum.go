// Package quorum runs a real etcd of three members in a lab, on a management network of its own.
package quorum

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/nicd/nicd/internal/lab"
)

const rail = 9

// A Quorum is an etcd cluster. With TLS, the members ask for client certificates.
type Quorum struct {
	Members []*Member
	// Uplinks are the lab's nodes' ports on the management network.
	Uplinks []*lab.Port

	lab *lab.Lab
	tls bool
}

// A Member is one etcd, on a machine of its own.
type Member struct {
	Port *lab.Port

	quorum  *Quorum
	process *exec.Cmd
	log     lab.Buffer
}

// New cables the members and the nodes together, and starts nothing. TLS needs the files ca.pem, etcd.pem and etcd.key
// in the lab's directory.
func New(l *lab.Lab, tls bool) (*Quorum, error) {
	q := &Quorum{lab: l, tls: tls}
	err := l.Fabric.Do(func() error {
		bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
		bridge.Name = fmt.Sprint("rail", rail)
		return errors.Join(netlink.LinkAdd(bridge), netlink.LinkSetUp(bridge))
	})
	plug := func(node *lab.Node, number int) *lab.Port {
		port := node.NewPort(rail, "mgmt", fmt.Sprintf("10.%d.0.%d/24", rail, number))
		err = errors.Join(err, port.Install())
		return port
	}
	for i, node := range l.Nodes {
		q.Uplinks = append(q.Uplinks, plug(node, 10+i))
	}
	for i := range 3 {
		host, hostErr := l.AddHost(fmt.Sprint("etcd", i+1))
		if hostErr != nil {
			return nil, hostErr
		}
		q.Members = append(q.Members, &Member{Port: plug(host, i+1), quorum: q})
	}
	l.OnClose(q.Kill)
	return q, err
}

// Endpoints are the members' URLs.
func (q *Quorum) Endpoints() (urls []string) {
	for _, m := range q.Members {
		urls = append(urls, m.endpoint())
	}
	return urls
}

// Settings is the start of the [etcd] table.
func (q *Quorum) Settings() string {
	return fmt.Sprintf("[etcd]\nendpoints = [\"%s\"]\n", strings.Join(q.Endpoints(), `", "`))
}

func (m *Member) endpoint() string {
	return fmt.Sprintf("%s://%s:2379", map[bool]string{true: "https", false: "http"}[m.quorum.tls], m.Port.Address)
}

func (m *Member) peerURL() string { return fmt.Sprintf("http://%s:2380", m.Port.Address) }
func (m *Member) dataDir() string { return filepath.Join(m.quorum.lab.Dir, m.Port.Node.Name) }

// identity returns the flags that a start and a restore share.
func (m *Member) identity(token string) string {
	var peers []string
	for _, peer := range m.quorum.Members {
		peers = append(peers, peer.Port.Node.Name+"="+peer.peerURL())
	}
	return fmt.Sprintf(" --name %s --data-dir %s --initial-cluster %s "+
		"--initial-cluster-token %s --initial-advertise-peer-urls %s",
		m.Port.Node.Name, m.dataDir(), strings.Join(peers, ","), token, m.peerURL())
}

// Start starts the members that are not running, and waits until all answer.
func (q *Quorum) Start(ctx context.Context) (err error) {
	for _, m := range q.Members {
		if m.process != nil {
			continue
		}
		const listen = " --pre-vote --listen-peer-urls %s --listen-client-urls %s --advertise-client-urls %[2]s"
		flags := m.identity("first") + fmt.Sprintf(listen, m.peerURL(), m.endpoint())
		if q.tls {
			flags += " --client-cert-auth --trusted-ca-file ca.pem --cert-file etcd.pem --key-file etcd.key"
		}
		command := exec.Command("etcd", strings.Fields(flags)...)
		command.Dir = q.lab.Dir
		command.Stderr = &m.log
		if err := m.Port.Node.Start(command); err != nil {
			return err
		}
		m.process = command
	}
	isHealthy := func() bool {
		_, err = q.Control(ctx, "endpoint health")
		return err == nil
	}
	if lab.Await(ctx, isHealthy) != nil {
		return fmt.Errorf("etcd does not come up: %w\n%s", err, &q.Members[0].log)
	}
	return nil
}

// Signal signals a member that is running.
func (m *Member) Signal(signal os.Signal) error { return m.process.Process.Signal(signal) }

// Kill ends a member, if it is running, with no chance to tidy up.
func (m *Member) Kill() {
	if m.process != nil {
		_ = m.process.Process.Kill()
		_ = m.process.Wait() // reports only the kill
		m.process = nil
	}
}

// Kill ends all members.
func (q *Quorum) Kill() {
	for _, m := range q.Members {
		m.Kill()
	}
}

// Control runs etcdctl on the lab's first node, in the lab's directory.
func (q *Quorum) Control(ctx context.Context, words string) (string, error) {
	return q.control(ctx, strings.Join(q.Endpoints(), ","), words)
}

func (q *Quorum) control(ctx context.Context, endpoints, words string) (string, error) {
	words += " --endpoints " + endpoints
	if q.tls {
		words += " --cacert ca.pem --cert etcd.pem --key etcd.key"
	}
	var output bytes.Buffer
	command := exec.CommandContext(ctx, "etcdctl", strings.Fields(words)...)
	command.Dir = q.lab.Dir
	command.Stdout, command.Stderr = &output, &output
	command.Env = []string{}
	err := q.lab.Nodes[0].Start(command)
	if err == nil {
		err = command.Wait()
	}
	if err != nil {
		err = fmt.Errorf("etcdctl %s: %w: %s", words, err, &output)
	}
	return output.String(), err
}

// Leader waits until a member leads.
func (q *Quorum) Leader(ctx context.Context) (leader *Member, _ error) {
	err := lab.Await(ctx, func() bool {
		for _, m := range q.Members {
			if status, _ := q.control(ctx, m.endpoint(), "endpoint status"); strings.Contains(status, "B, true") {
				leader = m
			}
		}
		return leader != nil
	})
	return leader, err
}

// BackUp takes a snapshot.
func (q *Quorum) BackUp(ctx context.Context) error {
	_, err := q.control(ctx, q.Members[0].endpoint(), "snapshot save backup.db")
	return err
}

// Restore replaces the members with ones made from the snapshot. With the token "first", the cluster keeps its id.
func (q *Quorum) Restore(ctx context.Context, token string) error {
	q.Kill()
	for _, m := range q.Members {
		os.RemoveAll(m.dataDir())
		if _, err := q.Control(ctx, "snapshot restore backup.db"+m.identity(token)); err != nil {
			return err
		}
	}
	return q.Start(ctx)
}
