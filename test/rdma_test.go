package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/linkstate"
)

// A fakeRDMA is a tree of files for sysfs, which gives a's eth0 an RDMA port. The guests' tests have real devices.
type fakeRDMA struct {
	c     *cluster
	sysfs string
}

const homeGID = "0000:0000:0000:0000:0000:ffff:0a00:0001"

func (c *cluster) newFakeRDMA() fakeRDMA {
	f := fakeRDMA{c, filepath.Join(c.Dir, "sys")}
	index, _, _ := strings.Cut(c.shell(c.a, "ip -o link show eth0"), ":")
	f.write("class/net/eth0/ifindex", index)
	f.write("PORT/state", "4: ACTIVE")
	c.a.Flags = []string{"--sysfs", f.sysfs}
	return f
}

func (f fakeRDMA) write(path, content string) {
	path = filepath.Join(f.sysfs, strings.Replace(path, "PORT", "class/infiniband/mlx5_0/ports/1", 1))
	draft := filepath.Join(f.sysfs, "new")
	f.c.must(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(draft, []byte(content+"\n"), 0o600))
	f.c.must(os.Rename(draft, path))
}

func (f fakeRDMA) setGID(index int, version, gid string) {
	f.write(fmt.Sprint("PORT/gid_attrs/types/", index), version)
	f.write(fmt.Sprint("PORT/gid_attrs/ndevs/", index), "eth0")
	f.write(fmt.Sprint("PORT/gids/", index), gid)
}

func TestQueuePairsAreNeverSentToAPortWithoutRDMA(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Settings: quickFailback})
	c.newFakeRDMA().setGID(3, "RoCE v2", homeGID)
	c.must(c.Protect(c.ctx))
	from, to := c.a.Ports[0], c.b.Ports[0]
	if link := c.awaitCode(from, to, api.CodeNoRDMABackup); !link.Protected {
		t.Errorf("with only TCP and UDP, the link is %+v", link)
	}

	channel := c.attach(c.a, hdc.Options{})
	traffic := c.startTraffic(from, to)
	channel.SetActive(1, true)
	c.awaitTable(channel, "no standby", func() bool {
		link, _ := channel.Link(1)
		return link.State == hdc.Ready && link.Standby == hdc.Path{}
	})
	c.awaitOutput(c.a, 0, "no backup for its runtime: eth1 to b/eth1 has no RDMA", "status")
	c.wantExit(c.b, 1, "a/eth1 to b/eth1 has no RDMA", "drain", "b/eth0")

	c.must(from.Cut())
	c.awaitVia(from, to, "eth1")
	traffic.flows()
	c.awaitRow(channel, 1, hdc.Stop, hdc.DefaultPort, hdc.LocalPortDown)
	c.must(from.Plug())
	c.awaitRow(channel, 1, hdc.Ready, hdc.DefaultPort, hdc.NoCause)
}

// Drivers report a port as active some time before its GID is back, and then at any index.
func TestAnRDMAPortIsReadyOnlyWithItsGID(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Settings: quickFailback})
	home := c.a.Ports[0]
	fake := c.newFakeRDMA()
	fake.write("PORT/counters/symbol_error", "7")
	fake.setGID(2, "IB/RoCE v1", homeGID)
	fake.setGID(3, "RoCE v2", homeGID)
	c.must(c.Protect(c.ctx))

	channel := c.attach(c.a, hdc.Options{})
	traffic := c.startTraffic(home, c.b.Ports[0])
	await := func(want hdc.RDMAPort) {
		t.Helper()
		want.Device, want.Port = "mlx5_0", 1
		c.awaitTable(channel, fmt.Sprintf("%+v", want), func() bool {
			got, _ := channel.RDMAPort(home.Address.As16())
			return got == want
		})
	}
	await(hdc.RDMAPort{State: linkstate.RDMAReady, GIDIndex: 3})

	fake.write("PORT/state", "1: DOWN")
	fake.setGID(3, "", "")
	await(hdc.RDMAPort{State: linkstate.RDMADown})
	c.awaitRow(channel, 1, hdc.Ready, hdc.BackupPort, hdc.Held)

	fake.write("PORT/state", "4: ACTIVE")
	await(hdc.RDMAPort{State: linkstate.RDMANoGID})
	c.wantVia(home, c.b.Ports[0], "eth1")
	c.wantExit(c.a, 0, "mlx5_0/1 has no RoCE v2 GID", "doctor", "--config", c.ConfigPath(), "--sysfs", fake.sysfs)

	fake.write("PORT/counters/symbol_error", "9")
	fake.setGID(5, "RoCE v2", homeGID)
	await(hdc.RDMAPort{State: linkstate.RDMAReady, GIDIndex: 5, Errors: 2})
	c.awaitLog(c.a, "eth0: RDMA port mlx5_0/1 is ready, with GID index 5")
	c.awaitRow(channel, 1, hdc.Ready, hdc.DefaultPort, hdc.NoCause)
	c.wantExit(c.a, 0, "symbol_error +2", "status")
	traffic.losesNothing()
}
