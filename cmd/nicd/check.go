package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/support/text"
)

func checkCommand() *cobra.Command {
	var path string
	command := &cobra.Command{
		Use:   "check",
		Short: "Validate a configuration, without root, a daemon or the key",
		Args:  cobra.NoArgs,
	}
	configFlag(command, &path)
	withKey := command.Flags().Bool("key", false, "read the key file too")
	out := newReporter(command)
	command.RunE = func(*cobra.Command, []string) error {
		c, err := config.Load(path)
		if err != nil {
			return err
		}
		largest := slices.MaxFunc(c.Nodes, func(a, b cluster.Node) int { return len(a.Ports) - len(b.Ports) })
		if _, err = cluster.NewView(c.Nodes, largest.Name); err == nil && *withKey {
			_, err = c.LoadKeys()
		}
		if err != nil {
			return &config.Error{Path: path, Err: err}
		}
		for _, warning := range c.Warnings() {
			fmt.Fprintln(command.ErrOrStderr(), "nicd: warning:", warning)
		}
		ports := cluster.CountPorts(c.Nodes)
		return out.report(map[string]int{"nodes": len(c.Nodes), "ports": ports, "ranks": c.RankCount()},
			fmt.Sprintf("valid: %s, %s, %s\n",
				text.Count(len(c.Nodes), "node"), text.Count(ports, "port"), text.Count(c.RankCount(), "rank")))
	}
	return command
}
