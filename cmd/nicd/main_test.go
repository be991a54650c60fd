package main

import (
	"os"
	"strings"
	"testing"
)

func TestExitStatusAndStreams(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("NICD_RUN_DIR", "nowhere")
	const nodes = "[[node]]\nname = \"a\"\nport = [{ address = \"192.0.2.1\", rank = 0 }]\n"
	for name, content := range map[string]string{
		"good.toml":    "key_file = \"key\"\n" + nodes,
		"bad.toml":     "colour = 1\n" + nodes,
		"keyless.toml": "key_file = \"lost\"\n" + nodes,
	} {
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	// Every "run" command here fails before touching the network.
	for _, test := range []struct {
		args   string
		status int
		words  string
	}{
		{"check --config good.toml", exitDone, "valid: 1 node, 1 port, 1 rank"},
		{"check --config good.toml --json", exitDone, `{"nodes":1,"ports":1,"ranks":1}`},
		{"check --config bad.toml", exitUsage, "bad.toml: line 1: colour: unknown key"},
		{"check --config absent.toml", exitUsage, "no such file"},
		{"check --config good.toml --key", exitUsage, "key_file: open key"},
		{"keygen key", exitDone, "wrote key"},
		{"check --config good.toml --key", exitDone, "valid"},
		{"keygen key", exitFailed, "exists already"},
		{"keygen", exitUsage, "nicd keygen FILE"},
		{"run --config bad.toml", exitUsage, "colour: unknown key"},
		{"run --config keyless.toml", exitUsage, "key_file: open lost"},
		{"run --config good.toml --node z", exitUsage, `no node "z"`},
		{"status", exitFailed, "is nicd running?"},
		{"status extra", exitUsage, "extra"},
		{"watch", exitFailed, "is nicd running?"},
		{"wait --timeout 50ms", exitTimedOut, "gave up waiting"},
		{"wait --timeout 5", exitUsage, "--timeout"},
		{"stauts", exitUsage, "Did you mean this? status\n"},
		{"check good.toml", exitUsage, "--config"},
	} {
		var stdout, stderr strings.Builder
		status := execute(t.Context(), strings.Fields(test.args), &stdout, &stderr)
		used, unused := stdout.String(), stderr.String()
		if test.status != exitDone {
			used, unused = unused, used
		}
		if status != test.status || !strings.Contains(used, test.words) || unused != "" {
			t.Errorf("nicd %s: status %d, stdout %q, stderr %q", test.args, status, &stdout, &stderr)
		}
	}
}
