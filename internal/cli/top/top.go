// Package top is a live view of one node, on a terminal.
package top

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/nicd/nicd/internal/api"
)

const (
	enterScreen = "\x1b[?1049h\x1b[?25l"
	leaveScreen = "\x1b[?25h\x1b[?1049l"
	home        = "\x1b[H"
	clearLine   = "\x1b[2K"
	clearRest   = "\x1b[J"

	interval = time.Second
)

// A Source gives the daemon's present state.
type Source func(context.Context) (api.Overview, error)

// Run draws until q is typed or ctx ends, and outlasts the daemon's restarts. Without a terminal it prints one frame.
func Run(ctx context.Context, source Source) error {
	first, err := source(ctx)
	if err != nil {
		return err
	}
	frame, in, out := Frame{Now: first, Width: 80, Height: 24}, int(os.Stdin.Fd()), int(os.Stdout.Fd())
	if !term.IsTerminal(in) || !term.IsTerminal(out) {
		time.Sleep(interval / 4)
		frame.advance(ctx, source)
		_, err := fmt.Println(strings.Join(frame.Lines(), "\n"))
		return cmp.Or(frame.Trouble, err)
	}

	cooked, err := term.MakeRaw(in)
	if err != nil {
		return err
	}
	defer func() {
		fmt.Print(leaveScreen)
		_ = term.Restore(in, cooked)
	}()
	fmt.Print(enterScreen)
	ctx, quit := context.WithCancel(ctx)
	defer quit()
	go func() { // it ends with the process, since a read of a terminal cannot be called off
		awaitQuit(os.Stdin)
		quit()
	}()
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)

	frame.Colour = os.Getenv("NO_COLOR") == ""
	for ticks := time.Tick(interval); ctx.Err() == nil; {
		if width, height, _ := term.GetSize(out); width > 0 && height > 0 {
			frame.Width, frame.Height = width, height
		}
		// A line is cleared before it is written, since clearing after a full one would take its last letter.
		fmt.Print(home + clearLine + strings.Join(frame.Lines(), "\r\n"+clearLine) + clearRest)
		select {
		case <-ctx.Done():
		case <-resized:
		case <-ticks:
			frame.advance(ctx, source)
		}
	}
	return nil
}

func (f *Frame) advance(ctx context.Context, source Source) {
	var next api.Overview
	if next, f.Trouble = source(ctx); f.Trouble == nil {
		f.Before, f.Now = f.Now, next
	}
}

func awaitQuit(keys io.Reader) {
	const quitKeys = "qQ\x03\x04"
	for key := make([]byte, 1); !strings.Contains(quitKeys, string(key)); {
		if _, err := keys.Read(key); err != nil {
			return
		}
	}
}
