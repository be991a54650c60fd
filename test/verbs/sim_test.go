package verbs

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

var (
	seedFactor = flag.Int("seeds", 1, "how many times the usual number of seeds to run")
	firstSeed  = flag.Int("seed", 0, "the first seed")
)

// compile builds with the address and undefined-behaviour sanitizers.
const compile = `flags="-O1 -g -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"
compile="cc -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -pthread $flags -I$PWD/hdc/verbs -I$PWD/test/verbs/model"
model="$0/sim/libibverbs.so.1 -Wl,-rpath,$0/sim,--disable-new-dtags"
`

// The simulation takes the place of worker.c, daemon.c and direct.c.
var needSimulation = builtOnce(compile + `CFLAGS=$flags test/verbs/model/build $0/sim
top=$PWD
cd $0/sim
$compile -c $(ls $top/hdc/verbs/*.c | grep -v -e _main.c -e /worker.c -e /daemon.c -e /direct.c) \
	$top/test/verbs/testdata/{sim,workload,faults,cases*}.c
$compile -o faults $(ls *.o | grep -v cases) $model
$compile -o cases $(ls *.o | grep -v faults.o) $model`)

// scenarios are those of testdata/faults.c, with their usual numbers of seeds.
var scenarios = map[string]int{
	"every-packet": 6, "every-step": 4, "chaos": 200, "unseen": 30, "born-in-a-fault": 30, "liar": 16,
	"late-liar": 10, "hopeless": 6, "no-daemon": 10, "daemons-die": 30,
	"shared-every-packet": 1, "shared-one-stays": 1, "shared-every-step": 1, "shared-chaos": 60, "shared-unseen": 9,
	"shared-born-in-a-fault": 9, "every-step-alone": 1,
}

func runScenario(t *testing.T, program, scenario string) (string, error) {
	seeds := strconv.Itoa(scenarios[scenario] * *seedFactor)
	output, err := exec.CommandContext(t.Context(), program, scenario, strconv.Itoa(*firstSeed), seeds).CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

func TestEveryByteArrivesOnceAndInOrder(t *testing.T) {
	needSimulation(t)
	for scenario := range scenarios {
		t.Run(scenario, func(t *testing.T) {
			output, err := runScenario(t, filepath.Join(scratch, "sim/faults"), scenario)
			if err != nil {
				t.Fatalf("%v\n%s", err, output)
			}
			t.Log(output)
			mayStay := scenario == "liar" || scenario == "no-daemon" || scenario == "hopeless"
			if strings.Contains(output, ", 0 moves") && !mayStay {
				t.Error("nothing moved, so nothing was tested")
			}
		})
	}
}

func TestSingleCases(t *testing.T) {
	needSimulation(t)
	output, err := exec.CommandContext(t.Context(), filepath.Join(scratch, "sim/cases")).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

// A bug replaces some text in a file of the library. A scenario must catch it or, if none is named, the single cases.
type bug struct{ name, file, right, wrong, scenario string }

var bugs = []bug{
	{"a write is sent again whole", "log.c", "r->placed += (cut - r->psn) * log->mtu;", "", "every-packet"},
	{"a read counts as done at the cut", "log.c", "r->done || i <", "is_before(r, cut) || i <", "every-packet"},
	{"a read is repeated after a fenced request", "log.c", "|| i < fence", "|| (i < fence && false)", "every-packet"},
	{"the position is not checked", "log.c", "if (!agrees(", "if (false && !agrees(", "late-liar"},
	{"a remainder keeps its own length", "complete.c", "wc->byte_len = patch->length;", "(void)0;", "every-packet"},
	{"a remainder outruns its patch", "replay.c", "r->placed && qp->c.patch_unacked", "false", "chaos"},
	{"the fence does not wait", "fence.c", "return qp->c.marker_seen[queue];", "return true;", "every-step"},
	{"the old MTU is kept", "move.c", "mtu_bytes(c->active->offer.mtu)", "log->mtu", "every-step"},
	{"local keys are not translated", "keys.c", "list[i].lkey = region->twins[device]->lkey;", "", "every-packet"},
	{"a cached key is reused", "region.c", "!key_is_cached(domain, mr->rkey)", "true", "chaos"},
	{"a stale answer is believed", "keys.c", " || message->acked != qp->c.sent.serial", "", "chaos"},
	{"the self-test is ignored", "selftest.c", "run(&rig, why);", "run(&rig, why) ? PASSED : UNTESTED;", "liar"},
	{"no event is raised", "cq.c", "doorbell_ring(cq);", "", "unseen"},
	{"the CQ is not enlarged", "cq.c", "cq->real->cqe >= needed", "needed", ""},
	{"only the home device is flushed", "lane.c", "twin->unflushed = true;", "", ""},
	{"remote keys are not announced", "post.c", "unseen_note_remote(qp, r);", "", ""},
	{"a flushed receive is lost", "complete.c", "srq_post_again(qp->srq, wc->wr_id)", "true", "shared-one-stays"},
	{"an SRQ's fence does not wait", "fence.c", "uses_srq ? has_settled", "false ? has_settled", "shared-chaos"},
	{"an inbox's slot is reused early", "forward.c", "posted - finished(inbox)", "posted - inbox->arrived", ""},
	{"only the daemons carry messages", "exchange.c", "!c->paired || !peer->udp_port", "true", "daemons-die"},
	{"an atomic is logged like a write", "post.c", "!is_atomic(wr->opcode) && ", "", ""},
}

func TestPlantedBugsAreCaught(t *testing.T) {
	needSimulation(t)
	for _, b := range bugs {
		t.Run(b.name, func(t *testing.T) {
			program := plant(t, b)
			var output string
			if b.scenario != "" {
				output, _ = runScenario(t, program, b.scenario)
			} else {
				raw, _ := exec.CommandContext(t.Context(), program).CombinedOutput()
				output = string(raw)
			}
			if !strings.HasPrefix(output, "FAIL seed") {
				t.Fatalf("no check failed:\n%s", output)
			}
			t.Log(output)
		})
	}
}

func plant(t *testing.T, b bug) (program string) {
	t.Helper()
	source, err := os.ReadFile(filepath.Join("../../hdc/verbs", b.file))
	if err != nil || strings.Count(string(source), b.right) != 1 {
		t.Fatalf("%s must have %q once: %v", b.file, b.right, err)
	}
	program, otherMain := filepath.Join(t.TempDir(), "planted"), "cases"
	if b.scenario == "" {
		otherMain = "faults.o"
	}
	planted := strings.Replace(string(source), b.right, b.wrong, 1)
	if err := os.WriteFile(program+".c", []byte(planted), 0o600); err != nil {
		t.Fatal(err)
	}
	link := fmt.Sprintf(`$compile -w -o %q %[1]q.c $(ls $0/sim/*.o | grep -v -e /%s -e /%s.o) $model`,
		program, otherMain, strings.TrimSuffix(b.file, ".c"))
	if err := shell(t.Context(), compile+link); err != nil {
		t.Fatal(err)
	}
	return program
}
