package crowd

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/lab"
)

// An arrival is a datagram for any of the peers, with the time at which the kernel took it in.
type arrival struct {
	payload []byte
	from    netip.AddrPort
	to      netip.Addr
	device  int
	at      time.Time
}

// listen must be called in the crowd's namespace.
func (c *Crowd) listen(port uint16) (*net.UDPConn, error) {
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{Port: int(port)})
	if err != nil {
		return nil, err
	}
	return conn, errors.Join(
		lab.EnlargeBuffers(conn),
		lab.SetOption(conn, unix.IPPROTO_IP, unix.IP_PKTINFO, 1),
		lab.SetOption(conn, unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1),
	)
}

// serve calls handle for each datagram until the lab is closed.
func (c *Crowd) serve(conn *net.UDPConn, handle func(arrival)) {
	var task sync.WaitGroup
	task.Go(func() {
		payload, control := make([]byte, 1<<16), make([]byte, 128)
		for {
			size, controlSize, _, from, err := conn.ReadMsgUDPAddrPort(payload, control)
			if err != nil {
				return
			}
			a := arrival{payload: payload[:size], from: from}
			a.readControl(control[:controlSize])
			c.mu.Lock()
			handle(a)
			c.mu.Unlock()
		}
	})
	c.lab.OnClose(func() {
		conn.Close()
		task.Wait()
	})
}

func (a *arrival) readControl(control []byte) {
	messages, _ := unix.ParseSocketControlMessage(control) // the kernel wrote it
	for _, m := range messages {
		if m.Header.Level == unix.IPPROTO_IP {
			a.device = int(binary.NativeEndian.Uint32(m.Data))
			a.to = netip.AddrFrom4([4]byte(m.Data[8:]))
		} else {
			a.at = time.Unix(int64(binary.NativeEndian.Uint64(m.Data)), int64(binary.NativeEndian.Uint64(m.Data[8:])))
		}
	}
}
