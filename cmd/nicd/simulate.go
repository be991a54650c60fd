package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/sim"
	"github.com/nicd/nicd/internal/support/text"
)

func simulateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "simulate FILE",
		Short: "Play a scenario through the daemon's deciding code, without root",
		Long: `Play a scenario through the daemon's deciding code, on a virtual clock and without root.
A scenario is a configuration, with any [[lease]], [[event]] and [[expect]] entries.

It exits with 1 if an expectation fails or, with --each-failure, if any failure does harm.`,
		Args: cobra.ExactArgs(1),
	}
	out := newReporter(command)
	each := command.Flags().Bool("each-failure", false,
		"try the loss of every port and every rail, and report links cut off and ports overloaded")
	load := command.Flags().Float64("load", 50, "with --each-failure and no leases, how busy every port is, in percent")
	command.RunE = func(_ *cobra.Command, args []string) error {
		if command.Flags().Changed("load") && (!*each || !(*load >= 0 && *load <= 100)) {
			return api.Refusef(api.CodeBadRequest, "--load goes with --each-failure, and is from 0 to 100")
		}
		scenario, err := config.LoadScenario(args[0])
		if err != nil {
			return err
		}
		// The simulation takes no context. After an interrupt its goroutine ends with the process.
		done := make(chan error, 1)
		go func() {
			if *each {
				done <- reportFailures(out, sim.EachFailure(scenario, *load))
			} else {
				done <- reportRun(out, args[0], scenario)
			}
		}()
		select {
		case err := <-done:
			return err
		case <-command.Context().Done():
			return command.Context().Err()
		}
	}
	return command
}

func reportRun(out *reporter, path string, scenario *config.Scenario) error {
	lines, failed, err := sim.Run(scenario)
	if err != nil {
		return &config.Error{Path: path, Err: err}
	}
	for _, line := range lines {
		words := fmt.Sprintf("%9.3f s  %s\n", line["at_ms"].(float64)/1000, line["message"])
		if err := out.report(line, words); err != nil {
			return err
		}
	}
	if failed > 0 {
		return fmt.Errorf("%s failed", text.Count(failed, "expectation"))
	}
	return nil
}

// reportFailures prints the harmful failures or, with --json, all failures.
func reportFailures(out *reporter, failures []sim.Failure) error {
	harmful := 0
	for _, failure := range failures {
		words := ""
		if failure.Harmful() {
			words = text.Printable(failure.Message) + "\n"
			harmful++
		}
		if err := out.report(failure, words); err != nil {
			return err
		}
	}
	tried := text.Count(len(failures), "single failure")
	if harmful > 0 {
		return fmt.Errorf("%d of %s would cut a link off or overload a port", harmful, tried)
	}
	words := fmt.Sprintf("none of %s would cut a link off or overload a port", tried)
	return out.report(sim.Line{"event": "summary", "message": words}, words+"\n")
}
