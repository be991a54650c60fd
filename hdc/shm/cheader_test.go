package shm

//go:generate go test -run ^TestTheCHeaderIsCurrent$ -update

import (
	"encoding/binary"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/nicd/nicd/commands"
)

// The generator of the C library's constants is a test, so that it can read the package's unexported constants, and so
// that a stale header fails the tests.

const cHeaderPath = "../c/parts/layout.h"

var update = flag.Bool("update", false, "rewrite "+cHeaderPath)

type cConstant struct {
	name  string
	value int
}

var cSections = []struct {
	comment   string
	constants []cConstant
}{
	{"The version, and limits.", []cConstant{
		{"VERSION", Version},
		{"MAX_RANKS", commands.MaxRanks},
		{"MAX_GROUP_ID", MaxGroupID},
		{"MAX_PORTS", MaxPorts},
		{"MAX_PROFILES", maxProfiles},
		{"MAX_HINTED", MaxHinted},
		{"STATUS_SLOTS", statusSlots},
	}},
	{"The attach request and reply. Sizes are in bytes.", []cConstant{
		{"ATTACH_HEAD_SIZE", binary.Size(attachRequestHead{})},
		{"ATTACH_REPLY_SIZE", AttachReplySize},
		{"FLAG_VOTES", flagVotes},
		{"FLAG_DOUBTS", flagDoubts},
	}},
	{"Word offsets in the memory's header.", []cConstant{
		{"WORD_MAGIC", wordMagic},
		{"WORD_VERSION", wordVersion},
		{"WORD_RANKS", wordRanks},
		{"WORD_PROFILES", wordProfiles},
		{"WORD_TABLE_CHANGES", wordTableChanges},
		{"WORD_POSTED", wordPosted},
		{"WORD_FLAG_CHANGES", wordFlagChanges},
		{"WORD_VOTE", wordVote},
	}},
	{"Sizes in words. A line is a cache line.", []cConstant{
		{"LINE_WORDS", lineWords},
		{"HEADER_WORDS", headerWords},
		{"STATUS_WORDS", statusWords},
		{"COMMAND_HEAD_WORDS", commandHeadWords},
		{"PENDING_HEAD_WORDS", pendingHeadWords},
		{"LINK_WORDS", LinkWords},
		{"LINK_LATCH_WORDS", linkLatchWords},
		{"LEASE_REQUEST_WORDS", leaseRequestWords},
		{"GRANT_WORDS", grantWords},
		{"PROFILE_WORDS", profileWords},
		{"RDMA_PORT_WORDS", rdmaPortWords},
	}},
	{"Link flags. LINK_SUSPECT is added to the word, so the upper bits are a counter.", []cConstant{
		{"LINK_ACTIVE", LinkActive},
		{"LINK_SUSPECT", LinkSuspect},
	}},
	{"The flags of a lease request.", []cConstant{
		{"FLAG_PACES", FlagPaces},
	}},
	{"Word offsets in the file header, which also has WORD_MAGIC and WORD_VERSION.", []cConstant{
		{"WORD_FILE_SIZE", wordFileSize},
		{"WORD_DEVICE_HEARTBEAT", wordDeviceHeartbeat},
		{"WORD_ANSWERED", wordAnswered},
		{"WORD_ADMITTED", wordAdmitted},
		{"WORD_SESSION_ID", wordSessionID},
		{"WORD_HOST_HEARTBEAT", wordHostHeartbeat},
		{"WORD_ATTACH_REQUEST_SIZE", wordAttachRequestSize},
		{"WORD_ATTACH_REPLY", wordAttachReply},
		{"WORD_ATTACH_REQUEST", wordAttachRequest},
	}},
	{"A channel in a file. Sizes are in bytes.", []cConstant{
		{"MIN_FILE_SIZE", MinFileSize},
		{"LARGEST_PAGE", largestPage},
		{"POLL_INTERVAL_MS", int(PollInterval.Milliseconds())},
		{"MAX_MISSED_HEARTBEATS", maxMissedHeartbeats},
	}},
}

// cHeader puts all but the 64-bit constants in one enum, because C++20 deprecates arithmetic between different enums.
func cHeader() string {
	var b strings.Builder
	b.WriteString("/* Code generated from hdc/shm by \"go generate ./hdc/...\". DO NOT EDIT. */\n\n")
	fmt.Fprintf(&b, "#define MAGIC %#xULL\n", Magic)
	fmt.Fprintf(&b, "#define FILE_MAGIC %#xULL\n", FileMagic)
	fmt.Fprintf(&b, "#define CHECKSUM_BASIS %#xULL\n", checksumBasis)
	fmt.Fprintf(&b, "#define CHECKSUM_PRIME %#xULL\n", checksumPrime)
	b.WriteString("\nenum {")
	for _, section := range cSections {
		fmt.Fprintf(&b, "\n\t/* %s */\n", section.comment)
		for _, constant := range section.constants {
			fmt.Fprintf(&b, "\t%s = %d,\n", constant.name, constant.value)
		}
	}
	b.WriteString("};\n")
	return b.String()
}

func TestTheCHeaderIsCurrent(t *testing.T) {
	want := cHeader()
	if *update {
		if err := os.WriteFile(cHeaderPath, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(cHeaderPath)
	if err != nil {
		t.Fatal(err)
	}
	if string(got) != want {
		t.Errorf("%s is stale: run go generate ./hdc/...", cHeaderPath)
	}
}
