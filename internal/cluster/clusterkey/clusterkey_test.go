package clusterkey

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestGenerate(t *testing.T) {
	var keys []Key
	for range 2 {
		path := filepath.Join(t.TempDir(), "key")
		if err := Generate(path); err != nil {
			t.Fatal(err)
		}
		if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
			t.Errorf("the file is %v, %v", info, err)
		}
		first, err := Load(path)
		if Generate(path) == nil {
			t.Error("overwrote a key")
		}
		if again, _ := Load(path); err != nil || !slices.Equal(first, again) {
			t.Fatalf("the key changed, or %v", err)
		}
		keys = append(keys, first...)
	}
	if keys[0] == keys[1] {
		t.Error("the same key twice")
	}
}

func TestLoad(t *testing.T) {
	one, two := "nicd-key-1:01"+strings.Repeat("00", 31), "nicd-key-1:0A"+strings.Repeat("00", 31)
	for content, want := range map[string][]Key{
		one: {{1}},
		"\ufeff# new\r\n " + two + " \r\n\r\n" + one + "\r\n": {{10}, {1}},
		"":                          nil,
		"hunter2":                   nil,
		one[:len(one)-2]:            nil,
		strings.Repeat(one+"\n", 9): nil,
	} {
		path := filepath.Join(t.TempDir(), "key")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := Load(path)
		if !slices.Equal(got, want) || (err == nil) != (want != nil) {
			t.Errorf("%q: got %v, %v", content, got, err)
		}
		if err != nil && content != "" && strings.Contains(err.Error(), content) {
			t.Errorf("the error shows the secret: %v", err)
		}
	}
}
