package daemon

import (
	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/kernel"
	"github.com/nicd/nicd/internal/store"
)

func (d *daemon) reportDisk(err error) {
	if err == nil {
		d.announcef(api.EventDiskWorks, "%s is up to date again", d.StateDir)
		return
	}
	d.announcef(api.EventDiskError, "cannot write to %s, and will keep trying; failover goes on: %v", d.StateDir, err)
}

func (d *daemon) storeRecords(records switchover.Records, done ...func(error)) {
	d.disk.Put("switches", func() error { return store.Save(d.StateDir, records) }, done...)
}

// storeMembers must be given only members that are known to work, since the next start depends on them.
func (d *daemon) storeMembers(loaded *loadedConfig) {
	d.disk.Put("members", func() error { return store.SaveMembers(d.StateDir, loaded.clusterIDs(), loaded.members) })
}

func (d *daemon) kernelDirs() kernel.Dirs {
	storeLater := func(write func() error) { d.disk.Put("kernel", write) }
	return kernel.Dirs{Run: d.RunDir, State: d.StateDir, Store: storeLater}
}
