package main

import (
	"encoding/binary"
	"errors"
	"log"
	"net"
	"sync"
	"time"

	"github.com/nicd/nicd/internal/lab"
)

func echoDatagrams(address string) error {
	conn, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	if err := lab.EnlargeBuffers(conn.(*net.UDPConn)); err != nil {
		return err
	}
	for datagram := make([]byte, 8+len(marker)); ; {
		if _, from, err := conn.ReadFrom(datagram); err == nil {
			_, _ = conn.WriteTo(datagram, from) // the sender counts it as lost
		}
	}
}

// A stream runs for as long as the process.
type stream struct {
	mu              sync.Mutex
	arrived         []bool
	newest, counted int
}

func start(address string) *stream {
	conn, err := net.Dial("udp", address)
	if err != nil || lab.EnlargeBuffers(conn.(*net.UDPConn)) != nil {
		log.Fatal(errors.Join(errors.New("cannot open a socket"), err))
	}
	s := &stream{}
	go func() {
		for number := uint64(0); ; number++ {
			s.mu.Lock()
			s.arrived = append(s.arrived, false)
			s.mu.Unlock()
			_, _ = conn.Write(append(binary.BigEndian.AppendUint64(nil, number), marker...))
			time.Sleep(interval)
		}
	}()
	go func() {
		for datagram := make([]byte, 8+len(marker)); ; {
			if _, err := conn.Read(datagram); err == nil {
				s.mu.Lock()
				s.newest = int(binary.BigEndian.Uint64(datagram))
				s.arrived[s.newest] = true
				s.mu.Unlock()
			}
		}
	}()
	return s
}

// lost waits until later datagrams have come back, and counts the losses since the last call.
func (s *stream) lost() (count int) {
	const overtakers = 10
	s.mu.Lock()
	defer s.mu.Unlock()
	end := len(s.arrived)
	for s.newest < end+overtakers {
		s.mu.Unlock()
		time.Sleep(interval)
		s.mu.Lock()
	}
	for ; s.counted < end; s.counted++ {
		if !s.arrived[s.counted] {
			count++
		}
	}
	return count
}
