package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
)

// A Namespace is a network namespace with no name, so that it cannot outlive this process and its children.
type Namespace struct{ handle netns.NsHandle }

func newNamespace() (*Namespace, error) {
	n := &Namespace{handle: netns.None()}
	create := func() (err error) {
		n.handle, err = netns.New()
		return err
	}
	if err := inNamespace(create, func() error { return setUp("lo", true) }); err != nil {
		n.close()
		return nil, fmt.Errorf("create a network namespace: %w", err)
	}
	return n, nil
}

func (n *Namespace) close() {
	if n.handle.IsOpen() {
		n.handle.Close()
	}
}

// Do calls work inside the namespace. The sockets that work opens and the processes that it starts stay there.
func (n *Namespace) Do(work func() error) error {
	return inNamespace(func() error { return netns.Set(n.handle) }, work)
}

// inNamespace calls enter and then work on a locked thread, and then returns the thread to its own namespace.
func inNamespace(enter, work func() error) error {
	runtime.LockOSThread()
	origin, err := netns.Get()
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer func() {
		if err := errors.Join(netns.Set(origin), origin.Close()); err != nil {
			panic(fmt.Errorf("stranded in a lab namespace: %w", err))
		}
		runtime.UnlockOSThread()
	}()
	if err := enter(); err != nil {
		return err
	}
	return work()
}

// Path names the namespace to other programs, such as nsenter.
func (n *Namespace) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.handle) }

// Sysctl sets a key under /proc/sys/net, such as "ipv4/conf/all/rp_filter".
func (n *Namespace) Sysctl(key, value string) error {
	return n.Do(func() error { return os.WriteFile(filepath.Join("/proc/sys/net", key), []byte(value), 0) })
}

// Start starts a program in the namespace. The program dies with this process, and does not get a terminal's Ctrl-C.
func (n *Namespace) Start(command *exec.Cmd) error {
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	return n.Do(command.Start)
}

// Shell runs a script in the namespace, up to its first command that fails, and returns its standard output.
func (n *Namespace) Shell(ctx context.Context, script string) (string, error) {
	var stdout, stderr bytes.Buffer
	command := exec.CommandContext(ctx, "sh", "-ec", script)
	command.Stdout = &stdout
	command.Stderr = &stderr
	if err := n.Start(command); err != nil {
		return "", err
	}
	if err := command.Wait(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", script, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

func setUp(device string, up bool) error {
	link, err := netlink.LinkByName(device)
	if err != nil {
		return err
	}
	if up {
		return netlink.LinkSetUp(link)
	}
	return netlink.LinkSetDown(link)
}
