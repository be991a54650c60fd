package ports

import (
	"errors"
	"fmt"
	"os"
	"testing"
)

// The test uses a fake sysfs, since virtual functions need a real NIC.
func TestVirtualFunctionsShareTheirPhysicalFunctionsCable(t *testing.T) {
	root := t.TempDir()
	index := 1
	add := func(name, function, physical string, port int) int {
		index++
		dir := fmt.Sprintf("%s/pci/%s/net/%s", root, function, name)
		err := errors.Join(
			os.MkdirAll(dir, 0o700), os.MkdirAll(root+"/net", 0o700), os.MkdirAll(root+"/pci/"+physical, 0o700),
			os.Symlink(dir, root+"/net/"+name), os.Symlink("../..", dir+"/device"),
			os.WriteFile(dir+"/ifindex", fmt.Appendln(nil, index), 0o600),
			os.WriteFile(dir+"/dev_port", fmt.Appendln(nil, port), 0o600),
		)
		if physical != "" {
			err = errors.Join(err, os.Symlink("../"+physical, root+"/pci/"+function+"/physfn"))
		}
		if err != nil {
			t.Fatal(err)
		}
		return index
	}
	devices := deviceDir(root + "/net/")
	cable := func(name, function, physical string, port int) int {
		return devices.cableOfFunction(name, add(name, function, physical, port))
	}
	first, second := add("pf0", "1.0", "", 0), add("pf1", "1.0", "", 1)
	if got := [2]int{cable("vf0", "1.1", "1.0", 0), cable("vf1", "1.2", "1.0", 1)}; got != [2]int{first, second} {
		t.Errorf("beside their physical functions: got %v", got)
	}
	a, b, other := cable("a", "2.1", "2.0", 0), cable("b", "2.2", "2.0", 0), cable("other", "3.1", "3.0", 0)
	if a >= 0 || a != b || a == other {
		t.Errorf("without them: got %d, %d and %d", a, b, other)
	}
	if got := devices.cableOfFunction("pf0", first); got != 0 {
		t.Errorf("a physical function: got %d", got)
	}
}
