package doctor

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/nicd/nicd/internal/api"
)

// A manager is a network manager that removes what a failover needs, unless one of its files has a setting.
type manager struct {
	process string
	files   []string
	setting *regexp.Regexp
	harm    string
	fix     string
}

var managers = []manager{
	{
		"systemd-network", // the kernel truncates process names
		[]string{
			"etc/systemd/networkd.conf",
			"etc/systemd/networkd.conf.d/*.conf",
			"usr/lib/systemd/networkd.conf.d/*.conf",
		},
		regexp.MustCompile(`(?mi)^\s*ManageForeignRoutingPolicyRules\s*=\s*(no|false|off|0)\b`),
		"systemd-networkd deletes nicd's rules and routes when it restarts; " +
			"nicd puts them back, but traffic on a backup has a gap",
		"under [Network] in /etc/systemd/networkd.conf.d/nicd.conf, " +
			"set ManageForeignRoutes=no and ManageForeignRoutingPolicyRules=no",
	},
	{
		"NetworkManager",
		[]string{
			"etc/NetworkManager/NetworkManager.conf",
			"etc/NetworkManager/conf.d/*.conf",
			"usr/lib/NetworkManager/conf.d/*.conf",
		},
		regexp.MustCompile(`(?mi)^\s*ignore-carrier\s*=\s*(yes|true|\*|\w+:)`),
		"NetworkManager takes a port's address and routes away when its carrier goes; " +
			"connections survive, but the port is slower to return",
		"under [device-nicd] in /etc/NetworkManager/conf.d/nicd.conf, " +
			"set match-device=type:ethernet and ignore-carrier=yes",
	},
}

func readAll(root string, patterns ...string) (contents []string) {
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(filepath.Join(root, pattern))
		for _, path := range paths {
			content, _ := os.ReadFile(path) // an unreadable file counts as empty
			contents = append(contents, strings.TrimSpace(string(content)))
		}
	}
	return contents
}

func (c *Checker) checkManagers(root string) {
	running := readAll(root, "proc/[0-9]*/comm")
	for _, m := range managers {
		if !slices.Contains(running, m.process) {
			continue
		}
		if !slices.ContainsFunc(readAll(root, m.files...), m.setting.MatchString) {
			c.found(api.LevelWarning, "network-manager", m.fix, "%s", m.harm)
		}
	}
}
