package bypass

import (
	"fmt"

	"github.com/cilium/ebpf"
)

// A Finder tells whether a device has children that take frames from it, such as macvlans. Netlink does not show the
// children that are in other namespaces.
type Finder struct {
	Program *ebpf.Program `ebpf:"nicdbypass_find"`
}

// NewFinder loads a Finder, which the caller must close.
func NewFinder() (*Finder, error) {
	var finder Finder
	if err := loadBypassObjects(&finder, nil); err != nil {
		return nil, fmt.Errorf("load BPF programs: %w", err)
	}
	return &finder, nil
}

// HasChildren asks about a device of this namespace.
func (f *Finder) HasChildren(ifindex int) (bool, error) {
	// This is the start of struct __sk_buff.
	context := struct {
		_       [10]uint32
		Ifindex uint32
	}{Ifindex: uint32(ifindex)}
	const emptyFrameSize = 64
	result, err := f.Program.Run(&ebpf.RunOptions{Data: make([]byte, emptyFrameSize), Context: context})
	return result != 0, err
}

// Close releases the program. A Finder that is nil has none.
func (f *Finder) Close() {
	if f != nil {
		f.Program.Close()
	}
}
