package kernel

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
)

func sysctlPath(device, name string) string {
	family, key, _ := strings.Cut(name, "/")
	return filepath.Join("/proc/sys/net", family, "conf", device, key)
}

// Sysctl returns a device's setting by a name such as "ipv4/rp_filter". It is for settings where the higher of the
// device's value and that of "all" applies. It is empty if neither can be read.
func Sysctl(device, name string) string {
	value := ""
	for _, scope := range []string{"all", device} {
		content, _ := os.ReadFile(sysctlPath(scope, name))
		value = max(value, strings.TrimSpace(string(content)))
	}
	return value
}

// filtersByRoute reports whether a device ignores an IPv4 neighbour whose address is routed by another device.
func filtersByRoute(device string) bool {
	return Sysctl(device, "ipv4/rp_filter") == "1" || Sysctl(device, "ipv4/arp_filter") == "1"
}

// restoreSysctls gives a device the values that the first release recorded before it changed them.
func (r *deviceRecord) restoreSysctls(device string) (err error) {
	for name, value := range r.Sysctls {
		err = errors.Join(err, os.WriteFile(sysctlPath(device, name), []byte(value), 0))
	}
	return err
}
