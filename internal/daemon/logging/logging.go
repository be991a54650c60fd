// Package logging sets up logrus: native journal entries under systemd and readable lines
// elsewhere. Logging never blocks, so a stalled journal or terminal cannot delay a failover.
package logging

import (
	"crypto/sha256"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/journal"
	"github.com/sirupsen/logrus"

	"github.com/nicd/nicd/internal/support/text"
)

const (
	queueLength  = 1024
	flushTimeout = 2 * time.Second
)

// A Logger is a logrus logger that writes through a queue.
type Logger struct {
	*logrus.Logger
	queue *queue
}

// Dropped counts the entries that found the queue full.
func (l *Logger) Dropped() int64 { return l.queue.dropped.Load() }

// New returns the daemon's logger, and a function that writes out the queue and ends the logger.
func New(stderr io.Writer) (*Logger, func()) {
	write := lineWriter(stderr)
	if native, _ := journal.StderrIsJournalStream(); native {
		write = journalWriter(journal.Send, write)
	}
	return newQueued(write)
}

func newQueued(write func(*logrus.Entry)) (*Logger, func()) {
	q := &queue{entries: make(chan *logrus.Entry, queueLength)}
	logger := logrus.New()
	logger.SetOutput(io.Discard)
	logger.SetFormatter(noFormat{})
	logger.AddHook(q)

	drained := make(chan struct{})
	go func() {
		defer close(drained)
		q.drain(write)
	}()
	return &Logger{logger, q}, func() {
		close(q.entries)
		select {
		case <-drained:
		case <-time.After(flushTimeout):
		}
	}
}

// queue is a logrus hook that hands entries to one writer, and counts the entries that it has to drop.
type queue struct {
	entries chan *logrus.Entry
	dropped atomic.Int64
}

func (*queue) Levels() []logrus.Level { return logrus.AllLevels }

func (q *queue) Fire(entry *logrus.Entry) error {
	kept := entry.Dup()
	kept.Level = entry.Level
	kept.Message = text.Printable(entry.Message)
	select {
	case q.entries <- kept:
	default:
		q.dropped.Add(1)
	}
	return nil
}

func (q *queue) drain(write func(*logrus.Entry)) {
	var reported int64
	for entry := range q.entries {
		write(entry)
		if len(q.entries) > 0 {
			continue
		}
		if dropped := q.dropped.Load() - reported; dropped > 0 {
			reported += dropped
			message := fmt.Sprintf("the log was too slow: dropped %d entries", dropped)
			write(&logrus.Entry{Time: time.Now(), Level: logrus.WarnLevel, Message: message})
		}
	}
}

type noFormat struct{}

func (noFormat) Format(*logrus.Entry) ([]byte, error) { return nil, nil }

// lineWriter writes an entry without its fields. Every message stands alone, since journalctl hides the fields too.
func lineWriter(out io.Writer) func(*logrus.Entry) {
	return func(entry *logrus.Entry) {
		fmt.Fprintf(out, "%s %-7s %s\n", entry.Time.Format("2006-01-02 15:04:05.000"), entry.Level, entry.Message)
	}
}

var priorities = map[logrus.Level]journal.Priority{
	logrus.PanicLevel: journal.PriCrit,
	logrus.FatalLevel: journal.PriCrit,
	logrus.ErrorLevel: journal.PriErr,
	logrus.WarnLevel:  journal.PriWarning,
	logrus.InfoLevel:  journal.PriInfo,
	logrus.DebugLevel: journal.PriDebug,
	logrus.TraceLevel: journal.PriDebug,
}

func journalWriter(
	send func(string, journal.Priority, map[string]string) error, fallback func(*logrus.Entry),
) func(*logrus.Entry) {
	return func(entry *logrus.Entry) {
		fields := map[string]string{"SYSLOG_IDENTIFIER": "nicd"}
		for name, value := range entry.Data {
			fields["NICD_"+strings.ToUpper(name)] = text.Printable(fmt.Sprint(value))
		}
		if event, ok := fields["NICD_EVENT"]; ok {
			fields["MESSAGE_ID"] = messageID(event)
		}
		if send(entry.Message, priorities[entry.Level], fields) != nil {
			fallback(entry)
		}
	}
}

// messageID is what journalctl -x looks up in systemd/nicd.catalog.
func messageID(event string) string {
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte("nicd event "+event)))
}
