package test

import (
	"encoding/binary"
	"math/rand/v2"
	"net"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/lab"
)

func pathOf(local, remote *lab.Port) hdc.Path {
	return hdc.Path{Local: local.Address.As16(), Remote: remote.Address.As16()}
}

func TestTheLinkTableFollowsFaults(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newProtectedCluster(t, lab.Spec{IPv6: ipv6, Settings: quickFailback})
		near, far := c.attach(c.a, hdc.Options{}), c.attach(c.b, hdc.Options{})
		home, backup := pathOf(c.a.Ports[0], c.b.Ports[0]), pathOf(c.a.Ports[1], c.b.Ports[1])
		healthy := hdc.Link{Port: hdc.DefaultPort, State: hdc.Ready, Current: home, Standby: backup}
		if link, _ := near.Link(1); link != healthy {
			t.Errorf("before any fault: %+v", link)
		}
		if _, result := near.Link(2); result != commands.Para {
			t.Errorf("a rank outside the group gave %v", result)
		}

		c.must(c.a.Ports[0].Cut())
		ours := c.awaitRow(near, 1, hdc.Ready, hdc.BackupPort, hdc.LocalPortDown)
		theirs := c.awaitRow(far, 0, hdc.Ready, hdc.BackupPort, hdc.PeerPortDown)
		if ours.Current != backup || ours.Generation == 0 || ours.Generation != theirs.Generation {
			t.Errorf("after the cut: %+v and %+v", ours, theirs)
		}
		c.must(c.a.Ports[0].Plug())
		c.awaitRow(near, 1, hdc.Ready, hdc.DefaultPort, hdc.NoCause)

		// A switch resumes a stopped transport on the target port.
		c.must(c.AwaitHome(c.ctx))
		c.wantExit(c.b, 0, "paused", "pause")
		c.must(c.a.Ports[0].SetDown())
		c.awaitRow(near, 1, hdc.Stop, hdc.DefaultPort, hdc.LocalPortDown)
		c.together([]*hdc.Channel{near, far}, rank0ToBackup, "switch-success")
		c.awaitRow(near, 1, hdc.Ready, hdc.BackupPort, hdc.LocalPortDown)
	})
}

func TestLinkFlagsMakeNicdProbeFast(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	channel := c.attach(c.a, hdc.Options{})
	// Both rails get the same routine packets, so only the link flags can make a difference, however slow the machine.
	sent := func() int {
		flagged, flaggedErr := c.a.Ports[0].Sent()
		other, otherErr := c.a.Ports[1].Sent()
		c.must(flaggedErr, otherErr)
		return int(flagged) - int(other)
	}
	wantProbes := func(what string, count int, each func()) {
		before := sent()
		c.await(what, func() bool {
			each()
			return sent()-before > count
		})
	}
	wantProbes("a probe for each suspicion", 100, func() { channel.Suspect(1) })
	channel.SetActive(1, true)
	wantProbes("probes on an active link", 500, func() {})
	c.a.Kill()
	c.must(c.Protect(c.ctx))
	wantProbes("the mark outlive a restart", 500, func() {})
	c.wantMoves(0)
}

func TestARuntimeAttachesAgainAndKeepsItsHolds(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Settings: quickFailback})
	from, to := c.a.Ports[0], c.b.Ports[0]
	channel := c.attach(c.a, hdc.Options{Group: "job", Addresses: addressesOf(from, to)})
	for _, command := range []commands.Command{commands.Switch, commands.Wait, commands.AllSwitched} {
		channel.Do(c.ctx, commands.Order{Command: command, Request: commands.Request{{Rank: 0, Backup: true}}})
	}
	for _, end := range []func(){c.a.Kill, func() { c.must(c.a.Stop()) }} {
		end()
		c.awaitTable(channel, "a stale table", func() bool {
			link, result := channel.Link(1)
			return result == commands.Stale && link.Port == hdc.BackupPort
		})
		_, err := hdc.Attach(c.ctx, hdc.Options{RunDir: c.a.RunDir()})
		reply := channel.Wait(c.ctx, 0)
		//nolint:errorlint // Attach promises this type, unwrapped
		if reply.Result != commands.NoDaemon || err.(*commands.Failure).Result != commands.NoDaemon {
			t.Errorf("with no daemon: %v, and %v", reply, err)
		}
		c.must(c.a.StartDaemon())
		c.awaitRow(channel, 1, hdc.Ready, hdc.BackupPort, hdc.Held)
		c.wantHeld("a/eth0 group:0/job")
	}

	channel.Close()
	c.awaitLog(c.a, "group:0/job has ended, and with it 1 hold")
	c.awaitVia(from, to, "eth0")
}

func TestTwoJobsDoNotDisturbEachOther(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Rails: 3})
	const ranksPerNode = 16
	jobs := map[string][]*hdc.Channel{}
	for rail, name := range []string{"first", "second"} {
		var addresses []netip.Addr
		for range ranksPerNode {
			addresses = append(addresses, addressesOf(c.a.Ports[rail], c.b.Ports[rail])...)
		}
		for rank := range addresses {
			options := hdc.Options{Group: name, Addresses: addresses, Rank: uint32(rank), Votes: true}
			jobs[name] = append(jobs[name], c.attach(c.Nodes[rank%2], options))
		}
	}
	// The second job is stuck in a call of its own, and would never vote.
	stuck := commands.Order{Command: commands.SetPorts, Request: commands.Request{{Rank: 0, Backup: true}}}
	jobs["second"][0].Submit(stuck)
	c.awaitSwitch(c.b, "preparing")
	c.together(jobs["first"], rank0ToBackup, "switch-success")
	c.awaitRow(jobs["first"][30], 31, hdc.Ready, hdc.BackupPort, hdc.Held)
	if link, _ := jobs["second"][0].Link(1); link.Generation != 0 {
		t.Errorf("the other job's link moved: %+v", link)
	}
	c.wantHeld("a/eth0 group:0/first")

	_, err := hdc.Attach(c.ctx, hdc.Options{RunDir: c.a.RunDir(), Group: "first", Addresses: addressesOf(c.a.Ports[2])})
	if err == nil || !strings.Contains(err.Error(), "with other addresses") {
		t.Errorf("a third job took the first's id: %v", err)
	}
}

// attachByHand follows docs/hdc.md, and returns the file descriptors of the memory and of the two doorbells.
func (c *cluster) attachByHand(node *lab.Node) []int {
	c.t.Helper()
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: filepath.Join(node.RunDir(), "hdc.sock")})
	c.must(err)
	c.t.Cleanup(func() { conn.Close() })
	request, _ := binary.Append([]byte("nicd-hdc"), binary.LittleEndian, [6]uint32{1, rankOf(node)})
	_, err = conn.Write(request)
	control := make([]byte, 128)
	_, size, _, _, readErr := conn.ReadMsgUnix(make([]byte, 256), control)
	messages, parseErr := unix.ParseSocketControlMessage(control[:size])
	c.must(err, readErr, parseErr)
	fds, err := unix.ParseUnixRights(&messages[0])
	c.must(err)
	c.t.Cleanup(func() {
		for _, fd := range fds {
			unix.Close(fd)
		}
	})
	return fds
}

func TestARuntimeThatScribblesHarmsOnlyItself(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	from, to := c.a.Ports[0], c.b.Ports[0]
	bystander := c.console(c.a)
	traffic := c.startTraffic(from, to)
	fds := c.attachByHand(c.a)
	var stat unix.Stat_t
	c.must(unix.Fstat(fds[0], &stat))
	if unix.Ftruncate(fds[0], 0) == nil || unix.Ftruncate(fds[0], 2*stat.Size) == nil {
		t.Fatal("the memory is not sealed")
	}
	memory, err := unix.Mmap(fds[0], 0, int(stat.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	c.must(err, unix.SetNonblock(fds[1], false), unix.SetNonblock(fds[2], false))
	defer func() { c.must(unix.Munmap(memory)) }()

	// This runtime never drains its doorbell, so the doorbell's buffer fills up.
	noise := rand.NewChaCha8([32]byte{})
	for round := range 1500 {
		_, _ = noise.Read(memory)
		_, err := unix.Write(fds[1], []byte{1})
		c.must(err)
		if round%100 == 0 {
			bystander.say("none", "idle success")
		}
	}
	c.wantMoves(0)
	bystander.commit("0=backup")
	c.wantVia(from, to, "eth1")
	traffic.losesNothing()
}

// The three builds of the examples are the three ranks of one job.
func TestTheExamples(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Nodes: 3, Settings: quickFailback})
	binaries := []string{
		c.compile("gcc", "-std=c11", "-Wpedantic", "-Wconversion",
			"-fsanitize=address,undefined", "-fno-sanitize-recover=all", "../hdc/c/example/tour.c"),
		c.compile("g++", "-xc++", "../hdc/c/example/tour.c"),
		c.compile("go", "build", "-race", "../hdc/example"),
	}
	c.must(c.Protect(c.ctx))
	var ranks []*program
	for rank, binary := range binaries {
		ranks = append(ranks, c.start(c.Nodes[rank], binary, string(rune('0'+rank))))
	}
	all := func(words string) {
		t.Helper()
		for _, rank := range ranks {
			rank.until(words)
		}
	}
	all("ready on backup")
	all("all-switched: result 0\nfollowing")
	c.must(c.AwaitHome(c.ctx))

	for _, node := range c.Nodes {
		node.Kill()
	}
	all("stale")
	// A daemon that was killed before it had updated its routes finds the link on the backup.
	c.must(c.Protect(c.ctx), c.AwaitHome(c.ctx))
	all("ready on default")
	c.wantExit(c.b, 0, "moved 3 links", "drain", "--rail", "r0")
	all("voting for a switch of 3, which needs the backup port")
	c.must(c.a.Ports[1].Cut())
	all("ready on default")
}

func TestTheCLibrarysRules(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	binary := c.compile("gcc", "-std=gnu11", "-fsanitize=address,undefined", "-fno-sanitize-recover=all",
		"testdata/rules.c")
	c.must(c.Protect(c.ctx))
	rules := c.start(c.a, binary)
	for range 3 {
		rules.next("restart the daemon")
		c.a.Kill()
		rules.next("stale")
		c.must(c.a.StartDaemon())
	}
	if status := rules.wait(); status != 0 {
		t.Errorf("exit status %d\n%s", status, rules.output.String())
	}
}

// A path takes ten seconds to be declared dead here, so a runtime has time to read the doubt that comes first.
func TestARuntimeThatAsksHearsOfDoubt(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Settings: "[detect]\nsilence = \"10s\"\n"})
	asker, other := c.attach(c.a, hdc.Options{Doubts: true}), c.attach(c.b, hdc.Options{})
	asker.SetActive(1, true)
	other.SetActive(0, true)
	isInDoubt := func(channel *hdc.Channel, rank uint32) bool {
		link, _ := channel.Link(rank)
		return link.InDoubt
	}
	c.must(c.a.Ports[0].Blackhole(lab.BothWays))
	c.await("the doubt", func() bool { return isInDoubt(asker, 1) })
	c.must(lab.Pause(c.ctx, dropWindow))
	if isInDoubt(other, 0) {
		t.Error("a runtime that did not ask has heard of the doubt")
	}
	c.must(c.a.Ports[0].Blackhole(lab.Neither))
	c.await("the end of the doubt", func() bool { return !isInDoubt(asker, 1) })
	c.wantMoves(0)
}

func TestARuntimeInCHearsOfDoubt(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Settings: "[detect]\nsilence = \"10s\"\n"})
	binary := c.compile("gcc", "-std=gnu11", "testdata/doubt.c")
	c.must(c.Protect(c.ctx))
	runtime := c.start(c.a, binary)
	runtime.until("no doubt\n")
	c.must(c.a.Ports[0].Blackhole(lab.BothWays))
	runtime.until("in doubt\n")
	c.must(c.a.Ports[0].Blackhole(lab.Neither))
	runtime.until("no doubt\n")
}
