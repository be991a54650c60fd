// Package store keeps on disk a node's holds, votes and decisions, and the members that the node has learnt.
package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

const version = 1

// load decodes a file, and leaves into unchanged if there is no file. contents describes what the file holds, for the
// error about a damaged file.
func load(path string, into any, contents string, check func() error) error {
	content, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var heading struct{ Version int }
	err = json.Unmarshal(content, &heading)
	switch {
	case heading.Version > version:
		return fmt.Errorf("%s has version %d, which this nicd does not know", path, heading.Version)
	case err == nil && heading.Version != version:
		err = errors.New("it has no version")
	case err == nil:
		err = errors.Join(json.Unmarshal(content, into), check())
	}
	if err != nil {
		return fmt.Errorf("%s is damaged (%w): move it away to start without %s", path, err, contents)
	}
	return nil
}

func replace(path string, value any) error {
	content, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	stateDir := filepath.Dir(path)
	if err := os.MkdirAll(stateDir, 0o700); err != nil {
		return err
	}
	if err := renameio.WriteFile(path, content, 0o600, renameio.WithTempDir(stateDir)); err != nil {
		return err
	}
	dir, err := os.Open(stateDir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
