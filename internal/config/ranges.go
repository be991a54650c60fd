package config

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/support/text"
)

// maxRangeText bounds the work of expanding one value for one node.
const maxRangeText = 1024

// A fileNode is a [[node]] entry as it is typed. It describes one node or, with ranges, many.
type fileNode struct {
	Name  string     `toml:"name"`
	Ports []filePort `toml:"port"`
}

// A filePort is one port of a fileNode. Its rank is a number, or a range in a string.
type filePort struct {
	PortEntry
	TypedRank any `toml:"rank"`
}

// hasRanges reports whether an entry describes its nodes by ranges. Brackets in the name alone do not suffice, because
// the first release allows them in a single node's name.
func (n fileNode) hasRanges() bool {
	isNameList := strings.Contains(n.Name, "[")
	return strings.Contains(n.Name, ",") || slices.ContainsFunc(n.Ports, func(p filePort) bool {
		var c checker
		if isNameList {
			c.address("", p.Address)
		}
		return strings.Contains(p.Address, "[") || c.err != nil
	})
}

func (n fileNode) expand(number int, add func(NodeEntry) error) error {
	e := expander{count: 1, hasRanges: n.hasRanges()}
	name := e.name(fmt.Sprintf("node %d: name", number), n.Name)
	if e.hasRanges && len(n.Ports) > maxPorts {
		e.failf(fmt.Sprintf("node %.80q: port", n.Name), "want at most %d ports, found %d", maxPorts, len(n.Ports))
	}
	var ports []func(int) PortEntry
	for p := 0; p < len(n.Ports) && e.err == nil; p++ {
		ports = append(ports, e.port(n.Name, p+1, n.Ports[p]))
	}
	for i := 0; i < e.count && e.err == nil; i++ {
		node := NodeEntry{Name: name(i)}
		for _, port := range ports {
			node.Ports = append(node.Ports, port(i))
		}
		if e.err == nil {
			e.err = add(node)
		}
	}
	return e.err
}

// An expander turns the values of one entry into functions that give each node's value by the node's index. The
// functions may be called only while the expander has no error.
type expander struct {
	checker
	hasRanges bool
	// names and count describe the entry's nodes.
	names cluster.List
	count int
}

func same(typed string) func(int) string { return func(int) string { return typed } }

func (e *expander) parse(key, typed string) cluster.List {
	if len(typed) > maxRangeText {
		e.failf(key, "a value with ranges may have at most %d bytes: split the entry", maxRangeText)
		return cluster.List{}
	}
	list, err := cluster.ParseList(typed)
	if err != nil {
		e.failf(key, "%.80q: %v", typed, err)
	}
	return list
}

func (e *expander) name(key, typed string) func(int) string {
	if !e.hasRanges {
		return same(typed)
	}
	e.names = e.parse(key, typed)
	e.count = e.names.Len()
	if typed == "" {
		e.failf(key, "missing")
	}
	if e.count > MaxNodes {
		e.failf(key, "%.80q names %d nodes, and a cluster may have %d", typed, e.count, MaxNodes)
	}
	return e.names.At
}

// shared expands a value that the nodes may have in common.
func (e *expander) shared(key, typed string) func(int) string {
	if !strings.Contains(typed, "[") {
		return same(typed)
	}
	return e.unique(key, typed)
}

// unique expands a value that each node must have its own of.
func (e *expander) unique(key, typed string) func(int) string {
	if !e.hasRanges || typed == "" {
		return same(typed)
	}
	list := e.parse(key, typed)
	if e.err == nil && list.Len() != e.count {
		e.failf(key, "%.80q gives %s for %s: %s",
			typed, text.Count(list.Len(), "value"), text.Count(e.count, "node"), e.mismatch(typed, list))
	}
	return list.At
}

// mismatch says what is wrong with a list whose length is not that of the names.
func (e *expander) mismatch(typed string, list cluster.List) string {
	if !strings.Contains(typed, "[") {
		return fmt.Sprintf("write a range in brackets, such as [1-%d]", e.count)
	}
	var problem string
	if list.Len() < e.count {
		problem = fmt.Sprintf("node %.80q gets none", e.names.At(list.Len()))
	} else {
		problem = fmt.Sprintf("%.80q is left over after node %.80q", list.At(e.count), e.names.At(e.count-1))
	}
	if address, _ := netip.ParseAddr(list.At(0)); address.Is6() && !strings.Contains(typed, "0x") {
		problem += "; a range is decimal unless it is written as [0x1-0x40]"
	}
	return problem
}

var (
	octetRange   = regexp.MustCompile(`\.\[[^\]]*\]`)
	leadingZeros = regexp.MustCompile(`\b0+(\d)`)
)

// unpadded removes the leading zeros from each range that starts an IPv4 octet. People copy such a range from the name.
func unpadded(typed string) string {
	return octetRange.ReplaceAllStringFunc(typed, func(ranges string) string {
		return leadingZeros.ReplaceAllString(ranges, "$1")
	})
}

// each expands the items of a list.
func (e *expander) each(
	key string, typed []string, limit int, expand func(key, typed string) func(int) string,
) func(int) []string {
	if e.hasRanges && len(typed) > limit {
		e.failf(key, "want at most %d for a port, found %d", limit, len(typed))
	}
	if !e.hasRanges || e.err != nil || len(typed) == 0 {
		return func(int) []string { return typed }
	}
	var items []func(int) string
	for _, item := range typed {
		items = append(items, expand(key, unpadded(item)))
	}
	return func(node int) (values []string) {
		for _, item := range items {
			values = append(values, item(node))
		}
		return values
	}
}

func (e *expander) rank(key string, typed any) func(int) *int {
	const wanted = `want a whole number or, in an entry of many nodes, a range in quotes such as "[0-63]"`
	if typed == nil {
		return func(int) *int { return nil }
	}
	ranks, isText := typed.(string)
	_, isNumber := typed.(int64)
	switch {
	case isNumber && e.count > 1:
		e.failf(key, `%s cannot share a rank: write a range in quotes, such as "[0-%d]"`,
			text.Count(e.count, "node"), e.count-1)
	case isNumber:
		ranks = fmt.Sprint(typed)
	case !isText || !e.hasRanges:
		e.failf(key, wanted)
	}
	rankOf := e.unique(key, ranks)
	return func(node int) *int {
		rank, err := strconv.Atoi(rankOf(node))
		if err != nil {
			e.failf(key, wanted)
		}
		return &rank
	}
}

func (e *expander) port(node string, number int, typed filePort) func(int) PortEntry {
	if !e.hasRanges && typed.TypedRank == nil { // a large file has thousands of such ports
		return func(int) PortEntry { return typed.PortEntry }
	}
	prefix := fmt.Sprintf("node %.80q, port %d: ", node, number)
	address := e.unique(prefix+"address", unpadded(typed.Address))
	device := e.shared(prefix+"device", typed.Device)
	rail := e.shared(prefix+"rail", typed.Rail)
	rank := e.rank(prefix+"rank", typed.TypedRank)
	backup := e.each(prefix+"backup", typed.Backup, maxPorts, e.shared)
	prefixes := e.each(prefix+"prefixes", typed.Prefixes, maxPortPrefixes, e.unique)
	return func(node int) PortEntry {
		port := typed.PortEntry
		port.Address = address(node)
		port.Device = device(node)
		port.Rail = rail(node)
		port.Rank = rank(node)
		port.Backup = backup(node)
		port.Prefixes = prefixes(node)
		return port
	}
}
