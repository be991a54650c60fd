// Command pulse sends and answers traffic between guests. Every packet carries the text of the constant marker.
//
//	pulse echo ADDRESS:PORT...  answers datagrams and TCP connections.
//	pulse send ADDRESS:PORT...  sends numbered datagrams to each, keeps a connection to each, and says when all
//	                            answer. At SIGTERM it checks the old connections and new ones, and prints how many
//	                            datagrams never came back.
//	pulse call ADDRESS:PORT...  tries one connection to each, and prints "open", "rejected" or "silent" for each.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	marker   = "pulse in the clear"
	interval = 25 * time.Millisecond
)

func main() {
	addresses := os.Args[2:]
	switch os.Args[1] {
	case "echo":
		for _, address := range addresses {
			go func() { log.Fatal(echoDatagrams(address)) }()
			go func() { log.Fatal(echoConnections(address)) }()
		}
		select {}
	case "send":
		send(addresses)
	case "call":
		results := make([]string, len(addresses))
		var calls sync.WaitGroup
		for i, address := range addresses {
			calls.Go(func() { results[i] = call(address) })
		}
		calls.Wait()
		fmt.Println(strings.Join(results, " "))
	}
}

func send(addresses []string) {
	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	var streams []*stream
	for _, address := range addresses {
		streams = append(streams, start(address))
	}
	for _, s := range streams {
		s.lost() // until the far end answers
		s.lost() // and all that went before that
	}
	var connections []*connection
	for _, address := range addresses {
		connections = append(connections, connect(address))
	}
	fmt.Println("flowing")

	<-stopping.Done()
	lost := 0
	for i, s := range streams {
		lost += s.lost()
		connections[i].awaitEcho()
		connect(addresses[i]).awaitEcho()
	}
	fmt.Println("lost", lost)
}
