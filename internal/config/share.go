package config

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/qos"
)

const (
	maxQueues = 256
	// maxQueueDepth must fit HTB's eight levels, of which the port takes one.
	maxQueueDepth = 6
)

// HDC has 64 bytes for the name of a queue or a profile, with its closing zero.
var shortNamePattern = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)

const maxShortName = 63

type fileShare struct {
	ProfilesFile string     `toml:"profiles_file"`
	Minimum      fileAmount `toml:"minimum"`
	Maximum      fileAmount `toml:"maximum"`

	Interval     any      `toml:"interval"`
	Grace        any      `toml:"grace"`
	PerRound     *float64 `toml:"per_round"`
	Damping      *float64 `toml:"damping"`
	Tolerance    *float64 `toml:"tolerance"`
	Balance      bool     `toml:"balance"`
	BalanceGrace any      `toml:"balance_grace"`
	Observe      bool     `toml:"observe"`
}

type fileAmount struct {
	Bandwidth  string `toml:"bandwidth"`
	QueuePairs *int   `toml:"queue_pairs"`
}

type fileQueue struct {
	Name        string `toml:"name"`
	Guaranteed  any    `toml:"guaranteed"`
	Max         any    `toml:"max"`
	Priority    *int   `toml:"priority"`
	Preemptible *bool  `toml:"preemptible"`
	Match       *struct {
		DSCP []int `toml:"dscp"`
	} `toml:"match"`
}

const maxQueuePairs = 1 << 24

func (c *checker) amount(prefix string, typed fileAmount, fallback qos.Amount) qos.Amount {
	return qos.Amount{
		int64(c.speed(prefix+"bandwidth", typed.Bandwidth, cluster.Speed(fallback[qos.Bandwidth]))),
		int64(c.integer(prefix+"queue_pairs", typed.QueuePairs, int(fallback[qos.QueuePairs]), 0, maxQueuePairs)),
	}
}

func (c *checker) share(typed fileShare, queues []fileQueue, nodes []cluster.Node, dir string) qos.Settings {
	const day = 24 * time.Hour
	s := qos.Settings{
		PreemptionOptions: qos.PreemptionOptions{
			Interval:     c.duration("share.interval", typed.Interval, 3*time.Second, 20*time.Millisecond, time.Hour),
			Grace:        c.duration("share.grace", typed.Grace, 10*time.Second, 0, day),
			PerRound:     c.fraction("share.per_round", typed.PerRound, 1, 0.001, 1),
			Damping:      c.fraction("share.damping", typed.Damping, 1, 0.001, 1),
			Tolerance:    c.fraction("share.tolerance", typed.Tolerance, 0.1, 0, 10),
			Balance:      typed.Balance,
			BalanceGrace: c.duration("share.balance_grace", typed.BalanceGrace, 5*time.Minute, 0, day),
			Observe:      typed.Observe,
		},
		Minimum: c.amount("share.minimum.", typed.Minimum, qos.Amount{int64(cluster.Mbit)}),
		Queues:  c.queues(queues, devicesOf(nodes)),
	}
	maximum := c.amount("share.maximum.", typed.Maximum, qos.Amount{int64(1600 * cluster.Gbit), 65536})
	if s.Minimum[qos.Bandwidth] > maximum[qos.Bandwidth] || s.Minimum[qos.QueuePairs] > maximum[qos.QueuePairs] {
		c.failf("share.minimum", "it is more than share.maximum")
	}
	if typed.ProfilesFile != "" && c.err == nil {
		var err error
		if s.Profiles, err = readProfiles(resolvePath(dir, typed.ProfilesFile), s.Minimum, maximum); err != nil {
			c.failf("share.profiles_file", "%v", err)
		}
	}
	return s
}

// devicesOf returns the devices that the nodes name, and "" if some port has none.
func devicesOf(nodes []cluster.Node) map[string]bool {
	devices := map[string]bool{}
	for _, node := range nodes {
		for _, port := range node.Ports {
			devices[port.Device] = true
		}
	}
	return devices
}

func (c *checker) shortName(key, name string) {
	if name == "" {
		c.failf(key, "missing")
	} else if !shortNamePattern.MatchString(name) || len(name) > maxShortName {
		c.failf(key, `%.80q must be 1 to %d letters, digits, "_" and "-", in parts joined by dots`, name, maxShortName)
	}
}

func (c *checker) queues(typed []fileQueue, devices map[string]bool) (queues []qos.Queue) {
	if len(typed) > maxQueues {
		c.failf("queue", "want at most %d [[queue]] entries, found %d", maxQueues, len(typed))
		return nil
	}
	names, classes := claims[string]{}, claims[int]{}
	for i, q := range typed {
		c.shortName(fmt.Sprintf("queue %d: name", i+1), q.Name)
		names.claim(c, fmt.Sprintf("queue %d: name", i+1), q.Name)
	}
	byName := func(a, b fileQueue) int { return cmp.Compare(a.Name, b.Name) }
	for _, t := range slices.SortedFunc(slices.Values(typed), byName) {
		isChild := func(other fileQueue) bool { return strings.HasPrefix(other.Name, t.Name+".") }
		key := fmt.Sprintf("queue %q: ", t.Name)
		q := qos.Queue{
			Name:        t.Name,
			Guaranteed:  c.percent(key+"guaranteed", t.Guaranteed, 0, devices),
			Max:         c.percent(key+"max", t.Max, 100, devices),
			Priority:    c.integer(key+"priority", t.Priority, 0, -1000, 1000),
			Preemptible: true,
			Leaf:        !slices.ContainsFunc(typed, isChild),
		}
		if parent := (qos.Settings{Queues: queues}).Find(q.Parent()); parent >= 0 {
			q.Preemptible = queues[parent].Preemptible
		} else if q.Parent() != "" {
			c.failf(key+"name", "its parent %q is not listed", q.Parent())
		}
		if strings.Count(q.Name, ".") >= maxQueueDepth {
			c.failf(key+"name", "the tree may be %d deep", maxQueueDepth)
		}
		if t.Preemptible != nil {
			q.Preemptible = *t.Preemptible
		}
		if t.Match != nil {
			q.DSCP = c.match(key+"match", t.Match.DSCP, q.Leaf, classes)
		}
		queues = append(queues, q)
	}
	named := qos.Percent{}
	for _, q := range queues {
		maps.Copy(named, q.Guaranteed)
		maps.Copy(named, q.Max)
	}
	for _, device := range slices.Sorted(maps.Keys(named)) {
		c.guarantees(queues, device)
	}
	return queues
}

func (c *checker) match(key string, typed []int, leaf bool, taken claims[int]) (classes []uint8) {
	if len(typed) == 0 {
		c.failf(key, "it needs a class, as in { dscp = [46] }")
	} else if !leaf {
		c.failf(key, "only a queue with none under it can have one")
	}
	for _, class := range typed {
		taken.claim(c, key+".dscp", c.integer(key+".dscp", &class, 0, 0, 63))
		classes = append(classes, uint8(class))
	}
	return classes
}

// percent reads a number, or a table of them by device.
func (c *checker) percent(key string, typed any, fallback float64, devices map[string]bool) qos.Percent {
	percent := qos.Percent{"": fallback}
	byDevice, isTable := typed.(map[string]any)
	if !isTable && typed != nil {
		byDevice = map[string]any{"": typed}
	}
	for _, device := range slices.Sorted(maps.Keys(byDevice)) {
		number, isNumber := byDevice[device].(float64)
		if whole, isWhole := byDevice[device].(int64); isWhole {
			number = float64(whole)
		} else if words, isText := byDevice[device].(string); isText {
			c.failf(key, `%.40q is text: write the percentage as a plain number, such as 40, with no quotes or "%%"`,
				words)
		} else if !isNumber {
			c.failf(key, "want a percentage such as 40, or one for each device such as { eth0 = 40 }")
		}
		if isTable && !devices[device] && !devices[""] {
			c.failf(key, "no port has the device %.40q", device)
		}
		percent[device] = c.fraction(key, &number, 0, 0, 100)
	}
	return percent
}

func (c *checker) guarantees(queues []qos.Queue, device string) {
	const rounding = 1e-6
	left := map[string]float64{"": 100}
	on := strings.TrimSuffix(" on "+device, " on ")
	for _, q := range queues {
		key, guaranteed := fmt.Sprintf("queue %q: guaranteed", q.Name), q.Guaranteed.On(device)
		if guaranteed > q.Max.On(device) {
			c.failf(key, "%v%s is more than its max, %v", guaranteed, on, q.Max.On(device))
		}
		if guaranteed > left[q.Parent()]+rounding {
			c.failf(key, "%v%s is more than the %.4g percent of the port that its siblings leave of %s",
				guaranteed, on, left[q.Parent()], cmp.Or(q.Parent(), "the whole"))
		}
		left[q.Name] = guaranteed
		left[q.Parent()] = left[q.Parent()] - guaranteed
	}
}
