package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/cli/propose"
)

func initCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "init",
		Short: "Print this machine's [[node]] entry for the configuration",
		Args:  cobra.NoArgs,
	}
	out := newReporter(command)
	name := command.Flags().String("node", "", "the node's name (default: the host's)")
	command.RunE = func(*cobra.Command, []string) (err error) {
		if *name == "" {
			if *name, err = os.Hostname(); err != nil {
				return err
			}
		}
		host, err := propose.ReadHost()
		if err != nil {
			return err
		}
		entry, err := host.Entry(*name)
		if err != nil {
			return err
		}
		return out.report(entry, entry.String())
	}
	return command
}
