package logging

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/coreos/go-systemd/v22/journal"
	"github.com/google/go-cmp/cmp"
	"github.com/sirupsen/logrus"

	"github.com/nicd/nicd/internal/api"
)

var failure = api.Event{
	Time: time.Date(2000, 1, 2, 3, 4, 5, 6e6, time.UTC), Type: api.EventFailure, Message: "eth0\x1b[2J\nfailed",
	Port: "eth0", Peers: []string{"b", "c"}, Code: "no-carrier", SeenBy: api.SeenByNetlink,
	Moves: make([]api.Move, 2), TookMS: 0.25,
}

func TestJournalFields(t *testing.T) {
	var got map[string]string
	send := func(message string, priority journal.Priority, fields map[string]string) error {
		got = fields
		got["MESSAGE"], got["PRIORITY"] = message, string(rune('0'+priority))
		return nil
	}
	logger, flush := newQueued(journalWriter(send, nil))
	logger.Event(failure)
	flush()
	want := map[string]string{
		"MESSAGE": "eth0\ufffd[2J\ufffdfailed", "PRIORITY": "4", "SYSLOG_IDENTIFIER": "nicd",
		"NICD_EVENT": "failure", "NICD_PORT": "eth0", "NICD_PEERS": "b,c", "NICD_CODE": "no-carrier",
		"NICD_SEEN_BY": "netlink", "NICD_MOVED": "2", "NICD_TOOK_MS": "0.250",
		"MESSAGE_ID": "2cb95a13eb0d9537eaa93a2d24f16037",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestAnEntryThatTheJournalRefusesBecomesALine(t *testing.T) {
	var out strings.Builder
	refuse := func(string, journal.Priority, map[string]string) error { return errors.ErrUnsupported }
	logger, flush := newQueued(journalWriter(refuse, lineWriter(&out)))
	logger.Event(failure)
	flush()
	if want := "2000-01-02 03:04:05.006 warning eth0\ufffd[2J\ufffdfailed\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func TestAStalledWriterBlocksNobodyAndReportsItsDrops(t *testing.T) {
	writing, resume, last := make(chan bool, 2*queueLength), make(chan bool), make(chan string, 2*queueLength)
	logger, flush := newQueued(func(entry *logrus.Entry) {
		writing <- true
		<-resume
		last <- entry.Message
	})
	defer flush()
	logger.Info("first")
	<-writing
	for range queueLength + 7 {
		logger.Info("more")
	}
	close(resume)
	for range queueLength + 1 {
		<-last
	}
	if got := <-last; !strings.Contains(got, "dropped 7 entries") {
		t.Errorf("the log ends with %q", got)
	}
}

func TestTheCatalogExplainsEveryEvent(t *testing.T) {
	source, sourceErr := os.ReadFile("../../api/event.go")
	catalog, err := os.ReadFile("../../../systemd/nicd.catalog")
	if err := errors.Join(sourceErr, err); err != nil {
		t.Fatal(err)
	}
	events := regexp.MustCompile(`EventType = "(.*)"`).FindAllStringSubmatch(string(source), -1)
	for _, event := range events[2:] { // the first two are never logged
		entry := fmt.Sprintf("# %s\n-- %s\n", event[1], messageID(event[1]))
		if !strings.Contains(string(catalog), entry) {
			t.Errorf("the catalog lacks:\n%s", entry)
		}
	}
}
