package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/qos"
)

const (
	maxLeases  = 20_000
	maxEntries = 10_000
	longestRun = 24 * time.Hour
)

// A Scenario is a configuration with leases, events and expectations, for "nicd simulate".
type Scenario struct {
	*Config
	cluster.Directory
	Leases []Lease
	// Events and Expectations are in order of time.
	Events       []Event
	Expectations []Expectation
	// Until is zero if the run is to end once all has settled.
	Until time.Duration
}

// A Lease stands for Count equal leases.
type Lease struct {
	Owner          string
	Queue, Count   int
	Port           cluster.Place
	Amount         qos.Amount
	Paces, Waiting bool
}

// An Event is something done to some ports.
type Event struct {
	At    time.Duration
	Verb  string
	Ports []cluster.Place
	// Words is the text that named the ports.
	Words string
}

// An Expectation gives figures that a port, an owner's leases or the whole cluster should show at a time.
type Expectation struct {
	At    time.Duration
	Port  netip.Addr
	Owner string
	// Figures are the expected values, by their keys in the file.
	Figures map[string]int64
}

type scenarioFile struct {
	file
	Until  any `toml:"until"`
	Leases []struct {
		Owner string `toml:"owner"`
		Queue string `toml:"queue"`
		Port  string `toml:"port"`
		Count *int   `toml:"count"`
		fileAmount
		Profile string `toml:"profile"`
		Paces   *bool  `toml:"paces"`
		Waiting bool   `toml:"waiting"`
	} `toml:"lease"`
	Events       []fileEvent       `toml:"event"`
	Expectations []fileExpectation `toml:"expect"`
}

type fileEvent struct {
	At      any    `toml:"at"`
	Fail    string `toml:"fail"`
	Silence string `toml:"silence"`
	Repair  string `toml:"repair"`
	Drain   string `toml:"drain"`
	Undrain string `toml:"undrain"`
}

type fileExpectation struct {
	At    any    `toml:"at"`
	Port  string `toml:"port"`
	Owner string `toml:"owner"`

	Links    *int   `toml:"links"`
	Load     string `toml:"load"`
	Granted  *int   `toml:"granted"`
	Warned   *int   `toml:"warned"`
	Waiting  *int   `toml:"waiting"`
	Evicted  *int   `toml:"evicted"`
	Rate     string `toml:"rate"`
	CutOff   *int   `toml:"cut_off"`
	OnBackup *int   `toml:"on_backup"`
}

// LoadScenario is Load for a scenario.
func LoadScenario(path string) (*Scenario, error) { return loadWith(path, parseScenario) }

func parseScenario(content []byte, dir string) (*Scenario, error) {
	var f scenarioFile
	if err := decode(content, &f); err != nil {
		return nil, err
	}
	config, err := f.check(dir)
	if err != nil {
		return nil, err
	}
	if entries := len(f.Leases) + len(f.Events) + len(f.Expectations); entries > maxEntries {
		return nil, fmt.Errorf("a scenario may have %d leases, events and expectations, not %d", maxEntries, entries)
	}
	var c checker
	s := &Scenario{
		Config:    config,
		Directory: cluster.NewDirectory(config.Nodes),
		Until:     c.duration("until", f.Until, 0, time.Millisecond, longestRun),
	}
	c.leases(s, &f)
	for i, typed := range f.Events {
		s.Events = append(s.Events, c.event(fmt.Sprintf("event %d: ", i+1), typed, s))
	}
	for i, typed := range f.Expectations {
		s.Expectations = append(s.Expectations, c.expectation(fmt.Sprintf("expect %d: ", i+1), typed, s))
	}
	slices.SortStableFunc(s.Events, func(a, b Event) int { return cmp.Compare(a.At, b.At) })
	slices.SortStableFunc(s.Expectations, func(a, b Expectation) int { return cmp.Compare(a.At, b.At) })
	return s, c.err
}

// places reads a pattern of ports, or the name of a rail.
func (c *checker) places(key, typed string, s *Scenario) []cluster.Place {
	places, err := s.Named(typed, nil)
	if onRail, _ := s.OnRail(typed); onRail != nil {
		return onRail
	} else if err != nil {
		c.failf(key, "%v", err)
	}
	return places
}

func (c *checker) moment(key string, typed any, s *Scenario) time.Duration {
	if typed == nil {
		c.failf(key, "missing")
	}
	return c.duration(key, typed, 0, 0, cmp.Or(s.Until, longestRun))
}

func (c *checker) leases(s *Scenario, f *scenarioFile) {
	total := 0
	for i, typed := range f.Leases {
		key := fmt.Sprintf("lease %d: ", i+1)
		c.name(key+"owner", typed.Owner)
		l := Lease{
			Owner:   typed.Owner,
			Count:   c.integer(key+"count", typed.Count, 1, 1, maxLeases),
			Paces:   typed.Paces == nil || *typed.Paces,
			Waiting: typed.Waiting,
		}
		var err error
		if l.Queue, err = s.Share.Leaf(typed.Queue); err != nil {
			c.failf(key+"queue", "%v", err)
		}
		if l.Amount, err = s.Share.Profile(typed.Profile); typed.Profile != "" && err != nil {
			c.failf(key+"profile", "%v", err)
		}
		l.Amount = c.amount(key, typed.fileAmount, l.Amount)
		if l.Amount[qos.Bandwidth] == 0 {
			c.failf(key+"bandwidth", "missing")
		}
		for _, l.Port = range c.places(key+"port", typed.Port, s) {
			s.Leases = append(s.Leases, l)
			total += l.Count
			if total > maxLeases {
				c.failf(key+"count", "a scenario may have %d leases in all", maxLeases)
				return
			}
		}
	}
}

func (c *checker) event(key string, typed fileEvent, s *Scenario) Event {
	event, verbs := Event{At: c.moment(key+"at", typed.At, s)}, 0
	for verb, ports := range map[string]string{
		"fail":    typed.Fail,
		"silence": typed.Silence,
		"repair":  typed.Repair,
		"drain":   typed.Drain,
		"undrain": typed.Undrain,
	} {
		if ports != "" {
			event.Verb = verb
			event.Words = ports
			verbs++
		}
	}
	if verbs != 1 {
		c.failf(key+"fail", "an event needs exactly one of fail, silence, repair, drain and undrain")
	}
	event.Ports = c.places(key+event.Verb, event.Words, s)
	return event
}

func (c *checker) expectation(key string, typed fileExpectation, s *Scenario) Expectation {
	e := Expectation{At: c.moment(key+"at", typed.At, s), Owner: typed.Owner, Figures: map[string]int64{}}
	subject := "neither port nor owner"
	switch {
	case typed.Port != "" && typed.Owner != "":
		c.failf(key+"owner", "an expectation is about a port or an owner, not both")
	case typed.Port != "":
		if places := c.places(key+"port", typed.Port, s); len(places) == 1 {
			subject = "a port"
			e.Port = places[0].Address
		} else {
			c.failf(key+"port", "%.80q is not one port", typed.Port)
		}
	case typed.Owner != "":
		subject = "an owner"
		if !slices.ContainsFunc(s.Leases, func(l Lease) bool { return l.Owner == typed.Owner }) {
			c.failf(key+"owner", "no lease has the owner %.80q", typed.Owner)
		}
	}
	for _, figure := range []struct {
		key, subject string
		count        *int
		speed        string
	}{
		{"links", "a port", typed.Links, ""},
		{"load", "a port", nil, typed.Load},
		{"granted", "an owner", typed.Granted, ""},
		{"warned", "an owner", typed.Warned, ""},
		{"waiting", "an owner", typed.Waiting, ""},
		{"evicted", "an owner", typed.Evicted, ""},
		{"rate", "an owner", nil, typed.Rate},
		{"cut_off", "neither port nor owner", typed.CutOff, ""},
		{"on_backup", "neither port nor owner", typed.OnBackup, ""},
	} {
		if figure.count == nil && figure.speed == "" {
			continue
		}
		if figure.subject != subject {
			c.failf(key+figure.key, "it goes with %s", figure.subject)
		}
		count := c.integer(key+figure.key, figure.count, 0, 0, 1<<30)
		speed := c.speed(key+figure.key, figure.speed, 0)
		e.Figures[figure.key] = int64(count) + int64(speed)
	}
	if len(e.Figures) == 0 {
		c.failf(key+"at", "it expects nothing")
	}
	return e
}
