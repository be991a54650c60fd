package main

import (
	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/control"
	"github.com/nicd/nicd/internal/support/text"
)

func forgetCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{
		Use:   "forget NODE...",
		Short: "Take nodes that have stopped out of the members in etcd",
		Args:  cobra.MinimumNArgs(1),
	}
	out := newReporter(command)
	forget := func(node string) error {
		forgotten, err := control.NewClient(*runDir).Forget(command.Context(), node)
		if err != nil {
			return err
		}
		words := "nothing changed"
		if forgotten.Changed {
			words = "took " + text.Printable(forgotten.Node) + " out; it joins again if its nicd starts"
		}
		return out.report(forgotten, words+"\n")
	}
	command.RunE = func(_ *cobra.Command, args []string) error { return forEachHost(args, forget) }
	return command
}
