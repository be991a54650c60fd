// Command nicd moves live traffic to a backup port when a link fails.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/control"
	"github.com/nicd/nicd/internal/control/rundir"
	"github.com/nicd/nicd/internal/kernel/host"
	"github.com/nicd/nicd/internal/support/text"
)

const (
	exitDone     = 0
	exitFailed   = 1
	exitUsage    = 2
	exitTimedOut = 3
)

// buildCommands are added under a build tag, so that their dependencies stay out of the released binary.
var buildCommands []*cobra.Command

func main() {
	// The signals stay caught to the end, so that a second one cannot cut a clean exit short.
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	os.Exit(execute(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	parsed := false
	root := &cobra.Command{
		Use:   "nicd",
		Short: "nicd moves live traffic to a backup port when a link fails, and moves it back",
		Long: `nicd moves live traffic to a backup port when a link fails, and moves it back.

Exit status: 0 done, 1 refused or failed, 2 bad usage or configuration, 3 timed out.`,
		Version:          host.Version(),
		SilenceErrors:    true,
		SilenceUsage:     true,
		PersistentPreRun: func(*cobra.Command, []string) { parsed = true },
	}
	runDir := root.PersistentFlags().String("run-dir", rundir.Default(),
		"directory of the daemon's sockets (or NICD_RUN_DIR)")
	root.AddCommand(
		runCommand(runDir), statusCommand(runDir), watchCommand(runDir), waitCommand(runDir),
		switchCommand(runDir), drainCommand(runDir), undrainCommand(runDir), holdsCommand(runDir),
		pauseCommand(runDir), resumeCommand(runDir), hdcCommand(runDir), healthCommand(runDir),
		explainCommand(runDir), doctorCommand(runDir), leaveCommand(runDir), profilesCommand(runDir),
		topCommand(runDir), reloadCommand(runDir), versionCommand(), historyCommand(runDir), forgetCommand(runDir),
		initCommand(), keygenCommand(), checkCommand(), cleanupCommand(runDir), demoCommand(), simulateCommand(),
		execCommand(runDir),
	)
	root.AddCommand(buildCommands...)
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)

	command, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, errReported):
		return exitFailed
	case !parsed:
		fmt.Fprintln(stderr, "nicd:", text.Printable(strings.Join(strings.Fields(err.Error()), " ")))
		fmt.Fprint(stderr, command.UsageString())
		return exitUsage
	default:
		fmt.Fprintln(stderr, "nicd:", text.OneLine(err.Error()))
		return exitStatus(err)
	}
}

func exitStatus(err error) int {
	_, invalid := errors.AsType[*config.Error](err)
	refusal, failure := new(api.Refusal), new(commands.Failure)
	errors.As(err, &refusal)
	errors.As(err, &failure)
	switch {
	case invalid, errors.Is(err, control.ErrUnknownPeer),
		refusal.Code == api.CodeBadRequest, failure.Result == commands.Para:
		return exitUsage
	case errors.Is(err, context.DeadlineExceeded), refusal.Code == api.CodeTimeout, failure.Result == commands.Timeout:
		return exitTimedOut
	default:
		return exitFailed
	}
}

func configFlag(command *cobra.Command, path *string) {
	command.Flags().StringVar(path, "config", config.DefaultPath, "configuration file")
}

func sysfsFlag(command *cobra.Command, path *string) {
	command.Flags().StringVar(path, "sysfs", "/sys", "where to look for RDMA devices")
}

func stateDirFlag(command *cobra.Command, path *string) {
	command.Flags().StringVar(path, "state-dir", "/var/lib/nicd", "directory of the daemon's records")
}

// A reporter prints a command's result for people or, with --json, for programs.
type reporter struct {
	command *cobra.Command
	asJSON  bool
}

func newReporter(command *cobra.Command) *reporter {
	r := &reporter{command: command}
	command.Flags().BoolVar(&r.asJSON, "json", false, "print JSON")
	return r
}

func (r *reporter) report(value any, words string) error {
	if r.asJSON {
		return json.NewEncoder(r.command.OutOrStdout()).Encode(value)
	}
	_, err := io.WriteString(r.command.OutOrStdout(), words)
	return err
}
