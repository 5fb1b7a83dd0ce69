package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// runFor syncs the keys, each written as namespace/name, for a stretch of fake time.
func runFor(t *testing.T, config Config, duration time.Duration, sync SyncFunc, keys ...string) {
	ctx, cancel := context.WithTimeout(klog.NewContext(t.Context(), klog.Logger{}), duration)
	defer cancel()
	config.Name, config.MaxBackoff = "test", time.Second
	runner := NewRunner(config)
	queue := runner.NewQueue("", sync)
	for _, key := range keys {
		namespace, name, _ := strings.Cut(key, "/")
		queue.Add(cache.NewObjectName(namespace, name))
	}
	runner.Run(ctx)
}

func keysIn(namespace string, count int) (keys []string) {
	for i := range count {
		keys = append(keys, fmt.Sprint(namespace, "/", i))
	}
	return keys
}

func TestBadKeysBackOffAndStallNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		syncs := map[string]int{}
		runFor(t, Config{Workers: 1}, time.Minute, func(_ context.Context, key cache.ObjectName) error {
			switch syncs[key.Name]++; key.Name {
			case "panics":
				panic("bad object")
			case "panics-aside":
				Parallelize(2, 3, func(int) { panic("bad member") })
			case "fails":
				return errors.New("bad object")
			}
			return nil
		}, "a/panics", "a/panics-aside", "a/fails", "a/good")
		// Six quick retries, and then one a second.
		if syncs["good"] != 1 || syncs["fails"] != 65 || syncs["panics"] != 65 || syncs["panics-aside"] != 65 {
			t.Errorf("synced %v", syncs)
		}
	})
}

func TestHungNamespacesHoldUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		hung, begin, waited := map[string]int{}, time.Now(), time.Duration(-1)
		runFor(t, Config{Workers: 8, NamespaceReserve: 2}, time.Minute, func(ctx context.Context, key cache.ObjectName) error {
			mu.Lock()
			if key.Namespace == "healthy" {
				defer mu.Unlock()
				waited = time.Since(begin)
				return nil
			}
			hung[key.Namespace]++
			mu.Unlock()
			<-ctx.Done()
			return nil
		}, slices.Concat(keysIn("a", 1000), keysIn("b", 1000), keysIn("healthy", 50))...)
		if waited != slowSyncThreshold || hung["a"] != 8 || hung["b"] != 2 {
			t.Errorf("the last healthy key waited %s, beside the hung syncs %v", waited, hung)
		}
	})
}

func TestEveryKeySyncsOnceWithinTheBounds(t *testing.T) {
	for seed := range uint64(30) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			config, namespaces := Config{Workers: 1 + random.IntN(8), NamespaceReserve: random.IntN(3)}, 1+random.IntN(4)
			takes := map[string]time.Duration{}
			for i := range 100 {
				takes[fmt.Sprint(random.IntN(namespaces), "/", i)] = time.Duration(random.Int64N(int64(3 * slowSyncThreshold)))
			}
			var running, synced atomic.Int32
			runFor(t, config, time.Hour, func(_ context.Context, key cache.ObjectName) error {
				defer running.Add(-1)
				if n := int(running.Add(1)); n > config.Workers+namespaces*config.NamespaceReserve {
					t.Errorf("seed %d: %d syncs run at once under %+v", seed, n, config)
				}
				time.Sleep(takes[key.String()])
				synced.Add(1)
				return nil
			}, slices.Sorted(maps.Keys(takes))...)
			if synced.Load() != 100 {
				t.Errorf("seed %d: %d syncs for 100 keys", seed, synced.Load())
			}
		})
	}
}
