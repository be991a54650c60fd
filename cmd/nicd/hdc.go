package main

import (
	"context"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cli/console"
	"github.com/nicd/nicd/internal/control"
)

func hdcCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{
		Use:   "hdc --rank N",
		Short: "Attach as a runtime, and take commands from standard input",
		Long: `Attach as a runtime, and take a command a line from standard input:

` + console.Help + `
Each status is printed as STATUS RESULT [cause]. At the end of the input it detaches,
which rolls back a switch that has no verdict yet.`,
		Args: cobra.NoArgs,
	}
	out := newReporter(command)
	var options hdc.Options
	command.Flags().Uint32Var(&options.Rank, "rank", 0, "the rank to attach as; its port must be on this node")
	command.Flags().StringVar(&options.Group, "group", "",
		"the id of a group of your own (default: the configuration's ranks)")
	command.Flags().BoolVar(&options.Votes, "votes", false, "vote on the switches that nicd leads")
	command.Flags().StringVar(&options.File.Path, "file", "",
		"reach the daemon through this shared file, such as a PCI BAR, and not its socket")
	command.Flags().Int64Var(&options.File.Offset, "offset", 0, "where in that file the channel begins")
	command.Flags().Int64Var(&options.File.Size, "size", 0, "how many bytes it has (default: to the end)")
	addresses := command.Flags().StringSlice("addresses", nil, "with --group, each rank's address in order")
	timeout := command.Flags().Duration("timeout", time.Minute, "how long to wait for each of the daemon's answers")
	command.RunE = func(*cobra.Command, []string) error {
		if !command.Flags().Changed("rank") {
			return api.Refusef(api.CodeBadRequest, "--rank is missing")
		}
		if *timeout <= 0 {
			return api.Refusef(api.CodeBadRequest, "--timeout must be more than zero")
		}
		for _, typed := range *addresses {
			address, err := netip.ParseAddr(strings.TrimSpace(typed))
			if err != nil {
				return api.Refusef(api.CodeBadRequest, "--addresses: %q is not an IP address", typed)
			}
			options.Addresses = append(options.Addresses, address)
		}
		options.RunDir = *runDir
		attaching, cancel := context.WithTimeout(command.Context(), *timeout)
		defer cancel()
		channel, err := hdc.Attach(attaching, options)
		if err != nil {
			return err
		}
		defer channel.Close()
		c := console.Console{Channel: channel, Timeout: *timeout, Print: out.report}
		if options.File.Path == "" {
			c.Status = func() (api.Status, error) { return control.NewClient(*runDir).Status(command.Context()) }
		}
		if err := c.Run(command.Context(), command.InOrStdin()); command.Context().Err() == nil {
			return err
		}
		return commands.Failf(commands.Internal, "interrupted")
	}
	return command
}
