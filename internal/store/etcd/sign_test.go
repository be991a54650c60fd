package etcd

import (
	"strings"
	"testing"

	"github.com/nicd/nicd/internal/cluster/clusterkey"
)

var older, newer = clusterkey.Key{1}, clusterkey.Key{2}

// Every later release must open this record.
func TestVersion1Record(t *testing.T) {
	const key = "/nicd/members/a"
	const value = `{"version":1,"body":"text","mac":"0M4qhXw4jQ7DGIMpHyUVrZFfEU+Ul1JTtKbbKY6t/5I="}`
	if _, got := (signer{"/nicd/", []clusterkey.Key{older}}).sign("members/a", "text"); got != value {
		t.Errorf("signed %s", got)
	}
	rotated := signer{"/nicd/", []clusterkey.Key{newer, older}}
	var body string
	if err := rotated.verify([]byte(key), []byte(value), &body); err != nil || body != "text" {
		t.Errorf("verified %q, %v", body, err)
	}
	err := rotated.verify([]byte(key), []byte(strings.Replace(value, "1", "2", 1)), &body)
	if err == nil || !strings.Contains(err.Error(), "has version 2") {
		t.Errorf("a later version gave %v", err)
	}
}

func FuzzUnseal(f *testing.F) {
	s := signer{"/nicd/", []clusterkey.Key{older}}
	trueKey, value := s.sign("members/a", "text")
	f.Add(trueKey, value)
	f.Add("/nicd/members/b", value)
	f.Add(trueKey, strings.Replace(value, "text", "test", 1))
	f.Fuzz(func(t *testing.T, key, value string) {
		var body any
		if s.verify([]byte(key), []byte(value), &body) == nil && (key != trueKey || body != "text") {
			t.Errorf("took %v under %s for true", body, key)
		}
	})
}
