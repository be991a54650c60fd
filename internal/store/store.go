// Package store keeps a node's holds, votes and verdicts on disk, and the members that it has learnt.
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

// load leaves into as it is if there is no file. Worth says what one that is damaged held.
func load(path string, into any, worth string, check func() error) error {
	content, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var heading struct{ Version int }
	switch err = json.Unmarshal(content, &heading); {
	case heading.Version > version:
		return fmt.Errorf("%s has version %d, which this nicd does not know", path, heading.Version)
	case err == nil && heading.Version != version:
		err = errors.New("it has no version")
	case err == nil:
		err = errors.Join(json.Unmarshal(content, into), check())
	}
	if err != nil {
		return fmt.Errorf("%s is damaged (%w): move it away to start without %s", path, err, worth)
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
