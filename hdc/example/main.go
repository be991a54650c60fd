// Command example is one rank of a job on the configuration's ranks. Start it on every rank's node:
//
//	go run ./hdc/example RANK
//
// The ranks move rank 0 to its backup port and back. Each rank then runs the four commands by itself.
// Then the ranks follow the link table and vote on operators' switches until they are stopped.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc"
)

func main() {
	rank, err := strconv.ParseUint(os.Args[len(os.Args)-1], 10, 32)
	if err != nil {
		log.Fatal("usage: example RANK")
	}
	ctx := context.Background()
	channel, err := hdc.Attach(ctx, hdc.Options{Rank: uint32(rank), Votes: true})
	if err != nil {
		log.Fatal(err)
	}
	for _, useBackup := range []bool{true, false} {
		expect("set-ports", channel.SetPorts(ctx, []uint32{0}, []bool{useBackup}), commands.Success)
		printLinks(channel)
	}
	switchAlone(ctx, channel)
	follow(channel)
}

func expect(what string, reply commands.Reply, wanted commands.Result) {
	if reply.Result != wanted {
		log.Fatalf("%s: %s", what, reply)
	}
	fmt.Printf("%s: result %d\n", what, reply.Result)
}

func printLinks(channel *hdc.Channel) {
	for rank := range uint32(channel.Ranks()) {
		if link, result := channel.Link(rank); result == commands.Stale {
			fmt.Printf("rank %d: stale\n", rank)
		} else if link.Port != hdc.NoPort {
			fmt.Printf("rank %d: %s on %s at %s, generation %d\n",
				rank, link.State, link.Port, link.Current.Remote.Addr(), link.Generation)
		}
	}
}

// switchAlone rolls one switch back and commits another. A runtime with a collective of its own would vote between
// Wait and AllSwitched or Fail.
func switchAlone(ctx context.Context, channel *hdc.Channel) {
	expect("switch", channel.Switch(ctx, 1, commands.Request{{Rank: 0, Backup: true}}), commands.Success)
	expect("wait", channel.Wait(ctx, 1), commands.Success)
	expect("fail", channel.Fail(ctx, 1), commands.Internal)
	expect("switch", channel.Switch(ctx, 2, commands.Request{{Rank: 0, Backup: false}}), commands.Success)
	expect("wait", channel.Wait(ctx, 2), commands.Success)
	expect("all-switched", channel.AllSwitched(ctx, 2), commands.Success)
}

func follow(channel *hdc.Channel) {
	for rank := range uint32(channel.Ranks()) {
		channel.SetActive(rank, true)
	}
	fmt.Println("following")
	for lastBallot := uint64(0); ; {
		changed := channel.Changed()
		printLinks(channel)
		if pending, _ := channel.Pending(); pending.Ballot != 0 && pending.Ballot != lastBallot {
			// This is where a transport would connect on the new ports.
			port := hdc.DefaultPort
			if pending.NeedsBackup {
				port = hdc.BackupPort
			}
			fmt.Printf("voting for a switch of %d, which needs the %s port\n", len(pending.Request), port)
			lastBallot = pending.Ballot
			channel.Vote(pending.Ballot, true)
		}
		<-changed
	}
}
