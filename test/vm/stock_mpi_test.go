//go:build vm

package vm

import "strings"

// shareMPI packs the host's Open MPI, with the libraries that it loads, and builds the all-reduce that checks its sums.
const shareMPI = `../install openmpi-bin libopenmpi-dev
mkdir "$0"
mpicc -O2 -o "$0/allreduce" ../internal/mpi/testdata/allreduce.c
dpkg -L openmpi-bin openmpi-common libopenmpi3 libpmix2 libucx0 | grep -vE '/(doc|man)/' >"$0/files"
grep '\.so' "$0/files" | xargs ldd 2>/dev/null | awk '$3 ~ /^\// { print $3 }' | sort -u >"$0/libraries"
xargs realpath <"$0/libraries" | cat - "$0/files" | sort -u | tar -cf "$0/tar" --no-recursion -T - 2>/dev/null`

const installMPI = `tar -xf /share/mpi/tar -C / --skip-old-files
ldconfig
printf '%s\n' 'shift; echo "$*" >/run/orted; echo launch >&2; exec sleep infinity' >/usr/local/bin/agent`

// mpirun keeps its own connections on the third rail. Its agent stands in for ssh, and leaves b's command in a file.
const mpirun = "orterun --allow-run-as-root --host a,b --bind-to none --leave-session-attached " +
	"--mca plm_rsh_agent 'sh /usr/local/bin/agent' --mca plm_rsh_no_tree_spawn 1 --mca oob_tcp_if_include port2 " +
	"--mca mpi_yield_when_idle 1 "

// byLibfabric selects the only transport of Debian's Open MPI that runs on Soft-RoCE. libfabric sizes its CQ for 1,024
// peers by default, which is more than Soft-RoCE allows.
const byLibfabric = "--mca pml cm --mca mtl ofi --mca btl self --mca mtl_ofi_provider_include 'verbs;ofi_rxm' " +
	"-x FI_VERBS_IFACE=port0 -x FI_UNIVERSE_SIZE=2 "

func protectMPI(p *pair) {
	p.startMPI(byLibfabric + protect)
	p.disturb()
	p.finishMPI()

	p.startMPI(byLibfabric)
	p.wantStall()
}

// finishMPI ends the all-reduce. It fails if any sum has been wrong.
func (p *pair) finishMPI() {
	p.t.Helper()
	p.on(p.A, "touch /run/stop")
	p.wantSuccess()
}

// startMPI starts an all-reduce with a rank on each guest, which runs until a has the file /run/stop.
func (p *pair) startMPI(options string) {
	p.t.Helper()
	p.share("mpi", shareMPI, installMPI)
	p.on(p.A, "rm -f /run/stop /run/orted")
	p.must(p.A.StartJob(p.ctx, mpirun+options+" /share/mpi/allreduce /run/stop"))
	output, err := p.A.AwaitJob(p.ctx, "^launch")
	p.must(err)
	p.want(output, "launch")
	p.on(p.B, "cat >/run/orted <<'END'\n%s\nEND", strings.TrimSpace(p.on(p.A, "cat /run/orted")))
	p.must(p.B.StartJob(p.ctx, "sh /run/orted"))
	output, err = p.A.AwaitJob(p.ctx, "^round 0")
	p.must(err)
	p.want(output, "round 0")
}
