package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/slurm"
)

// A slurmCluster has three protected nodes under Slurm. Its commands run on node a.
type slurmCluster struct {
	*cluster
	slurm *slurm.Cluster
}

func newSlurmCluster(t *testing.T, rails int, spec slurm.Spec) slurmCluster {
	t.Helper()
	c := slurmCluster{cluster: newProtectedCluster(t, lab.Spec{Nodes: 3, Rails: rails, Settings: quickFailback})}
	var err error
	spec.Nicd = static
	spec.Scripts, err = filepath.Abs("../deploy/slurm")
	c.must(err)
	c.slurm, err = slurm.Start(c.ctx, c.Lab, spec)
	c.must(err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("log of Slurm:\n%s", c.slurm.Log.String())
		}
	})
	c.awaitNodes("a idle none", "b idle none", "c idle none")
	return c
}

// command returns the arguments with which env runs a shell command on a node, with the scripts in its path.
func (c slurmCluster) command(node *lab.Node, line string) []string {
	script := fmt.Sprintf("PATH=$PATH:%s; cd %s; %s", c.slurm.Scripts, c.Dir, line)
	return append(c.slurm.Environment(node), "SLURMD_NODENAME="+node.Name, "sh", "-ec", script)
}

func (c slurmCluster) do(status int, line string) string {
	c.t.Helper()
	r := c.run(c.a, "env", c.command(c.a, line)...)
	if r.status != status {
		c.t.Fatalf("%s: got %+v, want status %d", line, r, status)
	}
	return r.stdout + r.stderr
}

// nodes lists the nodes. It drops the mark that an undrained node has until slurmctld has pinged it.
func (c slurmCluster) nodes() string {
	listed := c.run(c.a, "env", c.command(c.a, "sinfo -h -N -p all -o '%N %T %E'")...).stdout
	return strings.ReplaceAll(listed, "* none", " none")
}

// awaitNodes waits until each node has a name, a state and a reason.
func (c slurmCluster) awaitNodes(want ...string) {
	c.t.Helper()
	var got string
	_ = lab.Await(c.ctx, func() bool {
		got = c.nodes()
		return got == strings.Join(want, "\n")+"\n"
	})
	if c.ctx.Err() != nil {
		c.t.Fatalf("want %q, got\n%s", want, got)
	}
}

func (c slurmCluster) wantNodes(want ...string) {
	c.t.Helper()
	if got := c.nodes(); got != strings.Join(want, "\n")+"\n" {
		c.t.Fatalf("want %q, got\n%s", want, got)
	}
}

// awaitFile waits until a job has made a file.
func (c slurmCluster) awaitFile(name string) {
	c.t.Helper()
	c.await("the file "+name, func() bool {
		_, err := os.Stat(filepath.Join(c.Dir, name))
		return err == nil
	})
}

func (c slurmCluster) startCheck(node *lab.Node) *program {
	return c.start(node, "env", c.command(node, "exec health-check")...)
}

// checkAll runs the health check on every node.
func (c slurmCluster) checkAll() {
	c.t.Helper()
	for _, node := range c.Nodes {
		c.finish(c.startCheck(node))
	}
}

// startEcho starts a job on node b that echoes its input, which srun carries there and back by TCP on rail 0.
func (c slurmCluster) startEcho() *program {
	c.t.Helper()
	job := c.start(c.a, "env", c.command(c.a, "exec srun --quiet --unbuffered --nodelist b cat")...)
	job.say("started", "started")
	return job
}

func (c slurmCluster) finish(p *program) {
	c.t.Helper()
	c.must(p.input.Close())
	if status := p.wait(); status != 0 {
		c.t.Fatalf("%v exited with %d: %s", p.command.Args, status, p.unread())
	}
}

// Here slurmd runs the health check by itself. With a check in every second, slurmctld would never ping the nodes.
func TestSlurmKeepsAJobThroughACutAndDrainsTheNodeUntilItsRepair(t *testing.T) {
	t.Parallel()
	c := newSlurmCluster(t, 2, slurm.Spec{CheckSeconds: 2})
	job := c.startEcho()
	c.must(c.b.Ports[0].Cut())
	job.say("after the cut", "after the cut")
	c.awaitNodes("a idle none", "b draining nicd: eth0 has no carrier", "c idle none")
	job.say("while draining", "while draining")
	c.finish(job)
	c.awaitNodes("a idle none", "b drained nicd: eth0 has no carrier", "c idle none")

	if got := c.do(0, "srun --nodes 2 uname -n | sort"); !strings.HasPrefix(got, "a\nc\n") {
		t.Errorf("a job of two nodes ran on %q", got)
	}
	waiting := c.start(c.a, "env", c.command(c.a, "exec srun --nodelist b echo ran")...)
	waiting.until("queued and waiting")
	c.must(c.b.Ports[0].Plug())
	waiting.until("ran\n")
	c.awaitNodes("a idle none", "b idle none", "c idle none")
}

func TestSlurmsPrologAndEpilogCatchAFaultBetweenHealthChecks(t *testing.T) {
	t.Parallel()
	c := newSlurmCluster(t, 2, slurm.Spec{})
	job := c.startEcho()
	c.must(c.b.Ports[1].Blackhole(lab.BothWays))
	c.awaitOutput(c.b, 1, "UNHEALTHY", "health", "--ports")
	c.finish(job)
	c.await("b drained", func() bool { return strings.Contains(c.nodes(), "b drained nicd: ") })

	// A daemon that does not answer says nothing of a repair.
	c.must(c.b.Stop())
	c.checkAll()
	if got := c.nodes(); !strings.Contains(got, "b drained nicd: ") {
		t.Fatalf("without its daemon, b returned to service:\n%s", got)
	}
	c.must(c.b.Ports[1].Blackhole(lab.Neither), c.Protect(c.ctx), c.AwaitHome(c.ctx))
	c.checkAll()

	c.must(c.c.Ports[1].Cut())
	c.awaitOutput(c.c, 1, "eth1 has no carrier", "health", "--ports")
	c.do(0, "sbatch --nodelist c --wrap 'touch ran'")
	c.awaitNodes("a idle none", "b idle none", "c drained nicd: eth1 has no carrier")
	c.await("the job back in the queue", func() bool { return c.do(0, "squeue -h -o %T") == "PENDING\n" })
	if got := c.do(0, "test ! -e ran; squeue -h -o %r"); strings.Contains(got, "held") {
		t.Errorf("the job waits for %q", got)
	}
}

func TestSlurmDrainsNobodyForAFaultThatIsNotANodesOwn(t *testing.T) {
	t.Parallel()
	c := newSlurmCluster(t, 2, slurm.Spec{SettleSeconds: 30})
	job := c.startEcho()
	inService := []string{"a idle none", "b allocated none", "c idle none"}

	// The switch's ports die one by one, and a check sees the first before the others have.
	c.must(c.b.Ports[0].Cut())
	c.awaitOutput(c.b, 1, "no carrier", "health", "--ports")
	check := c.startCheck(c.b)
	c.await("the check waiting", func() bool {
		return c.run(c.b, "pgrep", "--parent", fmt.Sprint(check.command.Process.Pid), "sleep").status == 0
	})
	c.must(c.a.Ports[0].Cut(), c.c.Ports[0].Cut())
	c.finish(check)
	c.checkAll()
	job.say("no switch", "no switch")
	c.wantNodes(inService...)
	c.do(0, "srun --nodes 2 true")
	c.must(c.a.Ports[0].Plug(), c.b.Ports[0].Plug(), c.c.Ports[0].Plug(), c.AwaitHome(c.ctx))

	c.must(c.BlackholeRail(0, lab.BothWays))
	c.awaitVia(c.a.Ports[0], c.b.Ports[0], "eth1")
	c.checkAll()
	job.say("silent switch", "silent switch")
	c.awaitNodes(inService...)
	c.must(c.BlackholeRail(0, lab.Neither), c.AwaitHome(c.ctx))

	// One mistake, such as in a file that all nodes get, takes a port from every node.
	c.must(c.a.Ports[1].SetDown(), c.b.Ports[1].SetDown(), c.c.Ports[1].SetDown())
	for _, node := range c.Nodes {
		c.awaitOutput(node, 1, "eth1", "health")
		c.awaitOutput(node, 0, "healthy", "health", "--ports")
	}
	c.must(c.a.Ports[1].SetUp(), c.b.Ports[1].SetUp(), c.c.Ports[1].SetUp(), c.AwaitHome(c.ctx))

	// Node a is now the first of a rollout, and the others run no nicd.
	c.must(c.b.Stop(), c.c.Stop())
	c.awaitOutput(c.a, 1, "UNHEALTHY", "health", "--strict")
	c.checkAll()
	c.do(0, "srun --nodes 2 true")
	c.finish(job)
	c.awaitNodes("a idle none", "b idle none", "c idle none")
	if strings.Contains(c.slurm.Log.String(), "reason set to") {
		t.Error("a node was drained for a while")
	}
}

// A job may hold a node for a long time before its first step there, and a failed prolog would then end the job.
// So every node's prolog must have ended before the script begins.
func TestSlurmsPrologSparesAJobThatIsRunning(t *testing.T) {
	t.Parallel()
	c := newSlurmCluster(t, 2, slurm.Spec{})
	script := "touch began; until test -e go; do sleep 0.1; done; srun --nodes 1 --nodelist b touch ran"
	c.do(0, fmt.Sprintf("sbatch --no-requeue --nodelist a,b --wrap '%s'", script))
	c.awaitFile("began")
	c.must(c.b.Ports[1].Cut())
	c.awaitOutput(c.b, 1, "no carrier", "health", "--ports")
	c.do(0, "touch go")
	c.awaitFile("ran")
}

func TestSlurmMaintenanceAndOperatorsDrains(t *testing.T) {
	t.Parallel()
	c := newSlurmCluster(t, 3, slurm.Spec{})
	job := c.startEcho()
	c.do(0, "scontrol update NodeName=c State=DRAIN Reason='bad GPU'")
	c.do(2, "maintenance start b/eth0")
	c.do(2, "maintenance start z/eth0 typo")
	c.do(2, "maintenance start b/eth7 typo")
	for _, rest := range []string{"--force", "why --dry-run", "why --help", "why --rail r1", "why a/eth0"} {
		c.do(2, "maintenance start b/eth0 "+rest)
	}
	c.wantNodes("a idle none", "b allocated none", "c drained bad GPU")

	c.do(0, `maintenance start b,c/eth0 'new "cable" | $x *'`)
	c.wantHeld("b/eth0 maintenance", "c/eth0 maintenance")
	underway := []string{"a idle none", `b draining nicd maintenance: new "cable" | $x *`, "c drained bad GPU"}
	c.wantNodes(underway...)
	c.do(0, "maintenance start b/eth1 'a second port'")
	c.do(1, "maintenance start a/eth2 'the last path'")
	c.do(0, "maintenance finish b/eth1 --timeout=1m")
	c.wantNodes(underway...)
	c.must(c.b.Ports[0].Cut(), c.c.Ports[0].Cut())
	c.awaitOutput(c.c, 1, "no carrier", "health", "--ports")
	c.checkAll()
	c.do(1, "maintenance finish b,c/eth0")
	job.say("unplugged", "unplugged")
	c.must(c.b.Ports[0].Plug(), c.c.Ports[0].Plug(), c.Protect(c.ctx))
	c.checkAll()
	c.wantNodes(underway...)

	c.do(0, "maintenance finish b,c/eth0")
	c.wantVia(c.a.Ports[0], c.b.Ports[0], "eth0")
	c.wantNodes("a idle none", "b allocated none", "c drained bad GPU")
	c.finish(job)
}

// A wrong device name in an entry of many nodes gives each of them a port that has never been up, and so has no link.
func TestAPortThatEveryNodeLacksIsNoNodesOwnFault(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Nodes: 3, Rails: 3})
	c.must(c.a.Ports[1].Remove(), c.b.Ports[1].Remove(), c.c.Ports[1].Remove())
	c.must(c.a.StartDaemon(), c.b.StartDaemon(), c.c.StartDaemon())
	for _, node := range c.Nodes {
		c.awaitOutput(node, 1, "eth1", "health")
		c.awaitOutput(node, 0, "healthy", "health", "--ports")
	}
	c.must(c.b.Ports[2].SetDown())
	c.awaitOutput(c.b, 1, "eth2", "health", "--ports")
}
