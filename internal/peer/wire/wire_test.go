package wire

import (
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"github.com/nicd/nicd/internal/cluster/clusterkey"
	"github.com/nicd/nicd/linkstate"
)

func ends(sender, receiver string) Ends {
	return Ends{netip.MustParseAddr(sender), netip.MustParseAddr(receiver)}
}

var (
	rail0, rail1, rail6 = ends("10.0.0.1", "10.0.0.2"), ends("10.1.0.1", "10.1.0.2"), ends("fd00::1", "fd00::2")

	update = Message{State: &State{
		Hello: Hello{BootID: [16]byte{1, 2}, Version: "v1"}, WantsReply: true,
		Down:  []DownPort{{rail0.Sender, linkstate.PortNoCarrier}},
		Links: []Link{{Home: rail0, Via: rail1, Generation: 7, Failed: true, Standbys: []Ends{rail0}}},
	}}
	proof = Message{Proof: &Proof{Link: rail6, Path: rail6, IsAnswer: true}}

	labelled = Message{State: &State{Links: []Link{
		{Home: rail0, Via: rail0, Decoding: Decoding{true, 13, true, true, [4]byte{1, 2, 3, 4}}},
		{Home: rail0, Via: rail0, Decoding: Decoding{Labels: true}},
		{Home: rail0, Via: rail0},
	}}}
)

func newSigner(tb testing.TB, name string, keys ...clusterkey.Key) *Authenticator {
	tb.Helper()
	s, err := NewAuthenticator(name, keys)
	if err != nil {
		tb.Fatal(err)
	}
	return s
}

// Released daemons send exactly these bytes, so every later daemon must read them.
func TestVersion1Bytes(t *testing.T) {
	const want = "6e6963644d01" + "0000000000000001000000000000000200000000000000030000000000000004" +
		"0100140101020000000000000000000000000000027631" + "020006040a00000101" +
		"030028010000000000000007040a000001040a000002040a010001040a01000201040a000001040a000002" +
		"0583e5c38a0b2661a260d11e12e960a4"
	header := Header{Session: 1, Counter: 2, Challenge: 3, Echo: 4}
	signed := newSigner(t, "a", clusterkey.Key{9}).Sign("b", header, update, 0)
	if got := hex.EncodeToString(signed); got != want {
		t.Errorf("signed as\n%s", got)
	}
	datagram, _ := hex.DecodeString(want)
	gotHeader, got, err := newSigner(t, "b", clusterkey.Key{9}).Verify("a", datagram)
	if err != nil || gotHeader != header || !reflect.DeepEqual(got, update) {
		t.Errorf("opened as %+v, %+v, %v", gotHeader, got.State, err)
	}
}

func TestExclusionsAndPause(t *testing.T) {
	const want = "01001200" + "00000000000000000000000000000000" + "00" + "060000" +
		"03001e000000000000000000040a000001040a000002040a000001040a00000200" +
		"05000601040a000002" + "05000600040a010001"
	exclusions := []Exclusion{{rail0.Receiver, true}, {rail1.Sender, false}}
	held := Message{State: &State{Paused: true, Links: []Link{{Home: rail0, Via: rail0, Exclusions: exclusions}}}}
	records := held.appendTo(nil)
	got, err := parseMessage(records)
	if hex.EncodeToString(records) != want || err != nil || !reflect.DeepEqual(got, held) {
		t.Errorf("%x reads back as %+v, %v", records, got.State, err)
	}
}

func TestLabelsFollowTheirLinks(t *testing.T) {
	const link = "03001e000000000000000000040a000001040a000002040a000001040a00000200"
	const want = "01001200" + "00000000000000000000000000000000" + "00" +
		link + "0c0006030d01020304" + link + "0c0006000000000000" + link
	records := labelled.appendTo(nil)
	got, err := parseMessage(records)
	if hex.EncodeToString(records) != want || err != nil || !reflect.DeepEqual(got, labelled) {
		t.Errorf("%x reads back as %+v, %v", records, got.State, err)
	}
}

func TestOnlyTheRightKeyAndNamesOpenADatagram(t *testing.T) {
	key, other := clusterkey.Key{1}, clusterkey.Key{2}
	datagram := newSigner(t, "a", key, other).Sign("b", Header{}, proof, 1400)
	_, got, err := newSigner(t, "b", other, key).Verify("a", datagram)
	if err != nil || len(datagram) != 1400 || !reflect.DeepEqual(got, proof) {
		t.Fatalf("%d bytes opened as %+v, %v", len(datagram), got, err)
	}
	for name, wrong := range map[string]struct {
		receiver *Authenticator
		sender   string
	}{
		"key":         {newSigner(t, "b", other), "a"},
		"receiver":    {newSigner(t, "c", key), "a"},
		"sender":      {newSigner(t, "b", key), "c"},
		"turned back": {newSigner(t, "a", key), "b"},
	} {
		if _, _, err := wrong.receiver.Verify(wrong.sender, datagram); !errors.Is(err, ErrUnauthentic) {
			t.Errorf("wrong %s: %v", name, err)
		}
	}
	receiver := newSigner(t, "b", key)
	for i := range datagram {
		changed := slices.Clone(datagram)
		changed[i] ^= 1
		if _, _, err := receiver.Verify("a", changed); err == nil {
			t.Fatalf("opened with byte %d changed", i)
		}
	}
}

func TestRecordsAndFieldsOfLaterVersionsAreSkipped(t *testing.T) {
	records := append([]byte{200, 0, 2, 0xaa, 0xbb}, proof.appendTo(nil)...)
	records[7]++ // the proof's length
	if got, err := parseMessage(append(records, 0xcc)); err != nil || !reflect.DeepEqual(got, proof) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestALargeStateIsSplitWithoutLoss(t *testing.T) {
	state := State{WantsReply: true, Down: slices.Repeat([]DownPort{{Address: rail6.Sender}}, 32)}
	for generation := range uint64(100) {
		standbys := []Ends{rail6, rail6, rail6}
		state.Links = append(state.Links, Link{Home: rail6, Via: rail6, Generation: generation, Standbys: standbys})
		state.Links[generation].Decoding = Decoding{Labels: true, Label: uint8(generation)}
	}
	var links []Link
	asks := 0
	for _, part := range (Message{State: &state}).Split() {
		if size := len(part.appendTo(nil)) + Overhead; size > 1232 {
			t.Errorf("a part has %d bytes", size)
		}
		links = append(links, part.State.Links...)
		if part.State.WantsReply {
			asks++
		}
	}
	if !reflect.DeepEqual(links, state.Links) || asks != 1 {
		t.Errorf("the parts hold %d links and ask for %d replies", len(links), asks)
	}
}

func FuzzParseMessage(f *testing.F) {
	f.Add(update.appendTo(nil))
	f.Add(labelled.appendTo(nil))
	f.Add(proof.appendTo(nil))
	f.Fuzz(func(t *testing.T, records []byte) {
		message, err := parseMessage(records)
		if err != nil {
			return
		}
		if again, err := parseMessage(message.appendTo(nil)); err != nil || !reflect.DeepEqual(again, message) {
			t.Errorf("%+v came back as %+v, %v", message, again, err)
		}
	})
}

// Two nodes talk and restart while old datagrams are delivered again at random.
func TestNoDatagramIsAcceptedTwiceAndFreshOnesGetThrough(t *testing.T) {
	type datagram struct {
		to       int
		header   Header
		message  Message
		accepted bool
	}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		sessions := []ReplayWindow{NewReplayWindow(), NewReplayWindow()}
		var history []*datagram
		var deliver func(d *datagram)
		send := func(to int, header Header, message Message) *datagram {
			d := &datagram{to: to, header: header, message: message}
			history = append(history, d)
			return d
		}
		deliver = func(d *datagram) {
			switch sessions[d.to].Check(d.header, d.message) {
			case Accept, AcceptNew:
				if d.accepted {
					t.Fatalf("seed %d: accepted a replay", seed)
				}
				d.accepted = true
			case Challenge:
				deliver(send(1-d.to, sessions[d.to].Challenge(d.header), Message{}))
			case Drop:
			}
		}
		for range 300 {
			switch from, action := random.IntN(2), random.IntN(20); {
			case action == 0:
				sessions[from] = NewReplayWindow()
			case action < 10 || len(history) == 0:
				send(1-from, sessions[from].Next(), []Message{update, proof}[action%2])
			default:
				deliver(history[len(history)-1-random.IntN(min(len(history), 1<<(action-10)))])
			}
		}
		for try := range 6 {
			d := send(try%2, sessions[1-try%2].Next(), update)
			deliver(d)
			if try >= 4 && !d.accepted {
				t.Fatalf("seed %d: the nodes never come to trust each other", seed)
			}
		}
	}
}

func TestAStateThatWasOvertakenIsDroppedButAProofIsNot(t *testing.T) {
	sender, receiver := NewReplayWindow(), NewReplayWindow()
	sender.Check(receiver.Challenge(sender.Next()), Message{})
	receiver.Check(sender.Next(), update)
	oldState, oldProof := sender.Next(), sender.Next()
	got := []ReplayResult{
		receiver.Check(sender.Next(), update),
		receiver.Check(oldState, update),
		receiver.Check(oldProof, proof),
	}
	if want := []ReplayResult{Accept, Drop, Accept}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestHintsAndWhatAPortIsLike(t *testing.T) {
	message := Message{State: &State{
		Hello: Hello{AckDelay: 12},
		Up:    []UpPort{{rail0.Sender, 9000, 3, 100_000, 2, 1, [6]byte{2, 0, 0, 0, 0, 1}, 1, RDMAPresent}},
		Links: []Link{{Home: rail0, Via: rail0, Hints: []Hint{{[]netip.Addr{rail1.Sender, rail1.Receiver}, 1}}}},
	}}
	if got, err := parseMessage(message.appendTo(nil)); err != nil || !reflect.DeepEqual(got, message) {
		t.Errorf("got %+v, %v", got.State, err)
	}
	short := append(Message{State: &State{}}.appendTo(nil), recordUpPort, 0, 9, 4, 10, 0, 0, 1, 5, 220, 0, 3)
	if got, err := parseMessage(short); err != nil || got.State.Up[0].MTU != 1500 {
		t.Errorf("a port without its speed: %+v, %v", got.State, err)
	}
}
