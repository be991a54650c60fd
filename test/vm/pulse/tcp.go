package main

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"os"
	"syscall"
	"time"
)

func echoConnections(address string) error {
	// Go's listeners would otherwise offer MPTCP.
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp", address)
	if err != nil {
		return err
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, conn) // the client reports what goes wrong
		}()
	}
}

// A connection sends the marker and reads its echo for as long as the process runs. Any error ends the process.
type connection struct{ echoed chan struct{} }

func connect(address string) *connection {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		log.Fatal("broken: ", err)
	}
	c := &connection{make(chan struct{})}
	go func() {
		for echo := make([]byte, len(marker)); ; time.Sleep(4 * interval) {
			_, writeErr := io.WriteString(conn, marker)
			_, readErr := io.ReadFull(conn, echo)
			if err := errors.Join(writeErr, readErr); err != nil {
				log.Fatal("broken: ", err)
			}
			select {
			case c.echoed <- struct{}{}:
			default:
			}
		}
	}()
	return c
}

func (c *connection) awaitEcho() { <-c.echoed }

func call(address string) string {
	conn, err := net.DialTimeout("tcp", address, 2*time.Second)
	switch {
	case err == nil:
		conn.Close()
		return "open"
	case errors.Is(err, syscall.EHOSTUNREACH), errors.Is(err, syscall.EACCES): // a firewall's answer, in IPv4 and IPv6
		return "rejected"
	case os.IsTimeout(err):
		return "silent"
	}
	return err.Error()
}
