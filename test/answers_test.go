package test

import (
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nicd/nicd/internal/lab"
)

func TestWaitDoesNotCountAPausedLink(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	c.wantExit(c.a, 0, "paused", "pause")
	c.wantExit(c.a, 3, "automatic moves are paused", "wait", "--timeout", "2s")
	c.wantExit(c.a, 0, "resumed", "resume")
	c.wantExit(c.a, 0, "2 of 2 links protected", "wait")
}

// A large main table makes the daemon slow to write routes after a reload, so a new peer's backups are proven first.
// The table's 60,000 routes are nearly the most that the daemon reads.
func TestWaitReturnsOnlyOnceTheFallbackRoutesExist(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Nodes: 3, Settings: "[detect]\nsilence = \"5s\"\n"})
	whole := c.Config()
	c.shell(c.a, `for i in $(seq 0 239); do seq -f "route add 100.64.$i.%%g dev eth0" 250; done | ip -batch -`)
	c.must(c.WriteConfig(withoutLastNode(whole)), c.a.StartDaemon(), c.b.StartDaemon())
	c.must(c.a.AwaitProtected(c.ctx), c.WriteConfig(whole), c.c.StartDaemon())
	c.awaitLog(c.c, "started as")

	c.wantExit(c.a, 0, "reloaded as", "reload")
	c.must(c.a.AwaitProtected(c.ctx))
	routes := c.shell(c.a, "ip route show table 7499")
	for _, port := range c.c.Ports {
		if !strings.Contains(routes, port.Address.String()+" via ") {
			t.Errorf("no fallback route to %s in:\n%s", port, routes)
		}
	}
}

func TestIdleClientsDoNotKeepOthersOut(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	for range 600 {
		conn, err := new(net.Dialer).DialContext(c.ctx, "unix", filepath.Join(c.a.RunDir(), "control.sock"))
		c.must(err)
		t.Cleanup(func() { conn.Close() })
	}
	c.wantExit(c.a, 0, "healthy", "health")
}

func TestMistakesAreAnsweredAndLogged(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Settings: "admin_group = \"no-such-group\"\n"})
	c.awaitLog(c.a, `admin_group is "no-such-group", which is not in /etc/group`)
	c.wantExit(c.a, 3, "the timeout of 1ms ran out", "drain", "a/eth0", "--timeout", "1ms")
	c.wantExit(c.a, 2, `add "rank = 7" to a port`, "hdc", "--rank", "7")
	c.awaitLog(c.a, "refused a runtime")

	console := c.console(c.a)
	console.say("hint 1 192.0.2.1", "192.0.2.1 is no port of this node")
	console.send("help")
	console.until("prints the link table")
}

func TestARepeatedSetPortsGetsItsAnswerAgain(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	call := func(node *lab.Node, choice string) *program {
		body := fmt.Sprintf(`{"rank": %d, "command": "set-ports", "number": 5, %s}`, rankOf(node), choice)
		socket := filepath.Join(node.RunDir(), "control.sock")
		return c.start(node, "curl", "-s", "--unix-socket", socket, "-d", body, "http://nicd/v1/commands")
	}
	for _, rank := range []*program{call(c.a, `"backup": [0]`), call(c.b, `"backup": [0]`)} {
		rank.next("switch-success")
	}
	// A new call would wait for the other rank.
	call(c.a, `"backup": [0]`).next("switch-success")
	call(c.a, `"default": [0]`).next("was another request")
	c.must(c.a.Stop())
	if count := strings.Count(c.a.Log(), " is done"); count != 1 {
		t.Errorf("%d switches were made", count)
	}
}
