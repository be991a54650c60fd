package steering

import (
	"errors"
	"fmt"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/rtnl"
	"github.com/nicd/nicd/internal/text"
)

// Cleanup removes all that any nicd put in this network namespace. It knows nicd's
// things by their tags and by the ledger, so it needs no configuration.
// Unless forced, it refuses while a link is on a backup.
func Cleanup(stateDir string, force bool) error {
	socket, err := openRouteSocket()
	if err != nil {
		return err
	}
	defer socket.Close()
	found, _, err := socket.readInstalled()
	if err != nil {
		return err
	}
	if detours := found.detours(); detours > 0 && !force {
		return fmt.Errorf("%s on a backup would lose that path: repair the port first, or use --force", text.Count(detours, "link"))
	}

	// The programs go first: without the routes they would still redirect.
	return errors.Join(
		detachAll(),
		removeExtra(&found.rules, nil, rule.remove),
		found.removeRoutes(socket, nil),
		removeExtra(&found.anchors, nil, socket.removeAnchor),
		releaseAll(stateDir),
	)
}

func (in *installed) detours() (count int) {
	homes := map[int]bool{}
	for _, table := range homeTables(in.rules) {
		homes[table] = true
	}
	for key, r := range in.routes {
		if homes[key.table] && key.metric == metricVia && r.onLink {
			count++
		}
	}
	return count
}

func detachAll() error {
	devices, err := rtnl.Devices()
	for ifindex := range devices {
		err = errors.Join(err, bpf.Detach(ifindex))
	}
	return err
}

func releaseAll(stateDir string) error {
	ledger, err := openLedger(stateDir)
	if err != nil {
		return err
	}
	return errors.Join(ledger.releaseExcept(nil), ledger.save())
}
