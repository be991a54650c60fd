package lab

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// tapLength is how much of a frame a tap returns, which is enough for its headers.
const tapLength = 256

// A Tap reads the frames that cross a device in either direction, and sends frames as they are given.
type Tap struct{ fd int }

// A Frame is the start of what a tap saw, and the size of the whole.
type Frame struct {
	Start []byte
	Size  int
}

// OpenTap opens a tap that lasts until the lab is closed.
func (l *Lab) OpenTap(in *Namespace, device string) (*Tap, error) {
	t := &Tap{}
	err := in.Do(func() error {
		link, err := netlink.LinkByName(device)
		if err != nil {
			return err
		}
		if t.fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0); err != nil {
			return err
		}
		l.OnClose(func() { unix.Close(t.fd) })
		all := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
		return errors.Join(
			unix.SetsockoptInt(t.fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 16<<20),
			unix.Bind(t.fd, &unix.SockaddrLinklayer{Protocol: all, Ifindex: link.Attrs().Index}),
		)
	})
	if err != nil {
		return nil, fmt.Errorf("tap %s: %w", device, err)
	}
	return t, nil
}

// Frames returns what the tap has seen since the last call, as far as its buffer held it.
func (t *Tap) Frames() (frames []Frame) {
	for {
		start := make([]byte, tapLength)
		size, _, err := unix.Recvfrom(t.fd, start, unix.MSG_DONTWAIT|unix.MSG_TRUNC)
		if err != nil {
			return frames
		}
		frames = append(frames, Frame{start[:min(size, tapLength)], size})
	}
}

// Send transmits a frame. A frame that the far end drops is no error, although a veth reports it.
func (t *Tap) Send(frame []byte) error {
	if _, err := unix.Write(t.fd, frame); !errors.Is(err, unix.ENOBUFS) {
		return err
	}
	return nil
}
