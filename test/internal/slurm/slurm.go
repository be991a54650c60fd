// Package slurm runs Debian's Slurm in a lab, with the scripts of deploy/slurm. The first node has the controller, and
// every node has a slurmd. Slurm's own traffic takes rail 0.
package slurm

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/nicd/nicd/internal/lab"
)

// settings is slurm.conf without the nodes. It uses no cgroup, since those are the machine's.
const settings = `ClusterName=lab
SlurmctldHost=a(%[3]s)
SlurmUser=root
AuthInfo=socket=%[1]s/munge.sock
StateSaveLocation=%[1]s/state
SlurmdSpoolDir=%[1]s/spool-%%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=nohold_on_prolog_fail,batch_sched_delay=0,sched_interval=1
HealthCheckProgram=%[2]s/health-check
HealthCheckInterval=%[4]d
Prolog=%[2]s/prolog
PrologFlags=Alloc,DeferBatch
Epilog=%[2]s/epilog
PartitionName=all Nodes=ALL Default=YES
PartitionName=second Nodes=ALL
`

// machineScript gives a server the host name $0, the file $1 as /etc/default/nicd-slurm, and no access to the
// machine's /run or cgroups.
const machineScript = `hostname $0
for dir in /run /etc/default /sys/fs/cgroup; do mount -t tmpfs none $dir; done
printf %s "$1" >/etc/default/nicd-slurm
shift
exec "$@"`

// A Spec describes a Slurm cluster.
type Spec struct {
	// Scripts is the directory of the shipped scripts, and Nicd is the program that they run.
	Scripts, Nicd string
	// CheckSeconds is HealthCheckInterval, where 0 turns the health check off. SettleSeconds is NICD_SETTLE.
	CheckSeconds, SettleSeconds int
}

// A Cluster is a running Slurm. It ends when its lab is closed.
type Cluster struct {
	Spec
	// Log has the output of all the servers.
	Log lab.Buffer

	lab *lab.Lab
	dir string
}

// Start starts the servers, and does not wait for the nodes to register.
func Start(ctx context.Context, l *lab.Lab, spec Spec) (*Cluster, error) {
	c := &Cluster{Spec: spec, lab: l, dir: filepath.Join(l.Dir, "slurm")}
	if err := c.writeFiles(); err != nil {
		return nil, err
	}
	first := l.Nodes[0]
	err := c.serve(ctx, first, "munged", "--foreground", "--force", "--origin", "127.0.0.1",
		"--key-file", c.path("munge.key"), "--socket", c.path("munge.sock"),
		"--pid-file", "/run/munged.pid", "--seed-file", "/run/munged.seed")
	if err != nil {
		return nil, err
	}
	hasSocket := func() bool {
		_, err := os.Stat(c.path("munge.sock"))
		return err == nil
	}
	if err := lab.Await(ctx, hasSocket); err != nil {
		return nil, fmt.Errorf("munged: %w\n%s", err, c.Log.String())
	}
	stepd, err := exec.LookPath("slurmstepd-wlm")
	err = errors.Join(err, c.serve(ctx, first, "slurmctld-wlm", "-D"))
	for _, node := range l.Nodes {
		err = errors.Join(err, c.serve(ctx, node, "slurmd-wlm", "-D", "-d", stepd))
	}
	return c, err
}

func (c *Cluster) path(name string) string { return filepath.Join(c.dir, name) }

func (c *Cluster) writeFiles() error {
	config := fmt.Appendf(nil, settings, c.dir, c.Scripts, c.lab.Nodes[0].Ports[0].Address, c.CheckSeconds)
	for _, node := range c.lab.Nodes {
		config = fmt.Appendf(config, "NodeName=%s NodeAddr=%s CPUs=1\n", node.Name, node.Ports[0].Address)
	}
	return errors.Join(
		os.Mkdir(c.dir, 0o700),
		os.Symlink(c.Nicd, c.path("nicd")),
		os.WriteFile(c.path("slurm.conf"), config, 0o600),
		os.WriteFile(c.path("cgroup.conf"), []byte("CgroupPlugin=cgroup/v1\n"), 0o600),
		os.WriteFile(c.path("munge.key"), []byte(rand.Text()+rand.Text()), 0o600))
}

// Environment returns the variables with which Slurm's commands and the scripts work on a node.
func (c *Cluster) Environment(node *lab.Node) []string {
	return []string{
		"SLURM_CONF=" + c.path("slurm.conf"),
		"PATH=" + c.dir + ":/usr/local/bin:/usr/bin:/bin",
		"NICD_RUN_DIR=" + node.RunDir(),
		fmt.Sprint("NICD_SETTLE=", c.SettleSeconds),
	}
}

// serve starts a server in a PID namespace of its own, so that all its children end with it.
func (c *Cluster) serve(ctx context.Context, node *lab.Node, server ...string) error {
	defaults := strings.Join(c.Environment(node), "\n")
	command := exec.CommandContext(ctx, "unshare", "--pid", "--kill-child", "--mount-proc", "--uts",
		"sh", "-ec", machineScript, node.Name, defaults)
	command.Args = append(command.Args, server...)
	command.Env = append(os.Environ(), "SLURM_CONF="+c.path("slurm.conf"))
	command.Stdout = &c.Log
	command.Stderr = &c.Log
	return c.lab.StartUntilClose(node.Namespace, command)
}
