package commit

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"
)

// Nodes of different releases exchange these messages, so no field may change its name or its form.
func TestAMessageKeepsItsFields(t *testing.T) {
	golden, err := os.ReadFile("testdata/message.json")
	if err != nil {
		t.Fatal(err)
	}
	var message Message
	if err := json.Unmarshal(golden, &message); err != nil {
		t.Fatal(err)
	}
	got, err := json.MarshalIndent(message, "", "  ")
	if err != nil || !bytes.Equal(got, bytes.TrimSpace(golden)) {
		t.Errorf("got %s, %v", got, err)
	}
}
