package shm

const (
	// MaxPorts is how many ports a node may have.
	MaxPorts      = 32
	rdmaPortWords = 13
)

// An RDMAPort is the RDMA side of one of the node's ports.
type RDMAPort struct {
	Address                  [16]byte
	Device                   Name
	State, Port, GIDIndex, _ uint32
	Errors                   uint64
}

func (m *Memory) rdmaLatch(index int) Latch {
	return m.latch(m.rdma+index*latchWords(rdmaPortWords), rdmaPortWords)
}

// WriteRDMAPort replaces the port at an index below MaxPorts.
func (m *Memory) WriteRDMAPort(index int, port RDMAPort) { m.rdmaLatch(index).Write(wordsOf(&port)) }

// ReadRDMAPort returns the zero port if none has the address.
func (m *Memory) ReadRDMAPort(address [16]byte) RDMAPort {
	for index := 0; index < MaxPorts; {
		port, whole := read[RDMAPort](m.rdmaLatch(index))
		if !whole {
			continue // a write got in the way, so read the same port again
		}
		if port.Address == address {
			return port
		}
		index++
	}
	return RDMAPort{}
}
