// Package bypass has the programs that take a macvlan's frames to its parent while the macvlan has no carrier.
package bypass

//go:generate go tool bpf2go -cc clang-14 -target bpfel bypass bypass.c -- -mcpu=v3 -Wall -Werror -idirafter /usr/include/x86_64-linux-gnu -idirafter /usr/include/aarch64-linux-gnu

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
)

// Programs are those of one bypass.
type Programs struct {
	// ToVeth is for the macvlan's egress. ToParent is for the ingress of the veth in the parent's namespace.
	ToVeth   *ebpf.Program `ebpf:"nicdbypass_veth"`
	ToParent *ebpf.Program `ebpf:"nicdbypass_port"`
}

// Load takes the ifindex of the veth in the macvlan's namespace, and that of the macvlan's parent.
func Load(veth, parent int, kernelTypes *btf.Cache) (*Programs, error) {
	spec, err := loadBypass()
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		spec.Variables[bypassVarVethIndex].Set(uint32(veth)),
		spec.Variables[bypassVarParentIndex].Set(uint32(parent)),
	)
	if err != nil {
		return nil, err
	}
	var loaded Programs
	if err := spec.LoadAndAssign(&loaded, &ebpf.CollectionOptions{Cache: kernelTypes}); err != nil {
		return nil, fmt.Errorf("load BPF programs: %w", err)
	}
	return &loaded, nil
}

// Close releases this process's references to the programs. Attached programs stay attached.
func (p *Programs) Close() {
	p.ToVeth.Close()
	p.ToParent.Close()
}
