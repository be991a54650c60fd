package main

import (
	"strings"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/config"
)

// expandHosts reads node names and host lists, such as "login,gpu[001-004]".
func expandHosts(lists []string) (names []string, _ error) {
	for _, list := range lists {
		expanded, err := cluster.ExpandHosts(strings.TrimSpace(list), config.MaxNodes)
		if err != nil {
			return nil, api.Refusef(api.CodeBadRequest, "%.80q: %v", list, err)
		}
		names = append(names, expanded...)
	}
	return names, nil
}

// forEachHost calls do for each name in some host lists, and stops at the first error.
func forEachHost(lists []string, do func(name string) error) error {
	names, err := expandHosts(lists)
	if err == nil && len(names) == 0 {
		return api.Refusef(api.CodeBadRequest, "no node is named")
	}
	for i := 0; i < len(names) && err == nil; i++ {
		err = do(names[i])
	}
	return err
}
