package lab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/control"
)

// RunDir is the node's directory of sockets.
func (n *Node) RunDir() string { return filepath.Join(n.lab.Dir, n.Name, "run") }

// StateDir is the node's directory of records.
func (n *Node) StateDir() string { return filepath.Join(n.lab.Dir, n.Name, "state") }

// Client talks to the node's daemon.
func (n *Node) Client() *control.Client { return control.NewClient(n.RunDir()) }

// StartDaemon starts nicd, with any additions to its environment, and does not wait for it to be ready.
func (n *Node) StartDaemon(environment ...string) error {
	command := exec.Command(n.lab.Binary, "run",
		"--config", n.lab.ConfigPath(), "--run-dir", n.RunDir(), "--state-dir", n.StateDir())
	command.Args = append(command.Args, n.Flags...)
	command.Env = append(os.Environ(), environment...)
	command.Stderr = &n.log
	if err := n.Start(command); err != nil {
		return fmt.Errorf("start nicd on %s: %w", n.Name, err)
	}
	n.daemon = command
	return nil
}

// Process is the node's running daemon, or nil.
func (n *Node) Process() *os.Process {
	if n.daemon == nil {
		return nil
	}
	return n.daemon.Process
}

// Stop ends the daemon as systemd would, and fails unless it exits cleanly.
func (n *Node) Stop() error { return n.end(syscall.SIGTERM) }

// Kill ends the daemon, if one is running, with no chance to tidy up.
func (n *Node) Kill() { _ = n.end(syscall.SIGKILL) }

func (n *Node) end(signal os.Signal) error {
	daemon := n.daemon
	if daemon == nil {
		return nil
	}
	n.daemon = nil
	// The signals fail if the process has ended already. Wait reports that case.
	_ = daemon.Process.Signal(signal)
	_ = daemon.Process.Signal(syscall.SIGCONT)
	if err := daemon.Wait(); err != nil {
		return fmt.Errorf("nicd on %s: %w", n.Name, err)
	}
	return nil
}

// Log is all that the node's daemons have logged.
func (n *Node) Log() string { return n.log.String() }

// A Buffer gathers a program's output, and can be read meanwhile.
type Buffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

// AwaitProtected waits as "nicd wait" does.
func (n *Node) AwaitProtected(ctx context.Context) error {
	if _, err := n.Client().Wait(ctx, nil); err != nil {
		return fmt.Errorf("node %s: %w\n%s", n.Name, err, n.Log())
	}
	return nil
}

// AwaitHome waits until every running daemon has all its links at home and protected.
func (l *Lab) AwaitHome(ctx context.Context) error {
	isOnBackup := func(link api.Link) bool { return link.OnBackup }
	return Await(ctx, func() bool {
		return !slices.ContainsFunc(l.Nodes, func(n *Node) bool {
			if n.daemon == nil {
				return false
			}
			status, err := n.Client().Status(ctx)
			time.Sleep(time.Duration(len(status.Links)) * 50 * time.Microsecond) // a large status is costly
			isReady := status.Protected && !status.RoutesPending
			return err != nil || !isReady || slices.ContainsFunc(status.Links, isOnBackup)
		})
	})
}
