package test

import (
	"fmt"
	"net"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/nicd/nicd/internal/lab"
)

func TestMetrics(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Nodes: 3, Settings: quickFailback + "[metrics]\nlisten = \"127.0.0.1:9471\"\n"})
	var squatter net.Listener
	c.must(c.a.Do(func() (err error) {
		squatter, err = net.Listen("tcp", "127.0.0.1:9471")
		return err
	}), c.Protect(c.ctx))
	c.awaitLog(c.a, "cannot serve metrics")
	squatter.Close()
	await := func(patterns ...string) (metrics string) {
		t.Helper()
		for _, pattern := range patterns {
			c.await(pattern, func() bool {
				metrics = c.run(c.a, "curl", "--noproxy", "*", "http://127.0.0.1:9471/metrics").stdout
				return regexp.MustCompile("(?m)^nicd_" + pattern + "$").MatchString(metrics)
			})
		}
		return metrics
	}
	const eth0, eth1 = `{address="10.0.0.1",device="eth0",rail="r0"`, `{address="10.1.0.1",device="eth1",rail="r1"`
	await("unprotected_links 0", "paths"+eth0+`,state="alive"} 2`, "probe_delay_seconds_sum"+eth0+`} .*[1-9].*`)

	c.must(c.BlackholeRail(0, lab.BothWays))
	await("unprotected_links 4", "paths"+eth0+`,state="dead"} 2`, "probes_lost_total"+eth0+`} [1-9].*`,
		`moves_total{cause="silent"} 2`, "failover_seconds_count [12]", "failed_over_links 2")
	c.must(c.BlackholeRail(0, lab.Neither), c.AwaitHome(c.ctx))
	c.wantExit(c.a, 0, "moved", "drain", "a/eth0")
	c.must(c.a.Ports[1].Cut())
	metrics := await(`switches_total{result="done"} 1`, "port_up"+eth1+"} 0", "links"+eth0+`,state="on-held-port"} 2`)

	if strings.Contains(metrics, c.b.Ports[0].Address.String()) || strings.Contains(metrics, `"b"`) {
		t.Errorf("a series names a peer:\n%s", metrics)
	}
	rules, err := os.ReadFile("../deploy/prometheus/alerts.yml")
	c.must(err)
	for _, used := range regexp.MustCompile(`nicd_\w+|state="[^"]+"`).FindAllString(string(rules), -1) {
		// TestATakeoverCarriesAHostAndItsPodThroughEachFault checks the series that needs takeovers.
		if !strings.Contains(metrics, used) && used != "nicd_outside_protected" {
			t.Errorf("an alert uses %s, which no series has", used)
		}
	}
	c.shell(c.a, `curl -sf --unix-socket $NICD_RUN_DIR/control.sock -o %s/metrics http://nicd/metrics; `+
		`promtool check metrics <%[1]s/metrics
		cd ../deploy/prometheus; promtool check rules alerts.yml; promtool test rules alerts_test.yml`, c.Dir)
}

func TestStatusOfTheCluster(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Nodes: 4})
	c.wantExit(c.a, 0, "4 nodes: 4 ok\n", "status", "--cluster")
	worst, err := c.a.Client().Worst(c.ctx, 1)
	isTruncated := err == nil && len(worst.Links) == 1 && len(worst.Peers) == 1
	if !isTruncated || !strings.Contains(worst.Summary(), "6 of 6 links") {
		t.Errorf("abridged to %+v, %v", worst, err)
	}

	c.must(c.WriteConfig(strings.Replace(c.Config(), "rank = 3", "rank = 4", 1)), c.b.Process().Signal(syscall.SIGHUP))
	c.awaitLog(c.b, "reloaded as")
	c.Nodes[3].Kill()
	c.must(c.c.Ports[0].Cut())
	want := regexp.MustCompile(`^4 nodes: 1 unreachable, 1 faulty, 2 affected, 2 CONFIGURATIONS\n\nNODE.*\n` +
		`d +UNREACHABLE .*\nc +FAULTY +\S+ +\w{16} +eth0 has no carrier\nb +AFFECTED .* to c: .*\na `)
	c.await(want.String(), func() bool { return want.MatchString(c.run(c.a, static, "status", "--cluster").stdout) })
}

func TestTop(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Nodes: 3})
	c.startTraffic(c.a.Ports[0], c.b.Ports[0])
	once := c.run(c.a, static, "top").stdout
	if !regexp.MustCompile(`DELAY  b c +\neth0 +r0 +up +[\d.]+Mb +[\d.]+Mb .* o o \n`).MatchString(once) {
		t.Errorf("without a terminal:\n%s", once)
	}

	script := fmt.Sprintf("stty cols 80 rows 24; before=$(stty -g); %s top && [ $(stty -g) = $before ]", static)
	top := c.start(c.a, "script", "-qec", script, "/dev/null")
	top.until("4 of 4 links protected")
	c.must(c.b.Ports[0].Cut())
	top.until("\x1b[1;33mB \x1b[0m\x1b[32mo ")
	top.until("moved 1 link to eth1")
	c.a.Kill()
	top.until("STALE: cannot reach the daemon")
	c.must(c.a.StartDaemon())
	top.until("1 on a backup")
	top.send("q")
	if status := top.wait(); status != 0 || !strings.HasSuffix(strings.TrimSpace(top.output.String()), "\x1b[?1049l") {
		t.Errorf("exit status %d, or the terminal is not as it was", status)
	}
}
