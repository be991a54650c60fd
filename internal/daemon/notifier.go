package daemon

import (
	"context"
	"os"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/wake"
)

// A notifier keeps systemd informed. Outside systemd it does nothing.
type notifier struct {
	// watchdog ticks when alive is due to be called under the loop's lock. It is nil if systemd's watchdog is off.
	watchdog <-chan time.Time

	heartbeats, changes wake.Signal
}

func newNotifier() *notifier {
	n := &notifier{heartbeats: wake.New(), changes: wake.New()}
	if timeout, err := systemd.SdWatchdogEnabled(false); err == nil && timeout > 0 {
		n.watchdog = time.Tick(timeout / 3)
	}
	return n
}

// notify sends a state to systemd. The error is dropped, since only systemd can act on a missing message.
func notify(state string) { _, _ = systemd.SdNotify(false, state) }

func (*notifier) ready()    { notify(systemd.SdNotifyReady) }
func (*notifier) stopping() { notify(systemd.SdNotifyStopping) }
func (*notifier) reloading() {
	notify(systemd.SdNotifyReloading + "\n" + systemd.SdNotifyMonotonicUsec())
}

// alive and changed do not wait for systemd, so they may be called under the loop's lock.
func (n *notifier) alive()   { n.heartbeats.Send() }
func (n *notifier) changed() { n.changes.Send() }

func (n *notifier) run(ctx context.Context, status func(context.Context) (api.Status, error)) error {
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return nil
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-n.heartbeats:
			notify(systemd.SdNotifyWatchdog)
		case <-n.changes:
			if s, err := status(ctx); err == nil {
				notify("STATUS=" + s.Summary())
			}
		}
	}
}
