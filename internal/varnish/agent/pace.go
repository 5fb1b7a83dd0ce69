package agent

import (
	"slices"
	"time"

	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

// tidyDelay is how long a compile that no traffic waits for lets more changes gather.
const tidyDelay = 250 * time.Millisecond

// urgency is how much a compile matters.
type urgency int

const (
	// tidying only drops pods that are marked sick already, or adjusts weights.
	tidying urgency = iota
	// needed changes the VCL or where traffic can go.
	needed
	// vital ends an outage.
	vital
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
func (p *pace) wait(u urgency, now time.Time) time.Duration {
	if p.pending.IsZero() {
		p.pending = now
	}
	switch u {
	case tidying:
		return p.pending.Add(max(tidyDelay, 3*p.took)).Sub(now)
	case needed:
		return p.finished.Add(p.took).Sub(now)
	default:
		return 0
	}
}

// urgencyOf judges the step from the active VCL to next, which has the same source.
func urgencyOf(active *loaded, next *vcl.Rendered, view vcl.View) urgency {
	declared, markable := map[backends.Endpoint]bool{}, false
	for _, d := range active.Declared {
		declared[d.Pod], markable = true, markable || d.Switchable
	}
	stuck := slices.ContainsFunc(active.Declared, func(d vcl.Declared) bool { return d.Pod != backends.Endpoint{} && !d.Switchable })
	arrived := slices.ContainsFunc(next.Declared, func(d vcl.Declared) bool { return d.Pod != backends.Endpoint{} && !declared[d.Pod] })
	arrived = arrived || len(active.staleProbes) > 0
	switch {
	case arrived && active.lacksAll(view):
		return vital
	case arrived || stuck || !markable:
		return needed
	default:
		return tidying
	}
}
