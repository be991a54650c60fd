package kernel

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/kernel/shaping"
	"github.com/nicd/nicd/internal/qos"
	"github.com/nicd/nicd/linkstate"
)

// speedOf returns a port's configured speed, or else its driver's. An unknown speed is zero, and is an error if the
// port is up.
func speedOf(view *cluster.View, ports []linkstate.Port, port linkstate.Port) (cluster.Speed, error) {
	speed := cluster.Speed(port.Megabits) * cluster.Mbit
	for i, other := range slices.Backward(ports) {
		if other.Index == port.Index {
			speed = cmp.Or(view.Self.Ports[i].Speed, speed)
		}
	}
	if speed == 0 && port.State == linkstate.PortUp {
		return 0, fmt.Errorf("%s does not report its speed, which a queue with match needs: give the port a speed",
			port.Device)
	}
	return speed, nil
}

func checkShaping(view *cluster.View, ports []linkstate.Port, settings qos.Settings) (err error) {
	for _, port := range ports {
		if settings.Shapes() && port.Index != 0 {
			_, speedErr := speedOf(view, ports, port)
			_, surveyErr := shaping.Survey(port.Device, port.Index)
			err = errors.Join(err, speedErr, surveyErr)
		}
	}
	return err
}

// shape gives a port nicd's qdisc. If no queue has a match any more, shape restores the port's original qdisc.
func (d *devices) shape(port linkstate.Port) error {
	record := func(original *shaping.Original) error {
		return d.undo.amend(port.Index, func(r *deviceRecord) { r.Qdisc = original })
	}
	kept := d.undo.Devices[port.Index].Qdisc
	if !d.share.Shapes() {
		if kept == nil {
			return nil
		}
		if err := kept.Restore(port.Device, port.Index); err != nil {
			return err
		}
		return record(nil)
	}
	speed, err := speedOf(d.view, d.ports, port)
	if speed == 0 {
		return err
	}
	original, err := shaping.Survey(port.Device, port.Index)
	if err == nil {
		// The kernel's default qdisc shows briefly while nicd replaces its own, and must not be recorded as the
		// original.
		if original == nil || original.Kind == "" {
			original = cmp.Or(kept, &shaping.Original{})
		}
		err = record(original)
	}
	if err != nil {
		return err
	}
	// The queues' percentages go by the name that the configuration uses.
	configured := d.view.Self.Ports[slices.Index(d.ports, port)].Device
	return shaping.Shape(d.share, cmp.Or(configured, port.Device), port.Index, speed)
}
