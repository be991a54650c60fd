//go:build vm

package vm

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nicd/nicd/test/vm/guest"
)

// An outsider is a runtime on the host, which reaches the daemon in guest a through the ivshmem device alone.
type outsider struct {
	p      *pair
	input  io.Writer
	output *bufio.Scanner
	kill   func()
}

func (p *pair) startOutside(program string, args ...string) outsider {
	p.t.Helper()
	command := exec.CommandContext(p.ctx, filepath.Join(p.Programs, program), args...)
	command.Env = append(os.Environ(), "NICD_HDC_FILE="+p.BAR)
	input, inputErr := command.StdinPipe()
	output, outputErr := command.StdoutPipe()
	command.Stderr = command.Stdout
	p.must(inputErr, outputErr, command.Start())
	kill := func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	}
	p.t.Cleanup(kill)
	return outsider{p, input, bufio.NewScanner(output), kill}
}

func (o outsider) say(line, answer string) {
	o.p.t.Helper()
	_, err := fmt.Fprintln(o.input, line)
	o.p.must(err)
	o.output.Scan()
	o.p.want(o.output.Text(), answer)
}

func (o outsider) until(words string) {
	o.p.t.Helper()
	var seen string
	for !strings.Contains(seen, words) && o.output.Scan() {
		seen += o.output.Text() + "\n"
	}
	o.p.want(seen, words)
}

func TestARuntimeOutsideDrivesADaemonInside(t *testing.T) {
	p := newPair(t)
	p.must(p.Run(p.ctx, `mkdir -p /etc/systemd/system/nicd.service.d
		printf '[Service]\nReadWritePaths=/sys/bus/pci/devices/0000:00:10.0\n' `+
		`>/etc/systemd/system/nicd.service.d/bar.conf
		systemctl daemon-reload`))
	p.must(p.Protect(p.ctx, p.Config(settings+fmt.Sprintf("[[channel]]\nfile = %q\n", guest.BAR), 2)))
	via := func(device string) {
		t.Helper()
		p.want(p.on(p.A, "nicd status | grep -F ' %s ' | tr -s ' ' | cut -d ' ' -f 4", p.B.Address(0)), device)
	}

	p.listen("7", p.homes()...)
	console := p.startOutside("nicd", "hdc", "--rank", "0")
	p.losesNothing(func() {
		console.say("switch 0=backup", "plan-switch success")
		via("port1")
		console.say("wait", "wait-result success")
		console.say("fail", "switch-fail internal")
		via("port0")
		console.say("switch 0=backup", "plan-switch success")
		console.say("wait", "wait-result success")
		console.say("all-switched", "switch-success success")
		console.say("links", "link 1: ready on backup")
		p.want(p.on(p.B, "nicd holds"), "a/port0")
		console.say("switch 0=default", "plan-switch success")
		console.say("wait", "wait-result success")
		console.say("all-switched", "switch-success success")
	})
	console.kill()

	// The same C program is one rank outside, and the other in guest b.
	p.on(p.B, "tour 1 >/run/tour 2>&1 &")
	tour := p.startOutside("tour", "0")
	tour.until("all-switched: result 0\nfollowing")
	p.await(p.B, "cat /run/tour", "following")
	p.must(p.AwaitHome(p.ctx))
	p.on(p.A, "systemctl restart nicd")
	tour.until("stale")
	tour.until("ready on default")
	p.must(p.AwaitHome(p.ctx), p.A.SetCable(p.ctx, 0, false))
	tour.until("ready on backup")
	p.on(p.B, "pkill -x tour")
}
