// Package outlier decides which ready pods a Varnish pod stops sending to, and when it takes
// them back. It does no I/O and reads no clock.
package outlier

import (
	"slices"
	"time"

	"github.com/zonewise/zonewise/internal/varnish/backends"
)

const (
	// checkInterval is the least time between two connection checks of one pod.
	checkInterval = time.Second
	// An ejection lasts at least this long. A check tells when an unreachable pod is back, but
	// only users' requests can tell that of a failing one, so it is tried less often.
	unreachableEjection = time.Second
	failingEjection     = 10 * time.Second
	// An ejection that begins within relapseWindow of the last one's end lasts twice as long, up to maxEjection.
	relapseWindow = time.Minute
	maxEjection   = 30 * time.Second
)

// Reason says why a pod is an outlier.
type Reason string

const (
	// Unreachable is a pod that refuses connections or does not answer them.
	Unreachable Reason = "Unreachable"
	// Failing is a pod that fails every request while others do not.
	Failing Reason = "Failing"
)

// Target is a pod that gets traffic through a director.
type Target struct {
	Pod  backends.Endpoint
	Zone string
	// Peer is true for a Varnish pod. Peers have a limit of their own.
	Peer bool
	// Pool names the targets that get the same kind of requests, and can be compared. A target
	// without one is never Failing.
	Pool string
	// Favored is true for the targets that the weights give nearly all traffic, which leaves the
	// rest too little for a comparison.
	Favored bool
}

// Reachability is the result of a connection check.
type Reachability int

// The results of a connection check.
const (
	// Unknown is a check that failed on our side.
	Unknown Reachability = iota
	Reachable
	Refused
	Silent
)

// Decision is what to do about the outliers.
type Decision struct {
	Ejected map[backends.Endpoint]Reason
	// OverLimit counts the outliers that keep their traffic, because the limit is reached.
	OverLimit int
}

// Detector follows a set of targets. Its zero value has none. It is for one goroutine at a time.
type Detector struct {
	maxPercent int
	targets    []*target
	byPod      map[backends.Endpoint]*target
	pools      map[string]*pool
	successes  successes
}

type target struct {
	Target
	streak     *streak
	lastAnswer time.Time

	suspect, checking bool
	lastCheck         time.Time

	// reason is "" unless the target is an outlier, which it then stays at least until then.
	reason Reason
	until  time.Time
	// duration is that of the last ejection, and ended is when that was over.
	duration time.Duration
	ended    time.Time
	// onTrial is true from the end of a Failing target's ejection until its first success.
	onTrial bool
	ejected bool
}

// SetTargets replaces the targets, and the percentage of them that may be ejected. It forgets
// what it knew of a pod that is left out.
func (d *Detector) SetTargets(targets []Target, maxPercent int) {
	known, knownPools := d.byPod, d.pools
	d.maxPercent, d.targets = maxPercent, make([]*target, len(targets))
	d.byPod, d.pools = make(map[backends.Endpoint]*target, len(targets)), map[string]*pool{}
	for i, spec := range targets {
		t := known[spec.Pod]
		if t == nil || t.Pool != spec.Pool {
			t = &target{}
		}
		t.Target, d.targets[i], d.byPod[spec.Pod] = spec, t, t
		if d.pools[t.Pool] == nil {
			if d.pools[t.Pool] = knownPools[t.Pool]; d.pools[t.Pool] == nil {
				d.pools[t.Pool] = &pool{}
			}
			d.pools[t.Pool].size = 0
		}
		d.pools[t.Pool].size++
	}
}

// Suspect asks for a pod's connection to be checked, and reports whether that is news.
func (d *Detector) Suspect(pod backends.Endpoint) bool {
	t := d.byPod[pod]
	if t == nil || t.suspect || t.checking {
		return false
	}
	t.suspect = true
	return true
}

// StartChecks returns the pods to connect to now. Each result must be given to FinishCheck.
func (d *Detector) StartChecks(now time.Time) (pods []backends.Endpoint) {
	for _, t := range d.targets {
		wanted := t.suspect || t.reason == Unreachable
		if wanted && !t.checking && now.Sub(t.lastCheck) >= checkInterval {
			t.suspect, t.checking, t.lastCheck = false, true, now
			pods = append(pods, t.Pod)
		}
	}
	return pods
}

// FinishCheck takes the result of a check that StartChecks asked for.
func (d *Detector) FinishCheck(pod backends.Endpoint, result Reachability, now time.Time) {
	t := d.byPod[pod]
	if t == nil || !t.checking {
		return
	}
	t.checking = false
	switch {
	case result == Unknown:
	case t.reason == Unreachable:
		if result == Reachable && !now.Before(t.until) {
			t.acquit(now)
		}
	case result == Refused:
		t.convict(Unreachable, unreachableEjection, now)
	// A pod that is silent to new connections and answers on old ones is busy, and the others would be next.
	case result == Silent && t.lastAnswer.Before(t.lastCheck):
		t.convict(Unreachable, unreachableEjection, now)
		// Nodes and zones fail whole, and each of their pods would cost a request to find.
		for _, other := range d.targets {
			if other.Zone == t.Zone && other.reason != Unreachable && !other.checking {
				other.suspect = true
			}
		}
	}
}

func (t *target) convict(reason Reason, duration time.Duration, now time.Time) {
	if now.Sub(t.ended) < relapseWindow {
		duration = min(max(duration, 2*t.duration), maxEjection)
	}
	t.reason, t.duration, t.until, t.streak = reason, duration, now.Add(duration), nil
}

func (t *target) acquit(now time.Time) {
	t.onTrial, t.reason, t.ended = t.reason == Failing, "", now
}

// Decide returns the pods that should get no traffic now.
func (d *Detector) Decide(now time.Time) Decision {
	var outliers []*target
	total := map[bool]int{}
	for _, t := range d.targets {
		total[t.Peer]++
		if t.reason == Failing && !now.Before(t.until) {
			t.acquit(now)
		}
		if t.reason == "" && t.keepsFailing(d.pools[t.Pool], now) {
			t.convict(Failing, failingEjection, now)
		}
		if t.reason == "" {
			t.ejected = false
		} else {
			outliers = append(outliers, t)
		}
	}
	slices.SortStableFunc(outliers, func(a, b *target) int { return b.priority() - a.priority() })

	decision := Decision{Ejected: make(map[backends.Endpoint]Reason, len(outliers))}
	ejected, ejectedInPool := map[bool]int{}, map[string]int{}
	for _, t := range outliers {
		// A director may lose all its unreachable members, so that a fallback takes over.
		poolHasRoom := t.reason == Unreachable || ejectedInPool[t.Pool] < d.limit(d.pools[t.Pool].size)
		if t.ejected = poolHasRoom && ejected[t.Peer] < d.limit(total[t.Peer]); !t.ejected {
			decision.OverLimit++
			continue
		}
		ejected[t.Peer]++
		ejectedInPool[t.Pool]++
		decision.Ejected[t.Pod] = t.reason
	}
	return decision
}

// priority puts first the pods that cannot answer at all, and then those that are out already.
func (t *target) priority() (priority int) {
	if t.reason == Unreachable {
		priority = 2
	}
	if t.ejected {
		priority++
	}
	return priority
}

// limit returns how many of n targets may be ejected.
func (d *Detector) limit(n int) int { return min(n*d.maxPercent/100, n-1) }
