package verbs

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

var long = flag.Bool("long", false, "take more of others' programs through the faults")

const (
	pingpong = "ibv_rc_pingpong -d model0 -g 0 -n 1000000000 -c -e"
	perftest = " -d model0 -x 0 -F -s 16384 -t 16 --run_infinitely"
)

// startPair starts a server on b and its client on a, each with or without the library.
func (c *cluster) startPair(command string, protectServer, protectClient bool) (server, client *process) {
	start := func(node *lab.Node, protects bool, words []string) *process {
		if protects {
			return c.nicd(node, slices.Concat([]string{"exec", "--"}, words)...)
		}
		return c.start(node, words...)
	}
	server = start(c.b, protectServer, strings.Fields(command))
	c.await("a listener", []*process{server}, func() bool {
		listeners, _ := c.b.Shell(c.ctx, "ss -Hltn sport = 18515")
		return listeners != ""
	})
	return server, start(c.a, protectClient, strings.Fields(command+" "+c.b.Ports[0].Address.String()))
}

func TestOthersProgramsOutliveFaults(t *testing.T) {
	commands := map[string]string{
		"pingpong with ibv_wr": pingpong + " -N", "write": "ib_write_bw -q 4" + perftest,
		"shared receive queue": "ibv_srq_pingpong -d model0 -g 0 -n 1000000000 -q 4 -c -e",
	}
	if *long {
		commands["pingpong"] = pingpong
		commands["write on many queue pairs"] = "ib_write_bw -q 64" + perftest + " -s 2048 -t 4"
		commands["read"] = "ib_read_bw" + perftest
		commands["send"] = "ib_send_bw" + perftest
	}
	for name, command := range commands {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			server, client := c.startPair(command, true, true)
			c.disturb(server, client)
		})
	}
}

func TestWithoutTheLibraryAFaultIsFatal(t *testing.T) {
	c := newCluster(t)
	server, client := c.startPair(pingpong, false, false)
	c.awaitTraffic([]*process{server, client}, 0)
	c.wantEnd(c.nicd(c.a, "drain", "a/eth0"), false, "ibv_rc_pingpong (process")
	c.setCable(c.a.Ports[0], false)
	c.wantEitherToFail(server, client)
}

// Only an end that is sending can run out of retries.
func (c *cluster) wantEitherToFail(server, client *process) {
	c.t.Helper()
	select {
	case <-server.ended:
		c.wantEnd(server, false, "Failed status retries")
	case <-client.ended:
		c.wantEnd(client, false, "Failed status retries")
	}
}

func (c *cluster) awaitReason(running []*process, port *lab.Port, code string) {
	c.t.Helper()
	c.await(code, running, func() bool {
		r := c.rdma(port)
		return r.Protected == 0 && len(r.Unprotected) == 1 && len(r.Unprotected[0].Reasons) == 1 &&
			r.Unprotected[0].Reasons[0].Code == code
	})
}

func TestWithoutTheLibraryAtTheFarEndItRunsAsBefore(t *testing.T) {
	c := newCluster(t)
	server, client := c.startPair(pingpong, false, true)
	running := []*process{server, client}
	c.awaitTraffic(running, 0)
	c.awaitReason(running, c.a.Ports[0], api.CodeRDMAUnpaired)
	c.wantEnd(c.nicd(c.a, "status"), true, "may not run under nicd exec")
	c.wantEnd(c.nicd(c.a, "drain", "a/eth0"), false, "may not run under nicd exec")
	c.wantEnd(c.nicd(c.a, "drain", "--force", "a/eth0"), true, "moved 1 link")
	c.awaitTraffic(running, 0)
}

func TestWithoutADaemonItRunsAsBefore(t *testing.T) {
	c := newCluster(t)
	c.must(c.a.Stop(), c.b.Stop())
	server, client := c.startPair("ibv_rc_pingpong -d model0 -g 0 -n 100 -c -e", true, true)
	c.wantEnd(server, true, "100 iters")
	c.wantEnd(client, true, "100 iters")
}

func TestOncePairedItMovesWithNoDaemon(t *testing.T) {
	c := newCluster(t)
	server, client := c.startPair("ib_write_bw -q 2"+perftest, true, true)
	running := []*process{server, client}
	c.awaitProtected(running)
	c.a.Kill()
	c.b.Kill()
	c.setCable(c.a.Ports[0], false)
	c.awaitTraffic(running, 1)
	c.setCable(c.a.Ports[0], true)
	c.awaitTraffic(running, 0)
}

func TestADrainRollsBackIfTheProgramDoesNotMove(t *testing.T) {
	c := newCluster(t)
	server, client := c.startPair(pingpong, true, true)
	running := []*process{server, client}
	c.awaitProtected(running)
	c.must(server.Process.Signal(syscall.SIGSTOP))
	c.wantEnd(c.nicd(c.a, "drain", "--timeout", "2s", "a/eth0"), false, "did not move in time")
	c.must(server.Process.Signal(syscall.SIGCONT), c.AwaitHome(c.ctx))
	c.awaitTraffic(running, 0)
}

// The daemon is asked to go just as the queue pairs start to fail back, and their direct messages are dropped.
func TestADaemonLetsMovesEndBeforeItGoes(t *testing.T) {
	for name, goAway := range map[string]func(*cluster){
		"stop": func(c *cluster) {
			c.wantEnd(c.nicd(c.a, "undrain", "a/eth0"), true, "moved 1 link")
			c.must(c.a.Stop())
		},
		"leave": func(c *cluster) { c.wantEnd(c.nicd(c.a, "leave"), true, "") },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			for _, node := range c.Nodes {
				_, err := node.Shell(c.ctx, "ip rule add ipproto udp dport 32768-60999 blackhole")
				c.must(err)
			}
			const command = "ib_write_bw -q 16 -d model0 -x 0 -F -s 4096 -t 4 --run_infinitely"
			server, client := c.startPair(command, true, true)
			running := []*process{server, client}
			c.awaitProtected(running)
			c.wantEnd(c.nicd(c.a, "drain", "a/eth0"), true, "moved 1 link")
			goAway(c)
			c.awaitTraffic(running, 0)
		})
	}
}

func TestADeviceThatMisreportsIsNotUsed(t *testing.T) {
	c := newCluster(t)
	doctor := func() *process {
		return c.nicd(c.a, slices.Concat([]string{"doctor", "--rdma", "--config", c.ConfigPath()}, c.a.Flags)...)
	}
	healthy := doctor()
	<-healthy.ended
	if strings.Count(healthy.output.String(), "/1 passed the self-test") != 2 {
		t.Fatal("want two devices that pass")
	}
	c.control(c.a.Ports[0], lie, 1)
	c.wantEnd(doctor(), false, "model0/1 has not passed the self-test: the PSN")
	server, client := c.startPair(pingpong, true, true)
	running := []*process{server, client}
	c.awaitTraffic(running, 0)
	c.awaitReason(running, c.a.Ports[0], api.CodeRDMASelfTest)
	c.awaitReason(running, c.b.Ports[0], api.CodeRDMAPeer)
}

func TestExecEndsAsTheProgramDoes(t *testing.T) {
	c := newCluster(t)
	// An ignored SIGINT, as in a script's background job, must stay ignored.
	const program = "echo $LD_PRELOAD; kill -INT $$; exit 7"
	p := c.start(c.a, "env", "--ignore-signal=INT", c.Binary, "exec", "sh", "-c", program)
	c.wantEnd(p, false, "libnicd-verbs.so")
	if p.ProcessState.ExitCode() != 7 {
		t.Errorf("got %v", p.ProcessState)
	}
}

func TestTeardownCancellationAndFork(t *testing.T) {
	needPrograms(t)
	const script = `cc -O2 -Werror -o $0/lifecycle test/verbs/testdata/lifecycle.c -libverbs -pthread
NICD_RUN_DIR=$0 LD_LIBRARY_PATH=$0/model LD_PRELOAD=$0/bin/libnicd-verbs.so $0/lifecycle`
	if err := shell(t.Context(), script); err != nil {
		t.Fatal(err)
	}
}

var needThreadSanitizer = builtOnce(`export CFLAGS="-O1 -g -fsanitize=thread"
test/verbs/model/build $0/tsan
hdc/verbs/build $0/tsan
cc $CFLAGS -o $0/tsan/threads test/verbs/testdata/threads.c -libverbs -pthread`)

func TestThreadsUnderTheThreadSanitizer(t *testing.T) {
	needThreadSanitizer(t)
	c := newCluster(t)
	c.model = filepath.Join(scratch, "tsan")
	start := func(node *lab.Node, end string, peer *lab.Node) *process {
		// The sanitizer needs a fixed address space on recent kernels.
		return c.start(node, "setarch", "-R", "env", "TSAN_OPTIONS=halt_on_error=1",
			"LD_PRELOAD="+filepath.Join(c.model, "libnicd-verbs.so"), filepath.Join(c.model, "threads"),
			end, peer.Ports[0].Address.String())
	}
	a, b := start(c.a, "0", c.b), start(c.b, "1", c.a)
	c.disturb(a, b)
	c.must(os.WriteFile(filepath.Join(c.Dir, "stop"), nil, 0o600))
	c.wantEnd(a, true, "done")
	c.wantEnd(b, true, "done")
}
