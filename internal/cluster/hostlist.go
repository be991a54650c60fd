package cluster

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var (
	hostPattern = regexp.MustCompile(`(?:[^,\[\]]|\[[^\[\]]*\])+`)
	errTooMany  = errors.New("it names more nodes than a configuration has")
)

// ExpandHosts reads a host list as Slurm writes it, such as "login,gpu[001-004,009]".
func ExpandHosts(list string, limit int) ([]string, error) {
	patterns := hostPattern.FindAllString(list, -1)
	if strings.Join(patterns, ",") != list {
		return nil, errors.New("a bracket or a comma is out of place")
	}
	var names []string
	for _, pattern := range patterns {
		expanded, err := expandPattern(strings.TrimSpace(pattern), limit)
		if err != nil {
			return nil, err
		}
		names = append(names, expanded...)
		if len(names) > limit {
			return nil, errTooMany
		}
	}
	return names, nil
}

func expandPattern(pattern string, limit int) ([]string, error) {
	prefix, rest, bracketed := strings.Cut(pattern, "[")
	if !bracketed {
		return []string{pattern}, nil
	}
	ranges, rest, _ := strings.Cut(rest, "]")
	suffixes, err := expandPattern(rest, limit)
	if err != nil {
		return nil, err
	}
	var names []string
	for span := range strings.SplitSeq(ranges, ",") {
		first, last, width, err := parseSpan(strings.TrimSpace(span))
		if err != nil {
			return nil, err
		}
		for number := first; number <= last; number++ {
			for _, suffix := range suffixes {
				names = append(names, fmt.Sprintf("%s%0*d%s", prefix, width, number, suffix))
			}
			if len(names) > limit {
				return nil, errTooMany
			}
		}
	}
	return names, nil
}

func parseSpan(span string) (first, last uint64, width int, err error) {
	from, to, isRange := strings.Cut(span, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(from, 10, 32)
	last, lastErr := strconv.ParseUint(to, 10, 32)
	if firstErr != nil || lastErr != nil || last < first {
		return 0, 0, 0, fmt.Errorf("%.40q is not a number or a rising range such as 001-032", span)
	}
	return first, last, len(from), nil
}
