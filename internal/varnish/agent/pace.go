package agent

import (
	"slices"
	"time"

	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

// lowPriorityDelay is how long a compile that no traffic waits for lets more changes gather.
const lowPriorityDelay = 250 * time.Millisecond

// priority is how much a compile matters.
type priority int

const (
	// lowPriority only drops pods that are marked sick already, or adjusts weights.
	lowPriority priority = iota
	// normalPriority changes the VCL or where traffic can go.
	normalPriority
	// highPriority ends an outage.
	highPriority
)

// pace spaces compiles out. varnishd takes no other command during one, so a burst of changes
// that compiled without pause would keep every health mark waiting.
type pace struct {
	finished time.Time
	took     time.Duration
	// pending is when the active VCL was first seen to be out of date.
	pending time.Time
}

// wait returns how long a compile should still be put off.
func (p *pace) wait(urgency priority, now time.Time) time.Duration {
	if p.pending.IsZero() {
		p.pending = now
	}
	switch urgency {
	case lowPriority:
		return p.pending.Add(max(lowPriorityDelay, 3*p.took)).Sub(now)
	case normalPriority:
		return p.finished.Add(p.took).Sub(now)
	default:
		return 0
	}
}

// priorityOf judges the step from the active VCL to next, which has the same source.
func priorityOf(active *loaded, next *vcl.Rendered, view vcl.View) priority {
	declared, markable := map[backends.Endpoint]bool{}, false
	for _, d := range active.Declared {
		declared[d.Pod], markable = true, markable || d.Switchable
	}
	stuck := slices.ContainsFunc(active.Declared, func(d vcl.Declared) bool { return d.Pod != backends.Endpoint{} && !d.Switchable })
	arrived := slices.ContainsFunc(next.Declared, func(d vcl.Declared) bool { return d.Pod != backends.Endpoint{} && !declared[d.Pod] })
	arrived = arrived || len(active.staleProbes) > 0
	switch {
	case arrived && active.reachesNoBackend(view):
		return highPriority
	case arrived || stuck || !markable:
		return normalPriority
	default:
		return lowPriority
	}
}
