// Package clusterkey writes and reads the file that holds the cluster's shared secret.
package clusterkey

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/nicd/nicd/internal/support/text"
)

// linePrefix names the key's format, so that a later release can add another format.
const linePrefix = "nicd-key-1:"

const (
	maxKeys     = 8
	maxFileSize = 64 << 10
)

// A Key is a cluster's secret.
type Key [32]byte

// Generate writes a new key to a file that only its owner can read. An existing file is never overwritten.
func Generate(path string) error {
	var key Key
	rand.Read(key[:])

	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("%s exists already, and a cluster may depend on it: "+
			"remove it first, or choose another name", path)
	} else if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "%s%x\n", linePrefix, key)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// Load returns the keys in a file, one a line. All are accepted; the first one signs.
func Load(path string) ([]Key, error) {
	content, err := text.ReadFile(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	var keys []Key
	for n, line := range strings.Split(string(content), "\n") {
		line = strings.TrimSpace(line)
		if line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		digits, named := strings.CutPrefix(line, linePrefix)
		secret, err := hex.DecodeString(digits)
		if !named || err != nil || len(secret) != len(Key{}) {
			return nil, fmt.Errorf("%s: line %d is not a key from \"nicd keygen\"", path, n+1)
		}
		keys = append(keys, Key(secret))
	}
	if len(keys) == 0 || len(keys) > maxKeys {
		return nil, fmt.Errorf("%s: want between 1 and %d keys, found %d", path, maxKeys, len(keys))
	}
	return keys, nil
}
