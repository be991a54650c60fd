package cluster

import (
	"strings"
	"testing"
)

func TestExpandHosts(t *testing.T) {
	for list, want := range map[string]string{
		"a":                      "a",
		"gpu[008-010]":           "gpu008 gpu009 gpu010",
		"login, gpu[9-10, 3].ib": "login gpu9.ib gpu10.ib gpu3.ib",
		"r[1-2]n[1-2]":           "r1n1 r1n2 r2n1 r2n2",
		"n[0-20:8]":              "n0 n8 n16",
		"n[0x09-0x0B]":           "n09 n0a n0b",
		"n[ 1 - 2 ]":             "n1 n2",
		"n[1-2:0]":               "rising range",
		"n[1\u20132]":            `"1\u20132" is not a number`,
		"n[1-99999][1-99999]":    "more nodes",
		"gpu[3-1]":               "rising range",
		"gpu[1-":                 "out of place",
		"a,,b":                   "out of place",
		"gpu[]":                  "not a number",
		"gpu[0-4294967295]":      "more nodes",
	} {
		names, err := ExpandHosts(list, 8)
		if err == nil && strings.Join(names, " ") != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %q, %v; want %q", list, names, err, want)
		}
	}
}

func FuzzExpandHosts(f *testing.F) {
	f.Add("a,b[01-03,7]c[1-2]")
	f.Fuzz(func(t *testing.T, list string) {
		names, err := ExpandHosts(list, 16)
		if err == nil && (len(names) > 16 || strings.ContainsAny(strings.Join(names, ""), "[],")) {
			t.Errorf("%q gave %q", list, names)
		}
	})
}
