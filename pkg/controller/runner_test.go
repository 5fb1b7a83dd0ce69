package controller

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// runFor syncs the keys with one worker for a stretch of fake time.
func runFor(t *testing.T, duration time.Duration, sync func(context.Context, cache.ObjectName) error, keys ...string) {
	ctx, cancel := context.WithTimeout(klog.NewContext(t.Context(), klog.Logger{}), duration)
	defer cancel()
	runner := NewRunner(Config{Name: "test", Workers: 1, MaxBackoff: time.Second, Sync: sync})
	for _, key := range keys {
		runner.Enqueue(cache.ObjectName{Name: key})
	}
	runner.Run(ctx, func() {})
}

func TestBadKeysBackOffAndStallNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		syncs := map[string]int{}
		runFor(t, time.Minute, func(_ context.Context, key cache.ObjectName) error {
			switch syncs[key.Name]++; key.Name {
			case "panics":
				panic("bad object")
			case "fails":
				return errors.New("bad object")
			}
			return nil
		}, "panics", "fails", "good")
		// Six quick retries, and then one a second.
		if syncs["good"] != 1 || syncs["fails"] != 65 || syncs["panics"] != 65 {
			t.Errorf("synced %v", syncs)
		}
	})
}

func TestASyncThatStepsAsideHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var started sync.Map
		var ended atomic.Int32
		begin := time.Now()
		runFor(t, time.Minute, func(ctx context.Context, key cache.ObjectName) error {
			started.Store(key.Name, time.Since(begin))
			if key.Name == "slow" {
				StepAside(ctx)
				<-ctx.Done()
			}
			time.Sleep(time.Second)
			ended.Add(1)
			return nil
		}, "slow", "first", "second")
		first, _ := started.Load("first")
		second, _ := started.Load("second")
		if first != time.Duration(0) || second != time.Second || ended.Load() != 3 {
			t.Errorf("the others started after %v and %v, and Run waited for %d of 3 syncs", first, second, ended.Load())
		}
	})
}
