package purge

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/zonewise/zonewise/internal/varnish/backends"
)

var twoPods = []backends.Backend{{Endpoint: backends.Endpoint{Name: "a"}}, {Endpoint: backends.Endpoint{Name: "b"}}}

func noSecret() ([]byte, error) { return nil, nil }

func TestPanicFailsOnlyThatPod(t *testing.T) {
	sender := Sender{Secret: noSecret, Dial: func(_ context.Context, pod backends.Endpoint, _ int) (io.ReadWriteCloser, error) {
		if pod.Name == "a" {
			panic("a bug")
		}
		return nil, errors.New("refused")
	}}
	results, err := sender.Purge(t.Context(), everything, twoPods)
	if err == nil || len(results) != 2 || !strings.HasPrefix(results[0].Error, "panic: a bug") || results[1].Error != "refused" {
		t.Errorf("have %+v and %v", results, err)
	}
}

func TestPodThatFetchesFromAnotherIsPurgedAgainAfterIt(t *testing.T) {
	var mu sync.Mutex
	var order []string
	_, err := onEach(twoPods, func(pod backends.Backend) (Receipt, error) {
		mu.Lock()
		defer mu.Unlock()
		order = append(order, pod.Name)
		return Receipt{Tiered: pod.Name == "a"}, nil
	})
	if err != nil || len(order) != 3 || order[2] != "a" {
		t.Errorf("the pods were purged in the order %v: %v", order, err)
	}
}

// The clock is synctest's, so the times are exact.
func TestOnlyTheFirstPurgeWaitsForAPodThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		sender := Sender{Secret: noSecret, Dial: func(ctx context.Context, _ backends.Endpoint, _ int) (io.ReadWriteCloser, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}}
		b := NewBroadcaster(ctx, sender, "", func() []backends.Backend { return slices.Clone(twoPods) })
		large := Targets{{Path: strings.Repeat("/", maxInFlight)}}
		go func() { _, _ = b.Purge(large) }()
		synctest.Wait()
		if _, err := b.Purge(everything); !errors.Is(err, ErrBusy) {
			t.Errorf("a purge past the limit gives %v", err)
		}
		time.Sleep(Timeout)
		for range 100 {
			start := time.Now()
			if _, err := b.Purge(everything); err == nil || time.Since(start) > retryInterval {
				t.Fatalf("a purge took %s and gave %v", time.Since(start), err)
			}
		}
		stop()
		time.Sleep(time.Second)
	})
}

func TestBacklogPastItsLimitBecomesOnePurgeOfEverything(t *testing.T) {
	var box outbox
	half := strings.Repeat("x", maxBacklog/2)
	box.owe(Targets{{Tag: half}, {Tag: half}})
	if len(box.backlog) != 1 || box.backlog[0].Tag != half {
		t.Fatalf("a repeated tag takes %d entries", len(box.backlog))
	}
	box.owe(Targets{{Path: half}})
	if box.owe(Targets{{Path: "/"}}); !slices.Equal(box.backlog, everything) {
		t.Errorf("the backlog has %d entries", len(box.backlog))
	}
}

func TestPurgesWaitLongerTheFurtherTheLurkerIsBehind(t *testing.T) {
	for backlog, want := range map[int64]time.Duration{0: 4 * time.Millisecond, halfRateBacklog: 8 * time.Millisecond, 100_000: maxPause} {
		var limit throttle
		now := time.Now()
		if pause := limit.spend(burstOfBans, now); pause != 0 {
			t.Errorf("the burst earns a pause of %s", pause)
		}
		limit.backlog.Store(backlog)
		if pause := limit.spend(1, now).Round(time.Microsecond); pause != want {
			t.Errorf("with %d bans to test, the pause is %s, want %s", backlog, pause, want)
		}
	}
}
