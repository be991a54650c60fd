package kernel

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/bpf/bypass"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/kernel/host"
	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/internal/outside"
	"github.com/nicd/nicd/internal/support/text"
	"github.com/nicd/nicd/internal/support/wake"
)

// mayHideFor lets a pod be hidden from one poll. A pod that is coming or going may have neither a name nor a process.
const mayHideFor = pollInterval * 3 / 2

// A childKeeper gives the devices' macvlans their bypasses, and finds what a lost carrier would stop even so. It has a
// goroutine of its own, since a search of many pods is slow.
type childKeeper struct {
	mu sync.Mutex // guards the rest of this group
	// devices is nil until the first exchange, which must start a survey even if it has no device.
	devices []outside.Device
	// surveys are by ifindex.
	surveys map[int]outside.Survey

	devicesChanged, surveysChanged wake.Signal

	finder *bypass.Finder
	// allFoundAt is when each device's children were last all found.
	allFoundAt map[int]time.Time
}

func newChildKeeper(earlier []outside.Device) *childKeeper {
	k := &childKeeper{
		surveys: map[int]outside.Survey{}, allFoundAt: map[int]time.Time{},
		devicesChanged: wake.New(), surveysChanged: wake.New(),
	}
	for _, device := range earlier {
		k.surveys[device.Index] = device.Survey
		if device.Gap == (outside.Gap{}) {
			k.allFoundAt[device.Index] = time.Now()
		}
	}
	return k
}

// exchange takes the devices, and gives each its latest survey. It does not block.
func (k *childKeeper) exchange(devices []outside.Device) {
	k.mu.Lock()
	defer k.mu.Unlock()
	isSame := func(a, b outside.Device) bool { return a.Index == b.Index && slices.Equal(a.Children, b.Children) }
	if k.devices == nil || !slices.EqualFunc(k.devices, devices, isSame) {
		k.devicesChanged.Send()
	}
	k.devices = append([]outside.Device{}, devices...)
	for i, device := range devices {
		survey, exists := k.surveys[device.Index]
		if !exists {
			survey.Gap = newGap(api.CodeProving, "nicd has yet to look for macvlans on %s", device.Device)
		}
		devices[i].Survey = survey
	}
}

// run surveys the devices whenever they change, and at each poll, until ctx ends. With no devices, it removes the
// bypasses and then rests.
func (k *childKeeper) run(ctx context.Context, failing func(error)) error {
	defer func() { k.finder.Close() }()
	var poll <-chan time.Time
	failures := 0
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-k.devicesChanged:
		case <-poll:
		}
		k.mu.Lock()
		devices := k.devices
		k.mu.Unlock()
		err := k.surveyAll(ctx, devices)
		failures = countFailure(failures, err, failing)
		poll = nil
		if len(devices) > 0 || err != nil {
			poll = wake.Aligned(pollInterval)
		}
	}
}

func (k *childKeeper) surveyAll(ctx context.Context, devices []outside.Device) error {
	surveys := map[int]outside.Survey{}
	parents, err := k.findParents(devices)
	if err != nil {
		for _, device := range devices {
			gap := newGap(api.CodeChildren, "nicd cannot look for macvlans: %v", err)
			surveys[device.Index] = outside.Survey{Gap: gap, Announced: device.Children}
		}
		k.publish(surveys)
		return err
	}
	var ports []int
	for _, device := range devices {
		ports = append(ports, device.Index)
	}
	children, err := setBypasses(ctx, parents, ports)
	if ctx.Err() != nil {
		return nil
	}
	for _, device := range devices {
		survey := surveyOf(device, children)
		hidden := ""
		if slices.Contains(parents, device.Index) {
			hidden = hiddenChild(device, children)
		}
		if hidden == "" {
			k.allFoundAt[device.Index] = time.Now()
		} else if time.Since(k.allFoundAt[device.Index]) > mayHideFor || !host.MayEnterNamespaces() {
			survey.Gap = newGap(api.CodeChildren, "%s needs the carrier of %s: nicd cannot find or enter its namespace",
				hidden, device.Device)
		}
		surveys[device.Index] = survey
	}
	k.publish(surveys)
	return err
}

func (k *childKeeper) publish(surveys map[int]outside.Survey) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !reflect.DeepEqual(surveys, k.surveys) {
		k.surveys = surveys
		k.surveysChanged.Send()
	}
}

// findParents returns the ifindex of each device that has children. Most hosts have none, and are then not searched.
func (k *childKeeper) findParents(devices []outside.Device) (parents []int, err error) {
	if k.finder == nil && len(devices) > 0 {
		if k.finder, err = bypass.NewFinder(); err != nil {
			return nil, err
		}
	}
	for _, device := range devices {
		hasChildren, err := k.finder.HasChildren(device.Index)
		if err != nil && !errors.Is(err, unix.ENODEV) {
			return nil, fmt.Errorf("look for macvlans on %s: %w", device.Device, err)
		}
		if hasChildren && !device.IsBridge {
			parents = append(parents, device.Index)
		}
	}
	return parents, nil
}

// hiddenChild describes a child that a parent may have besides those that were found, or returns "". The parent's MAC
// filter shows each macvlan, also one on its VLANs. It does not show a passthru macvlan, which is an only child, or an
// ipvlan.
func hiddenChild(parent outside.Device, found []child) string {
	for _, mac := range parent.Children {
		if slices.ContainsFunc(found, func(c child) bool { return c.MAC == mac }) {
			continue
		}
		// The filter is read again, since the pod may have gone meanwhile.
		if filter, _ := rtnl.MACFilter(parent.Index); slices.Contains(filter, mac) {
			return "the macvlan with the address " + net.HardwareAddr(mac[:]).String()
		}
	}
	own := slices.IndexFunc(found, func(c child) bool { return c.parent == parent.Index && c.Kind != "vlan" })
	if own < 0 || !found[own].isMacvlan() && !host.MayEnterNamespaces() {
		return "a macvlan or an ipvlan"
	}
	return ""
}

func surveyOf(device outside.Device, children []child) outside.Survey {
	name := device.Device
	survey := outside.Survey{Announced: slices.Clone(device.Children)}
	if err := checkRoutesOutlastCarrier(name); err != nil {
		survey.Gap = newGap(api.CodeNeedsCarrier, "the routes by %s need its carrier: %v", name, err)
	}
	for _, c := range children {
		if c.parent == device.Index && c.obstacle != nil {
			survey.Gap = newGap(api.CodeNeedsCarrier, "%s needs the carrier of %s: %v", c, name, c.obstacle)
		}
		if c.parent == device.Index && c.IsProtoDown {
			survey.Announced = slices.DeleteFunc(survey.Announced, func(mac outside.MAC) bool { return mac == c.MAC })
		}
	}
	return survey
}

func newGap(code, format string, arguments ...any) outside.Gap {
	return outside.Gap{Code: code, Reason: text.OneLine(fmt.Sprintf(format, arguments...))}
}
