package bpf

import (
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

func queryTCX(ifindex int, h hook) (ids []uint32, revision uint64, _ error) {
	result, err := link.QueryPrograms(link.QueryOptions{Target: ifindex, Attach: h.tcx})
	if err != nil {
		return nil, 0, err
	}
	for _, program := range result.Programs {
		ids = append(ids, uint32(program.ID))
	}
	return ids, result.Revision, nil
}

// attachTCX attaches the program itself, and makes no bpf_link. A bpf_link would end with the process unless there were
// a bpffs to pin it on.
func (d *Datapath) attachTCX(ifindex int, h hook, which int, earlier []uint32) (placed bool, _ error) {
	ids, _, err := queryTCX(ifindex, h)
	if err != nil {
		return false, err
	}
	// Another program may have gone in front, and may end the chain.
	if len(ids) == 0 || !slices.Contains(d.IDs(), ids[0]) {
		program, err := d.unattached(which, ids)
		if err == nil {
			err = link.RawAttachProgram(link.RawAttachProgramOptions{
				Target: ifindex, Program: program.Program, Attach: h.tcx, Anchor: link.Head(),
			})
		}
		if err == nil {
			_, err = detachClsact(ifindex, h)
		}
		if err != nil {
			return false, err
		}
		ids = []uint32{program.id}
		placed = true
	}
	_, err = detachTCX(ifindex, h, ids[0], slices.Concat(earlier, d.IDs()))
	return placed, err
}

func (d *Datapath) unattached(which int, attached []uint32) (attachable, error) {
	for _, set := range d.copies {
		if !slices.Contains(attached, set[which].id) {
			return set[which], nil
		}
	}
	err := d.loadCopy()
	return d.copies[len(d.copies)-1][which], err
}

// detachTCX removes all of nicd's programs from a hook, but for the one whose ID is except.
func detachTCX(ifindex int, h hook, except uint32, known []uint32) (found bool, _ error) {
	isUnwanted := func(id uint32) bool { return id != except && (slices.Contains(known, id) || namedAsOurs(id)) }
	for {
		ids, revision, _ := queryTCX(ifindex, h) // the query fails without tcx, or if the device has gone
		at := slices.IndexFunc(ids, isUnwanted)
		if at < 0 {
			return found, nil
		}
		found = true
		if err := detachAt(ifindex, h, ids, at, revision); err != 0 && err != unix.ESTALE {
			return true, fmt.Errorf("detach program %d: %w", ids[at], err)
		}
	}
}

// namedAsOurs reports whether a program has one of nicd's names. It needs CAP_SYS_ADMIN, and lets root clean up when
// the record of the IDs is lost.
func namedAsOurs(id uint32) bool {
	return strings.HasPrefix(ProgramName(ebpf.ProgramID(id)), programPrefix)
}

// ProgramName returns "" if the program has gone, or if this process lacks CAP_SYS_ADMIN.
func ProgramName(id ebpf.ProgramID) string {
	program, err := ebpf.NewProgramFromID(id)
	if err != nil {
		return ""
	}
	defer program.Close()
	info, err := program.Info()
	if err != nil {
		return ""
	}
	return info.Name
}

// detachAt detaches a program by its position. The ebpf package's call would need a file descriptor for the program.
func detachAt(ifindex int, h hook, ids []uint32, at int, revision uint64) unix.Errno {
	const before, after, byID = 1 << 3, 1 << 4, 1 << 5
	request := struct {
		target, program, kind, flags, replaced, neighbour uint32
		revision                                          uint64
	}{target: uint32(ifindex), kind: uint32(h.tcx), flags: before, revision: revision}
	if at > 0 {
		request.flags = after | byID
		request.neighbour = ids[at-1]
	}
	size := unsafe.Sizeof(request)
	_, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_DETACH, uintptr(unsafe.Pointer(&request)), size)
	return errno
}
