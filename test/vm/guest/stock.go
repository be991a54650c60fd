package guest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/nicd/nicd/test/internal/nccl"
)

// shareStock copies others' RDMA programs from the host, which runs the same Debian, with the libraries that they load.
const shareStock = `test/install ibverbs-utils perftest libfabric-bin
mkdir -p "$0/stock/bin" "$0/stock/lib"
cd /usr/bin
programs="ibv_rc_pingpong ib_write_bw ib_read_bw ib_send_bw ib_atomic_bw fi_pingpong"
cp $programs "$0/stock/bin"
ldd $programs | awk '$3 ~ /^\// { print $3 }' | sort -u | xargs cp -t "$0/stock/lib"`

// installStock adds only the libraries that the guest lacks.
const installStock = `cp /share/stock/bin/* /usr/local/bin/
cp -n /share/stock/lib/* /usr/lib/x86_64-linux-gnu/
ldconfig`

// AddStockPrograms installs ibv_rc_pingpong, perftest and fi_pingpong in the guests, unless that has been done.
func (p *Pair) AddStockPrograms(ctx context.Context) error {
	if _, err := os.Stat(filepath.Join(p.Share, "stock")); err == nil {
		return nil
	}
	if _, err := inModule(ctx, shareStock, p.Share); err != nil {
		return err
	}
	return p.Run(ctx, installStock)
}

// AddNCCL shares the NCCL in a conda prefix with the guests, and returns the command that runs its driver.
func (p *Pair) AddNCCL(ctx context.Context, prefix string) (string, error) {
	dir := filepath.Join(p.Share, "nccl")
	if _, err := os.Stat(dir); err != nil {
		const share = `mkdir -p "$0/lib"; cd %q/lib; cp -L libnccl.so.2 libstdc++.so.6 libgcc_s.so.1 "$0/lib"`
		if _, err := inModule(ctx, fmt.Sprintf(share, prefix), dir); err != nil {
			return "", err
		}
	}
	offset, err := nccl.Build(ctx, dir, filepath.Join(dir, "driver"))
	const driver = "env NCCL_SOCKET_IFNAME=port0 NCCL_DEBUG=WARN /share/nccl/driver /share/nccl/" + nccl.Library
	return driver + " " + offset, err
}

// StartJob starts a command in the background. Its output goes to /run/job, and ends with "exit" and its status.
func (g *Guest) StartJob(ctx context.Context, command string) error {
	_, err := g.Run(ctx, "rm -f /run/job /run/job.pid\n"+
		"(set +e; %s & echo $! >/run/job.pid; wait $!; echo exit $?) >/run/job 2>&1 &\n"+
		"until [ -s /run/job.pid ]; do sleep 0.1; done", command)
	return err
}

// KillJobs ends each guest's job, if it has one.
func (p *Pair) KillJobs(ctx context.Context) error {
	return p.Run(ctx, "[ -s /run/job.pid ] || exit 0\n"+
		"grep -q '^exit' /run/job || kill -KILL $(cat /run/job.pid) || true\n"+
		"until grep -q 'exit [0-9]' /run/job; do sleep 0.1; done; rm /run/job.pid")
}

// AwaitJob waits until the job's output matches an extended regular expression, or the job ends. It returns the output.
func (g *Guest) AwaitJob(ctx context.Context, pattern string) (string, error) {
	return g.Run(ctx, "until grep -qE -e '%s' -e 'exit [0-9]' /run/job; do sleep 0.2; done; cat /run/job", pattern)
}

// StartPair starts a server on b, and its client on a once the server listens, by TCP or by rdma_cm.
func (p *Pair) StartPair(ctx context.Context, server, client string) error {
	if err := p.B.StartJob(ctx, server); err != nil {
		return err
	}
	_, err := p.B.Run(ctx, `pid=$(cat /run/job.pid)
		until ss -Hltnp | grep -q "pid=$pid," || rdma resource show cm_id | grep -q "LISTEN.* pid $pid "; do
			if grep -q 'exit [0-9]' /run/job; then cat /run/job; exit 1; fi
			sleep 0.2
		done`)
	return errors.Join(err, p.A.StartJob(ctx, client))
}

// StartNCCL starts the driver's receiver on b and its sender on a.
func (p *Pair) StartNCCL(ctx context.Context, command string) error {
	if err := p.B.StartJob(ctx, command); err != nil {
		return err
	}
	output, err := p.B.AwaitJob(ctx, "^handle [0-9a-f]{256}")
	_, handle, found := strings.Cut(output, "handle ")
	if err != nil || !found {
		return fmt.Errorf("NCCL's receiver did not listen: %w\n%s", err, output)
	}
	return p.A.StartJob(ctx, command+" "+strings.Fields(handle)[0])
}

// GIDIndex is a shell expression for the index of the GID of a guest's IPv4 address on rxe0.
const GIDIndex = "$(basename $(grep -l ':ffff:0a00:' /sys/class/infiniband/rxe0/ports/1/gids/* 2>/dev/null))"
