package daemon

import (
	"context"
	"errors"
	"slices"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/etcd"
)

// reload reads the files again. It fails only if no instance is left running.
func (d *daemon) reload(ctx context.Context, old *instance) (*instance, error) {
	next, err := old.reread()
	if err == nil && next.sameAs(old.setup) {
		d.announcef(api.EventReloaded, "reloaded: nothing changed")
		return old, nil
	}
	var spare liaison
	if err == nil {
		spare, err = d.liaise(ctx, next)
	}
	if err != nil {
		d.refuseReload(err)
		return old, nil
	}
	running, replaced, err := d.replace(ctx, old, next, spare.keeper)
	if !replaced {
		spare.stop()
		return running, err
	}
	d.liaison.stop()
	d.liaison = spare
	d.liaison.start()
	d.announcef(api.EventReloaded, "reloaded as %s", running.describe())
	return running, nil
}

func (in *instance) reread() (*setup, error) {
	next, err := loadSetup(in.ConfigPath, in.view.Self.Name, in.StateDir)
	switch {
	case err != nil:
		return nil, err
	case next.config.Port != in.config.Port:
		return nil, errors.New("network.port: peers would lose each other, so a change needs a restart of every node")
	case slices.ContainsFunc(next.marks(), func(mark string) bool { return slices.Contains(in.marks(), mark) }):
		if newer, err := next.with(in.keeper.Roster()); err == nil { // the disk may be behind
			return newer, nil
		}
	}
	return next, nil
}

// replace stops one instance and starts another. The engine and the data plane outlive both, and apply the difference.
func (d *daemon) replace(ctx context.Context, old *instance, next *setup, keeper *etcd.Keeper) (_ *instance, replaced bool, _ error) {
	if err := old.stop(); err != nil {
		return nil, false, err
	}
	running, err := d.start(ctx, next, keeper)
	if replaced = err == nil; !replaced {
		d.refuseReload(err)
		running, err = d.start(ctx, old.setup, old.keeper)
	}
	return running, replaced, err
}

func (d *daemon) refuseReload(err error) {
	d.announcef(api.EventReloadFailed, "reload failed, keeping the old configuration: %v", err)
}
