package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/control"
	"github.com/nicd/nicd/internal/support/text"
)

// errReported makes a command exit with status 1 and no further message.
var errReported = errors.New("unhealthy")

func healthCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{
		Use:   "health",
		Short: "Say in one line, and by the exit status, whether this node is fit for work",
		Long: `Say in one line, and by the exit status, whether this node is fit for work.

A fault that lies with another node does not count, so that one bad cable
does not make a scheduler drain the whole cluster.`,
		Args: cobra.NoArgs,
	}
	out := newReporter(command)
	strict := command.Flags().Bool("strict", false, "count any link that is not protected, whoever is to blame")
	ports := command.Flags().Bool("ports", false,
		"count only faults of this node's ports, and give no verdict if the daemon does not answer")
	command.MarkFlagsMutuallyExclusive("strict", "ports")
	command.RunE = func(*cobra.Command, []string) error {
		status, err := control.NewClient(*runDir).Status(command.Context())
		var health api.Health
		switch {
		case err != nil && *ports:
			return err
		case err != nil:
			health = api.Health{Message: err.Error()}
		case *ports:
			health = status.PortHealth()
		default:
			health = status.Health(*strict)
		}
		if err := out.report(health, text.Printable(health.String())+"\n"); err != nil || health.Healthy {
			return err
		}
		return errReported
	}
	return command
}
