package outlier

import (
	"hash/fnv"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/zonewise/zonewise/internal/varnish/backends"
)

const (
	// A streak is judged once it has minFailures and has lasted minStreak.
	minFailures = 5
	minStreak   = time.Second
	// maxChance is how likely it may be that a streak is only bad luck.
	maxChance = 1e-6
	// minRegressions stands in for that test for a favored target.
	minRegressions = 20
	// A streak is not judged after verdictWindow without a failure, and begins anew after memory.
	verdictWindow = 2 * time.Second
	// memory is also how long a request counts as one that can succeed.
	memory = time.Minute
	// recentFailures is how many of a streak's requests are remembered, to tell repeats.
	recentFailures = 64
)

// Fetch is one attempt that reached a pod.
type Fetch struct {
	// Request is the method, the host and the URL.
	Request string
	Failed  bool
	// Retry is true if an earlier attempt has failed.
	Retry bool
}

// pool counts the fetches of targets that can be compared.
type pool struct {
	size, succeeded, failed int
	// doubts counts the signs that the other targets would do no better than the favored ones.
	doubts int
}

// streak is a target's failures since its last success.
type streak struct {
	first, last time.Time
	// before is the pool's counts when the streak began.
	before pool
	// Of the failures, blamed counts those that cannot be put down to the request, and
	// regressions those of a request that has succeeded of late.
	failures, blamed, regressions int
	requests, shapes              []uint64
}

// Observe takes the outcome of a fetch.
func (d *Detector) Observe(pod backends.Endpoint, f Fetch, now time.Time) {
	t := d.byPod[pod]
	if t == nil {
		return
	}
	if !f.Failed {
		t.lastAnswer = now
	}
	if t.Pool == "" {
		return
	}
	p, request, shape := d.pools[t.Pool], hash(f.Request), hash(shapeOf(f.Request))
	if t.Favored != f.Failed {
		p.doubts++
	}
	if !f.Failed {
		p.succeeded++
		d.successes.add(request, now)
		d.successes.add(shape, now)
		if t.streak, t.onTrial = nil, false; t.reason == Failing && !t.ejected {
			t.reason = ""
		}
		return
	}
	// Retries of a bad request seek out the very pods that get few others, so they start no streak.
	if !f.Retry && t.reason == "" && (t.streak == nil || now.Sub(t.streak.last) > memory) {
		t.streak = &streak{first: now, before: *p}
	}
	p.failed++
	s := t.streak
	if s == nil {
		return
	}
	if s.failures++; f.Retry {
		return
	}
	s.last = now

	// A request that fails again and again counts once, unless another pod has answered it meanwhile.
	// So do requests that differ only in their numbers.
	newRequest, newShape := remember(&s.requests, request), remember(&s.shapes, shape)
	if d.successes.since(request, s.first) || newRequest && (newShape || d.successes.since(shape, s.first)) {
		s.blamed++
	}
	if d.successes.since(request, now.Add(-memory)) {
		s.regressions++
	}
}

func (t *target) keepsFailing(p *pool, now time.Time) bool {
	s := t.streak
	if s == nil || now.Sub(s.last) > verdictWindow || now.Sub(s.first) < minStreak && !t.onTrial {
		return false
	}
	succeeded, failedElsewhere := p.succeeded-s.before.succeeded, p.failed-s.before.failed-s.failures
	if t.Favored && p.doubts == s.before.doubts && s.regressions >= minRegressions {
		return true
	}
	return s.blamed >= minFailures && chanceOfNoSuccess(s.blamed, succeeded, failedElsewhere) < maxChance
}

// chanceOfNoSuccess is Fisher's exact test: if it made no difference which pod got a request, how
// likely is it that all successes went elsewhere? Bad requests fail there too, which keeps it high.
func chanceOfNoSuccess(failedHere, succeeded, failedElsewhere int) float64 {
	logFactorial := func(n int) float64 {
		value, _ := math.Lgamma(float64(n + 1))
		return value
	}
	elsewhere := succeeded + failedElsewhere
	return math.Exp(logFactorial(elsewhere) - logFactorial(failedElsewhere) +
		logFactorial(failedElsewhere+failedHere) - logFactorial(elsewhere+failedHere))
}

// remember adds a hash to a bounded list, and reports whether it is new to it.
func remember(recent *[]uint64, hash uint64) bool {
	if slices.Contains(*recent, hash) {
		return false
	}
	*recent = append((*recent)[max(0, len(*recent)-recentFailures+1):], hash)
	return true
}

// shapeOf drops a request's digits and the values in its query.
func shapeOf(request string) string {
	inQuery, inValue := false, false
	return "shape " + strings.Map(func(r rune) rune {
		inQuery = inQuery || r == '?'
		if inValue = inQuery && r == '=' || inValue && r != '&'; inValue || '0' <= r && r <= '9' {
			return -1
		}
		return r
	}, request)
}

func hash(text string) uint64 {
	h := fnv.New64a()
	h.Write([]byte(text))
	return h.Sum64()
}

// successes remembers when requests last succeeded, in fixed space. It may forget one, which only delays a verdict.
type successes [4096]struct {
	hash uint64
	at   time.Time
}

func (s *successes) add(hash uint64, now time.Time) {
	slot := &s[hash%uint64(len(s))]
	slot.hash, slot.at = hash, now
}

func (s *successes) since(hash uint64, start time.Time) bool {
	slot := s[hash%uint64(len(s))]
	return slot.hash == hash && !slot.at.Before(start)
}
