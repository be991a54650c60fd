package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/cli/demo"
	"github.com/nicd/nicd/internal/kernel/host"
)

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Build a small cluster in namespaces, break it, and show what happens",
		Long: `Build a small cluster in namespaces, break it, and show what happens.

It needs root and no other program, and leaves this machine's own network alone.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := host.CheckPrivilege(); err != nil {
				return err
			}
			self, err := os.Executable()
			if err != nil {
				return err
			}
			return demo.Run(command.Context(), self, command.OutOrStdout())
		},
	}
}
