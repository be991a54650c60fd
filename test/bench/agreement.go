package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/agreement"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/clusterkey"
	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/etcd"
	"github.com/nicd/nicd/internal/hold"
	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/internal/schedule"
	"github.com/nicd/nicd/test/quorum"
)

func (b *bench) agreementFigures() (figures []figure) {
	for _, size := range []int{64, 256, 1024} {
		name := fmt.Sprintf("switch of %d participants with etcd", size)
		figures = append(figures, figure{name: name, runs: min(b.runs, 5), survey: assemblyOf(size), rows: []figure{
			{name: name, unit: " ms", target: 2000},
			{name: "    for each: its messages, in and out", target: noTarget},
			{name: "    for each: their bytes", target: noTarget},
			{name: "    for each: bytes stored", target: noTarget},
			{name: "    for all: requests to etcd", target: noTarget},
		}})
	}
	return figures
}

// An assembly is real agreement nodes in this process, each with a goroutine. They have no links, and their disks are memory.
type assembly struct {
	ctx      context.Context
	members  map[string]*delegate
	register *etcd.Client
	tasks    sync.WaitGroup

	messages, sent, stored, requests, commits atomic.Int64
}

// A delegate is a node's Site, and its Share in the one switch.
type delegate struct {
	*assembly
	name    string
	node    *agreement.Node
	queue   schedule.Queue
	records agreement.Records
	inbox   chan func()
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

		var names []string
		for i := range size {
			d := &delegate{assembly: a, name: fmt.Sprintf("n%04d", i), inbox: make(chan func(), 8*size)}
			d.node = agreement.NewNode(d.name, d, &d.queue, &d.records, d.petition, 0)
			names, a.members[d.name] = append(names, d.name), d
		}
		for _, d := range a.members {
			a.tasks.Go(d.run)
		}
		leader, began, outcome := a.members[names[0]], time.Now(), make(chan *api.Refusal, 1)
		intent := hold.Intent{Claim: hold.Claim{Owner: "operator", Since: began}, Pause: true}
		leader.inbox <- func() {
			motion := agreement.Motion{Proposal: agreement.Proposal{Nodes: names, Intent: intent}, Timeout: 10 * time.Second}
			leader.node.Lead(motion, func(_ api.SwitchResult, refusal *api.Refusal) { outcome <- refusal })
		}
		if refusal := <-outcome; refusal != nil {
			return nil, refusal
		}
		if a.commits.Load() != int64(size) {
			return nil, fmt.Errorf("only %d of %d committed", a.commits.Load(), size)
		}
		each := func(total *atomic.Int64) float64 { return float64(total.Load()) / float64(size-1) }
		return []float64{milliseconds(time.Since(began)), each(&a.messages), each(&a.sent), each(&a.stored), float64(a.requests.Load())}, nil
	}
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
		var due <-chan time.Time
		if !d.queue.Due().IsZero() {
			due = time.After(time.Until(d.queue.Due()))
		}
		select {
		case <-d.ctx.Done():
			return
		case work := <-d.inbox:
			d.queue.Soon(work)
		case <-due:
		}
		d.queue.Run(time.Now())
	}
}

func (d *delegate) petition(p agreement.Petition, then func(agreement.Petition, error)) {
	d.requests.Add(1)
	d.tasks.Go(func() {
		answer, err := d.register.Petition(d.ctx, p)
		d.inbox <- func() { then(answer, err) }
	})
}

func (d *delegate) Send(name string, m agreement.Message) {
	line, _ := json.Marshal(m)
	d.messages.Add(1)
	d.sent.Add(int64(len(line)))
	to := d.members[name]
	to.inbox <- func() {
		var arrived agreement.Message
		_ = json.Unmarshal(line, &arrived)
		to.node.Receive(d.name, arrived)
	}
}

func (d *delegate) Save(then func(error)) {
	content, err := json.Marshal(d.records)
	d.stored.Add(int64(len(content)))
	d.queue.Soon(func() { then(err) })
}

func (d *delegate) Announce(kind api.EventType, _ string) {
	if kind == api.EventSwitched {
		d.commits.Add(1)
	}
}

var yes = agreement.Answer{Changes: true}

func (d *delegate) Join(*agreement.Proposal) agreement.Share              { return d }
func (*delegate) Brief() api.Brief                                        { return api.Brief{} }
func (*delegate) Holds() []api.Hold                                       { return nil }
func (*delegate) Call(_ time.Time, answer func(agreement.Answer))         { answer(yes) }
func (*delegate) Check(_ time.Time, answer func(agreement.Answer))        { answer(yes) }
func (*delegate) Resume([]commands.ReservedLink)                          {}
func (*delegate) Settle(_ agreement.Verdict, _ *api.Refusal, done func()) { done() }

func (*delegate) Prepare(_ time.Time, answer func(agreement.Answer, []commands.ReservedLink)) {
	answer(yes, nil)
}
