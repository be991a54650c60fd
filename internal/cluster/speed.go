package cluster

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// A Speed is in bits a second.
type Speed int64

// Units of speed.
const (
	Mbit Speed = 1e6
	Gbit Speed = 1e9

	maxSpeed = 1e14
	prefixes = "kMGT"
)

var speedPattern = regexp.MustCompile(`(?i)^(\d+(?:\.\d+)?) ?([kmgt])bit(?:/s)?$`)

// ParseSpeed reads a speed such as "100Gbit".
func ParseSpeed(typed string) (Speed, error) {
	match := speedPattern.FindStringSubmatch(strings.TrimSpace(typed))
	if match == nil {
		return 0, fmt.Errorf(`%.40q is not a speed such as "100Gbit"`, typed)
	}
	number, _ := strconv.ParseFloat(match[1], 64) // an overflow gives infinity, which exceeds maxSpeed
	bits := number * math.Pow(1000, float64(1+strings.Index("kmgt", strings.ToLower(match[2]))))
	if bits > maxSpeed {
		return 0, fmt.Errorf("%.40q is more than %v", typed, Speed(maxSpeed))
	}
	return Speed(math.Round(bits)), nil
}

// String gives four figures at most, in a form that ParseSpeed reads.
func (s Speed) String() string {
	number, prefix := float64(s)/1000, 0
	for ; number >= 1000 && prefix < len(prefixes)-1; prefix++ {
		number /= 1000
	}
	if s == 0 {
		return "0"
	}
	return fmt.Sprintf("%.4g%cbit", number, prefixes[prefix])
}
