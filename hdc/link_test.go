package hdc

import (
	"testing"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc/shm"
)

func TestReadingALinkAllocatesNothing(t *testing.T) {
	var c Channel
	memory := shm.Format(make([]byte, shm.Size(2)), 2)
	memory.Link(1).Write([]uint64{7, uint64(BackupPort) | uint64(Ready)<<8 | uint64(Held)<<16})
	c.current.Store(&attachment{memory: memory})
	want := Link{Generation: 7, Port: BackupPort, State: Ready, Cause: Held}
	allocations := testing.AllocsPerRun(100, func() {
		if link, result := c.Link(1); result != commands.Success || link != want {
			t.Fatalf("read %+v, %v", link, result)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
