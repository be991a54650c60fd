package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// ErrInitializing marks a rank table that a scheduler has not finished.
var ErrInitializing = errors.New(`its status is "initializing": the scheduler is still writing it`)

// A rankTable is how Ascend clusters describe themselves, in versions 1.0 and 1.2.
type rankTable struct {
	Version     scalar `json:"version"`
	Status      scalar `json:"status"`
	ServerCount scalar `json:"server_count"`
	Servers     []struct {
		ID      scalar       `json:"server_id"`
		Devices []rankDevice `json:"device"`
	} `json:"server_list"`
	SuperPods []struct {
		Servers []struct {
			ID scalar `json:"server_id"`
		} `json:"server_list"`
	} `json:"super_pod_list"`

	GroupList any `json:"group_list"`
	RankList  any `json:"rank_list"`
}

type rankDevice struct {
	Rank    scalar `json:"rank_id"`
	Address scalar `json:"device_ip"`
	Backup  scalar `json:"backup_device_ip"`
}

// A scalar is a string, or a number that was typed in place of one.
type scalar string

func (s *scalar) UnmarshalJSON(typed []byte) error {
	var words string
	if json.Unmarshal(typed, &words) == nil {
		*s = scalar(strings.TrimSpace(words))
		return nil
	}
	return json.Unmarshal(typed, (*json.Number)(s))
}

func (s scalar) list() []string {
	return strings.FieldsFunc(string(s), func(r rune) bool { return r == ',' || r == ' ' })
}

func parseRankTable(content []byte) ([]NodeEntry, error) {
	var table rankTable
	err := json.Unmarshal(content, &table)
	if bad, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(content[:max(bad.Offset-1, 0)], []byte("\n"))
		return nil, fmt.Errorf("line %d is not JSON: %w", line, err)
	} else if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, fmt.Errorf("%s cannot be this %s", cmp.Or(wrong.Field, "a rank table"), wrong.Value)
	} else if err != nil {
		return nil, err
	}
	if err := table.checkKind(); err != nil {
		return nil, err
	}
	var c checker
	nodes := table.nodes(&c)
	table.checkCounts(&c, nodes)
	return nodes, c.err
}

func (t *rankTable) checkKind() error {
	switch status := strings.ToLower(string(t.Status)); {
	case status == "initializing":
		return ErrInitializing
	case status != "" && status != "completed" && status != "complete":
		return fmt.Errorf(`status: %.40q is neither "completed" nor "initializing"`, t.Status)
	case t.GroupList != nil:
		return errors.New("it has the old layout, with a group_list; nicd reads versions 1.0 and 1.2")
	case t.RankList != nil:
		return errors.New("it has the layout of version 2.0, with a rank_list; nicd reads versions 1.0 and 1.2")
	case len(t.Servers) == 0:
		return errors.New("it has no server_list, so it is not a rank table")
	case !slices.Contains([]scalar{"", "1", "1.0", "1.2"}, t.Version):
		return fmt.Errorf("version: nicd reads 1.0 and 1.2, not %.40q", t.Version)
	}
	return nil
}

func (t *rankTable) nodes(c *checker) (nodes []NodeEntry) {
	for s, server := range t.Servers {
		node := NodeEntry{Name: string(server.ID)}
		c.name(fmt.Sprintf("server %d: server_id", s+1), node.Name)
		for d, device := range server.Devices {
			key := fmt.Sprintf("server %q, device %d: ", server.ID, d+1)
			if device.Address == "" && len(t.Servers) == 1 {
				c.failf(key+"device_ip",
					"missing, as it may be on a single server; but then there is nothing for nicd to protect")
			}
			node.Ports = append(node.Ports, device.ports(c, key)...)
		}
		nodes = append(nodes, withSpares(node))
	}
	return nodes
}

// ports returns a port for each of the device's addresses. The first port gets the rank.
func (d rankDevice) ports(c *checker, key string) (ports []PortEntry) {
	for _, typed := range d.Address.list() {
		address := c.address(key+"device_ip", typed)
		port := PortEntry{Address: address.String()}
		for _, typed := range d.Backup.list() {
			if backup := c.address(key+"backup_device_ip", typed); backup.Is4() == address.Is4() && backup != address {
				port.Backup = append(port.Backup, backup.String())
			}
		}
		ports = append(ports, port)
	}
	rank, err := strconv.Atoi(string(d.Rank))
	if ports == nil {
		c.failf(key+"device_ip", "missing")
		return nil
	}
	ports[0].Rank = &rank
	if err != nil {
		c.failf(key+"rank_id", "%.40q is not a whole number", d.Rank)
	}
	return ports
}

// withSpares makes a port of each backup address that is no device's own.
func withSpares(node NodeEntry) NodeEntry {
	for _, port := range node.Ports {
		for _, backup := range port.Backup {
			isListed := slices.ContainsFunc(node.Ports, func(p PortEntry) bool { return p.Address == backup })
			if _, err := netip.ParseAddr(backup); err == nil && !isListed {
				node.Ports = append(node.Ports, PortEntry{Address: backup})
			}
		}
	}
	return node
}

func (t *rankTable) checkCounts(c *checker, nodes []NodeEntry) {
	if count, err := strconv.Atoi(string(t.ServerCount)); t.ServerCount != "" && (err != nil || count != len(nodes)) {
		c.failf("server_count", "it is %.40q, but server_list has %d", t.ServerCount, len(nodes))
	}
	names, ranks := map[string]bool{}, 0
	for _, server := range t.Servers {
		names[string(server.ID)] = true
		ranks += len(server.Devices)
	}
	for _, node := range nodes {
		for _, port := range node.Ports {
			if port.Rank != nil && (*port.Rank < 0 || *port.Rank >= ranks) {
				c.failf(fmt.Sprintf("server %q: rank_id", node.Name),
					"%d is not between 0 and %d, as with %d devices it must be", *port.Rank, ranks-1, ranks)
			}
		}
	}
	for _, pod := range t.SuperPods {
		for _, server := range pod.Servers {
			if !names[string(server.ID)] {
				c.failf("super_pod_list", "server %.80q is not in server_list", server.ID)
			}
		}
	}
}
