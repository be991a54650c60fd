package main

import (
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/lab"
)

const turnBytes, writeBytes = 64 << 20, 128 << 10

// A comparison gives a rate in a lab with nicd, as a share of that in a bare one.
type comparison func(ctx context.Context, bare, l *lab.Lab) (float64, error)

// besideATwin has a trial take turns with a lab without nicd, so that a drift of the machine's speed cancels out.
func besideATwin(compare comparison) trial {
	return func(ctx context.Context, l *lab.Lab) (float64, error) {
		bare, err := lab.New(l.Spec)
		if err != nil {
			return 0, err
		}
		defer bare.Close()
		if err := l.Protect(ctx); err != nil {
			return 0, err
		}
		return compare(ctx, bare, l)
	}
}

// byIperf has new connections for each turn.
func byIperf(flags string) comparison {
	return func(ctx context.Context, bare, l *lab.Lab) (float64, error) {
		err := startIperfServer(ctx, l, l.Nodes[1].Ports[0])
		err = errors.Join(err, startIperfServer(ctx, bare, bare.Nodes[1].Ports[0]))
		rates := map[*lab.Lab]float64{}
		for _, in := range slices.Repeat([]*lab.Lab{bare, l, l, bare}, 6) {
			rate, runErr := throughput(ctx, in.Nodes[0].Ports[0], in.Nodes[1].Ports[0], "--affinity 0,1 "+flags)
			rates[in] += rate
			err = errors.Join(err, runErr)
		}
		return rates[l] / rates[bare], err
	}
}

// byLastingFlows has shorter turns than byIperf, and so less noise. But the daemons' own work slows both labs alike.
func byLastingFlows(ctx context.Context, bare, l *lab.Lab) (float64, error) {
	without, withoutErr := connect(ctx, bare)
	with, err := connect(ctx, l)
	if err := errors.Join(withoutErr, err); err != nil {
		return 0, err
	}
	spent := map[flow]time.Duration{}
	for _, f := range slices.Repeat([]flow{without, with, with, without}, 30) {
		began := time.Now()
		if err := f.takeTurn(); err != nil {
			return 0, err
		}
		spent[f] += time.Since(began)
	}
	return spent[without].Seconds() / spent[with].Seconds(), nil
}

// A flow is both ends of a TCP connection. They block, and so bypass Go's poller.
type flow struct{ sender, receiver int }

func connect(ctx context.Context, l *lab.Lab) (flow, error) {
	var listener net.Listener
	var near, far net.Conn
	err := inOrder(
		func() error {
			return l.Nodes[1].Do(func() (err error) {
				var config net.ListenConfig
				config.SetMultipathTCP(false)
				listener, err = config.Listen(ctx, "tcp", net.JoinHostPort(l.Nodes[1].Ports[0].Address.String(), "0"))
				return err
			})
		},
		func() error {
			return l.Nodes[0].Do(func() (err error) {
				near, err = net.Dial("tcp", listener.Addr().String())
				return err
			})
		},
		func() (err error) {
			far, err = listener.Accept()
			return errors.Join(err, listener.Close())
		},
	)
	if err != nil {
		return flow{}, err
	}
	blocking := func(conn net.Conn) int {
		file, fileErr := conn.(*net.TCPConn).File()
		l.OnClose(func() { file.Close() })
		err = errors.Join(err, fileErr, conn.Close())
		return int(file.Fd())
	}
	return flow{blocking(near), blocking(far)}, err
}

// takeTurn gives each end a core.
func (f flow) takeTurn() error {
	var ends errgroup.Group
	pump := func(core, fd int, move func(int, []byte) (int, error)) {
		ends.Go(func() error {
			runtime.LockOSThread() // for good, so that the thread ends with its affinity
			var cores unix.CPUSet
			cores.Set(core)
			buffer := make([]byte, writeBytes)
			err := unix.SchedSetaffinity(0, &cores)
			for left, moved := turnBytes, 0; left > 0 && err == nil; left -= moved {
				if moved, err = move(fd, buffer[:min(left, writeBytes)]); errors.Is(err, unix.EINTR) {
					moved, err = 0, nil
				} else if moved == 0 {
					err = io.ErrUnexpectedEOF
				}
			}
			if err != nil {
				_ = unix.Shutdown(fd, unix.SHUT_RDWR) // so that the other end stops too
			}
			return err
		})
	}
	pump(0, f.sender, unix.Write)
	pump(1, f.receiver, unix.Read)
	return ends.Wait()
}
