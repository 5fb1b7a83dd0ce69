// Package controller holds what every loop shares: queues and workers, caches, the writing of
// children, ownership and outcomes.
//
// It imports no clientset, so that the agent, which links it too, stays small.
package controller

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/outcome"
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
	// NamespaceReserve is how many syncs a namespace may have running while slow syncs, such as
	// those that wait for a hanging webhook, occupy all workers. With zero it waits for them.
	NamespaceReserve int
	// MaxBackoff caps the wait before a failed key is tried again. The default is 30 seconds.
	MaxBackoff time.Duration
}

// SyncFunc brings one key to its wanted state. An error is logged, and the key is retried.
type SyncFunc func(ctx context.Context, key cache.ObjectName) error

// Queue is the workqueue of one kind. AddAfter keeps only a key's earliest deadline, so each
// sync must ask again for as long as it waits.
type Queue = workqueue.TypedRateLimitingInterface[cache.ObjectName]

// Runner syncs the keys of one or more queues, which share its workers.
type Runner struct {
	config Config
	queues map[Queue]SyncFunc
}

// NewRunner returns a runner without queues.
func NewRunner(config Config) *Runner {
	config.MaxBackoff = cmp.Or(config.MaxBackoff, defaultMaxBackoff)
	return &Runner{config: config, queues: map[Queue]SyncFunc{}}
}

// NewQueue returns a queue that accepts keys at once, and is synced when the runner runs.
func (r *Runner) NewQueue(name string, sync SyncFunc) Queue {
	queue := workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[cache.ObjectName](firstRetry, r.config.MaxBackoff),
		workqueue.TypedRateLimitingQueueConfig[cache.ObjectName]{Name: name},
	)
	r.queues[queue] = sync
	return queue
}

// Run syncs keys until ctx ends, and returns when the last sync has.
func (r *Runner) Run(ctx context.Context) {
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("controller", r.config.Name))
	workers := newWorkerPool(r.config.Workers, r.config.NamespaceReserve)
	var dispatchers sync.WaitGroup
	for queue := range r.queues {
		context.AfterFunc(ctx, queue.ShutDown)
		dispatchers.Go(func() {
			for {
				key, shutDown := queue.Get()
				if shutDown || ctx.Err() != nil {
					return
				}
				workers.submit(key.Namespace, func() { r.process(ctx, queue, key) })
			}
		})
	}
	dispatchers.Wait()
	workers.wait()
}

func (r *Runner) process(ctx context.Context, queue Queue, key cache.ObjectName) {
	defer queue.Done(key)
	if ctx.Err() != nil {
		return
	}
	logger := klog.FromContext(ctx).WithValues("key", key)
	switch err := r.sync(klog.NewContext(ctx, logger), queue, key); {
	case ctx.Err() != nil:
	case err == nil:
		Syncs.WithLabelValues(r.config.Name, "success").Inc()
		queue.Forget(key)
	case IsStale(err):
		Syncs.WithLabelValues(r.config.Name, "conflict").Inc()
		logger.V(4).Info("Sync raced with another write, retrying", "err", err)
		queue.AddRateLimited(key)
	default:
		Syncs.WithLabelValues(r.config.Name, "error").Inc()
		logger.Error(err, "Sync failed, retrying", "retries", queue.NumRequeues(key))
		queue.AddRateLimited(key)
	}
}

// sync turns a panic into an error, so that one bad object cannot stop the others.
func (r *Runner) sync(ctx context.Context, queue Queue, key cache.ObjectName) (err error) {
	defer outcome.Recover(&err)
	return r.queues[queue](ctx, key)
}
