package main

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nicd/nicd/internal/control"
)

// maxProblems is how many of the configurer's problems become events at a time.
const maxProblems = 5

// A reporter makes all the agent's writes to Kubernetes: the node's record, its conditions and its events.
type reporter struct {
	kube   *kubeClient
	daemon *control.Client
	settle time.Duration

	mu       sync.Mutex // guards ports and problems
	ports    []port
	problems []string

	settlers     [2]settler
	sent         []condition
	sentAt       time.Time
	sentProblems []string
	lastError    string
}

func newReporter(kube *kubeClient, daemon *control.Client, settle time.Duration) *reporter {
	return &reporter{kube: kube, daemon: daemon, settle: settle}
}

// tell gives the reporter the node's ports, or nil if they are unknown, and what is wrong with the configuration.
func (r *reporter) tell(ports []port, problems []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	problems = problems[:min(len(problems), maxProblems)]
	for _, problem := range problems {
		if !slices.Contains(r.problems, problem) {
			logrus.Warn(problem)
		}
	}
	r.problems = problems
	if ports != nil {
		r.ports = ports
	}
}

func (r *reporter) told() (ports []port, problems []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ports, r.problems
}

func (r *reporter) run(ctx context.Context) {
	repeat(ctx, func() {
		ports, problems := r.told()
		err := errors.Join(r.publish(ctx, ports), r.reportConditions(ctx), r.reportProblems(ctx, problems))
		if err == nil || ctx.Err() != nil {
			r.lastError = ""
		} else if err.Error() != r.lastError {
			r.lastError = err.Error()
			logrus.Warnf("cannot write to Kubernetes, and will try again: %v", err)
		}
	})
}

// publish writes the node's record if it is missing or differs.
func (r *reporter) publish(ctx context.Context, ports []port) error {
	records := r.kube.records()
	if ports == nil || records == nil {
		return nil
	}
	encoded, err := json.Marshal(ports)
	isCurrent := func(own record) bool { return own.name == r.kube.node && own.ports == string(encoded) }
	if err != nil || slices.ContainsFunc(records, isCurrent) {
		return err
	}
	return r.kube.publish(ctx, string(encoded))
}

func (r *reporter) reportConditions(ctx context.Context) error {
	var current []condition
	for i, c := range conditionsOf(r.daemon.Status(ctx)) {
		r.settlers[i].observe(time.Now(), c, r.settle)
		if settled := r.settlers[i].settled; settled.Status != "" {
			current = append(current, settled)
		}
	}
	if !isDue(current, r.sent, time.Since(r.sentAt)) {
		return nil
	}
	self, err := r.kube.readNode(ctx)
	if err != nil {
		return err
	}
	stamped, changes := stamp(time.Now().UTC().Truncate(time.Second), current, self.Status.Conditions)
	if err := r.kube.setConditions(ctx, stamped); err != nil {
		return err
	}
	r.sent = current
	r.sentAt = time.Now()
	for _, c := range changes {
		err = errors.Join(err, r.kube.addEvent(ctx, self, c.Status != isFalse, c.Reason, c.Message))
	}
	return err
}

// reportProblems makes an event of each problem, once for as long as the problem lasts.
func (r *reporter) reportProblems(ctx context.Context, problems []string) error {
	r.sentProblems = slices.DeleteFunc(r.sentProblems, func(p string) bool { return !slices.Contains(problems, p) })
	for _, problem := range problems {
		if slices.Contains(r.sentProblems, problem) {
			continue
		}
		self, err := r.kube.readNode(ctx)
		if err != nil {
			return err
		}
		if err := r.kube.addEvent(ctx, self, true, "NicdConfiguration", problem); err != nil {
			return err
		}
		r.sentProblems = append(r.sentProblems, problem)
	}
	return nil
}
