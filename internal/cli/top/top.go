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

// Run draws until q is typed or ctx ends, even across restarts of the daemon. Without a terminal, Run prints one frame.
func Run(ctx context.Context, source Source) error {
	first, err := source(ctx)
	if err != nil {
		return err
	}
	frame := Frame{Now: first, Width: 80, Height: 24}
	in, out := int(os.Stdin.Fd()), int(os.Stdout.Fd())
	if !term.IsTerminal(in) || !term.IsTerminal(out) {
		time.Sleep(interval / 4)
		frame.advance(ctx, source)
		_, err := fmt.Println(strings.Join(frame.Lines(), "\n"))
		return cmp.Or(frame.Err, err)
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
	go func() { // the goroutine ends with the process, since a read of a terminal cannot be cancelled
		awaitQuit(os.Stdin)
		quit()
	}()
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)

	frame.Colour = os.Getenv("NO_COLOR") == ""
	for ticks := time.Tick(interval); ctx.Err() == nil; {
		if width, height, _ := term.GetSize(out); width > 0 && height > 0 {
			frame.Width = width
			frame.Height = height
		}
		// Each line is cleared before it is written, since clearing after a full line would erase the last letter.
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
	next, err := source(ctx)
	f.Err = err
	if err == nil {
		f.Before = f.Now
		f.Now = next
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
