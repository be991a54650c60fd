package ports

import (
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
)

// A deviceDir is sysfs's directory of network devices. It may show another namespace's, so indexes are compared.
// Paths are joined by hand, since filepath.Join would resolve ".." without following a link.
type deviceDir string

const hostDevices deviceDir = "/sys/class/net/"

// readNumber returns the number in a file, or -1 if there is none.
func readNumber(path string) (number int) {
	content, _ := os.ReadFile(path)
	if _, err := fmt.Sscan(string(content), &number); err != nil {
		return -1
	}
	return number
}

// numaNode returns a device's NUMA node, or -1 for none.
func (d deviceDir) numaNode(name string, index int) int {
	dir := string(d) + name
	if readNumber(dir+"/ifindex") != index {
		return -1
	}
	// The NUMA node of a virtio device is on its PCI parent.
	return max(readNumber(dir+"/device/numa_node"), readNumber(dir+"/device/../numa_node"))
}

// cableOfFunction identifies the cable of an SR-IOV virtual function, and returns zero for any other device. The result
// is the ifindex of the physical function or, if that is in another namespace, a negative number that stands for it.
func (d deviceDir) cableOfFunction(name string, index int) int {
	dir := string(d) + name
	physical, err := filepath.EvalSymlinks(dir + "/device/physfn")
	if err != nil || readNumber(dir+"/ifindex") != index {
		return 0
	}
	port := readNumber(dir + "/dev_port") // some NICs have two ports on one function
	devices, _ := filepath.Glob(physical + "/net/*")
	for _, device := range devices {
		if readNumber(device+"/dev_port") == port {
			return readNumber(device + "/ifindex")
		}
	}
	return -1 - int(crc32.ChecksumIEEE(fmt.Append(nil, physical, port)))
}
