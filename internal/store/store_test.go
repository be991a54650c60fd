package store

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// Every later release must open this file with nothing lost.
func TestVersion1OpensWhole(t *testing.T) {
	records, err := Load("testdata")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if err := Save(dir, records); err != nil {
		t.Fatal(err)
	}
	want, _ := os.ReadFile(pathIn("testdata"))
	got, _ := os.ReadFile(pathIn(dir))
	if diff := cmp.Diff(strings.TrimSpace(string(want)), string(got)); diff != "" {
		t.Error(diff)
	}
}

func TestVersion1MembersOpenWholeInTheirOwnCluster(t *testing.T) {
	ids, dir := []string{"0123456789abcdef"}, t.TempDir()
	members, err := LoadMembers("testdata", append([]string{"of a new key"}, ids...))
	if err := errors.Join(err, SaveMembers(dir, ids, members)); err != nil {
		t.Fatal(err)
	}
	want, _ := os.ReadFile(membersIn("testdata"))
	got, _ := os.ReadFile(membersIn(dir))
	if diff := cmp.Diff(strings.TrimSpace(string(want)), string(got)); diff != "" {
		t.Error(diff)
	}
	if members, err := LoadMembers(dir, []string{"of another cluster"}); members != nil || err != nil {
		t.Errorf("got %v, %v", members, err)
	}
}

func TestAFileThatCannotBeTrustedIsRefused(t *testing.T) {
	for content, want := range map[string]string{
		``:                              "is damaged",
		`{}`:                            "is damaged",
		`{"version": 1, "votes": [{}]}`: "is damaged",
		`{"version": 2, "holds": 3}`:    "has version 2",
	} {
		dir := t.TempDir()
		if err := os.WriteFile(pathIn(dir), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Load(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v", content, err)
		}
	}
}
