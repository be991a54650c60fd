// Package config reads nicd.toml and checks it strictly.
package config

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/cluster/clusterkey"
	"github.com/nicd/nicd/internal/failover/policy"
	"github.com/nicd/nicd/internal/qos"
	"github.com/nicd/nicd/internal/support/text"
)

const (
	// defaultSilence outlasts a queue or a flow-control pause of 50 ms, with room for jitter.
	defaultSilence = 80 * time.Millisecond
	maxSilence     = 10 * time.Second
)

// DefaultPath is where the configuration lives unless a flag says otherwise.
const DefaultPath = "/etc/nicd/nicd.toml"

const maxFileSize = 32 << 20

// Config is a checked configuration with its defaults filled in.
type Config struct {
	// KeyFile is empty if the file names no key. Only the daemon needs one.
	KeyFile string
	Nodes   []cluster.Node
	// Ranks gives each rank's address, and the zero address for a rank that no port has.
	Ranks []netip.Addr

	// AdminGroup and AttachGroup are names or numbers of groups of users, or empty.
	AdminGroup, AttachGroup string
	SwitchTimeout           time.Duration

	Port      uint16
	TableBase int
	// RTOMin is zero where TCP's own minimum is to stay.
	RTOMin time.Duration

	Silence time.Duration
	DSCP    uint8

	AutoFailback bool
	HoldDown     time.Duration

	Outside Outside

	Ranking policy.Ranking
	Share   qos.Settings

	// MetricsAddress is empty unless metrics are served over TCP.
	MetricsAddress string
	Channels       []Channel
	// Etcd is nil unless it is configured.
	Etcd *Etcd
}

// An Error is a fault in the configuration, which no retry will cure.
type Error struct {
	Path string
	Err  error
}

func (e *Error) Error() string { return fmt.Sprintf("%s: %v", e.Path, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// Load reads and checks a configuration, and needs no privilege, key or address. Every error is an *Error.
func Load(path string) (*Config, error) { return loadWith(path, parse) }

func loadWith[T any](path string, parse func(content []byte, dir string) (*T, error)) (*T, error) {
	content, err := text.ReadFile(path, maxFileSize)
	if err != nil {
		return nil, &Error{"configuration", err}
	}
	parsed, err := parse(content, filepath.Dir(path))
	if err != nil {
		return nil, &Error{path, err}
	}
	return parsed, nil
}

// resolvePath makes a relative path relative to dir, the directory of the file that gives the path.
func resolvePath(dir, path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// RankCount is how many ports have a rank.
func (c *Config) RankCount() (count int) {
	for _, address := range c.Ranks {
		if address.IsValid() {
			count++
		}
	}
	return count
}

// Warnings lists what is allowed, and probably a mistake.
func (c *Config) Warnings() []string {
	var warnings []string
	if c.KeyFile == "" {
		warnings = append(warnings, "key_file is missing, and the daemon needs it")
	}
	if len(c.Outside.Watch) > 0 && !c.Outside.Protect {
		warnings = append(warnings, "outside.watch has no effect without outside.protect = true")
	}
	users := map[string][]string{}
	for _, node := range c.Nodes {
		if strings.Contains(node.Name, "[") {
			warnings = append(warnings, fmt.Sprintf("%q is one node, because its addresses have no range", node.Name))
		}
		for _, port := range node.Ports {
			users[port.Rail] = append(users[port.Rail], node.Name)
		}
	}
	for _, rail := range slices.Sorted(maps.Keys(users)) {
		if rail != "" && len(slices.Compact(users[rail])) == 1 && len(c.Nodes) > 1 && len(users[""]) == 0 {
			warning := fmt.Sprintf("rail %q is only on node %q, so it carries no link", rail, users[rail][0])
			warnings = append(warnings, warning)
		}
	}
	return warnings
}

func parse(content []byte, dir string) (*Config, error) {
	var f file
	if err := decode(content, &f); err != nil {
		return nil, err
	}
	return f.check(dir)
}

func (f *file) check(dir string) (*Config, error) {
	var c checker
	if !slices.Contains([]string{"", "delay", "queue"}, f.Backup.RankBy) {
		c.failf("backup.rank_by", `%.40q is neither "delay" nor "queue"`, f.Backup.RankBy)
	}
	config := &Config{
		KeyFile:        resolvePath(dir, f.KeyFile),
		Port:           uint16(c.integer("network.port", f.Network.Port, 7471, 1, 65535)),
		TableBase:      c.integer("network.table_base", f.Network.TableBase, 7400, 256, 1<<30),
		RTOMin:         c.rtoMin(f.Network.RTOMin),
		Silence:        c.duration("detect.silence", f.Detect.Silence, defaultSilence, time.Millisecond, maxSilence),
		DSCP:           uint8(c.integer("detect.dscp", f.Detect.DSCP, 0, 0, 63)),
		AutoFailback:   f.Failback.Auto == nil || *f.Failback.Auto,
		HoldDown:       c.duration("failback.hold_down", f.Failback.HoldDown, 5*time.Second, 0, 24*time.Hour),
		AdminGroup:     f.AdminGroup,
		AttachGroup:    f.AttachGroup,
		SwitchTimeout:  c.duration("switch.timeout", f.Switch.Timeout, 10*time.Second, time.Millisecond, time.Hour),
		MetricsAddress: c.listenAddress("metrics.listen", f.Metrics.Listen),
		Ranking: policy.Ranking{
			ByQueue: f.Backup.RankBy == "queue",
			Best:    c.integer("backup.best", f.Backup.Best, 0, 0, maxPorts),
		},
	}
	config.Channels = c.channels(f.Channels, dir)
	config.Outside = c.outside(f.Outside)
	config.Etcd = c.etcd(f.Etcd, dir)
	switch {
	case c.err != nil:
	case f.RankTable == "":
		c.err = setNodes(config, f.Nodes)
	case f.Nodes != nil:
		c.failf("rank_table", "it takes the place of [[node]] entries, and the file has both")
	default:
		if err := config.readRankTable(resolvePath(dir, f.RankTable)); err != nil {
			return nil, fmt.Errorf("rank_table %s: %w", f.RankTable, err)
		}
	}
	config.Share = c.share(f.Share, f.Queues, config.Nodes, dir)
	if c.err != nil {
		return nil, c.err
	}
	return config, nil
}

func (c *Config) readRankTable(path string) error {
	content, err := text.ReadFile(path, 2*maxFileSize)
	if err != nil {
		return err
	}
	typed, err := parseRankTable(content)
	if err != nil {
		return err
	}
	return setNodes(c, typed)
}

// Digest hashes what all nodes of a cluster must agree on: the nodes, ports, rails, ranks and prefixes.
func (c *Config) Digest() [8]byte {
	lines := []string{fmt.Sprint(c.Ranks)}
	for _, node := range c.Nodes {
		for _, port := range node.Ports {
			lines = append(lines, digestLine(node.Name, port))
			if len(port.Prefixes) > 0 { // without prefixes, the digest must equal that of older releases
				lines = append(lines, fmt.Sprint(port.Address, port.Prefixes))
			}
		}
	}
	slices.Sort(lines)
	digest := sha256.Sum256([]byte("[" + strings.Join(lines, " ") + "]"))
	return [8]byte(digest[:])
}

// digestLine avoids package fmt where it can, since failover waits for the digest in a reload.
func digestLine(node string, port cluster.Port) string {
	backups := "[]"
	if len(port.Backups) > 0 {
		backups = fmt.Sprint(port.Backups)
	}
	return strings.Join([]string{
		strconv.Quote(node), port.Address.String(), strconv.Quote(port.Rail), backups,
		strconv.FormatBool(port.NeverBackup),
	}, " ")
}

// LoadKeys reads the key file, which Load does not open.
func (c *Config) LoadKeys() ([]clusterkey.Key, error) {
	if c.KeyFile == "" {
		return nil, errors.New(`key_file: missing; make a key with "nicd keygen"`)
	}
	keys, err := clusterkey.Load(c.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("key_file: %w", err)
	}
	return keys, nil
}
