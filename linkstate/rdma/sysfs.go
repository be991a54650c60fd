package rdma

import (
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/nicd/nicd/linkstate"
)

// A sysfs is the mount point of sysfs.
type sysfs string

// readLine returns a file's content. It returns "" for a file that is missing or, like an empty entry of a GID table,
// cannot be read.
func readLine(path ...string) string {
	content, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(content))
}

func list(path ...string) (names []string) {
	entries, _ := os.ReadDir(filepath.Join(path...))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (s sysfs) devices() string { return filepath.Join(string(s), "class/infiniband") }

func (s sysfs) dir(r linkstate.RDMA) string {
	return filepath.Join(s.devices(), r.Device, "ports", strconv.Itoa(r.Port))
}

// find returns the RDMA port that has any GID for a network device.
// The ifindex is compared because sysfs may show another namespace's devices.
func (s sysfs) find(port linkstate.Port) (linkstate.RDMA, bool) {
	devices := list(s.devices())
	if len(devices) == 0 || readLine(string(s), "class/net", port.Device, "ifindex") != strconv.Itoa(port.Index) {
		return linkstate.RDMA{}, false
	}
	for _, device := range devices {
		for _, number := range list(s.devices(), device, "ports") {
			found := linkstate.RDMA{Device: device}
			found.Port, _ = strconv.Atoi(number)
			for _, index := range list(s.dir(found), "gid_attrs/ndevs") {
				if readLine(s.dir(found), "gid_attrs/ndevs", index) == port.Device {
					return found, true
				}
			}
		}
	}
	return linkstate.RDMA{}, false
}

// inspect brings a known RDMA port up to date. The GID table is searched only if the GID has left its last index.
func (s sysfs) inspect(r linkstate.RDMA, address netip.Addr, device string) linkstate.RDMA {
	dir, last := s.dir(r), strconv.Itoa(r.GIDIndex)
	r.State = linkstate.RDMADown
	r.GIDIndex = 0
	if !strings.HasSuffix(readLine(dir, "state"), ": ACTIVE") {
		return r
	}
	matches := func(index string) bool {
		gid, _ := netip.ParseAddr(readLine(dir, "gids", index))
		return gid.Unmap() == address &&
			readLine(dir, "gid_attrs/types", index) == "RoCE v2" &&
			readLine(dir, "gid_attrs/ndevs", index) == device
	}
	indexes := []string{last}
	if !matches(last) {
		indexes = list(dir, "gids")
	}
	r.State = linkstate.RDMANoGID
	for _, index := range indexes {
		if matches(index) {
			r.State = linkstate.RDMAReady
			r.GIDIndex, _ = strconv.Atoi(index)
			break
		}
	}
	return r
}
