package main

import (
	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/control"
	"github.com/nicd/nicd/internal/text"
)

func forgetCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{Use: "forget NODE", Short: "Take a node that has stopped out of the members in etcd", Args: cobra.ExactArgs(1)}
	out := newReporter(command)
	command.RunE = func(_ *cobra.Command, args []string) error {
		forgotten, err := control.NewClient(*runDir).Forget(command.Context(), args[0])
		if err != nil {
			return err
		}
		words := "nothing changed"
		if forgotten.Changed {
			words = "took " + text.Printable(forgotten.Node) + " out; it joins again if its nicd starts"
		}
		return out.report(forgotten, words+"\n")
	}
	return command
}
