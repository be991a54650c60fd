package render

import (
	"strings"
	"testing"

	"github.com/nicd/nicd/internal/api"
)

func TestASwitchSaysWhichMTUsItLowers(t *testing.T) {
	home, backup := [2]string{"a/eth0", "b/eth0"}, [2]string{"a/eth1", "b/eth1"}
	plain := api.SwitchMove{Link: home, From: home, To: backup}
	small := plain
	small.MTU = api.MTUDrop{From: 9000, To: 1500}
	result := api.SwitchResult{Changed: true, DryRun: true, Moves: []api.SwitchMove{plain, small, small, plain}}
	const want = "dry run: would move 4 links\n" +
		"would lower the MTU of 2 links from 9000 to 1500\n\n"
	if got := SwitchResult(result, "drained"); !strings.HasPrefix(got, want) || !strings.Contains(got, "(4 links)") {
		t.Errorf("a dry run says:\n%s", got)
	}
	result.DryRun = false
	got := SwitchResult(result, "drained")
	if !strings.Contains(got, "\nlowered the MTU of 2 links from 9000 to 1500\n") {
		t.Errorf("a switch says:\n%s", got)
	}
}
