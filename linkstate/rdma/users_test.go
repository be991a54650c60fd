package rdma

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAThreadLeadsToItsProcessAndUser(t *testing.T) {
	if p := processOf(uint32(unix.Gettid())); int(p.pid) != os.Getpid() || int(p.uid) != os.Geteuid() {
		t.Errorf("got %+v", p)
	}
}
