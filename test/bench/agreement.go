package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/cluster/clusterkey"
	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/internal/store/etcd"
	"github.com/nicd/nicd/linkstate"
	"github.com/nicd/nicd/test/internal/quorum"
)

func (b *bench) agreementFigures() (figures []figure) {
	for _, size := range []int{64, 256, 1024} {
		name := fmt.Sprintf("switch of %d participants with etcd", size)
		figures = append(figures, figure{name: name, runs: min(b.runs, 5), survey: assemblyOf(size), rows: []figure{
			{name: name, unit: " ms", target: 2000},
			{name: "    for each: processor time", unit: " ms", target: noTarget},
			{name: "    for each: its messages, in and out", target: noTarget},
			{name: "    for each: their bytes", target: noTarget},
			{name: "    for each: bytes stored", target: noTarget},
			{name: "    for all: petitions to etcd", target: noTarget},
		}})
	}
	return figures
}

// An assembly is real switchboards in this process, each with a goroutine and one rank. They have no links, and their disks are memory.
type assembly struct {
	ctx      context.Context
	members  map[string]*delegate
	register *etcd.Client
	tasks    sync.WaitGroup

	messages, sent, stored, requests atomic.Int64
}

// A delegate does for its board what the daemon would.
type delegate struct {
	*assembly
	view   *cluster.View
	engine *failover.Engine
	board  *switchover.Manager
	inbox  chan func()
}

func assemblyOf(size int) survey {
	return func(ctx context.Context, l *lab.Lab) ([]float64, error) {
		register, err := startEtcd(ctx, l)
		if err != nil {
			return nil, err
		}
		defer register.Close()
		ctx, cancel := context.WithCancel(ctx)
		a := &assembly{ctx: ctx, members: map[string]*delegate{}, register: register}
		defer a.tasks.Wait()
		defer cancel()

		delegates, group := a.convene(size)
		order, replies := commands.Order{Command: commands.SetPorts, Request: commands.Request{{Rank: 0, Backup: true}}}, make(chan commands.Reply, size)
		cpuBefore, began := ownCPU(), time.Now()
		for rank, d := range delegates {
			a.tasks.Go(func() {
				command := switchover.NewCommand(order, uint32(rank), group, d.view.Directory)
				d.board.Do(func() { d.board.Shared(uint32(rank)).Command(command, func(r commands.Reply) { replies <- r }) })
				d.run()
			})
		}
		for range size {
			if reply := <-replies; reply.Status != commands.SwitchSuccess {
				return nil, fmt.Errorf("a rank heard %v", reply)
			}
		}
		each := func(total *atomic.Int64) float64 { return float64(total.Load()) / float64(size) }
		cpu := milliseconds(ownCPU()-cpuBefore) / float64(size)
		return []float64{milliseconds(time.Since(began)), cpu, each(&a.messages), each(&a.sent), each(&a.stored), float64(a.requests.Load())}, nil
	}
}

func ownCPU() time.Duration {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage) // which cannot fail
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func (a *assembly) convene(size int) (delegates []*delegate, _ *cluster.Group) {
	nodes, addresses := make([]cluster.Node, size), make([]netip.Addr, size)
	for i := range size {
		addresses[i] = netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)})
		nodes[i] = cluster.Node{Name: fmt.Sprintf("n%04d", i), Ports: []cluster.Port{{Address: addresses[i]}}}
	}
	directory, group := cluster.NewDirectory(nodes), cluster.NewGroup(cluster.DefaultGroup, addresses)
	for _, node := range nodes {
		d := &delegate{assembly: a, inbox: make(chan func(), 64)}
		if len(delegates) == 0 {
			d.inbox = make(chan func(), 8*size) // the leader hears from all at once
		}
		d.view, _ = directory.View(node, nil)
		d.engine = failover.New(time.Now(), d.view, failover.Settings{Silence: time.Second}, []linkstate.Port{{}}, nil)
		d.board = switchover.New(time.Now(), d.view, d.engine, switchover.Settings{DefaultGroup: group, Timeout: 10 * time.Second, HasStore: true}, switchover.Records{})
		delegates, a.members[node.Name] = append(delegates, d), d
	}
	return delegates, group
}

// startEtcd returns a client that has connected.
func startEtcd(ctx context.Context, l *lab.Lab) (*etcd.Client, error) {
	q, err := quorum.New(l, false)
	if err == nil {
		err = q.Start(ctx)
	}
	if err != nil {
		return nil, err
	}
	inLab := grpc.WithContextDialer(func(ctx context.Context, address string) (conn net.Conn, err error) {
		err = l.Nodes[0].Do(func() error {
			conn, err = new(net.Dialer).DialContext(ctx, "tcp", address)
			return err
		})
		return conn, err
	})
	client, err := etcd.Dial(&config.Etcd{Endpoints: q.Endpoints(), Prefix: "/nicd/"}, []clusterkey.Key{{}}, inLab)
	if err == nil {
		_, err = client.History(ctx)
	}
	return client, err
}

func (d *delegate) run() {
	for {
		for d.board.Run(time.Now()) {
			d.carryOut(d.board.Take())
		}
		var due <-chan time.Time
		if !d.board.Due().IsZero() {
			due = time.After(time.Until(d.board.Due()))
		}
		select {
		case <-d.ctx.Done():
			return
		case work := <-d.inbox:
			d.board.Do(work)
		case <-due:
		}
	}
}

func (d *delegate) carryOut(work switchover.Work) {
	for _, letter := range work.Messages {
		line, _ := json.Marshal(letter.Message)
		d.messages.Add(1)
		d.sent.Add(int64(len(line)))
		to := d.members[letter.To]
		to.inbox <- func() {
			var arrived commit.Message
			_ = json.Unmarshal(line, &arrived)
			to.board.Commit.Receive(d.view.Self.Name, arrived)
		}
	}
	if work.Save != nil {
		content, err := json.Marshal(work.Save)
		d.stored.Add(int64(len(content)))
		d.board.Do(func() { d.board.Saved(err) })
	}
	for _, p := range work.StoreRequests {
		d.requests.Add(1)
		d.tasks.Go(func() {
			answer, err := d.register.Send(d.ctx, p.StoreRequest)
			d.inbox <- func() { p.Then(answer, err) }
		})
	}
}
