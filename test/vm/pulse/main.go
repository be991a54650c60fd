// Command pulse is numbered datagrams between guests. "pulse echo ADDRESS..." answers them. "pulse send ADDRESS..." sends
// to each, says when they all answer, and at SIGTERM prints how many datagrams never came back.
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/nicd/nicd/internal/lab"
)

const (
	port     = "7"
	interval = 25 * time.Millisecond
)

func main() {
	if os.Args[1] == "echo" {
		for _, address := range os.Args[2:] {
			go func() { log.Fatal(echo(address)) }()
		}
		select {}
	}
	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	var streams []*stream
	for _, address := range os.Args[2:] {
		streams = append(streams, start(address))
	}
	for _, s := range streams {
		s.lost() // until the far end answers
		s.lost() // and all that went before that
	}
	fmt.Println("flowing")
	<-stopping.Done()
	lost := 0
	for _, s := range streams {
		lost += s.lost()
	}
	fmt.Println("lost", lost)
}

func echo(address string) error {
	conn, err := net.ListenPacket("udp", net.JoinHostPort(address, port))
	if err != nil {
		return err
	}
	if err := lab.EnlargeBuffers(conn.(*net.UDPConn)); err != nil {
		return err
	}
	for datagram := make([]byte, 8); ; {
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
	conn, err := net.Dial("udp", net.JoinHostPort(address, port))
	if err != nil || lab.EnlargeBuffers(conn.(*net.UDPConn)) != nil {
		log.Fatal(errors.Join(errors.New("cannot open a socket"), err))
	}
	s := &stream{}
	go func() {
		for number := uint64(0); ; number++ {
			s.mu.Lock()
			s.arrived = append(s.arrived, false)
			s.mu.Unlock()
			_, _ = conn.Write(binary.BigEndian.AppendUint64(nil, number))
			time.Sleep(interval)
		}
	}()
	go func() {
		for datagram := make([]byte, 8); ; {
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
