package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/hdc/server/device"
	"github.com/nicd/nicd/internal/support/wake"
)

const reopenInterval = time.Second

// serveFiles serves the files of the latest settings, until ctx ends.
func (s *Server) serveFiles(ctx context.Context) {
	stops := map[hdc.File]func(){}
	for {
		var wanted []hdc.File
		select {
		case <-ctx.Done():
		case <-s.configured:
			wanted = s.settings.Load().Files
		}
		for f, stop := range stops {
			if !slices.Contains(wanted, f) {
				stop()
				delete(stops, f)
			}
		}
		if wanted == nil && ctx.Err() != nil {
			return
		}
		for _, f := range wanted {
			if stops[f] == nil {
				stops[f] = s.startFile(ctx, f)
			}
		}
	}
}

func (s *Server) startFile(ctx context.Context, f hdc.File) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var task sync.WaitGroup
	task.Go(func() { s.keepServingFile(ctx, f) })
	return func() {
		cancel()
		task.Wait()
	}
}

// keepServingFile attaches one runtime after another through a file, until ctx ends. It keeps trying if the file is
// missing or goes away. Anyone who can write to the file counts as root.
func (s *Server) keepServingFile(ctx context.Context, f hdc.File) {
	for reported := ""; ; wake.Sleep(ctx, reopenInterval) {
		err := s.serveFile(ctx, f)
		if ctx.Err() != nil {
			return
		}
		if err.Error() != reported {
			reported = err.Error()
			s.report(fmt.Sprintf("cannot serve the channel in %s, and will keep trying: %v", f.Path, err))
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
			c := client{limiter: limiter}
			if c.Client, err = file.Accept(ctx); err != nil {
				return
			}
			if failure := s.attach(ctx, c, s.settings.Load()); failure != nil {
				s.refuse(c, failure)
			}
		}
	})
	return cmp.Or(fault, err)
}

// surviveFault runs work, and turns a memory fault into an error. Unlike a memfd, a file cannot be sealed against
// losing its pages.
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
