package main

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cli/doctor"
	"github.com/nicd/nicd/internal/cli/render"
	"github.com/nicd/nicd/internal/control"
	"github.com/nicd/nicd/internal/daemon"
)

func doctorCommand(runDir *string) *cobra.Command {
	var path, node, sysfs, stateDir string
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Find what on this machine would defeat a failover, and print the fix",
		Args:  cobra.NoArgs,
	}
	configFlag(command, &path)
	stateDirFlag(command, &stateDir)
	sysfsFlag(command, &sysfs)
	out := newReporter(command)
	command.Flags().StringVar(&node, "node", "", "this node's name (default: found by its addresses)")
	plan := command.Flags().Bool("plan", false,
		"list every kernel change that nicd would make, and every firewall opening that it needs")
	selfTest := command.Flags().Bool("rdma", false, "also run the self-test that nicd exec requires of an RDMA device")
	command.RunE = func(*cobra.Command, []string) error {
		c, view, err := daemon.LoadView(path, node, stateDir)
		if err != nil {
			return err
		}
		var running *api.Status
		status, err := control.NewClient(*runDir).Status(command.Context())
		if err == nil && status.Node == view.Self.Name {
			running = &status
		}
		checker, err := doctor.New(c, view, running, sysfs)
		if err != nil {
			return err
		}
		if *plan {
			p, err := checker.Plan()
			return errors.Join(err, out.report(p, render.Plan(p)))
		}
		if running != nil {
			checker.Unreachable = unreachableNodes(command.Context(), control.NewClient(*runDir))
		}
		findings := checker.Findings()
		if *selfTest {
			findings = append(findings, checker.SelfTest(command.Context())...)
		}
		err = out.report(map[string]any{"node": view.Self.Name, "findings": findings}, render.Findings(findings))
		if slices.ContainsFunc(findings, func(f api.Finding) bool { return f.Level == api.LevelProblem }) {
			return errors.Join(err, errors.New("found problems"))
		}
		return err
	}
	return command
}

func unreachableNodes(ctx context.Context, client *control.Client) (names []string) {
	cluster, _ := client.Cluster(ctx) // a daemon that does not answer gives no nodes
	for _, node := range cluster.Nodes {
		if node.State == api.NodeUnreachable {
			names = append(names, node.Node)
		}
	}
	return names
}
