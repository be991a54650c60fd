package runtimes

import (
	"cmp"
	"context"
	"errors"
	"runtime/debug"
	"time"

	"golang.org/x/time/rate"

	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/hdc/device"
)

const openAgainAfter = time.Second

// ServeFile attaches one runtime after another through a file, until ctx ends. Whoever can write to the file counts as root.
// It outlasts a file that is missing or goes away, and reports each new trouble once.
func (s *Server) ServeFile(ctx context.Context, f hdc.File, report func(error)) {
	for reported := ""; ; pause(ctx, openAgainAfter) {
		err := s.serveFile(ctx, f)
		if ctx.Err() != nil {
			return
		}
		if err.Error() != reported {
			reported = err.Error()
			report(err)
		}
	}
}

func (s *Server) serveFile(ctx context.Context, f hdc.File) error {
	file, err := device.OpenFile(f)
	if err != nil {
		return err
	}
	defer file.Close()
	limiter := rate.NewLimiter(ringsPerUser, ringsPerUser)
	fault := surviveFault(func() {
		for {
			g := guest{limiter: limiter}
			if g.Guest, err = file.Accept(ctx); err != nil {
				return
			}
			if failure := s.attach(ctx, g); failure != nil {
				g.Refuse(failure)
			}
		}
	})
	return cmp.Or(fault, err)
}

// surviveFault turns a touch of memory that has gone into an error. Unlike a memfd, a file cannot be sealed against that.
func surviveFault(work func()) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = errors.New("its memory has gone")
		default:
			panic(cause)
		}
	}()
	work()
	return nil
}
