package purge

import (
	"slices"
	"strings"
	"time"

	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

// fewPurges is how many purges of about one age are repeated each by itself.
const fewPurges = 4

// recent is a purge whose bans are being repeated, for the fetches that were in flight.
type recent struct {
	targets Targets
	// first and last are when its bans were issued. The next time is a multiple of period, so that
	// purges of about one age fall due together.
	first, last time.Time
	period      time.Duration
	// dueAfter, if set, limits the bans to the objects that were still to be checked then.
	dueAfter time.Time
}

func (r *recent) issued(now time.Time) {
	r.last, r.period = now, vcl.RepeatInterval
	for 2*r.period <= now.Sub(r.first)/2 {
		r.period *= 2
	}
}

func (r *recent) due(now time.Time) bool {
	return !now.Before(r.last.Truncate(r.period).Add(r.period))
}

// history holds the recent purges, the oldest first.
type history []*recent

// repetitions returns the bans that are due.
func (h history) repetitions(l layout, now time.Time) (bans []ban) {
	byPeriod := map[time.Duration]history{}
	for _, r := range h {
		switch {
		case !r.due(now):
		case !r.dueAfter.IsZero():
			bans = append(bans, l.bans(fetched(notAfter(r.first), `\d+`, notBefore(r.dueAfter)), r.targets)...)
		default:
			byPeriod[r.period] = append(byPeriod[r.period], r)
		}
	}
	for _, group := range byPeriod {
		if len(group) <= fewPurges {
			for _, r := range group {
				// These are the same each time, so varnishd tests only the latest.
				bans = append(bans, l.bans(fetched(notAfter(r.first), unseen(r.first)), r.targets)...)
			}
			continue
		}
		// Merged, the bans would also take what was fetched anew between two of the purges.
		var targets Targets
		since := now
		for _, r := range group {
			if targets = append(targets, r.targets...); r.last.Before(since) {
				since = r.last
			}
		}
		bans = append(bans, l.bans(fetched(notAfter(group[len(group)-1].first), unseen(since)), targets)...)
	}
	return bans
}

// repeated records that the repetitions were issued, and drops the purges that need no more.
func (h history) repeated(now time.Time) history {
	return slices.DeleteFunc(h, func(r *recent) bool {
		if r.due(now) {
			r.issued(now)
		}
		return r.last.Sub(r.first) > vcl.RepeatHorizon+2*vcl.RepeatInterval
	})
}

// unseen spares the objects that were in the cache at the time of an earlier ban, which also saves
// testing their URLs and tags. Nobody knows that of a background fetch.
func unseen(since time.Time) string { return `(?:` + notBefore(since) + `|\d+,\d+,true,)` }

// fetched tests the times in vcl.TimesHeader, from the fetch's start on.
func fetched(times ...string) ban {
	return ban{}.and(timesField, `^\d+,`+strings.Join(times, ","))
}
