package config

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/nicd/nicd/internal/cluster"
)

// A checker keeps the first fault it finds, so that checks read as a plain list.
type checker struct{ err error }

func (c *checker) failf(key, format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf("%s: %s", key, fmt.Sprintf(format, args...))
	}
}

func (c *checker) integer(key string, value *int, fallback, least, most int) int {
	if value == nil {
		return fallback
	}
	if *value < least || *value > most {
		c.failf(key, "%d is not between %d and %d", *value, least, most)
	}
	return *value
}

func (c *checker) duration(key string, value any, fallback, least, most time.Duration) time.Duration {
	if value == nil {
		return fallback
	}
	typed, _ := value.(string)
	d, err := time.ParseDuration(strings.ReplaceAll(typed, " ", ""))
	if err != nil {
		c.failf(key, `%q is not a duration: write one with its unit, in quotes, such as "5ms" or "2s"`,
			fmt.Sprint(value))
	} else if d < least || d > most {
		c.failf(key, "%v is not between %v and %v", d, least, most)
	}
	return d
}

func (c *checker) rtoMin(value any) time.Duration {
	const key = "network.rto_min"
	if typed, _ := value.(string); strings.EqualFold(typed, "off") {
		return 0
	}
	d := c.duration(key, value, 5*time.Millisecond, time.Millisecond, time.Second)
	if d%time.Millisecond != 0 {
		c.failf(key, "%v is not a whole number of milliseconds", d)
	}
	return d
}

func (c *checker) fraction(key string, value *float64, fallback, least, most float64) float64 {
	if value == nil {
		return fallback
	}
	if !(*value >= least && *value <= most) {
		c.failf(key, "%v is not between %v and %v", *value, least, most)
	}
	return *value
}

// speed reads a speed, or returns the fallback for an empty text.
func (c *checker) speed(key, typed string, fallback cluster.Speed) cluster.Speed {
	if typed == "" {
		return fallback
	}
	speed, err := cluster.ParseSpeed(typed)
	if err != nil {
		c.failf(key, "%v", err)
	}
	return speed
}

func (c *checker) listenAddress(key, typed string) string {
	typed = strings.TrimSpace(typed)
	probe := typed
	if strings.HasPrefix(typed, ":") {
		probe = "[::]" + typed
	}
	if address, err := netip.ParseAddrPort(probe); typed != "" && (err != nil || address.Port() == 0) {
		c.failf(key, `%.80q is not an address and a port, such as "127.0.0.1:9471" or ":9471"`, typed)
	}
	return typed
}
