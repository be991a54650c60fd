package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/linkstate"
)

// Drivers report a port as active some time before its GID is back, and then at any index. No device that runs here
// does so, which is why this has a tree of files for sysfs. The guests' tests have real devices.
func TestAnRDMAPortIsReadyOnlyWithItsGID(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Settings: quickFailback})
	home, sysfs := c.a.Ports[0], filepath.Join(c.Dir, "sys")
	write := func(path, content string) {
		path = filepath.Join(sysfs, strings.Replace(path, "PORT", "class/infiniband/mlx5_0/ports/1", 1))
		c.must(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(sysfs+"/new", []byte(content+"\n"), 0o600), os.Rename(sysfs+"/new", path))
	}
	setGID := func(index int, version, gid string) {
		write(fmt.Sprint("PORT/gid_attrs/types/", index), version)
		write(fmt.Sprint("PORT/gid_attrs/ndevs/", index), "eth0")
		write(fmt.Sprint("PORT/gids/", index), gid)
	}
	const gid = "0000:0000:0000:0000:0000:ffff:0a00:0001"
	index, _, _ := strings.Cut(c.shell(c.a, "ip -o link show eth0"), ":")
	write("class/net/eth0/ifindex", index)
	write("PORT/state", "4: ACTIVE")
	write("PORT/counters/symbol_error", "7")
	setGID(2, "IB/RoCE v1", gid)
	setGID(3, "RoCE v2", gid)
	c.a.Flags = []string{"--sysfs", sysfs}
	c.must(c.Protect(c.ctx))

	channel, traffic := c.attach(c.a, hdc.Options{}), c.startTraffic(home, c.b.Ports[0])
	await := func(want hdc.RDMAPort) {
		t.Helper()
		want.Device, want.Port = "mlx5_0", 1
		c.awaitTable(channel, fmt.Sprintf("%+v", want), func() bool { got, _ := channel.RDMAPort(home.Address.As16()); return got == want })
	}
	await(hdc.RDMAPort{State: linkstate.RDMAReady, GIDIndex: 3})

	write("PORT/state", "1: DOWN")
	setGID(3, "", "")
	await(hdc.RDMAPort{State: linkstate.RDMADown})
	c.awaitRow(channel, 1, hdc.Ready, hdc.BackupPort, hdc.Held)

	write("PORT/state", "4: ACTIVE")
	await(hdc.RDMAPort{State: linkstate.RDMANoGID})
	c.wantVia(home, c.b.Ports[0], "eth1")
	c.wantExit(c.a, 0, "mlx5_0/1 has no RoCE v2 GID", "doctor", "--config", c.ConfigPath(), "--sysfs", sysfs)

	write("PORT/counters/symbol_error", "9")
	setGID(5, "RoCE v2", gid)
	await(hdc.RDMAPort{State: linkstate.RDMAReady, GIDIndex: 5, Errors: 2})
	c.awaitLog(c.a, "eth0: RDMA port mlx5_0/1 is ready, with GID index 5")
	c.awaitRow(channel, 1, hdc.Ready, hdc.DefaultPort, hdc.NoCause)
	c.wantExit(c.a, 0, "symbol_error +2", "status")
	traffic.losesNothing()
}
