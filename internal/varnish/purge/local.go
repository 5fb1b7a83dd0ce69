package purge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

const stateFile = "state"

// Local purges the varnishd beside an agent.
type Local struct {
	dir  string
	dial func(context.Context) (*admin.Client, error)
	wake chan struct{}

	mu    sync.Mutex
	queue *batch
	state localState

	// The rest belongs to Run.
	client           *admin.Client
	throttle         *throttle
	history          history
	purged, repeated *watermark
}

// localState outlives the agent, as the cache does.
type localState struct {
	Layout layout
	// UnstampedUntil is set if objects from before then may lack stamps. The next purge takes them all.
	UnstampedUntil time.Time `json:",omitzero"`
}

// NewLocal keeps its files in dir, which varnishd must see under the same path. workdir is varnishd's -n.
func NewLocal(dir, workdir string, dial func(context.Context) (*admin.Client, error)) *Local {
	l := &Local{
		dir: dir, dial: dial, wake: make(chan struct{}, 1), throttle: &throttle{workdir: workdir},
		purged: openWatermark(filepath.Join(dir, vcl.PurgedWatermark)), repeated: openWatermark(filepath.Join(dir, vcl.RepeatedWatermark)),
	}
	if text, err := os.ReadFile(filepath.Join(dir, stateFile)); err == nil && json.Unmarshal(text, &l.state) != nil {
		l.state = localState{} // bans that test the request work on any cache
	}
	return l
}

// Dir returns the directory for vcl.AddStamps.
func (l *Local) Dir() string { return l.dir }

// Serving records that varnishd has switched to a VCL with stamps. It replaced none if varnishd
// was stopped, and an unknown one if that was not the agent's.
func (l *Local) Serving(caching vcl.Caching, replaced, unknown bool) error {
	return l.update(func(s *localState) {
		if replaced && (unknown || !s.Layout.Stamped) {
			s.UnstampedUntil = time.Now()
		}
		// Objects outlive the VCL that fetched them.
		caching.Aliases = caching.Aliases || replaced && s.Layout.Aliases
		caching.AnyHost = caching.AnyHost || replaced && s.Layout.AnyHost
		s.Layout = layout{Stamped: true, Caching: caching}
	})
}

func (l *Local) update(change func(*localState)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := l.state
	if change(&l.state); l.state == before {
		return nil
	}
	text, err := json.Marshal(l.state)
	if err = errors.Join(err, os.MkdirAll(l.dir, 0o755)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(l.dir, stateFile), text, 0o600)
}

func (l *Local) currentState() localState {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}

// Purge returns once varnishd serves no older object that matches targets.
func (l *Local) Purge(ctx context.Context, targets Targets) (Receipt, error) {
	l.mu.Lock()
	l.queue = l.queue.add(targets)
	b := l.queue
	l.mu.Unlock()
	signal(l.wake)
	return b.wait(ctx)
}

// Run issues and repeats bans until ctx ends.
func (l *Local) Run(ctx context.Context) {
	defer l.disconnect()
	l.resume()
	// Until paused has passed, the throttle holds the queue back.
	wake, paused := l.wake, (<-chan time.Time)(nil)
	for {
		select {
		case <-ctx.Done():
			return
		case <-paused:
			wake, paused = l.wake, nil
		case <-wake:
			l.mu.Lock()
			b := l.queue
			l.queue = nil
			l.mu.Unlock()
			if b == nil {
				continue
			}
			bans, receipt, err := l.apply(ctx, b.targets)
			b.finish(receipt, err)
			if pause := l.throttle.pauseAfter(ctx, bans); pause > 0 {
				wake, paused = nil, time.After(pause)
			}
		case <-l.nextRepetition():
		}
		if err := l.repeat(ctx); err != nil {
			klog.FromContext(ctx).V(4).Info("Cannot repeat bans", "reason", err.Error())
		}
	}
}

// resume stands in for the purges that an earlier agent was still repeating, whose targets are lost.
func (l *Local) resume() {
	if !l.repeating() {
		return
	}
	lost := &recent{targets: everything, first: l.purged.at, last: l.purged.at, period: vcl.RepeatInterval}
	if lost.dueAfter = l.repeated.at; lost.dueAfter.Before(lost.first) {
		lost.dueAfter = lost.first
	}
	l.history = history{lost}
}

func (l *Local) apply(ctx context.Context, targets Targets) (bans []ban, _ Receipt, err error) {
	defer outcome.Recover(&err)
	state, now := l.currentState(), time.Now()
	bans = state.Layout.bans(nil, targets)
	if state.Layout.Stamped {
		// From here on, VCL holds back what was in flight. The bans take what has arrived already.
		if err := l.purged.set(now); err != nil {
			return nil, Receipt{}, err
		}
	}
	if !state.UnstampedUntil.IsZero() {
		bans = append(bans, ban{"obj.age", ">=", fmt.Sprintf("%dms", time.Since(state.UnstampedUntil).Milliseconds())})
	}
	err = l.issue(ctx, bans)
	if state.Layout.Stamped && (err == nil || admin.Refused(err)) {
		l.history = append(l.history, &recent{targets: targets, first: now, last: now, period: vcl.RepeatInterval})
	}
	if err != nil {
		return bans, Receipt{}, err
	}
	return bans, Receipt{Tiered: state.Layout.Tiered}, l.update(func(s *localState) {
		if s.UnstampedUntil.Equal(state.UnstampedUntil) {
			s.UnstampedUntil = time.Time{}
		}
	})
}

// repeating reports whether a hit may still wait for the repetition of a ban.
func (l *Local) repeating() bool {
	return !l.purged.at.IsZero() && l.repeated.at.Sub(l.purged.at) < vcl.RepeatHorizon*3/2+time.Second
}

// nextRepetition returns nil if there is none.
func (l *Local) nextRepetition() <-chan time.Time {
	if !l.repeating() {
		return nil
	}
	return time.After(time.Until(time.Now().Truncate(vcl.RepeatInterval).Add(vcl.RepeatInterval)))
}

func (l *Local) repeat(ctx context.Context) (err error) {
	defer outcome.Recover(&err)
	now := time.Now()
	reached := now.Truncate(vcl.RepeatInterval).Add(vcl.RepeatMargin)
	if !l.repeating() || l.repeated.at.Equal(reached) {
		return nil
	}
	// Whoever sent a purge that varnishd refuses has been told.
	if err := l.issue(ctx, l.history.repetitions(l.currentState().Layout, now)); err != nil && !admin.Refused(err) {
		return err
	}
	l.history = l.history.repeated(now)
	return l.repeated.set(reached)
}

// issue keeps its connection, and dials again if varnishd has restarted since.
func (l *Local) issue(ctx context.Context, bans []ban) (err error) {
	if len(bans) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	for fresh := false; !fresh; {
		if fresh = l.client == nil; fresh {
			if l.client, err = l.dial(ctx); err != nil {
				return err
			}
		}
		if err = issue(ctx, l.client, bans); err == nil || admin.Refused(err) {
			break
		}
		l.disconnect()
	}
	return err
}

func (l *Local) disconnect() {
	if l.client != nil {
		l.client.Close()
		l.client = nil
	}
}
