package main

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// runCommand runs the command without the race detector, since each world has a single goroutine.
func runCommand(t *testing.T, buildFlags ...string) (string, error) {
	t.Helper()
	args := slices.Concat([]string{"run"}, buildFlags, []string{".", "-schedules", "10000"})
	output, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput()
	return string(output), err
}

func TestNoScheduleSplitsASwitch(t *testing.T) {
	if testing.Short() {
		t.Skip("plays 10,000 schedules")
	}
	output, err := runCommand(t)
	if err != nil {
		t.Fatal(output)
	}
	wanted := []string{
		"crash before a write", "crash after a write", "crash before asking etcd", "crash before taking etcd's answer",
		"a caller heard busy", "a caller heard disk", "a caller heard ok",
		"link fault in mid-switch", "logged hold-yielded", "set-ports gave switch-success",
		"a voter's abort with commit", "a voter's abort with abort",
		"a leader's commit with abort", "a leader's abort with commit", "etcd has lost a record",
		"an emergency stop while etcd is down", "a node has caught up on a pause",
	}
	for _, step := range []string{"call", "check", "prepare", "settle", "ask", "inquire"} {
		for _, moment := range []string{"sending ", "taking ", "sending the answer to ", "taking the answer to "} {
			wanted = append(wanted, "crash before "+moment+step)
		}
	}
	for _, what := range wanted {
		if !strings.Contains(output, what+"\n") {
			t.Errorf("no schedule came to this: %s", what)
		}
	}
}

func TestASeedDecidesEverything(t *testing.T) {
	for seed := range uint64(10) {
		first, second := play(seed, true), play(seed, true)
		if first.transcript.String() != second.transcript.String() {
			t.Errorf("seed %d has two transcripts", seed)
		}
	}
}

// plantedBugs each replace the first occurrence of sound in a file with broken. Keep them in step with the source.
var plantedBugs = []struct{ name, file, sound, broken, caught string }{
	{
		"a commit is told before it is stored", "commands/commit/decide.go",
		"n.saveForSure(announce)", "announce()", "split",
	},
	{
		"a vote is given before it is stored", "commands/commit/participant.go",
		"n.trySave(p.changesHolds, deadline, func(err error) {",
		"func(then func(error)) { then(nil) }(func(err error) {", "forgotten",
	},
	{
		"a voter in doubt aborts by itself", "commands/commit/participant.go",
		"case !p.hasVoted():", "case true:", "split",
	},
	{
		"a voter does not obey etcd", "commands/commit/store.go",
		"n.decide(rec, ignoreAnnounced)", "n.settle(rec.ID, Abort, nil, func(Answer) {})", "split",
	},
	{
		"a leader does not obey etcd", "commands/commit/store.go",
		"rec.Decision, rec.Refusal = Decision(standing.Verdict), standing.Refusal", "", "split",
	},
	{"a leader that restarts does not ask etcd", "commands/commit/node.go", `rec.StoreID != ""`, "false", "split"},
	{
		"a voter takes a lost record for an abort", "commands/commit/store.go",
		`p.storeID = ""`, "n.settle(rec.ID, Abort, nil, func(Answer) {})", "split",
	},
	{
		"a leader takes a lost record for an abort", "commands/commit/store.go",
		"cmp.Or(n.records.outcome(rec.ID), r.knownDecision())", "Abort", "split",
	},
	{"a commit leaves no hold", "commands/switchover/run.go", "m.records.Set = m.kept(r.changeSet)", "", "forgotten"},
	{
		"a rollback leaves the hold", "commands/switchover/run.go",
		"r.setProvisional(false)\n\tisRestored", "isRestored", "no convergence",
	},
	{"a node does not catch up on a pause", "commands/switchover/manager.go", "m.catchUpOnPauses()", "", "split"},
	{
		"a hold never yields", "internal/failover/link.go",
		"&& test(p) {", "&& test(p) && l.level(p) == free {", "outage",
	},
}

// Each bug is planted in a copy of the real source, which the compiler takes in the original's place.
func TestPlantedBugsAreCaught(t *testing.T) {
	if testing.Short() {
		t.Skip("builds and runs the command once for each bug")
	}
	for _, bug := range plantedBugs {
		t.Run(bug.name, func(t *testing.T) {
			original, _ := filepath.Abs("../../" + bug.file)
			source, err := os.ReadFile(original)
			if err != nil || !strings.Contains(string(source), bug.sound) {
				t.Fatalf("%s no longer has %q: %v", bug.file, bug.sound, err)
			}
			planted, overlay := filepath.Join(t.TempDir(), "planted.go"), filepath.Join(t.TempDir(), "overlay.json")
			replacement, _ := json.Marshal(map[string]any{"Replace": map[string]string{original: planted}})
			broken := strings.Replace(string(source), bug.sound, bug.broken, 1)
			err = errors.Join(os.WriteFile(planted, []byte(broken), 0o600), os.WriteFile(overlay, replacement, 0o600))
			if err != nil {
				t.Fatal(err)
			}
			output, _ := runCommand(t, "-overlay", overlay)
			if !strings.Contains(output, " fails: "+bug.caught) || !strings.Contains(output, "a starts\n") {
				t.Errorf("want a transcript and %q, got:\n%s", bug.caught, output[max(len(output)-1000, 0):])
			}
		})
	}
}
