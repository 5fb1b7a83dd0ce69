package purge

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/zonewise/zonewise/internal/varnish/admin"
)

const (
	// The rate and the burst are in small bans. A long one counts once more for each bytesPerBan.
	bansPerSecond, burstOfBans = 250, 500
	bytesPerBan                = 512
	// halfRateBacklog is the number of bans that the lurker has yet to test at which the rate halves.
	halfRateBacklog = 1000
	// maxPause keeps a purge well within Timeout.
	maxPause = 5 * time.Second
)

// throttle spaces batches of purges. Each ban costs every object a test, however many URLs or tags
// it lists. So the further the ban lurker is behind, the longer purges wait, and the more share a ban.
type throttle struct {
	workdir string
	// tokens is how many bans could be issued without a pause at the time of the last batch.
	tokens float64
	last   time.Time
	// unread counts the bans since backlog was read. reading is true during that, and for a second after.
	unread  float64
	backlog atomic.Int64
	reading atomic.Bool
}

// pauseAfter returns how long the next batch has to wait for these bans.
func (t *throttle) pauseAfter(ctx context.Context, bans []ban) time.Duration {
	cost := 0.0
	for _, b := range bans {
		cost += float64(1 + len(b[len(b)-1])/bytesPerBan)
	}
	// A few purges are not worth a varnishstat.
	t.unread += cost
	if (t.unread >= burstOfBans/5 || t.backlog.Load() > halfRateBacklog) && t.reading.CompareAndSwap(false, true) {
		t.unread = 0
		go func() {
			t.backlog.Store(readBacklog(ctx, t.workdir))
			time.AfterFunc(time.Second, func() { t.reading.Store(false) })
		}()
	}
	return t.spend(cost, time.Now())
}

// spend forgives what cannot be made up for within maxPause.
func (t *throttle) spend(cost float64, now time.Time) time.Duration {
	behind := float64(t.backlog.Load()) / halfRateBacklog
	rate := bansPerSecond / (1 + math.Pow(behind, 4))
	t.tokens, t.last = min(t.tokens+now.Sub(t.last).Seconds()*rate, burstOfBans), now
	t.tokens = max(t.tokens-cost, -maxPause.Seconds()*rate)
	return time.Duration(max(-t.tokens, 0) / rate * float64(time.Second))
}

// readBacklog leaves out the bans that test the request, since no pause helps the lurker with those.
// It is 0 if the counters cannot be read.
func readBacklog(ctx context.Context, workdir string) (bans int64) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	_ = admin.ReadCounters(ctx, workdir, func(c admin.Counter) {
		if c.Name == "MAIN.bans" {
			bans += int64(c.Value)
		} else {
			bans -= int64(c.Value)
		}
	}, "MAIN.bans", "MAIN.bans_completed", "MAIN.bans_req")
	return max(bans, 0)
}
