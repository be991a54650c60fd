package ethtool

import "testing"

// No virtual device gives a reason, so these are answers as a NIC's driver would give them.
func TestReasonIn(t *testing.T) {
	const head, linkDown = "\x06\x01\x00\x00", "\x05\x00\x02\x00\x00\x00\x00\x00"
	for answer, want := range map[string]string{
		head + linkDown + "\x05\x00\x05\x00\x04\x00\x00\x00": "no cable",
		head + linkDown + "\x05\x00\x05\x00\x63\x00\x00\x00": "",
		head + linkDown: "",
	} {
		if got := reasonIn([]byte(answer)); got != want {
			t.Errorf("%x gave %q, want %q", answer, got, want)
		}
	}
}
