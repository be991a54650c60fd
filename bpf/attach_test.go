package bpf

import (
	"errors"
	"os/exec"
	"regexp"
	"runtime"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
)

// nicd never chooses clsact on a kernel with tcx, so this test forces clsact first, and then upgrades to tcx.
func TestAttachReplacesAnEarlierProcesssPrograms(t *testing.T) {
	const loopback = 1
	enterNewNamespace(t)
	count := func() (inClsact, inTCX int) {
		for _, h := range hooks {
			filters, _ := listFilters(loopback, h)
			ids, _, _ := queryTCX(loopback, h)
			inClsact += len(ownFilters(filters))
			inTCX += len(ids)
		}
		return inClsact, inTCX
	}
	for _, clsact := range []bool{true, true, NeedsClsact(), NeedsClsact()} {
		d, err := Load(twoRails(t, "192.0.2."), Options{}, nil, kernelTypes)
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

func TestOnClsactNicdGoesBeforeALaterFilter(t *testing.T) {
	const loopback = 1
	enterNewNamespace(t)
	d, err := Load(twoRails(t, "192.0.2."), Options{}, nil, kernelTypes)
	must(t, err)
	defer d.Close()
	d.clsact = true
	_, err = d.Attach(loopback, nil)
	later := exec.Command("tc", "filter", "add", "dev", "lo", "ingress", "priority", "1",
		"bpf", "bytecode", "1,6 0 0 0")
	must(t, err, later.Run())

	changed, err := d.Attach(loopback, nil)
	filters, listErr := listFilters(loopback, hooks[0])
	must(t, err, listErr)
	if own := ownFilters(filters); !changed || len(own) != 1 || filters[0] != netlink.Filter(own[0]) {
		t.Errorf("changed: %v; the filters are %v", changed, filters)
	}
	inOrder, err := exec.Command("tc", "filter", "show", "dev", "lo", "ingress").Output()
	if err != nil || !regexp.MustCompile(`(?s)nicd_ingress.*bytecode`).Match(inOrder) {
		t.Errorf("%v: %s", err, inOrder)
	}
}

// enterNewNamespace leaves the test's thread locked, so that the thread ends with its namespace.
func enterNewNamespace(t *testing.T) {
	skipIfShort(t)
	runtime.LockOSThread()
	namespace, err := netns.New()
	must(t, err, exec.Command("tc", "qdisc", "add", "dev", "lo", "clsact").Run())
	t.Cleanup(func() { namespace.Close() })
}
