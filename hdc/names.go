package hdc

import "strconv"

func (p Port) String() string  { return nameOf(p, "none", "default", "backup") }
func (s State) String() string { return nameOf(s, "init", "ready", "stop") }

func (s LeaseState) String() string {
	return nameOf(s, "none", "granted", "warned", "waiting", "evicted", "refused")
}

func (c Cause) String() string {
	return nameOf(c, "none", "peer-absent", "local-port-down", "peer-port-down", "path-silent",
		"held", "returning", "hold-yielded", "path-lossy")
}

func nameOf[T ~uint8](value T, names ...string) string {
	if int(value) < len(names) {
		return names[value]
	}
	return strconv.Itoa(int(value))
}
