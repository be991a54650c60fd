package guest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/nicd/nicd/internal/lab"
)

// Rails is how many cables join the two guests. Each ends in a device portN.
const Rails = 3

// BAR is where the first guest finds the memory that it shares with the host.
const BAR = "/sys/bus/pci/devices/0000:00:10.0/resource2"

// A Guest is a running machine.
type Guest struct {
	Name string
	// Number is 1 or 2, and ends each of its addresses.
	Number int

	qemu           *exec.Cmd
	complaints     lab.Buffer
	monitor, agent *monitor
}

// Address is the guest's IPv4 address on a rail.
func (g *Guest) Address(rail int) string { return fmt.Sprintf("10.%d.0.%d", rail, g.Number) }

// Address6 is the guest's IPv6 address on a rail.
func (g *Guest) Address6(rail int) string { return fmt.Sprintf("fd00:1%d::%d", rail, g.Number) }

func (g *Guest) mac(rail int) string { return fmt.Sprintf("52:54:00:00:%02d:%02d", rail, g.Number) }

// quickKernel spares the emulator work, most of all the clearing of memory.
const quickKernel = "mitigations=off tsc=reliable init_on_alloc=0 transparent_hugepage=never " +
	"norandmaps audit=0 apparmor=0 nowatchdog"

// noPreemption avoids a loss in upgrades. The kernel drops the packet of a sender that is preempted inside send while
// its route is freed, as the first release's routes are. An emulated send is slow enough for that.
const noPreemption = " preempt=none"

// hardware returns QEMU's arguments. port0 and port2 are on one NUMA node, and port1 is on the other. Nothing joins a
// guest to the host's network.
func (g *Guest) hardware(image string) []string {
	var flags strings.Builder
	flags.WriteString(`-accel tcg -smp 2,sockets=2 -m 2G -nodefaults -no-reboot -display none -serial file:NAME.console
		-object memory-backend-ram,id=near,size=1G -numa node,cpus=0,memdev=near
		-object memory-backend-ram,id=far,size=1G -numa node,cpus=1,memdev=far
		-device pxb,id=pxb0,bus=pci.0,bus_nr=32,numa_node=0 -device pxb,id=pxb1,bus=pci.0,bus_nr=64,numa_node=1
		-qmp unix:NAME.monitor,server=on,wait=off -chardev socket,id=agent,path=NAME.agent,server=on,wait=off
		-device virtio-serial,bus=pci.0 -device virtserialport,chardev=agent,name=org.qemu.guest_agent.0
		-fsdev local,id=share,path=share,security_model=none,readonly=on
		-device virtio-9p-pci,bus=pci.0,fsdev=share,mount_tag=share
		-object memory-backend-file,id=bar,share=on,mem-path=NAME.bar,size=1M
		-device ivshmem-plain,memdev=bar,bus=pci.0,addr=0x10
		-device virtio-blk-pci,bus=pci.0,drive=disk`)
	for rail := range Rails {
		fmt.Fprintf(&flags, `
			-netdev dgram,id=cable%[1]d,local.type=unix,local.path=cable%[1]d.%[2]d,`+
			`remote.type=unix,remote.path=cable%[1]d.%[3]d
			-device virtio-net-pci,id=port%[1]d,netdev=cable%[1]d,mac=%[4]s,bus=pxb%[5]d,addr=%[6]d,romfile=
			-chardev null,id=void%[1]d
			-object filter-redirector,id=hole%[1]d,netdev=cable%[1]d,outdev=void%[1]d,status=off`,
			rail, g.Number, 3-g.Number, g.mac(rail), rail%2, rail+1)
	}
	return append(strings.Fields(strings.ReplaceAll(flags.String(), "NAME", g.Name)),
		"-kernel", filepath.Join(image, "kernel"), "-initrd", filepath.Join(image, "initrd"),
		"-drive", "id=disk,if=none,format=raw,snapshot=on,file="+filepath.Join(image, "disk"),
		"-append", quickKernel+noPreemption+" console=ttyS0 quiet rw net.ifnames=0 "+
			"systemd.unit=multi-user.target systemd.mask=getty.target systemd.hostname="+g.Name)
}

func (g *Guest) start(image, dir string) error {
	g.qemu = exec.Command("qemu-system-x86_64", g.hardware(image)...)
	g.qemu.Dir = dir
	g.qemu.Stderr = &g.complaints
	g.qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return g.qemu.Start()
}

// connect returns once the guest has booted.
func (g *Guest) connect(ctx context.Context, dir string) (err error) {
	base := filepath.Join(dir, g.Name)
	if g.monitor, err = dialMonitor(ctx, base+".monitor"); err == nil {
		g.agent, err = dialMonitor(ctx, base+".agent")
	}
	if err == nil {
		err = errors.Join(
			g.monitor.call(ctx, "qmp_capabilities", arguments{}, nil),
			g.agent.call(ctx, "guest-ping", arguments{}, nil),
		)
	}
	if err != nil {
		console, _ := os.ReadFile(base + ".console")
		return fmt.Errorf("boot %s: %w\n%s%s", g.Name, err, &g.complaints, console)
	}
	return nil
}

func (g *Guest) stop() {
	if g.qemu != nil && g.qemu.Process != nil {
		_ = g.qemu.Process.Kill()
		_ = g.qemu.Wait() // reports only the kill
	}
	for _, m := range []*monitor{g.monitor, g.agent} {
		if m != nil {
			m.conn.Close()
		}
	}
}

// Run runs a shell script, and returns all its output. The script stops at the first command that fails.
func (g *Guest) Run(ctx context.Context, format string, args ...any) (string, error) {
	script := fmt.Sprintf(format, args...)
	var process struct{ PID int }
	shell := arguments{"path": "/bin/sh", "arg": []string{"-ec", "exec 2>&1\n" + script}, "capture-output": true}
	err := g.agent.call(ctx, "guest-exec", shell, &process)
	for pause := 20 * time.Millisecond; err == nil; pause = min(2*pause, 400*time.Millisecond) {
		var status struct {
			Exited           bool
			ExitCode, Signal int
			Output           []byte `json:"out-data"`
		}
		time.Sleep(pause)
		err = g.agent.call(ctx, "guest-exec-status", arguments{"pid": process.PID}, &status)
		if !status.Exited {
			continue
		}
		if status.ExitCode != 0 || status.Signal != 0 {
			err = fmt.Errorf("on %s: %s: exit status %d\n%s", g.Name, script, status.ExitCode, status.Output)
		}
		return string(status.Output), err
	}
	return "", fmt.Errorf("on %s: %s: %w", g.Name, script, err)
}

// SetCable pulls or plugs the guest's end of a rail. The other guest keeps its carrier.
func (g *Guest) SetCable(ctx context.Context, rail int, plugged bool) error {
	return g.monitor.call(ctx, "set_link", arguments{"name": fmt.Sprint("port", rail), "up": plugged}, nil)
}

// SetSilent has a rail drop every frame, both ways, while both ends keep their carrier.
func (g *Guest) SetSilent(ctx context.Context, rail int, silent bool) error {
	status := map[bool]string{true: "on", false: "off"}[silent]
	setting := arguments{"path": fmt.Sprint("/objects/hole", rail), "property": "status", "value": status}
	return g.monitor.call(ctx, "qom-set", setting, nil)
}
