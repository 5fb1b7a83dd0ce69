package framework

import (
	"fmt"
	"slices"
	"time"

	"github.com/zonewise/zonewise/test/framework/faults"
)

// backedOff is a pause between two tries that no hot loop makes.
const backedOff = 400 * time.Millisecond

// Writes returns the writes that went through Faults, in order.
func (f *Fixture) Writes() []faults.Call {
	if f.IgnoreWrite == nil {
		return f.Faults.Writes()
	}
	return slices.DeleteFunc(f.Faults.Writes(), f.IgnoreWrite)
}

// writesDuring returns the writes that come until the controller has acted on what do did.
func (f *Fixture) writesDuring(do func()) []faults.Call {
	f.Helper()
	before := len(f.Writes())
	do()
	f.AwaitSync()
	return f.Writes()[before:]
}

// AwaitIdle waits for a sync that writes nothing.
func (f *Fixture) AwaitIdle() {
	f.Helper()
	Eventually(f, func() error {
		if writes := f.writesDuring(func() {}); len(writes) > 0 {
			return fmt.Errorf("the writes never stop: %v", writes)
		}
		return nil
	})
}

// ExpectNoWrites lets the controller finish, does something, and fails if a write follows.
func (f *Fixture) ExpectNoWrites(during func()) {
	f.Helper()
	f.AwaitIdle()
	if writes := f.writesDuring(during); len(writes) > 0 {
		f.Errorf("nothing had changed, but these writes came: %v", writes)
	}
}

// AwaitBackOff waits for a retry of at most so many writes, with a pause before and after it.
// A hot loop never gets there, and a busy machine only makes the pauses longer.
func (f *Fixture) AwaitBackOff(writesPerTry int) {
	f.Helper()
	seen, lastChange, burst := len(f.Writes()), time.Now(), 0
	var paused bool
	Eventually(f, func() error {
		now := time.Now()
		writes := f.Writes()
		switch {
		case len(writes) > seen:
			burst += len(writes) - seen
			seen, lastChange = len(writes), time.Now()
		case now.Sub(lastChange) < backedOff:
		case paused && burst > 0 && burst <= writesPerTry:
			return nil
		default:
			paused, burst = true, 0
		}
		return fmt.Errorf("no retry of at most %d writes stands apart; the last writes were %v", writesPerTry, writes[max(0, seen-10):])
	})
}

// AwaitWatches waits until the operator follows these resources with watches.
func (f *Fixture) AwaitWatches(resources ...string) {
	f.Helper()
	Eventually(f, func() error {
		watched := f.Faults.Watched()
		if slices.ContainsFunc(resources, func(resource string) bool { return !slices.Contains(watched, resource) }) {
			return fmt.Errorf("the operator watches %v, want %v", watched, resources)
		}
		return nil
	})
}
