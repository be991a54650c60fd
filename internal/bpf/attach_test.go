package bpf

import (
	"errors"
	"os/exec"
	"runtime"
	"testing"

	"github.com/vishvananda/netns"
)

// A kernel with tcx never takes the clsact way by itself, so this test does, and then upgrades.
func TestAttachReplacesAnEarlierProcesssPrograms(t *testing.T) {
	const loopback = 1
	runtime.LockOSThread() // and never unlocked, so the thread ends with its namespace
	namespace, err := netns.New()
	if err != nil {
		t.Fatal(err)
	}
	defer namespace.Close()
	if err := exec.Command("tc", "qdisc", "add", "dev", "lo", "clsact").Run(); err != nil {
		t.Fatal(err)
	}
	count := func() (inClsact, inTCX int) {
		for _, h := range hooks {
			filters, _ := ownFilters(loopback, h)
			ids, _, _ := queryTCX(loopback, h)
			inClsact, inTCX = inClsact+len(filters), inTCX+len(ids)
		}
		return inClsact, inTCX
	}
	for _, clsact := range []bool{true, true, NeedsClsact(), NeedsClsact()} {
		d, err := Load(nil, Options{})
		if err != nil {
			t.Fatal(err)
		}
		d.clsact = clsact
		first, firstErr := d.Attach(loopback, nil)
		second, secondErr := d.Attach(loopback, nil)
		if err := errors.Join(firstErr, secondErr, d.Close()); err != nil || !first || second {
			t.Fatalf("attaching twice changed %v and %v: %v", first, second, err)
		}
		if inClsact, inTCX := count(); inClsact+inTCX != 2 || (inClsact == 2) != clsact {
			t.Fatalf("%d programs on clsact and %d on tcx", inClsact, inTCX)
		}
	}
	found, err := Detach(loopback, nil)
	if inClsact, inTCX := count(); !found || err != nil || inClsact+inTCX > 0 {
		t.Errorf("found %v, and left %d and %d: %v", found, inClsact, inTCX, err)
	}
}
