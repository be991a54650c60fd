package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/qos"
	"github.com/nicd/nicd/internal/support/text"
)

// maxProfiles is how many profiles HDC has room for, including "minimum" and "maximum".
const maxProfiles = 64

func readProfiles(path string, minimum, maximum qos.Amount) ([]qos.Profile, error) {
	content, err := text.ReadFile(path, 1<<20)
	if err != nil {
		return nil, err
	}
	profiles, err := parseProfiles(content, minimum, maximum)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return profiles, nil
}

func parseProfiles(content []byte, minimum, maximum qos.Amount) ([]qos.Profile, error) {
	byName, err := members(content)
	switch {
	case err != nil:
		return nil, err
	case byName["default"] == nil:
		return nil, errors.New(`it has no profile named "default"`)
	case len(byName) > maxProfiles-2:
		return nil, fmt.Errorf("it may have %d profiles, not %d", maxProfiles-2, len(byName))
	}
	var c checker
	profiles := []qos.Profile{{Name: "minimum", Amount: minimum}, {Name: "maximum", Amount: maximum}}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		key := fmt.Sprintf("profile %.80q", name)
		switch name {
		case "":
			c.failf(key, "its name is empty")
		case "minimum", "maximum":
			c.failf(key, "the file may not define it: it is the limit share.%s", name)
		}
		c.shortName(key, name)
		profiles = append(profiles, qos.Profile{Name: name, Amount: c.profile(key, byName[name], minimum, maximum)})
	}
	slices.SortFunc(profiles, func(a, b qos.Profile) int { return cmp.Compare(a.Name, b.Name) })
	return profiles, c.err
}

// members splits a JSON object by name. Unlike json.Unmarshal, members refuses a repeated name.
func members(object []byte) (map[string]json.RawMessage, error) {
	var byName map[string]json.RawMessage
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(object, &byName)); ok {
		return nil, fmt.Errorf("line %d: bad JSON: %w", 1+bytes.Count(object[:syntax.Offset], []byte("\n")), syntax)
	} else if byName == nil {
		return nil, errors.New("want a JSON object")
	}
	decoder, seen := json.NewDecoder(bytes.NewReader(object)), map[any]bool{}
	for _, _ = decoder.Token(); decoder.More(); _ = decoder.Decode(new(json.RawMessage)) { // the JSON is valid
		name, _ := decoder.Token()
		if seen[name] {
			return nil, fmt.Errorf("%.80q is given twice", name)
		}
		seen[name] = true
	}
	return byName, nil
}

func (c *checker) profile(key string, object []byte, minimum, maximum qos.Amount) (amount qos.Amount) {
	resources := []string{"bandwidth", "queue_pairs"}
	typed, err := members(object)
	if err != nil {
		c.failf(key, "%v", err)
	}
	for _, name := range slices.Sorted(maps.Keys(typed)) {
		if !slices.Contains(resources, name) {
			c.failf(key, "unknown resource %.40q: there are bandwidth and queue_pairs", name)
		}
	}
	for r, name := range resources {
		var words string
		show := func(a qos.Amount) any { return []any{cluster.Speed(a[r]), a[r]}[r] }
		switch {
		case typed[name] == nil || string(typed[name]) == "null":
			c.failf(key, "the resource %s is missing", name)
		case r == qos.Bandwidth && json.Unmarshal(typed[name], &words) == nil:
			amount[r] = int64(c.speed(key+": "+name, words, 0))
		case r == qos.Bandwidth:
			c.failf(key+": "+name, `%.40s is not a speed with its unit, such as "10Gbit"`, typed[name])
		default:
			amount[r] = c.whole(key+": "+name, typed[name])
		}
		if amount[r] < minimum[r] || amount[r] > maximum[r] {
			c.failf(key+": "+name, "%v is outside the limits, %v to %v", show(amount), show(minimum), show(maximum))
		}
	}
	return amount
}

// whole reads 16, 16.0 and "16" alike.
func (c *checker) whole(key string, typed json.RawMessage) int64 {
	var written json.Number
	_ = json.Unmarshal(typed, &written) // on an error, written stays empty and Float64 fails
	number, err := written.Float64()
	if err != nil || number != float64(int64(number)) {
		c.failf(key, "%.40s is not a whole number", typed)
	}
	return int64(number)
}
