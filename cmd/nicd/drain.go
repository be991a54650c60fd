package main

import (
	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/control"
)

func drainCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{
		Use:     "drain [NODE/DEVICE...]",
		Short:   "Move all links off some ports, and keep them off",
		Example: "  nicd drain a/eth0 --reason 'new cable'\n  nicd drain 'gpu[001-032]/eth3'\n  nicd drain --rail r3",
	}
	return portsCommand(command, runDir, "drained", func(ports, rails []string) api.SwitchRequest {
		return api.SwitchRequest{Drain: ports, DrainRails: rails}
	})
}

func undrainCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{
		Use:   "undrain [NODE/DEVICE...]",
		Short: "Lift your hold on some ports, and bring their links home",
	}
	return portsCommand(command, runDir, "undrained", func(ports, rails []string) api.SwitchRequest {
		return api.SwitchRequest{Undrain: ports, UndrainRails: rails}
	})
}

// A requestFunc builds the switch request for some ports and rails.
type requestFunc func(ports, rails []string) api.SwitchRequest

func portsCommand(command *cobra.Command, runDir *string, done string, newRequest requestFunc) *cobra.Command {
	flags := newSwitchFlags(command).allowForce()
	rails := command.Flags().StringSlice("rail", nil, "every port on these rails")
	command.Args = func(_ *cobra.Command, ports []string) error {
		if len(ports) == 0 && len(*rails) == 0 {
			return api.Refusef(api.CodeBadRequest, "name a port, such as a/eth0, or give --rail")
		}
		return nil
	}
	command.RunE = func(_ *cobra.Command, ports []string) error {
		request := newRequest(ports, *rails)
		request.SwitchOptions = flags.options()
		result, err := control.NewClient(*runDir).Switch(command.Context(), request)
		return flags.conclude(result, err, done)
	}
	return command
}
