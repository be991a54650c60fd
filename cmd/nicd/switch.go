package main

import (
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cli/render"
	"github.com/nicd/nicd/internal/control"
)

func switchCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{
		Use:     "switch",
		Short:   "Move ranks to a backup port or back, on all nodes or on none",
		Example: "  nicd switch --backup 0,3 --default 1",
		Args:    cobra.NoArgs,
	}
	flags := newSwitchFlags(command).allowForce()
	var request api.SwitchRequest
	command.Flags().Var((*rankList)(&request.Backup), "backup", "ranks to move off their own ports")
	command.Flags().Var((*rankList)(&request.Default), "default", "ranks to move back")
	resolve := command.Flags().Bool("resolve", false, "settle a switch whose leader is gone for good")
	command.RunE = func(*cobra.Command, []string) error {
		client := control.NewClient(*runDir)
		if !*resolve {
			request.SwitchOptions = flags.options()
			result, err := client.Switch(command.Context(), request)
			return flags.conclude(result, err, "switched")
		}
		if request.Backup != nil || request.Default != nil {
			return api.Refusef(api.CodeBadRequest, "--resolve takes no ranks")
		}
		resolved, err := client.Resolve(command.Context(), flags.options())
		if err != nil {
			return flags.conclude(api.SwitchResult{}, err, "")
		}
		return flags.report(resolved, render.Resolutions(resolved))
	}
	return command
}

// A rankList is a flag that takes ranks. pflag's own lists refuse a space after a comma, and let large numbers wrap.
type rankList []uint32

func (*rankList) Type() string   { return "ranks" }
func (*rankList) String() string { return "" }

func (l *rankList) Set(typed string) error {
	for word := range strings.SplitSeq(typed, ",") {
		rank, err := strconv.ParseUint(strings.TrimSpace(word), 10, 32)
		if err != nil {
			return api.Refusef(api.CodeBadRequest, "want ranks such as 0,3")
		}
		*l = append(*l, uint32(rank))
	}
	return nil
}
