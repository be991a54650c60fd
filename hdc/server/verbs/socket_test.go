package verbs

import (
	"context"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/nicd/nicd/internal/control/localsock"
)

// connect serves one connection from a user, and returns the program's end. The channel is closed when serving ends.
func (r *rig) connect(ctx context.Context, t *testing.T, uid int) (net.Conn, <-chan struct{}) {
	listener, err := Listen(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	program, err := net.Dial("unix", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { program.Close() })
	accepted, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	conn, ended := accepted.(*localsock.Conn), make(chan struct{})
	conn.Caller.UID = uint32(uid)
	go func() {
		defer close(ended)
		r.serve(ctx, conn)
	}()
	return program, ended
}

func TestRefusalsAreLoggedOnce(t *testing.T) {
	r := newRig(t)
	var logged []string
	r.node.Report = func(words string) { logged = append(logged, words) }
	for range 3 {
		_, ended := r.connect(t.Context(), t, os.Geteuid()+1)
		<-ended
	}
	if len(logged) != 1 || !strings.Contains(logged[0], "attach_group") {
		t.Errorf("logged %q", logged)
	}
}

func TestABadFrameEndsTheProgramsClaims(t *testing.T) {
	r := newRig(t)
	program, ended := r.connect(t.Context(), t, os.Geteuid())
	frames := appendFrame(nil, frameClaim, 1, claimOf(1, near).Payload)
	if _, err := program.Write(appendFrame(frames, framePort, 0, portBody{})); err != nil {
		t.Fatal(err)
	}
	<-ended
	if len(r.unchecked) != 0 || r.node.Activity.programs.Load() != 0 {
		t.Error("the program is still known")
	}
}

func TestHalfAFrameDoesNotDelayAStop(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	program, ended := newRig(t).connect(ctx, t, os.Geteuid())
	if _, err := io.WriteString(program, "half"); err != nil {
		t.Fatal(err)
	}
	stop()
	<-ended
}
