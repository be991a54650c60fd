package bypass

import (
	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/nicd/nicd/bpf"
)

// AttachTCX puts ToVeth on a macvlan, where it stays when the process ends. Unlike a new clsact qdisc, tcx drops
// nothing meanwhile.
func (p *Programs) AttachTCX(macvlan int) error {
	return link.RawAttachProgram(
		link.RawAttachProgramOptions{Target: macvlan, Program: p.ToVeth, Attach: ebpf.AttachTCXEgress})
}

// FindInTCX returns the ID of a macvlan's ToVeth, or zero, and whether the hook has any other program. Without
// CAP_SYS_ADMIN, every program counts as another.
func FindInTCX(macvlan int) (own ebpf.ProgramID, hasOthers bool) {
	result, err := link.QueryPrograms(link.QueryOptions{Target: macvlan, Attach: ebpf.AttachTCXEgress})
	if err != nil {
		return 0, false // the kernel has no tcx, or the macvlan has gone
	}
	for _, program := range result.Programs {
		if bpf.ProgramName(program.ID) == bypassProgNicdbypassVeth {
			own = program.ID
		} else {
			hasOthers = true
		}
	}
	return own, hasOthers
}

// DetachTCX removes a program that FindInTCX has found.
func DetachTCX(macvlan int, id ebpf.ProgramID) error {
	program, err := ebpf.NewProgramFromID(id)
	if err != nil {
		return err
	}
	defer program.Close()
	return link.RawDetachProgram(
		link.RawDetachProgramOptions{Target: macvlan, Program: program, Attach: ebpf.AttachTCXEgress})
}
