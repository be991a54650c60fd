package test

import (
	"bufio"
	"encoding/json"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

func TestAPortFailureIsOneEntry(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Nodes: 4, Settings: quickFailback})
	c.awaitLog(c.a, "no link is unprotected")
	// A slow peer's hello may be logged later than that, but with the time at which it came.
	time.Sleep(time.Millisecond)
	cutAt := time.Now().Format("2006-01-02 15:04:05.000")
	c.must(c.a.Ports[0].Cut())
	c.awaitLog(c.a, "has no carrier")
	c.awaitLog(c.b, "a/eth0 has no carrier (told by the peer): moved 1 link to eth1")
	c.must(c.a.Stop())

	entries := slices.Collect(strings.Lines(c.a.Log()))
	since := strings.Join(slices.DeleteFunc(entries, func(entry string) bool { return entry < cutAt }), "")
	want := regexp.MustCompile(`^\S+ \S+ warning eth0 has no carrier \(seen by netlink\): ` +
		`moved 3 links to eth1 in [\d.]+ ms; 6 links now unprotected\n.* stopped.*\n$`)
	if !want.MatchString(since) {
		t.Errorf("the failure was logged as:\n%s", since)
	}
}

func TestStatusAndWatch(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	watch := exec.Command(static, "watch", "--json", "--run-dir", c.a.RunDir())
	pipe, err := watch.StdoutPipe()
	c.must(err, c.StartUntilClose(c.a.Namespace, watch))
	lines := bufio.NewScanner(pipe)
	next := func(kind api.EventType) (event api.Event) {
		t.Helper()
		for event.Type != kind && lines.Scan() {
			event = api.Event{}
			c.must(json.Unmarshal(lines.Bytes(), &event))
		}
		return event
	}
	if snapshot := next(api.EventSnapshot); snapshot.Status == nil || len(snapshot.Status.Links) != 2 {
		t.Fatalf("the stream began with %+v", snapshot)
	}

	c.must(c.a.Ports[0].Cut())
	failure := next(api.EventFailure)
	movedToEth1 := len(failure.Moves) == 1 && failure.Moves[0].To == "eth1"
	if failure.Port != "eth0" || failure.Code != "no-carrier" || !movedToEth1 || failure.TookMS <= 0 {
		t.Errorf("the failure came as %+v", failure)
	}

	table := c.run(c.a, static, "status").stdout
	row := regexp.MustCompile(`(?m)^b +10.0.0.1 +10.0.0.2 +eth1 +- +ON BACKUP +\d+s +eth0 has no carrier$`)
	if !row.MatchString(table) {
		t.Errorf("status shows:\n%s", table)
	}
	// Scripts rely on these names, so they are spelled out here and not taken from package api.
	object := c.run(c.a, static, "status", "--json").stdout
	for _, field := range []string{
		`"node":"a"`, `"protected":false`, `"moves":1`, `"device":"eth0"`, `"state":"down"`, `"held":false`,
		`"peer":"b"`, `"local":"10.0.0.1"`, `"remote":"10.0.0.2"`, `"via":"eth1"`, `"on_backup":true`,
		`"code":"no-carrier","reason":"eth0 has no carrier","since":"`,
	} {
		if !strings.Contains(object, field) {
			t.Errorf("status --json lacks %s:\n%s", field, object)
		}
	}
}

func TestTheLogIsInOrder(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	c.must(c.a.Ports[0].Cut())
	c.awaitVia(c.a.Ports[0], c.b.Ports[0], "eth1")
	c.wantExit(c.a, 0, "nothing changed", "reload")
	c.awaitLog(c.a, "has no carrier")
	c.awaitLog(c.a, "nothing changed")
	log := c.a.Log()
	const stamp = len(time.DateTime + ".000")
	byTime := func(a, b string) int { return strings.Compare(a[:stamp], b[:stamp]) }
	if !slices.IsSortedFunc(slices.Collect(strings.Lines(log)), byTime) ||
		strings.Index(log, "has no carrier") > strings.Index(log, "nothing changed") {
		t.Error("the entries are out of order")
	}
}
