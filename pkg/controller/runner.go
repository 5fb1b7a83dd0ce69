// Package controller holds what every loop shares: the runner, the cache and the child applier.
//
// It imports no clientset, so that the agent, which links it too, stays small.
package controller

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

const (
	firstRetry        = 20 * time.Millisecond
	defaultMaxBackoff = 30 * time.Second
)

// Syncs counts the syncs of every runner. The process registers it.
var Syncs = prometheus.NewCounterVec(prometheus.CounterOpts{
	Name: "zonewise_syncs_total",
	Help: "Syncs by controller and result: success, conflict or error.",
}, []string{"controller", "result"})

// Config describes one runner.
type Config struct {
	// Name labels the runner's logs and metrics.
	Name string
	// Workers bounds how many keys sync at once. One key never syncs twice at once.
	Workers int
	// MaxBackoff caps the wait before a failed key is tried again. The default is 30 seconds.
	MaxBackoff time.Duration
	// Sync brings one key to its wanted state. An error is logged, and the key is retried.
	Sync func(ctx context.Context, key cache.ObjectName) error
}

// Runner feeds queued keys to a sync function.
type Runner struct {
	config Config
	queue  workqueue.TypedRateLimitingInterface[cache.ObjectName]
}

// NewRunner returns a runner that accepts keys at once and syncs them when it is run.
func NewRunner(config Config) *Runner {
	if config.MaxBackoff == 0 {
		config.MaxBackoff = defaultMaxBackoff
	}
	return &Runner{
		config: config,
		queue: workqueue.NewTypedRateLimitingQueueWithConfig(
			workqueue.NewTypedItemExponentialFailureRateLimiter[cache.ObjectName](firstRetry, config.MaxBackoff),
			workqueue.TypedRateLimitingQueueConfig[cache.ObjectName]{Name: config.Name},
		),
	}
}

// Enqueue asks for a sync of key. Requests that are already waiting merge.
func (r *Runner) Enqueue(key cache.ObjectName) { r.queue.Add(key) }

// EnqueueAfter asks for a later sync. Only a key's earliest deadline is kept, so each sync
// must ask again for as long as it waits.
func (r *Runner) EnqueueAfter(key cache.ObjectName, delay time.Duration) {
	r.queue.AddAfter(key, delay)
}

// Run starts the caches, calls ready once they are full, and syncs keys until ctx ends.
// It returns when the last sync has.
func (r *Runner) Run(ctx context.Context, ready func(), caches ...Informer) {
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("controller", r.config.Name))
	var running sync.WaitGroup
	defer running.Wait()
	defer r.queue.ShutDown()

	for _, c := range caches {
		running.Go(func() { c.Run(ctx) })
	}
	for _, c := range caches {
		if !c.WaitForSync(ctx) {
			return
		}
	}
	klog.FromContext(ctx).V(1).Info("Caches are full, starting workers", "workers", r.config.Workers)
	ready()
	for range r.config.Workers {
		r.startWorker(ctx, &running)
	}
	<-ctx.Done()
}

type stepAsideKey struct{}

func (r *Runner) startWorker(ctx context.Context, running *sync.WaitGroup) {
	var relieved atomic.Bool
	own := context.WithValue(ctx, stepAsideKey{}, func() {
		if !relieved.Swap(true) {
			r.startWorker(ctx, running)
		}
	})
	running.Go(func() {
		for r.syncNext(own) {
			if relieved.Load() {
				return
			}
		}
	})
}

// StepAside stops the calling sync from counting against Workers, so that a sync which waits
// for a slow server holds up no other key. It must be called before the sync returns.
func StepAside(ctx context.Context) { ctx.Value(stepAsideKey{}).(func())() }

func (r *Runner) syncNext(ctx context.Context) bool {
	key, shutDown := r.queue.Get()
	if shutDown {
		return false
	}
	defer r.queue.Done(key)
	if ctx.Err() != nil {
		return false
	}

	logger := klog.FromContext(ctx).WithValues("key", key)
	err := r.sync(klog.NewContext(ctx, logger), key)
	switch {
	case ctx.Err() != nil:
		return false
	case err == nil:
		Syncs.WithLabelValues(r.config.Name, "success").Inc()
		r.queue.Forget(key)
		return true
	case IsStale(err):
		Syncs.WithLabelValues(r.config.Name, "conflict").Inc()
		logger.V(4).Info("Sync raced with another write, retrying", "err", err)
	default:
		Syncs.WithLabelValues(r.config.Name, "error").Inc()
		logger.Error(err, "Sync failed, retrying", "retries", r.queue.NumRequeues(key))
	}
	r.queue.AddRateLimited(key)
	return true
}

// sync turns a panic into an error, so that one bad object cannot stop the others.
func (r *Runner) sync(ctx context.Context, key cache.ObjectName) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return r.config.Sync(ctx, key)
}

// IsStale reports whether err only means that a cache was behind the server. Such an error
// is worth a retry, but no Event and no condition.
func IsStale(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
}
