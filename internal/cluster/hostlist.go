package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

var (
	hostPattern  = regexp.MustCompile(`(?:[^,\[\]]|\[[^\[\]]*\])+`)
	rangePattern = regexp.MustCompile(`^\s*(\w+)\s*(?:-\s*(\w+)\s*(?::\s*(\d+)\s*)?)?$`)
	errTooMany   = errors.New("it names more nodes than a configuration has")
)

// maxListLength keeps the product of two lengths within an int.
const maxListLength = math.MaxInt32

// A List is a host list as Slurm writes it, such as "login,gpu[001-004,009]". A range may also have a step, as in
// "[0-56:8]", or be hexadecimal, as in "[0x1-0x40]". A List stores its ranges and not its items, so its size is that
// of its text.
type List struct {
	terms  []term
	length int
}

// A term is the part of a list between two commas. Its last bracket varies fastest.
type term struct {
	brackets []bracket
	suffix   string
	length   int
}

// A bracket is a set of numbers, with the text before it.
type bracket struct {
	prefix string
	ranges []numberRange
	length int
}

// A numberRange is a rising range of 32-bit numbers.
type numberRange struct {
	first, step, length int
	base, width         int
}

// ExpandHosts returns the names in a host list.
func ExpandHosts(typed string, limit int) ([]string, error) {
	list, err := ParseList(typed)
	if err != nil {
		return nil, err
	}
	if list.Len() > limit {
		return nil, errTooMany
	}
	var names []string
	for i := range list.Len() {
		names = append(names, list.At(i))
	}
	return names, nil
}

// ParseList reads a list.
func ParseList(typed string) (List, error) {
	patterns := hostPattern.FindAllString(typed, -1)
	if strings.Join(patterns, ",") != typed {
		return List{}, errors.New("a bracket or a comma is out of place")
	}
	var list List
	for _, pattern := range patterns {
		t, err := parseTerm(strings.TrimSpace(pattern))
		if err != nil {
			return List{}, err
		}
		list.terms = append(list.terms, t)
		list.length += t.length
		if list.length > maxListLength {
			return List{}, errTooMany
		}
	}
	return list, nil
}

func parseTerm(pattern string) (term, error) {
	t := term{suffix: pattern, length: 1}
	for strings.Contains(t.suffix, "[") {
		prefix, rest, _ := strings.Cut(t.suffix, "[")
		inside, rest, _ := strings.Cut(rest, "]")
		b := bracket{prefix: prefix}
		for typed := range strings.SplitSeq(inside, ",") {
			s, err := parseRange(typed)
			if err != nil {
				return term{}, err
			}
			b.ranges = append(b.ranges, s)
			b.length += s.length
		}
		if b.length > maxListLength/t.length {
			return term{}, errTooMany
		}
		t.brackets = append(t.brackets, b)
		t.length *= b.length
		t.suffix = rest
	}
	return t, nil
}

func parseRange(typed string) (numberRange, error) {
	invalid := fmt.Errorf("%+.40q is not a number or a rising range such as 001-032", strings.TrimSpace(typed))
	match := rangePattern.FindStringSubmatch(strings.ToLower(typed))
	if match == nil {
		return numberRange{}, invalid
	}
	from, isHex := strings.CutPrefix(match[1], "0x")
	to := cmp.Or(match[2], from)
	base := 10
	if isHex {
		to = strings.TrimPrefix(to, "0x")
		base = 16
	}
	first, firstErr := strconv.ParseUint(from, base, 32)
	last, lastErr := strconv.ParseUint(to, base, 32)
	step, stepErr := strconv.ParseUint(cmp.Or(match[3], "1"), 10, 32)
	if errors.Join(firstErr, lastErr, stepErr) != nil || last < first || step == 0 {
		return numberRange{}, invalid
	}
	length := int((last-first)/step) + 1
	return numberRange{first: int(first), step: int(step), length: length, base: base, width: len(from)}, nil
}

// Len returns the number of items.
func (l List) Len() int { return l.length }

// At returns the item with an index below Len.
func (l List) At(index int) string {
	terms := l.terms
	for index >= terms[0].length {
		index -= terms[0].length
		terms = terms[1:]
	}
	return terms[0].at(index)
}

func (t term) at(index int) string {
	var item strings.Builder
	stride := t.length
	for _, b := range t.brackets {
		stride /= b.length
		item.WriteString(b.prefix)
		item.WriteString(b.at(index / stride))
		index %= stride
	}
	return item.String() + t.suffix
}

func (b bracket) at(index int) string {
	ranges := b.ranges
	for index >= ranges[0].length {
		index -= ranges[0].length
		ranges = ranges[1:]
	}
	s := ranges[0]
	digits := strconv.FormatInt(int64(s.first+index*s.step), s.base)
	return strings.Repeat("0", max(s.width-len(digits), 0)) + digits
}
