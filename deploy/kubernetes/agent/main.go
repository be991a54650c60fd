// Command nicd-agent joins nicd to Kubernetes. It writes the daemon's configuration from the node's addresses and the
// other nodes' records, and reports the node's health. The daemon never talks to Kubernetes, and needs no running
// agent.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/control"
	"github.com/nicd/nicd/internal/support/text"
)

// These paths are those of the volumes in daemonset.yaml.
const (
	settingsDir = "/etc/nicd/settings"
	runDir      = "/run/nicd"
	stateDir    = "/var/lib/nicd"
)

func main() {
	if err := execute(); err != nil {
		fmt.Fprintln(os.Stderr, "nicd-agent:", text.OneLine(err.Error()))
		os.Exit(1)
	}
}

func execute() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	c := &configurer{
		node:        os.Getenv("NODE_NAME"),
		settingsDir: settingsDir,
		file:        configFile(filepath.Join(stateDir, "nicd.toml")),
		daemon:      control.NewClient(runDir),
	}
	root := &cobra.Command{Use: "nicd-agent", SilenceUsage: true, SilenceErrors: true}
	root.CompletionOptions.DisableDefaultCmd = true
	root.AddCommand(prepareCommand(c), runCommand(c), leaveCommand(c))
	return root.ExecuteContext(ctx)
}

func prepareCommand(c *configurer) *cobra.Command {
	return &cobra.Command{
		Use:   "prepare",
		Short: "Write a configuration for the daemon to start with, without asking Kubernetes",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := c.file.restore(); err != nil {
				return err
			}
			_, err := c.update(command.Context(), nil)
			if err != nil && c.file.isValid() {
				logrus.Warnf("keeping the last configuration: %v", err)
				return nil
			}
			return err
		},
	}
}

func runCommand(c *configurer) *cobra.Command {
	command := &cobra.Command{
		Use:   "run",
		Short: "Follow the cluster's members, and report this node's ports and health",
		Args:  cobra.NoArgs,
	}
	settle := command.Flags().Duration("settle", 10*time.Second, "how long a condition must last before it is reported")
	command.RunE = func(*cobra.Command, []string) error {
		kube, err := newKubeClient(c.node, os.Getenv("POD_NAMESPACE"))
		if err != nil {
			return err
		}
		ctx := command.Context()
		r := newReporter(kube, c.daemon, *settle)
		// Only the reporter waits for the API server, so the configuration follows the node while that server is down.
		var running sync.WaitGroup
		running.Go(func() { kube.watchRecords(ctx) })
		running.Go(func() { c.run(ctx, kube.records, r) })
		running.Go(func() { r.run(ctx) })
		running.Wait()
		return nil
	}
	return command
}

func leaveCommand(c *configurer) *cobra.Command {
	command := &cobra.Command{
		Use:   "leave",
		Short: `Run "nicd leave", and keep the daemon from starting again in this pod`,
		Args:  cobra.NoArgs,
	}
	var request api.LeaveRequest
	command.Flags().BoolVar(&request.Force, "force", false, "go on although links need their backup")
	command.RunE = func(*cobra.Command, []string) error {
		if c.file.isSetAside() {
			fmt.Fprintln(command.OutOrStdout(), "this node has left already")
			return nil
		}
		if err := c.file.setAside(); err != nil {
			return err
		}
		left, err := c.daemon.Leave(command.Context(), request)
		if err != nil {
			return errors.Join(err, c.file.restore())
		}
		if left.Warning != "" {
			logrus.Warn(left.Warning)
		}
		fmt.Fprintln(command.OutOrStdout(), "left the cluster: the kernel is as nicd found it")
		return nil
	}
	return command
}
