package bypass

import (
	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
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
		if isToVeth(program.ID) {
			own = program.ID
		} else {
			hasOthers = true
		}
	}
	return own, hasOthers
}

func isToVeth(id ebpf.ProgramID) bool {
	program, err := ebpf.NewProgramFromID(id)
	if err != nil {
		return false
	}
	defer program.Close()
	info, err := program.Info()
	return err == nil && info.Name == bypassProgNicdbypassVeth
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
