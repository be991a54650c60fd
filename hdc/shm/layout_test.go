package shm

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"unicode/utf8"

	"github.com/nicd/nicd/commands"
)

func blank(ranks int) ([]byte, *Memory) {
	memory := make([]byte, Size(ranks))
	return memory, Format(memory, ranks)
}

var order = commands.Order{
	Command: commands.Switch, Number: 7, Request: commands.Request{{Rank: 1, Backup: true}, {Rank: 0}},
}

// Programs are built against these offsets, which docs/hdc.md specifies.
func TestVersion1Bytes(t *testing.T) {
	memory, m := blank(2)
	m.WriteStatus(1, 5, commands.Reply{Status: commands.SwitchFail, Result: commands.Timeout, Number: 7, Cause: "late"})
	m.WriteCommand(1, order)
	m.WritePending(Pending{Ballot: 9, Needs: 2, Request: order.Request[:1], Ports: []byte{0, 2}})
	m.LinkFlags(1).Store(3)
	m.Link(1).Write([]uint64{4})
	m.TableChanges().Store(6)
	m.FlagChanges().Store(8)
	m.Vote().Store(19)

	m.WriteLeaseRequest(LeaseRequest{5, FlagPaces, 6, Name{'q'}, Name{'p'}, 1, 2, [MaxHinted][16]byte{{7}}, 13})
	m.WriteGrant(Grant{5, 2, 8, 9, 10, [208]byte{'c'}})
	m.WriteProfiles([]Profile{{Name{'p'}, 11, 12}})
	m.WriteRDMAPort(1, RDMAPort{Address: [16]byte{3}, Device: Name{'d'}, State: 1, Port: 2, GIDIndex: 5, Errors: 6})
	got := map[int]uint64{}
	for at := 0; at < len(memory); at += 8 {
		if word := binary.LittleEndian.Uint64(memory[at:]); word != 0 {
			got[at] = word
		}
	}
	want := map[int]uint64{
		0: binary.LittleEndian.Uint64([]byte("nicd-hdc")), 8: 1, 16: 2, 64: 6, 72: 2, 128: 8, 136: 19,
		1280: 1, 1792: 1, 1800: 5, 1808: 7, 1816: 9<<32 | 13, 1824: 0x6574616c,
		16640: 1, 16696: 0x415aaf95bfacbba4, 16704: 2<<32 | 12, 16712: 7, 16720: 1<<32 | 1,
		16768: 1, 16816: 9, 16824: 2<<32 | 1, 16832: 1<<32 | 1, 16840: 0x0200,
		16904: 3, 17152: 1, 17240: 4,
		17344: 1, 17648: 5, 17656: 1, 17664: 6, 17672: 'q', 17736: 'p', 17800: 2<<32 | 1, 17808: 7, 17936: 13,
		17984: 1, 18240: 5, 18248: 2, 18256: 8, 18264: 9, 18272: 10, 18280: 'c',
		24: 1, 18496: 'p', 18560: 11, 18568: 12,
		23872: 1, 23984: 3, 24000: 'd', 24064: 2<<32 | 1, 24072: 5, 24080: 6,
	}
	if !reflect.DeepEqual(got, want) || len(memory) != 31808 {
		t.Errorf("%d bytes: %#v", len(memory), got)
	}
	request := AttachRequest{
		Rank: 1, Votes: true, Group: "j", Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.1")},
	}
	const head = "6e6963642d686463010000000100000001000000010000000100000000000000"
	if got := hex.EncodeToString(request.Bytes()); got != head+"6a"+"00000000000000000000ffff0a000001" {
		t.Errorf("the attach request is %s", got)
	}
}

func TestAReadIsNeverTorn(t *testing.T) {
	_, m := blank(1)
	latch, written := m.Link(0), make(chan struct{})
	var enough atomic.Bool
	go func() {
		defer close(written)
		for n := uint64(1); !enough.Load(); n++ {
			latch.Write(slices.Repeat([]uint64{n}, LinkWords))
		}
	}()
	value := make([]uint64, LinkWords)
	for value[0] < 50_000 {
		if latch.Read(latch.Sequence(), value) && slices.Min(value) != slices.Max(value) {
			t.Errorf("read %v", value)
			break
		}
		m.ReadLink(0, (*[LinkWords]uint64)(value))
		if slices.Min(value) != slices.Max(value) {
			t.Errorf("read the link %v", value)
			break
		}
	}
	enough.Store(true)
	<-written
}

func TestAWriterThatDiesLeavesTheLastCommandWhole(t *testing.T) {
	_, m := blank(2)
	m.WriteCommand(1, order)
	m.commandLatch().copyFor(2)[1].Store(uint64(commands.AllSwitched))
	if got, ok := m.ReadCommand(m.Ticket()); !ok || !reflect.DeepEqual(got, order) {
		t.Errorf("read %+v, %v", got, ok)
	}
	Raise(&m.commandLatch().words[0])
	if got, ok := m.ReadCommand(m.Ticket()); ok {
		t.Errorf("half a command passed for %+v", got)
	}
}

func TestASlowReaderGetsTheLatestStatuses(t *testing.T) {
	_, m := blank(1)
	for index := range uint64(40) {
		m.WriteStatus(index, index, commands.Reply{Cause: strings.Repeat("é", 300)})
	}
	var next uint64
	for want := uint64(40 - statusSlots); want <= 40; want++ {
		ticket, reply, ok := m.ReadStatus(&next)
		if ok != (want < 40) || ok && (ticket != want || !utf8.ValidString(reply.Cause) || len(reply.Cause) != 470) {
			t.Fatalf("want status %d, got %d, %v, %v", want, ticket, reply, ok)
		}
	}
}

// Each edit is a word's index and its new value.
func FuzzMemory(f *testing.F) {
	f.Add([]byte{})
	for _, word := range []uint16{wordRanks, wordProfiles, wordPosted, 2080, 2088, 2096, 2103} {
		f.Add(append(binary.LittleEndian.AppendUint16(nil, word), bytes.Repeat([]byte{0xff}, 8)...))
	}
	f.Fuzz(func(t *testing.T, edits []byte) {
		memory, device := blank(2)
		device.WriteCommand(1, order)
		device.WritePending(Pending{Request: order.Request})
		for ; len(edits) >= 10; edits = edits[10:] {
			copy(memory[8*(int(binary.LittleEndian.Uint16(edits))%(len(memory)/8)):], edits[2:10])
		}
		if got, ok := device.ReadCommand(device.Ticket()); ok && !reflect.DeepEqual(got, order) {
			t.Errorf("damage passed for the command %+v", got)
		}
		host, err := Open(memory)
		if err != nil {
			return
		}
		if p, ok := host.ReadPending(); ok && len(p.Request) > host.Ranks() {
			t.Errorf("%d choices for %d ranks", len(p.Request), host.Ranks())
		}
		if count := len(host.ReadProfiles()); count > maxProfiles {
			t.Errorf("%d profiles", count)
		}
		var next uint64
		for read := 0; ; read++ {
			if _, _, ok := host.ReadStatus(&next); !ok {
				break
			} else if read > statusSlots {
				t.Fatal("the statuses never end")
			}
		}
		// The device's next write repairs any damage to a latch.
		device.Link(1).Write([]uint64{42})
		if value := []uint64{0}; !device.Link(1).Read(device.Link(1).Sequence(), value) || value[0] != 42 {
			t.Errorf("the link reads %v", value)
		}
	})
}

func FuzzAttachRequest(f *testing.F) {
	f.Add(AttachRequest{Rank: 3}.Bytes())
	f.Add(AttachRequest{Votes: true, Group: "job", Addresses: []netip.Addr{netip.MustParseAddr("fd00::1")}}.Bytes())
	f.Fuzz(func(t *testing.T, sent []byte) {
		request, failure := ReadAttachRequest(bytes.NewReader(sent))
		if failure != nil {
			return
		}
		again, failure := ReadAttachRequest(bytes.NewReader(request.Bytes()))
		if failure != nil || !reflect.DeepEqual(again, request) {
			t.Errorf("%+v reads back as %+v, %v", request, again, failure)
		}
	})
}
