package config

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
)

// file is the configuration as typed. Durations have the type any, so that the error for a bare number can name the
// missing unit.
type file struct {
	KeyFile     string     `toml:"key_file"`
	AdminGroup  string     `toml:"admin_group"`
	AttachGroup string     `toml:"attach_group"`
	Nodes       []fileNode `toml:"node"`

	Network struct {
		Port         *int `toml:"port"`
		RulePriority *int `toml:"rule_priority"` // has no effect, but files of the first release may have it
		TableBase    *int `toml:"table_base"`
		RTOMin       any  `toml:"rto_min"`
	} `toml:"network"`
	Detect struct {
		Silence any  `toml:"silence"`
		DSCP    *int `toml:"dscp"`
	} `toml:"detect"`
	Failback struct {
		Auto     *bool `toml:"auto"`
		HoldDown any   `toml:"hold_down"`
	} `toml:"failback"`
	Switch struct {
		Timeout any `toml:"timeout"`
	} `toml:"switch"`
	Metrics struct {
		Listen string `toml:"listen"`
	} `toml:"metrics"`

	Outside fileOutside `toml:"outside"`

	RankTable string    `toml:"rank_table"`
	Etcd      *fileEtcd `toml:"etcd"`

	Backup struct {
		RankBy string `toml:"rank_by"`
		Best   *int   `toml:"best"`
	} `toml:"backup"`
	Share  fileShare   `toml:"share"`
	Queues []fileQueue `toml:"queue"`

	Channels []fileChannel `toml:"channel"`
}

// A NodeEntry is one node, with no ranges and not yet checked. It is what a node publishes in etcd.
type NodeEntry struct {
	Name  string      `json:"name"`
	Ports []PortEntry `json:"ports"`
}

// A PortEntry is one port of a NodeEntry.
type PortEntry struct {
	Address    string   `json:"address" toml:"address"`
	Device     string   `json:"device,omitempty" toml:"device"`
	Rail       string   `json:"rail,omitempty" toml:"rail"`
	Rank       *int     `json:"rank,omitempty" toml:"-"`
	Backup     []string `json:"backup,omitzero" toml:"backup"`
	Weight     *int     `json:"weight,omitempty" toml:"weight"`
	Speed      string   `json:"speed,omitempty" toml:"speed"`
	QueuePairs *int     `json:"queue_pairs,omitempty" toml:"queue_pairs"`
	Prefixes   []string `json:"prefixes,omitzero" toml:"prefixes"`
}

func decode(content []byte, into any) error {
	err := toml.NewDecoder(bytes.NewReader(content)).DisallowUnknownFields().Decode(into)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		return locate(&unknown.Errors[0], "unknown key")
	}
	if invalid, ok := errors.AsType[*toml.DecodeError](err); ok {
		problem := withWholeCharacter(inUsersWords(invalid), content, invalid)
		return locate(invalid, fmt.Sprintf("%s, at %q", problem, setting(content, invalid)))
	}
	return err
}

func locate(err *toml.DecodeError, problem string) error {
	line, _ := err.Position()
	if key := err.Key(); len(key) > 0 {
		return fmt.Errorf("line %d: %s: %s", line, strings.Join(key, "."), problem)
	}
	return fmt.Errorf("line %d: %s", line, problem)
}

// positionOf returns the line that an error lies in, and its offset there.
func positionOf(content []byte, err *toml.DecodeError) (line string, at int) {
	row, column := err.Position()
	lines := strings.Split(string(content), "\n")
	line = lines[min(max(row, 1), len(lines))-1]
	return line, min(max(column-1, 0), len(line))
}

// firstByte matches where the decoder reports the first byte of a multi-byte character as the whole character.
var firstByte = regexp.MustCompile(`U\+00[C-F][0-9A-F]( '.')?`)

// withWholeCharacter names the character that a word processor or a web page has put into a file.
func withWholeCharacter(problem string, content []byte, err *toml.DecodeError) string {
	line, at := positionOf(content, err)
	character, size := utf8.DecodeRuneInString(line[at:])
	if size < 2 {
		return problem
	}
	name := fmt.Sprintf("%#U", character)
	switch {
	case unicode.IsSpace(character):
		name = fmt.Sprintf("%U, a no-break or other special space: type a plain one", character)
	case unicode.In(character, unicode.Pi, unicode.Pf):
		name += ", a curly quote: type a straight one"
	}
	if !firstByte.MatchString(problem) {
		return "unexpected " + name
	}
	return firstByte.ReplaceAllLiteralString(problem, name)
}

// setting returns the "key = value" that an error lies in, since the decoder does not always name the key.
func setting(content []byte, err *toml.DecodeError) string {
	const longest = 80
	line, at := positionOf(content, err)
	before := line[strings.LastIndexAny(line[:at], "{,")+1 : at]
	after, _, _ := strings.Cut(line[at:], ",")
	return strings.TrimSpace(before[max(len(before)-longest, 0):] + after[:min(len(after), longest)])
}

var (
	typeMismatch = regexp.MustCompile(`^cannot decode TOML (.+) into struct field .* of type \*?(\S+)$`)
	typeNames    = map[string]string{
		"string":   "text in quotes",
		"int":      "a whole number",
		"bool":     "true or false",
		"float64":  "a number",
		"[]int":    "a list of whole numbers",
		"[]string": `a list such as ["eth1"]`,
	}
)

// inUsersWords rephrases the decoder's type errors, which speak of Go's structs.
func inUsersWords(err error) string {
	problem := strings.TrimPrefix(err.Error(), "toml: ")
	if m := typeMismatch.FindStringSubmatch(problem); m != nil && typeNames[m[2]] != "" {
		return fmt.Sprintf("want %s, not this %s", typeNames[m[2]], m[1])
	}
	return problem
}
