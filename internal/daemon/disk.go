package daemon

import (
	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/kernel"
	"github.com/nicd/nicd/internal/store"
)

// A disk writes the daemon's files in the background.
type disk struct {
	runDir, stateDir string
	writer           *store.Writer
	events           *announcer
}

func (d *disk) report(err error) {
	if err == nil {
		d.events.announcef(api.EventDiskWorks, "%s is up to date again", d.stateDir)
		return
	}
	d.events.announcef(api.EventDiskError,
		"cannot write to %s, and will keep trying; failover goes on: %v", d.stateDir, err)
}

func (d *disk) storeRecords(records switchover.Records, done ...func(error)) {
	d.writer.Put("switches", func() error { return store.Save(d.stateDir, records) }, done...)
}

// storeMembers must be given only members that are known to work, since the next start depends on them.
func (d *disk) storeMembers(loaded *loadedConfig) {
	d.writer.Put("members", func() error { return store.SaveMembers(d.stateDir, loaded.clusterIDs(), loaded.members) })
}

func (d *disk) kernelDirs() kernel.Dirs {
	storeLater := func(write func() error) { d.writer.Put("kernel", write) }
	return kernel.Dirs{Run: d.runDir, State: d.stateDir, Store: storeLater}
}
