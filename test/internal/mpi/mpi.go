// Package mpi runs an unmodified Open MPI job in a lab, for the tests and the benchmark.
package mpi

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/nicd/nicd/internal/lab"
)

//go:embed testdata/allreduce.c
var source string

// agentScript stands in for ssh. Each node gets its own host name, or the ranks would talk through shared memory.
const agentScript = `host=$1; shift
export NICD_RUN_DIR="$TMPDIR/${host#node-}/run"
exec nsenter --net="$TMPDIR/$host" unshare --uts sh -c "hostname $host; $*"
`

// A Job is an all-reduce over TCP on rail 0, with one rank on each node. It checks its own sums.
type Job struct {
	command  *exec.Cmd
	stopFile string
	stderr   bytes.Buffer

	mu      sync.Mutex
	partial []byte
	rounds  int
	slowest time.Duration
}

// Start starts a job, which runs until Finish or until the lab is closed.
func Start(ctx context.Context, l *lab.Lab) (*Job, error) {
	program := filepath.Join(l.Dir, "allreduce")
	compile := exec.CommandContext(ctx, "mpicc", "-O2", "-o", program, "-x", "c", "-")
	compile.Stdin = strings.NewReader(source)
	if output, err := compile.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("mpicc: %w\n%s", err, output)
	}

	j := &Job{stopFile: filepath.Join(l.Dir, "stop")}
	var err error
	if j.command, err = Command(ctx, l, program, j.stopFile); err != nil {
		return nil, err
	}
	j.command.Stdout, j.command.Stderr = j, &j.stderr
	return j, l.StartUntilClose(l.Nodes[0].Namespace, j.command)
}

// Command returns an mpirun, to be started on the first node, that runs a program on each node over TCP on rail 0.
func Command(ctx context.Context, l *lab.Lab, program ...string) (*exec.Cmd, error) {
	var hosts []string
	for _, node := range l.Nodes {
		hosts = append(hosts, "node-"+node.Name)
		if err := os.Symlink(node.Path(), filepath.Join(l.Dir, "node-"+node.Name)); err != nil {
			return nil, err
		}
	}
	agent := filepath.Join(l.Dir, "agent.sh")
	if err := os.WriteFile(agent, []byte(agentScript), 0o600); err != nil {
		return nil, err
	}

	// In a PID namespace of its own, the whole job ends with this one process.
	command := exec.CommandContext(ctx,
		"unshare", "--pid", "--kill-child", "--uts", "sh", "-c", `hostname node-a; exec "$@"`, "sh",
		"mpirun", "--allow-run-as-root", "--host", strings.Join(hosts, ","), "--bind-to", "none",
		"--mca", "plm_rsh_agent", "sh "+agent, "--mca", "plm_rsh_no_tree_spawn", "1",
		"--mca", "mpi_yield_when_idle", "1", "--mca", "pml", "ob1", "--mca", "btl", "tcp,self",
		"--mca", "btl_tcp_if_include", "eth0", "--mca", "oob_tcp_if_include", "eth0")
	command.Args = append(command.Args, program...)
	command.Env = append(os.Environ(), "TMPDIR="+l.Dir, "NICD_RUN_DIR="+l.Nodes[0].RunDir())
	return command, nil
}

// Write takes the job's output.
func (j *Job) Write(output []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.partial = append(j.partial, output...)
	whole := bytes.LastIndexByte(j.partial, '\n') + 1
	for line := range bytes.Lines(j.partial[:whole]) {
		var round, microseconds int
		if _, err := fmt.Sscanf(string(line), "round %d took %d us", &round, &microseconds); err == nil {
			j.rounds = round + 1
			j.slowest = max(j.slowest, time.Duration(microseconds)*time.Microsecond)
		}
	}
	j.partial = j.partial[whole:]
	return len(output), nil
}

// Rounds counts the rounds that are complete.
func (j *Job) Rounds() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.rounds
}

// Advance waits for some more rounds, and returns the slowest since the last call.
func (j *Job) Advance(ctx context.Context) (time.Duration, error) {
	goal := j.Rounds() + 100
	if err := lab.Await(ctx, func() bool { return j.Rounds() >= goal }); err != nil {
		return 0, fmt.Errorf("the MPI job hangs after %d rounds: %w", j.Rounds(), err)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	slowest := j.slowest
	j.slowest = 0
	return slowest, nil
}

// Finish asks the job to end, and fails unless every rank does so with the right sums.
func (j *Job) Finish() error {
	if err := os.WriteFile(j.stopFile, nil, 0o600); err != nil {
		return err
	}
	if err := j.command.Wait(); err != nil {
		return fmt.Errorf("mpirun: %w\n%s", err, &j.stderr)
	}
	return nil
}
