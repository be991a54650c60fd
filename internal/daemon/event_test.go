package daemon

import "testing"

func TestAnEventRunsUnderTheLockEvenWithNoInstance(t *testing.T) {
	d := &daemon{}
	got := 0
	locked(d, func(event int) {
		got = event
		if d.mu.TryLock() {
			t.Error("the lock was not held")
		}
	})(7)
	if got != 7 {
		t.Errorf("the handler got %d", got)
	}
	if !d.mu.TryLock() {
		t.Error("the lock was not released")
	}
}
