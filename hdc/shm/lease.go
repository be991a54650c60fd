package shm

import (
	"bytes"
	"unsafe"
)

// MaxHinted is how many ports a hint can name.
const MaxHinted = 8

const (
	maxProfiles       = 64
	leaseRequestWords = int(unsafe.Sizeof(LeaseRequest{}) / 8)
	grantWords        = int(unsafe.Sizeof(Grant{}) / 8)
	profileWords      = int(unsafe.Sizeof(Profile{}) / 8)
)

// A Name is text that ends in a zero byte.
type Name [64]byte

// NameOf converts text to a Name. It reports false if the text had to be truncated.
func NameOf(text string) (name Name, fits bool) {
	fits = copy(name[:len(name)-1], text) == len(text)
	return name, fits
}

func (n Name) String() string { return Text(n[:]) }

// Text returns what comes before a zero byte.
func Text(field []byte) string {
	text, _, _ := bytes.Cut(field, []byte{0})
	return string(text)
}

// A LeaseRequest is the host's lease and hint. The struct's layout is its layout in the shared memory, as is that
// of Grant, Profile and RDMAPort.
type LeaseRequest struct {
	// Serial grows with each lease that is asked for or given up.
	Serial, Flags, Rate uint64
	Queue, Profile      Name
	Best, Hinted        uint32
	Hint                [MaxHinted][16]byte
	// Since is when the lease was asked for, in nanoseconds since 1970.
	Since int64
}

// FlagPaces is set in a LeaseRequest if the rank slows down to its grant.
const FlagPaces = 1

// A Grant answers the LeaseRequest with the same serial.
type Grant struct {
	Serial, State, Bandwidth, QueuePairs uint64
	// Deadline is in nanoseconds since 1970.
	Deadline int64
	Cause    [208]byte
}

// A Profile is an amount with a name.
type Profile struct {
	Name                  Name
	Bandwidth, QueuePairs uint64
}

func wordsOf[T any](value *T) []uint64 {
	return unsafe.Slice((*uint64)(unsafe.Pointer(value)), unsafe.Sizeof(*value)/8)
}

func read[T any](latch Latch) (value T, whole bool) {
	whole = latch.Read(latch.Sequence(), wordsOf(&value))
	return value, whole
}

// WriteLeaseRequest replaces the lease request.
func (m *Memory) WriteLeaseRequest(leaseRequest LeaseRequest) {
	m.latch(m.leaseRequest, leaseRequestWords).Write(wordsOf(&leaseRequest))
}

// ReadLeaseRequest reports false if a write got in the way.
func (m *Memory) ReadLeaseRequest() (LeaseRequest, bool) {
	return read[LeaseRequest](m.latch(m.leaseRequest, leaseRequestWords))
}

// WriteGrant replaces the grant.
func (m *Memory) WriteGrant(grant Grant) { m.latch(m.grant, grantWords).Write(wordsOf(&grant)) }

// ReadGrant reports false if a write got in the way.
func (m *Memory) ReadGrant() (Grant, bool) { return read[Grant](m.latch(m.grant, grantWords)) }

// WriteProfiles must be called before the host gets the memory, because the profiles have no latch.
func (m *Memory) WriteProfiles(profiles []Profile) {
	profiles = profiles[:min(len(profiles), maxProfiles)]
	for i := range profiles {
		for w, word := range wordsOf(&profiles[i]) {
			m.words[m.profiles+i*profileWords+w].Store(word)
		}
	}
	m.words[wordProfiles].Store(uint64(len(profiles)))
}

// ReadProfiles returns all the profiles.
func (m *Memory) ReadProfiles() []Profile {
	profiles := make([]Profile, min(m.words[wordProfiles].Load(), maxProfiles))
	for i := range profiles {
		words := wordsOf(&profiles[i])
		for w := range words {
			words[w] = m.words[m.profiles+i*profileWords+w].Load()
		}
	}
	return profiles
}
