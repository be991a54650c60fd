package daemon

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/outside"
)

// takeoverIO does the work of the monitor of hosts without nicd. It outlives a reload. The loop's lock guards it.
type takeoverIO struct {
	plane  *dataPlane
	events *announcer
	// devices are those that the monitor has.
	devices []outside.Device
	// Each device has a socket, since a stuck queue would use up the buffer of a shared one.
	sockets map[outside.ID]int
	// refusals has the last error of each device that has refused a frame, so that each error is logged once.
	refusals map[int]error
}

func newTakeoverIO(plane *dataPlane, events *announcer) *takeoverIO {
	return &takeoverIO{plane: plane, events: events, sockets: map[outside.ID]int{}, refusals: map[int]error{}}
}

// setDevices gives the host's devices to the programs, and then to the monitor.
func (t *takeoverIO) setDevices(monitor *outside.Monitor, devices []outside.Device) {
	var hosts []netip.Addr
	for _, device := range devices {
		hosts = append(hosts, device.Watch...)
	}
	slices.SortFunc(hosts, netip.Addr.Compare)
	t.plane.datapath.SetNICs(devices)
	t.plane.datapath.SetWatched(slices.Compact(hosts))
	t.devices = devices
	monitor.SetDevices(time.Now(), devices)
}

func (t *takeoverIO) carryOut(work outside.Work) {
	for _, steering := range work.Steerings {
		t.plane.datapath.SteerNIC(steering)
	}
	for _, frame := range work.Frames {
		err := t.send(frame)
		// A full queue or a device that has just gone down loses a probe as the network would.
		isLoss := errors.Is(err, unix.ENOBUFS) || errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.ENETDOWN)
		if err != nil && !isLoss && !errors.Is(err, t.refusals[frame.Index]) {
			t.refusals[frame.Index] = err
			t.events.warnf("cannot probe the watched hosts by device %d: %v", frame.Index, err)
		}
	}
}

func (t *takeoverIO) send(frame outside.Frame) (err error) {
	socket, isOpen := t.sockets[frame.Device]
	if !isOpen {
		// A socket of protocol zero receives nothing. The programs count the answers.
		socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		t.sockets[frame.Device] = socket
		const controlPriority = 7
		err = errors.Join(
			unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PRIORITY, controlPriority),
			unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_MARK, bpf.OwnCableMark),
		)
		if err != nil {
			return err
		}
	}
	const etherTypeOffset = 12
	protocol := binary.NativeEndian.Uint16(frame.Bytes[etherTypeOffset:])
	return unix.Sendto(socket, frame.Bytes, 0, &unix.SockaddrLinklayer{Ifindex: frame.Index, Protocol: protocol})
}

func (t *takeoverIO) close() {
	for _, socket := range t.sockets {
		unix.Close(socket)
	}
}
