package logging

import (
	"fmt"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/nicd/nicd/internal/api"
)

// Event writes an event as one entry.
func (l *Logger) Event(event api.Event) {
	fields := logrus.Fields{"event": event.Type}
	for name, value := range map[string]string{
		"port":    event.Port,
		"peers":   strings.Join(event.Peers, ","),
		"code":    event.Code,
		"seen_by": event.SeenBy,
		"blame":   event.Blame,
	} {
		if value != "" {
			fields[name] = value
		}
	}
	if len(event.Moves) > 0 {
		fields["moved"] = len(event.Moves)
	}
	if event.RDMA != nil {
		fields["rdma"] = event.RDMA.Name()
		if event.RDMA.GIDIndex != nil {
			fields["gid_index"] = *event.RDMA.GIDIndex
		}
	}
	if event.TookMS > 0 {
		fields["took_ms"] = fmt.Sprintf("%.3f", event.TookMS)
	}
	l.WithTime(event.Time).WithFields(fields).Log(level(event.Type), event.Message)
}

func level(kind api.EventType) logrus.Level {
	switch kind {
	case api.EventNoPath, api.EventKernelError, api.EventReloadFailed, api.EventSplit, api.EventDiskError,
		api.EventStuckQueue:
		return logrus.ErrorLevel
	case api.EventFailure, api.EventUnprotected, api.EventKeyMismatch, api.EventStalled, api.EventRepaired,
		api.EventHoldYielded, api.EventRefused, api.EventInDoubt, api.EventEtcdDown, api.EventMemberRefused,
		api.EventMetricsError, api.EventChannelError, api.EventRDMADown, api.EventRDMAErrors, api.EventWarned,
		api.EventEvicted:
		return logrus.WarnLevel
	default:
		return logrus.InfoLevel
	}
}
