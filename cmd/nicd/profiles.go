package main

import (
	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cli/render"
	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/control"
	"github.com/nicd/nicd/internal/daemon"
)

func profilesCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{
		Use:   "profiles",
		Short: "List the amounts that a runtime can lease by name",
		Args:  cobra.NoArgs,
	}
	out := newReporter(command)
	path := command.Flags().String("config", "", "list this configuration's, and not the running daemon's")
	list := func() ([]api.Profile, error) {
		if *path == "" {
			return control.NewClient(*runDir).Profiles(command.Context())
		}
		c, err := config.Load(*path)
		if err != nil {
			return nil, err
		}
		return daemon.ListProfiles(c.Share)
	}
	command.RunE = func(*cobra.Command, []string) error {
		profiles, err := list()
		if err != nil {
			return err
		}
		return out.report(profiles, render.Profiles(profiles))
	}
	return command
}
