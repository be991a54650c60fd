//go:build e2e

package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/lab"
)

const (
	conditions = `kubectl get nodes -o jsonpath='{range .items[*]}{.metadata.name}` +
		`{" "}{.status.conditions[?(@.type=="NicdPortFault")].status}` +
		`{" "}{.status.conditions[?(@.type=="NicdUnprotected")].status}{"; "}{end}'`
	allWell = "a False False; b False False; c False False; "
)

// A deployment is the DaemonSet on three nodes, with traffic from a to b on rail 0.
type deployment struct {
	*cluster
	a, b, c *pod
	udp     *lab.UDPStream
	tcp     *lab.TCPStream
}

// The steps share one cluster, since an API server is slow to start.
func TestTheDaemonSet(t *testing.T) {
	d := deploy(t)
	for _, step := range []struct {
		name string
		run  func()
	}{
		{"a node joins under traffic", d.join},
		{"a cut shows as a condition and events", d.cut},
		{"a rolling update loses nothing", d.rollingUpdate},
		{"a pod's token can change only its own node", d.privileges},
		{"lost records and bad settings cost no protection", d.badInput},
		{"an API server that is down costs no protection", d.serverDown},
		{"a node leaves", d.leave},
	} {
		t.Log(step.name)
		step.run()
	}
}

func deploy(t *testing.T) *deployment {
	image := filepath.Join(t.TempDir(), "image")
	if output, err := exec.Command("../build-image", image, runtime.GOARCH).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	d := &deployment{cluster: newCluster(t)}
	manifests, err := filepath.Abs("..")
	d.must(err)
	d.shell(`umoci unpack --image %s:nicd image
		kubectl apply --warnings-as-errors -k %s
		kubectl create secret generic nicd-key --from-file key`, image, manifests)
	d.a = d.newPod(d.Nodes[0])
	d.b = d.newPod(d.Nodes[1])
	d.c = d.newPod(d.Nodes[2])
	d.setSettings("[failback]\nhold_down = '200ms'")

	d.a.start()
	d.b.start()
	d.awaitProtected(d.a, "b")
	d.udp, err = d.StartUDP(d.Nodes[0].Ports[0], d.Nodes[1].Ports[0], lab.UDPOptions{Interval: time.Millisecond})
	d.must(err)
	d.tcp, err = d.StartTCP(d.ctx, d.Nodes[0], d.Nodes[1].Ports[0], time.Millisecond)
	d.must(err)
	d.flows()
	return d
}

func (d *deployment) setSettings(settings string) {
	content := "key_file = '/etc/nicd/key/key'\n" + settings
	d.writeJSON(filepath.Join(d.Dir, "patch.json"), object{"data": object{"nicd.toml": content}})
	d.shell("kubectl patch configmap nicd --patch-file patch.json")
	for _, p := range []*pod{d.a, d.b, d.c} {
		p.syncSettings()
	}
}

func (d *deployment) awaitProtected(p *pod, peers string) {
	d.t.Helper()
	d.await(fmt.Sprintf("%s protected toward %s", p.node.Name, peers), func() bool {
		_, err := p.exec("nicd", "nicd", "wait", "--timeout", "5s", "--peers", peers)
		return err == nil
	})
}

func (d *deployment) awaitStatus(p *pod, words string) {
	d.t.Helper()
	d.await(fmt.Sprintf("%q in the status of %s", words, p.node.Name), func() bool {
		status, _ := p.exec("nicd", "nicd", "status")
		return strings.Contains(status, words)
	})
}

func (d *deployment) flows() (lost int) {
	d.t.Helper()
	_, tcpErr := d.tcp.Report(d.ctx)
	report, err := d.udp.Report(d.ctx)
	d.must(tcpErr, err, report.Err)
	return report.Lost
}

func (d *deployment) losesNothing() {
	d.t.Helper()
	if lost := d.flows(); lost > 0 {
		d.t.Fatalf("lost %d datagrams", lost)
	}
}

func (d *deployment) join() {
	d.c.start()
	d.awaitStatus(d.a, "4 of 4 links protected")
	d.awaitOutput(allWell, conditions)
	d.losesNothing()
	owner := d.shell("kubectl get configmap node-c -o jsonpath='{.metadata.ownerReferences[0].uid}'")
	if uid := d.shell("kubectl get node c -o jsonpath='{.metadata.uid}'"); owner != uid {
		d.t.Errorf("the record's owner is %q, and the node is %q", owner, uid)
	}
	_, err := d.a.exec("nicd", "nicd", "doctor", "--config", "/var/lib/nicd/nicd.toml")
	d.must(err)
	if strings.Contains(d.a.log.String(), "warn") {
		d.t.Errorf("a warning in\n%s", d.a.log.String())
	}
}

func (d *deployment) cut() {
	d.must(d.b.node.Ports[0].Cut())
	d.flows()
	d.awaitOutput("a False True; b True True; c False True; ", conditions)
	d.awaitOutput("eth0 has no carrier", "kubectl describe node b | grep 'Warning *NicdPortFault'")
	if d.b.isReady() || !d.a.isReady() {
		d.t.Error("want b's pod, and no other, not ready")
	}
	d.must(d.b.node.Ports[0].Plug())
	d.awaitOutput(allWell, conditions)
	d.awaitOutput("Normal", "kubectl describe node b | grep 'NicdPortsWork.*nicd-agent'")
	d.awaitOutput("Ready", "kubectl get node b -o jsonpath='{.status.conditions[*].type}'")
}

// rollingUpdate replaces the pods while the traffic depends on its backup.
func (d *deployment) rollingUpdate() {
	_, err := d.a.exec("nicd", "nicd", "drain", "b/eth0")
	d.must(err, d.b.node.Ports[0].Blackhole(lab.BothWays))
	d.flows()
	for _, p := range []*pod{d.a, d.b} {
		p.stop()
		d.losesNothing()
		p.launch()
		d.awaitStatus(p, "ON BACKUP")
		d.losesNothing()
	}
	d.must(d.b.node.Ports[0].Blackhole(lab.Neither))
	d.awaitProtected(d.b, "a,c")
	_, err = d.a.exec("nicd", "nicd", "undrain", "b/eth0")
	d.must(err)
	d.losesNothing()
}

func (d *deployment) privileges() {
	patch := func(node, change string) string {
		return fmt.Sprintf("patch node %s --subresource status -p '%s'", node, change)
	}
	const condition = `{"status": {"conditions": [{"type": %q, "status": "False"}]}}`
	for _, test := range []struct{ command, want string }{
		{patch("a", fmt.Sprintf(condition, "NicdOther")), "patched"},
		{patch("b", fmt.Sprintf(condition, "NicdOther")), "only its own node's"},
		{patch("a", fmt.Sprintf(condition, "Ready")), "only its own conditions"},
		{patch("a", `{"metadata": {"labels": {"x": "y"}}}`), "only its own conditions"},
		{patch("a", `{"status": {"capacity": {"cpu": "9"}}}`), "only its own conditions"},
		{"create configmap node-z", "only its own node's"},
		{"cordon a", "forbidden"},
		{"get secret nicd-key", "forbidden"},
	} {
		output := d.shell("kubectl --token $(cat a/token/token) %s 2>&1 || true", test.command)
		if !strings.Contains(output, test.want) {
			d.t.Errorf("%s: got %q, want %q", test.command, output, test.want)
		}
	}
}

func (d *deployment) badInput() {
	d.shell(`kubectl delete configmap node-a node-b node-c
		kubectl create configmap node-z --from-literal ports=nonsense
		kubectl label configmap node-z app.kubernetes.io/component=nicd-member`)
	d.awaitOutput(`ignoring the record of "z"`, "kubectl describe node a")
	d.awaitOutput("node-b", "kubectl get configmap node-a node-b node-c")
	d.shell("kubectl delete configmap node-z")

	d.setSettings("bogus = 1")
	d.awaitOutput("line 2: bogus: unknown key", "kubectl describe node a")
	d.a.stop()
	d.a.start()
	d.awaitStatus(d.a, "4 of 4 links protected")
	d.setSettings("[failback]\nhold_down = '200ms'")
	d.losesNothing()
	if log := d.b.log.String(); strings.Count(log, "wrote a configuration with 2 nodes") > 1 {
		d.t.Errorf("b dropped a peer:\n%s", log)
	}
}

func (d *deployment) serverDown() {
	d.killServer()
	d.a.stop()
	d.a.start()
	d.awaitStatus(d.a, "4 of 4 links protected")
	d.losesNothing()
	d.must(d.a.node.Ports[0].Blackhole(lab.BothWays))
	d.flows()
	d.startServer()
	d.awaitOutput("a True True; b False True; c False True; ", conditions)
	d.must(d.a.node.Ports[0].Blackhole(lab.Neither))
	d.awaitOutput(allWell, conditions)
	d.flows()
}

func (d *deployment) leave() {
	_, err := d.c.exec("agent", "nicd-agent", "leave")
	d.must(err, d.c.running["nicd"].Wait())
	delete(d.c.running, "nicd")
	if d.c.startContainer(d.c.spec.Containers[0]).Wait() == nil {
		d.t.Error("the daemon ran again after the node had left")
	}
	d.awaitOutput("c Unknown True", conditions)
	d.c.stop()
	left, err := d.c.node.Shell(d.ctx, "ip rule | grep 'proto 74' || true; find "+d.c.dir+"/bpf -name 'nicd*'")
	if err != nil || left != "" {
		d.t.Errorf("nicd left %q behind: %v", left, err)
	}

	// The garbage collector, which does not run here, would delete the record with its Node.
	d.shell("kubectl delete configmap node-c")
	d.awaitStatus(d.a, "2 of 2 links protected")
	d.losesNothing()
}
