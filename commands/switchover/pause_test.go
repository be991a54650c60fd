package switchover

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/internal/failover/hold"
)

// A follower is node a, which takes part in the pauses and resumes that b leads.
type follower struct {
	*Manager
	t *testing.T
}

func newFollower(t *testing.T, stored Records) follower {
	t.Helper()
	return follower{newManager(t, stored), t}
}

// restart returns the node's next daemon, which has only what was stored.
func (f follower) restart() follower {
	var stored Records
	content, _ := json.Marshal(f.Records())
	if err := json.Unmarshal(content, &stored); err != nil {
		f.t.Fatal(err)
	}
	return newFollower(f.t, stored)
}

// ask gives the node a message from b, and returns the node's yes.
func (f follower) ask(message commit.Message) commit.Answer {
	message.Budget = time.Second
	f.Do(func() { f.Commit.Receive("b", message) })
	for f.Run(epoch) {
		work := f.Take()
		if work.Save != nil {
			f.Do(func() { f.Saved(nil) })
		}
		for _, sent := range work.Messages {
			if answer := sent.Message.Answer; answer != nil && answer.Refusal == nil {
				return *answer
			}
		}
	}
	f.t.Fatalf("no yes to the step %s of %s", message.Step, message.ID)
	return commit.Answer{}
}

// vote takes an order, "pause" or "resume", as far as the node's yes. It returns the answer to the check.
func (f follower) vote(order string, leadersClock time.Time) commit.Answer {
	changeSet := hold.ChangeSet{Pause: order == "pause", Resume: order == "resume"}
	changeSet.Claim = hold.Claim{Owner: "operator", Since: leadersClock}
	proposal := &commit.Proposal{ID: order, Leader: "b", ChangeSet: changeSet}
	f.ask(commit.Message{Step: commit.StepCall, ID: order, Proposal: proposal})
	checked := f.ask(commit.Message{Step: commit.StepCheck, ID: order, Proposal: proposal})
	f.ask(commit.Message{Step: commit.StepPrepare, ID: order})
	return checked
}

func (f follower) commit(order string) {
	f.ask(commit.Message{Step: commit.StepSettle, ID: order, Decision: commit.Commit})
}

func TestAPauseShowsItsLeadersTimeAfterAnOrderFromAFastClock(t *testing.T) {
	f := newFollower(t, Records{})
	f.vote("resume", epoch.AddDate(10, 0, 0))
	f.commit("resume")
	f.vote("pause", epoch)
	f = f.restart()
	f.commit("pause")
	if holds := f.Holds(); len(holds) != 1 || !holds[0].Since.Equal(epoch) {
		t.Errorf("want a pause since %v, got %v", epoch, holds)
	}
	for _, entry := range f.Records().History {
		if entry.ID == "pause" && !entry.Time.Equal(epoch) {
			t.Errorf("the history has the pause at %v, want %v", entry.Time, epoch)
		}
	}
}

func TestAPauseWinsOverAnEarlierResumeThatIsInDoubt(t *testing.T) {
	f := newFollower(t, Records{})
	f.vote("resume", epoch.Add(time.Minute))
	f.vote("pause", epoch)
	f.commit("pause")
	f.commit("resume")
	if f.Records().Pause == nil {
		t.Error("the resume has won, because its leader's clock is ahead")
	}
}

// A leader gives up a switch that changes nothing, and the resume could then still commit.
func TestRepeatingAPauseIsAChangeWhileAResumeIsInDoubt(t *testing.T) {
	f := newFollower(t, Records{Set: hold.Set{}.With(hold.ChangeSet{Pause: true, Claim: hold.Claim{Since: epoch}})})
	f.vote("resume", epoch.Add(time.Second))
	if checked := f.vote("pause", epoch.Add(time.Minute)); !checked.Changes {
		t.Error("the node says that the pause changes nothing")
	}
}

// firstReleasePause returns the records of a node that the first release paused at the epoch.
func firstReleasePause() (stored Records) {
	stored.Pause = &hold.Claim{Owner: "operator", Since: epoch}
	return stored
}

func TestAPauseThatTheFirstReleaseStoredCountsFromItsStart(t *testing.T) {
	paused := firstReleasePause().PauseOrder
	earlier := hold.PauseOrder{Ordered: epoch.Add(-time.Hour)}
	later := hold.PauseOrder{Ordered: epoch.Add(time.Hour)}
	for _, test := range []struct {
		name         string
		ours, theirs hold.PauseOrder
		wantPaused   bool
	}{
		{"it stays after an earlier resume", paused, earlier, true},
		{"it ends an earlier resume", earlier, paused, true},
		{"a later resume ends it", paused, later, false},
		{"it does not end a resume that the first release stored", hold.PauseOrder{}, paused, false},
	} {
		m := newManager(t, Records{Set: hold.Set{PauseOrder: test.ours}})
		m.obey("b", test.theirs)
		if isPaused := m.Records().Pause != nil; isPaused != test.wantPaused {
			t.Errorf("%s: paused is %t", test.name, isPaused)
		}
	}
}

func TestAResumeThatTheFirstReleaseVotedForEndsItsPause(t *testing.T) {
	resume := hold.ChangeSet{Resume: true, Claim: hold.Claim{Owner: "operator", Since: epoch.Add(-time.Minute)}}
	stored := firstReleasePause()
	stored.Votes = []commit.Vote{{Proposal: &commit.Proposal{ID: "resume", Leader: "b", ChangeSet: resume}}}
	f := newFollower(t, stored)
	f.commit("resume")
	if f.Records().Pause != nil {
		t.Error("the node is still paused")
	}
}
