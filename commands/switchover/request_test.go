package switchover

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/api"
)

func newBuilder(t *testing.T) RequestBuilder {
	t.Helper()
	return RequestBuilder{Directory: viewOfA(t).Directory, Settings: testSettings()}
}

func TestRequestsAreSummarized(t *testing.T) {
	alice := api.SwitchOptions{Owner: " alice ", Reason: "new cable"}
	for want, request := range map[string]api.SwitchRequest{
		"hold a/eth0 for operator":                    {Drain: []string{"a/eth0"}},
		"hold a/eth0 and release b/eth1 for operator": {Drain: []string{"a/eth0"}, Undrain: []string{"b/eth1"}},
		"release b/eth0 for alice: new cable":         {Undrain: []string{"b/eth0"}, SwitchOptions: alice},
	} {
		built, err := newBuilder(t).Switch(epoch, request)
		if err != nil || built.Proposal.Summary != want {
			t.Errorf("got %q, %v; want %q", built.Proposal.Summary, err, want)
		}
	}
}

func TestARequestCarriesItsOptions(t *testing.T) {
	options := api.SwitchOptions{Timeout: "3s", Force: true, DryRun: true, SkipDown: true}
	built, err := newBuilder(t).Switch(epoch, api.SwitchRequest{Drain: []string{"b/eth1"}, SwitchOptions: options})
	if err != nil {
		t.Fatal(err)
	}
	if built.Timeout != 3*time.Second || !built.Proposal.Force || !built.Proposal.DryRun || !built.SkipDown {
		t.Errorf("got %+v", built)
	}
	if home := built.Home(built.Proposal.Changes[0]); home != "b" {
		t.Errorf("the port's node is %q, want b", home)
	}
}

func TestAPauseGoesToEveryNode(t *testing.T) {
	built, err := newBuilder(t).Pause(epoch, true, api.SwitchOptions{})
	if err != nil || !built.Proposal.Pause || !slices.Equal(built.Proposal.Nodes, []string{"a", "b"}) {
		t.Errorf("got %+v, %v", built.Proposal, err)
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	drain := func(options api.SwitchOptions) api.SwitchRequest {
		return api.SwitchRequest{Drain: []string{"a/eth0"}, SwitchOptions: options}
	}
	for want, request := range map[string]api.SwitchRequest{
		"names no rank and no port": {},
		"eth7":                      {Drain: []string{"a/eth7"}},
		"rank 5":                    {Backup: []uint32{5}},
		`timeout: "2h"`:             drain(api.SwitchOptions{Timeout: "2h"}),
		`timeout: "soon"`:           drain(api.SwitchOptions{Timeout: "soon"}),
		"owner: want one line":      drain(api.SwitchOptions{Owner: strings.Repeat("x", maxOwner+1)}),
		"reason: want one line":     drain(api.SwitchOptions{Reason: "two\nlines"}),
		"owner: a group's name":     drain(api.SwitchOptions{Owner: job}),
	} {
		if _, err := newBuilder(t).Switch(epoch, request); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
