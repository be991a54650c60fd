package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/cluster/clusterkey"
	"github.com/nicd/nicd/internal/support/text"
)

func keygenCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "keygen FILE",
		Short: "Write a new cluster key",
		Args:  cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if err := clusterkey.Generate(args[0]); err != nil {
				return err
			}
			_, err := fmt.Fprintf(command.OutOrStdout(),
				"wrote %s: copy it to every node, and keep it secret\n", text.Printable(args[0]))
			return err
		},
	}
}
