package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/pelletier/go-toml/v2"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/config"
)

// A configFile is the path of the daemon's configuration. The file outlives the pod, and is the agent's only memory.
type configFile string

type nodeList struct {
	Nodes []node `toml:"node"`
}

func (f configFile) asidePath() string { return string(f) + ".left" }

// setAside renames the file, so that a daemon that the kubelet restarts finds none.
func (f configFile) setAside() error { return os.Rename(string(f), f.asidePath()) }

func (f configFile) isSetAside() bool {
	_, err := os.Stat(f.asidePath())
	return err == nil
}

// restore undoes any setAside.
func (f configFile) restore() error {
	if err := os.Rename(f.asidePath(), string(f)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (f configFile) isValid() bool {
	_, err := config.Load(string(f))
	return err == nil
}

// read returns the file and its nodes. A file that is missing or damaged has no nodes, and the next write mends it.
func (f configFile) read() (content []byte, _ []node) {
	content, _ = os.ReadFile(string(f))
	var list nodeList
	if toml.Unmarshal(content, &list) != nil {
		return content, nil
	}
	return content, list.Nodes
}

// render puts the settings first, so that an error's line number is right for the ConfigMap.
func render(settings []byte, nodes []node) ([]byte, error) {
	entries, err := toml.Marshal(nodeList{nodes})
	const heading = "\n# nicd-agent writes this file. Edit the ConfigMap instead.\n"
	return bytes.Join([][]byte{settings, []byte(heading), entries}, nil), err
}

// replace writes the file, unless the daemon of the named node could not start with the content.
func (f configFile) replace(content []byte, self string, nodes int) error {
	pending, err := renameio.NewPendingFile(string(f), renameio.WithTempDir(filepath.Dir(string(f))))
	if err != nil {
		return err
	}
	defer pending.Cleanup() //nolint:errcheck // the file is gone after a success, and a failure has its own error
	if _, err := pending.Write(content); err != nil {
		return err
	}
	c, err := config.Load(pending.Name())
	if err != nil {
		return fmt.Errorf("nicd.toml: %w", errors.Unwrap(err))
	}
	if len(c.Nodes) != nodes {
		return errors.New("nicd.toml: it may have no [[node]] entry, since the agent adds those")
	}
	if c.KeyFile == "" {
		return errors.New("nicd.toml: key_file: missing")
	}
	if _, err := cluster.NewView(c.Nodes, self); err != nil {
		return err
	}
	if err := pending.CloseAtomicallyReplace(); err != nil {
		return err
	}
	// The check comes after the write, because leave runs in another process and may come at any time.
	if f.isSetAside() {
		return os.Remove(string(f))
	}
	return nil
}
