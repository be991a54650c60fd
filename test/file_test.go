package test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/lab"
)

const channelSize = 128 << 10

// newFileCluster configures node a with two channels in one file. It does not create the file.
func newFileCluster(t *testing.T) (c *cluster, path string) {
	t.Helper()
	c = newCluster(t, lab.Spec{Settings: quickFailback})
	path = filepath.Join(c.Dir, "bar")
	c.must(os.WriteFile(path+".toml", []byte(c.Config()+strings.ReplaceAll(`
		[[channel]]
		file = "bar"
		size = SIZE
		[[channel]]
		file = "bar"
		offset = SIZE`, "SIZE", "0x20000")), 0o600))
	c.a.Flags = []string{"--config", path + ".toml"}
	return c, path
}

// awaitFileHeaders waits until the daemon has written the headers of both channels.
func (c *cluster) awaitFileHeaders(path string) {
	c.t.Helper()
	c.await("the daemon's marks in the file", func() bool {
		content, _ := os.ReadFile(path)
		return bytes.Count(content, []byte("nicd-bar")) == 2
	})
}

func TestChannelsInAFile(t *testing.T) {
	t.Parallel()
	c, path := newFileCluster(t)
	binary := c.compile("gcc", "-std=c11", "-fsanitize=address,undefined", "-fno-sanitize-recover=all",
		"../hdc/c/example/tour.c")
	c.must(os.WriteFile(path, make([]byte, 2*channelSize), 0o600), c.Protect(c.ctx))
	c.awaitFileHeaders(path)

	tour := c.start(c.a, "env", "NICD_RUN_DIR=/nowhere", "NICD_HDC_FILE="+path, binary, "0")
	c.start(c.b, binary, "1").until("following")
	tour.until("all-switched: result 0\nfollowing")
	c.must(c.AwaitHome(c.ctx))
	c.wantExit(c.a, 1, "another runtime has the channel", "hdc", "--rank", "0", "--file", path)
	channel := c.attach(c.a, hdc.Options{File: hdc.File{Path: path, Offset: channelSize}})
	c.awaitRow(channel, 1, hdc.Ready, hdc.DefaultPort, hdc.NoCause)

	c.a.Kill()
	tour.until("stale")
	c.must(c.Protect(c.ctx), c.AwaitHome(c.ctx))
	tour.until("ready on default")

	// No socket closes, so only the heartbeat can show that a runtime has died in mid-switch.
	tour.kill()
	c.await("the tour gone", func() bool { return len(c.status(c.a).Runtimes) == 1 })
	console := c.console(c.a, "--file", path)
	console.say("switch 0=backup", "plan-switch success")
	console.kill()
	c.awaitLog(c.a, "left in mid-switch")

	c.must(c.AwaitHome(c.ctx), c.a.Ports[0].Cut())
	c.awaitRow(channel, 1, hdc.Ready, hdc.BackupPort, hdc.LocalPortDown)
}

func TestBothLibrariesRefuseAFileOfAnotherVersion(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	path := filepath.Join(c.Dir, "bar")
	content := make([]byte, channelSize)
	copy(content, "nicd-bar\x02") // the magic, and version 2
	c.must(os.WriteFile(path, content, 0o600))

	_, err := hdc.Attach(c.ctx, hdc.Options{File: hdc.File{Path: path}})
	if failure, ok := errors.AsType[*commands.Failure](err); !ok || failure.Result != commands.NotSupport {
		t.Errorf("the Go library returned %#v, want not-support", err)
	}
	binary := c.compile("gcc", "-std=c11", "../hdc/c/example/tour.c")
	tour := c.start(c.a, "env", "NICD_HDC_FILE="+path, binary, "0")
	tour.until("attach: result 5: the channel has another version")
}

func TestAChannelsFileThatMisbehaves(t *testing.T) {
	t.Parallel()
	c, path := newFileCluster(t)
	c.must(c.Protect(c.ctx))
	c.awaitLog(c.a, "no such file")

	precious := bytes.Repeat([]byte("precious"), 2*channelSize/8)
	c.must(os.WriteFile(path, precious, 0o600))
	c.awaitLog(c.a, "it holds something else")
	if content, _ := os.ReadFile(path); !bytes.Equal(content, precious) {
		t.Fatal("the daemon wrote to a file that was no channel")
	}

	c.must(os.Truncate(path, 0), os.Truncate(path, 2*channelSize))
	c.awaitFileHeaders(path)
	console := c.start(c.a, static, "hdc", "--rank", "0", "--file", path)
	console.say("switch 0=backup", "plan-switch success")
	c.must(os.Truncate(path, 0))
	c.await("the runtime gone", func() bool { return len(c.status(c.a).Runtimes) == 0 })
	console.kill()

	c.must(c.AwaitHome(c.ctx), os.Truncate(path, 2*channelSize))
	c.awaitFileHeaders(path)
	c.console(c.a, "--file", path).commit("0=backup")
}
