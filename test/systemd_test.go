package test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/lab"
)

func TestTheDaemonSpeaksSystemdsProtocol(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	path := filepath.Join(c.Dir, "notify")
	systemd, err := net.ListenPacket("unixgram", path)
	c.must(err)
	defer systemd.Close()
	c.must(systemd.SetReadDeadline(time.Now().Add(patience)))
	expect := func(prefix string) {
		t.Helper()
		for message := make([]byte, 1024); !strings.HasPrefix(string(message), prefix); {
			clear(message)
			if _, _, err := systemd.ReadFrom(message); err != nil {
				t.Fatalf("waiting for %s: %v", prefix, err)
			}
		}
	}

	c.must(c.a.StartDaemon("NOTIFY_SOCKET="+path, "WATCHDOG_USEC=300000"))
	expect("READY=1")
	if rules := c.shell(c.a, "ip rule"); !strings.Contains(rules, "lookup 7499") {
		t.Errorf("ready before the kernel is set up:\n%s", rules)
	}
	expect("WATCHDOG=1")
	c.must(c.b.StartDaemon())
	expect("STATUS=node a: 2 of 2 links protected")
	c.must(c.WriteConfig("broken"), c.a.Process().Signal(syscall.SIGHUP))
	expect("RELOADING=1\nMONOTONIC_USEC=")
	expect("READY=1")
	expect("WATCHDOG=1")
	c.must(c.a.Process().Signal(syscall.SIGTERM))
	expect("STOPPING=1")
}

// The unit does not restart a daemon that exits with 2, the status of a bad configuration.
func TestTheWatchdogsSignalDoesNotPassForABadConfiguration(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	const script = `ulimit -c 0; "$@" & until %s status; do sleep 0.1; done; kill -ABRT $!; wait $!`
	r := c.run(c.a, "sh", "-c", fmt.Sprintf(script, static), "sh",
		static, "run", "--config", c.ConfigPath(), "--state-dir", c.a.StateDir())
	if r.status != 128+int(syscall.SIGABRT) {
		t.Errorf("the daemon ended with status %d", r.status)
	}
}

func TestTheUnitsCapabilitiesSuffice(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Settings: quickFailback})
	unit, err := os.ReadFile("../systemd/nicd.service")
	c.must(err)
	granted := regexp.MustCompile(`(?m)^CapabilityBoundingSet=(.*)$`).FindSubmatch(unit)[1]
	set := "-all" + strings.NewReplacer(" ", "", "cap_", ",+").Replace(strings.ToLower(string(granted)))
	c.Binary = filepath.Join(c.Dir, "confined")
	script := fmt.Appendf(nil, "#!/bin/sh\nexec setpriv --no-new-privs --bounding-set=%s %s \"$@\"\n", set, static)
	c.must(os.WriteFile(c.Binary+".sh", script, 0o600))
	// Another process installs the script, since a process that has written a program may get ETXTBSY from running it.
	c.shell(c.a, "install %[1]s.sh %[1]s", c.Binary)

	c.must(c.Protect(c.ctx))
	streams := c.startTraffic(c.a.Ports[0], c.b.Ports[0])
	c.must(c.a.Ports[0].Cut())
	streams.flows()
	c.a.Kill()
	c.must(c.a.Ports[0].Plug(), c.a.StartDaemon(), c.AwaitHome(c.ctx))
	streams.losesNothing()
	c.wantExit(c.b, 0, "drained", "drain", "a/eth0")
	if count := c.programs(c.a.Ports[0]); count != 2 {
		t.Errorf("%d programs after a restart", count)
	}
	c.wantExit(c.a, 0, "left", "leave", "--force")
	if count := c.programs(c.a.Ports[0]); count != 0 {
		t.Errorf("%d programs after leaving", count)
	}
}
