package bpf

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
)

func readTable[K comparable, V any](table *ebpf.Map) (map[K]V, error) {
	const batch = 256
	content := map[K]V{}
	keys, values := make([]K, batch), make([]V, batch)
	var cursor ebpf.MapBatchCursor
	for {
		count, err := table.BatchLookup(&cursor, keys, values, nil)
		for i, key := range keys[:count] {
			content[key] = values[i]
		}
		if errors.Is(err, ebpf.ErrKeyNotExist) {
			return content, nil
		}
		if err != nil {
			return nil, fmt.Errorf("read %v: %w", table, err)
		}
	}
}

func deleteFrom[K comparable, V any](table *ebpf.Map, unwanted func(K, V) bool) error {
	content, err := readTable[K, V](table)
	for key, value := range content {
		if !unwanted(key, value) {
			continue
		}
		if deleteErr := table.Delete(key); !errors.Is(deleteErr, ebpf.ErrKeyNotExist) {
			err = errors.Join(err, deleteErr)
		}
	}
	return err
}

// syncTable makes a table's entries equal to wanted. It also keeps the keys for which spared, if not nil, returns true.
func syncTable[K, V comparable](table *ebpf.Map, wanted map[K]V, spared func(K) bool) error {
	present, err := readTable[K, V](table)
	if err != nil {
		return err
	}
	for key := range present {
		if _, isWanted := wanted[key]; isWanted || spared != nil && spared(key) {
			continue
		}
		if err := table.Delete(key); err != nil {
			return fmt.Errorf("delete from %v: %w", table, err)
		}
	}
	for key, value := range wanted {
		if before, exists := present[key]; exists && before == value {
			continue
		}
		if err := table.Put(key, value); err != nil {
			return fmt.Errorf("add to %v: %w", table, err)
		}
	}
	return nil
}
