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

func (b *bench) commitFigures() (figures []figure) {
	for _, size := range []int{64, 256, 1024} {
		name := fmt.Sprintf("switch of %d participants with etcd", size)
		figures = append(figures, figure{name: name, runs: min(b.runs, 5), survey: switchWithEtcd(size), rows: []figure{
			{name: name, unit: " ms", target: 2000},
			{name: "    for each: processor time", unit: " ms", target: noTarget},
			{name: "    for each: its messages, in and out", target: noTarget},
			{name: "    for each: their bytes", target: noTarget},
			{name: "    for each: bytes stored", target: noTarget},
			{name: "    for all: requests to etcd", target: noTarget},
		}})
	}
	return figures
}

// A simulatedCluster is real switchover managers in this process, each with a goroutine and one rank. The nodes have no
// links, and store their records in memory.
type simulatedCluster struct {
	ctx     context.Context
	members map[string]*simulatedNode
	store   *etcd.Client
	tasks   sync.WaitGroup

	messages, sent, stored, requests atomic.Int64
}

// A simulatedNode does for its manager what the daemon would.
type simulatedNode struct {
	*simulatedCluster
	view    *cluster.View
	engine  *failover.Engine
	manager *switchover.Manager
	inbox   chan func()
}

func switchWithEtcd(size int) survey {
	return func(ctx context.Context, l *lab.Lab) ([]float64, error) {
		store, err := startEtcd(ctx, l)
		if err != nil {
			return nil, err
		}
		defer store.Close()
		ctx, cancel := context.WithCancel(ctx)
		c := &simulatedCluster{ctx: ctx, members: map[string]*simulatedNode{}, store: store}
		defer c.tasks.Wait()
		defer cancel()

		simulated, group := c.addNodes(size)
		order := commands.Order{Command: commands.SetPorts, Request: commands.Request{{Rank: 0, Backup: true}}}
		replies := make(chan commands.Reply, size)
		cpuBefore, began := ownCPU(), time.Now()
		for rank, n := range simulated {
			c.tasks.Go(func() {
				command := switchover.NewCommand(order, uint32(rank), group, n.view.Directory)
				reply := func(r commands.Reply) { replies <- r }
				n.manager.Do(func() { n.manager.Shared(uint32(rank)).Command(command, reply) })
				n.run()
			})
		}
		for range size {
			if reply := <-replies; reply.Status != commands.SwitchSuccess {
				return nil, fmt.Errorf("a rank heard %v", reply)
			}
		}
		each := func(total *atomic.Int64) float64 { return float64(total.Load()) / float64(size) }
		cpu := milliseconds(ownCPU()-cpuBefore) / float64(size)
		took := milliseconds(time.Since(began))
		return []float64{took, cpu, each(&c.messages), each(&c.sent), each(&c.stored), float64(c.requests.Load())}, nil
	}
}

func ownCPU() time.Duration {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage) // which cannot fail
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func (c *simulatedCluster) addNodes(size int) (simulated []*simulatedNode, _ *cluster.Group) {
	nodes, addresses := make([]cluster.Node, size), make([]netip.Addr, size)
	for i := range size {
		addresses[i] = netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)})
		nodes[i] = cluster.Node{Name: fmt.Sprintf("n%04d", i), Ports: []cluster.Port{{Address: addresses[i]}}}
	}
	directory, group := cluster.NewDirectory(nodes), cluster.NewGroup(cluster.DefaultGroup, addresses)
	for _, node := range nodes {
		n := &simulatedNode{simulatedCluster: c, inbox: make(chan func(), 64)}
		if len(simulated) == 0 {
			n.inbox = make(chan func(), 8*size) // the leader hears from all at once
		}
		n.view, _ = directory.View(node, nil)
		n.engine = failover.New(time.Now(), n.view, failover.Settings{Silence: time.Second}, []linkstate.Port{{}}, nil)
		settings := switchover.Settings{DefaultGroup: group, Timeout: 10 * time.Second, HasStore: true}
		n.manager = switchover.New(time.Now(), n.view, n.engine, settings, switchover.Records{})
		simulated = append(simulated, n)
		c.members[node.Name] = n
	}
	return simulated, group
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

func (n *simulatedNode) run() {
	for {
		for n.manager.Run(time.Now()) {
			n.carryOut(n.manager.Take())
		}
		var due <-chan time.Time
		if !n.manager.Due().IsZero() {
			due = time.After(time.Until(n.manager.Due()))
		}
		select {
		case <-n.ctx.Done():
			return
		case work := <-n.inbox:
			n.manager.Do(work)
		case <-due:
		}
	}
}

func (n *simulatedNode) carryOut(work switchover.Work) {
	for _, message := range work.Messages {
		line, _ := json.Marshal(message.Message)
		n.messages.Add(1)
		n.sent.Add(int64(len(line)))
		to := n.members[message.To]
		to.inbox <- func() {
			var arrived commit.Message
			_ = json.Unmarshal(line, &arrived)
			to.manager.Commit.Receive(n.view.Self.Name, arrived)
		}
	}
	if work.Save != nil {
		content, err := json.Marshal(work.Save)
		n.stored.Add(int64(len(content)))
		n.manager.Do(func() { n.manager.Saved(err) })
	}
	for _, request := range work.StoreRequests {
		n.requests.Add(1)
		n.tasks.Go(func() {
			answer, err := n.store.Send(n.ctx, request.StoreRequest)
			n.inbox <- func() { request.Then(answer, err) }
		})
	}
}
