package purge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/varnish/backends"
)

const (
	// maxInFlight bounds the size of the purges that callers wait for. Others wait for their turn.
	maxInFlight = 256 << 10
	turnTimeout = 5 * time.Second
	// maxBacklog bounds the size of the purges that are kept for a pod. Past it, the pod loses its cache.
	maxBacklog = 1 << 20

	// retryInterval is the pause between attempts on a pod that is out of reach, and how long a
	// caller waits for such a pod.
	retryInterval = 100 * time.Millisecond
)

// ErrBusy says that nothing was purged, because too many purges wait already.
var ErrBusy = errors.New("purges come faster than Varnish takes them")

// Broadcaster sends purges to every pod. Each pod has an outbox of its own, so that none delays
// another, in which purges stay until the pod has taken them or is gone.
type Broadcaster struct {
	// ctx bounds the deliveries, which outlast the calls that start them.
	ctx      context.Context
	sender   Sender
	self     string
	pods     func() []backends.Backend
	inFlight *semaphore.Weighted

	mu       sync.Mutex
	outboxes map[backends.Endpoint]*outbox
}

// outbox exists while something is to be delivered. Its fields are guarded by the Broadcaster's mutex.
type outbox struct {
	queue *batch
	// backlog is what the pod has missed. failure says why, and is nil if it took the last delivery.
	backlog Targets
	failure error
}

// NewBroadcaster is for the agent of the pod self. It calls pods for the result of backends.Peers.
func NewBroadcaster(ctx context.Context, sender Sender, self string, pods func() []backends.Backend) *Broadcaster {
	return &Broadcaster{
		ctx: ctx, sender: sender, self: self, pods: pods,
		inFlight: semaphore.NewWeighted(maxInFlight), outboxes: map[backends.Endpoint]*outbox{},
	}
}

// Purge returns what Sender.Purge does. It goes on if the caller leaves, as some applications do at once.
func (b *Broadcaster) Purge(targets Targets) ([]Result, error) {
	turn, cancel := context.WithTimeout(b.ctx, turnTimeout)
	defer cancel()
	size := int64(min(targets.size(), maxInFlight))
	if b.inFlight.Acquire(turn, size) != nil {
		return nil, ErrBusy
	}
	defer b.inFlight.Release(size)

	pods := b.pods()
	return onEach(pods, func(pod backends.Backend) (Receipt, error) {
		if indexOf(pods, pod.Endpoint) < 0 {
			return b.sender.send(b.ctx, pod, targets) // a borrower so new that only its lender knows it
		}
		b.mu.Lock()
		box := b.outbox(pod.Endpoint)
		box.queue = box.queue.add(targets)
		queued, failure := box.queue, box.failure
		b.mu.Unlock()
		if failure == nil {
			return queued.wait(b.ctx)
		}
		ctx, cancel := context.WithTimeoutCause(b.ctx, retryInterval, failure)
		defer cancel()
		return queued.wait(ctx)
	})
}

// keep delivers a purge that someone else could not.
func (b *Broadcaster) keep(targets Targets, missed []string) {
	pods := b.pods()
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, pod := range pods {
		if slices.Contains(missed, pod.Name) {
			b.outbox(pod.Endpoint).owe(targets)
		}
	}
}

// Resume stands in for the outboxes of an earlier agent: a pod that is cut off now may have missed any purge.
func (b *Broadcaster) Resume() {
	var probes sync.WaitGroup
	for _, pod := range b.pods() {
		if pod.Serving || pod.Name == b.self {
			continue
		}
		probes.Go(func() {
			if _, err := b.sender.tell(b.ctx, pod, Message{}); timedOut(err) || errors.Is(err, errSilent) {
				b.keep(everything, []string{pod.Name})
			}
		})
	}
	probes.Wait()
}

// Behind returns the names of the pods that have yet to take a purge that they missed.
func (b *Broadcaster) Behind() (pods []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for pod, box := range b.outboxes {
		if box.failure != nil {
			pods = append(pods, pod.Name)
		}
	}
	return pods
}

// outbox needs the mutex.
func (b *Broadcaster) outbox(pod backends.Endpoint) *outbox {
	if b.outboxes[pod] == nil {
		b.outboxes[pod] = &outbox{}
		go func() {
			for b.deliver(pod) {
			}
		}()
	}
	return b.outboxes[pod]
}

func (o *outbox) owe(targets Targets) {
	if slices.Equal(o.backlog, everything) {
		return
	}
	if o.backlog = append(o.backlog, targets...).distinct(); o.backlog.size() > maxBacklog || slices.Contains(targets, everything[0]) {
		o.backlog = everything
	}
}

// deliver makes one attempt to empty a pod's outbox, and reports whether that still exists.
func (b *Broadcaster) deliver(endpoint backends.Endpoint) bool {
	pods := b.pods()
	i := indexOf(pods, endpoint)
	b.mu.Lock()
	box := b.outboxes[endpoint]
	queued, backlog := box.queue, box.backlog
	box.queue, box.backlog = nil, nil
	if i < 0 || b.ctx.Err() != nil || queued == nil && backlog == nil {
		delete(b.outboxes, endpoint)
		b.mu.Unlock()
		queued.finish(Receipt{}, b.ctx.Err()) // a pod that is gone serves nothing
		if i < 0 && backlog != nil {
			b.bequeath(backlog, endpoint)
		}
		return false
	}
	b.mu.Unlock()

	queued = queued.add(nil)
	receipt, err := b.sender.send(b.ctx, pods[i], slices.Concat(backlog, queued.targets))
	_, refused := errors.AsType[refusal](err)
	logger := klog.FromContext(b.ctx).WithValues("pod", endpoint.Name)
	b.mu.Lock()
	if err == nil || refused {
		if box.failure != nil {
			logger.Info("A pod has taken the purges that it missed")
		}
		box.failure = nil
		b.mu.Unlock()
		b.passOn(backlog, receipt)
		queued.finish(receipt, err)
		return true
	}
	if box.failure == nil {
		logger.Error(err, "Keeping purges for a pod that is out of reach")
	}
	// Those who came meanwhile need not wait for an attempt of their own.
	later := box.queue.add(nil)
	missed := slices.Concat(queued.targets, later.targets)
	box.queue, box.failure = nil, fmt.Errorf("%w; the purge is kept until the pod is back", err)
	box.owe(slices.Concat(backlog, missed))
	queued.finish(receipt, box.failure)
	later.finish(receipt, box.failure)
	others := slices.DeleteFunc(pods, func(pod backends.Backend) bool {
		other := b.outboxes[pod.Endpoint]
		return !pod.Serving || pod.Name == b.self || other != nil && other.failure != nil
	})
	b.mu.Unlock()

	if len(missed) > 0 && len(others) > 0 {
		if err := b.sender.handOver(b.ctx, missed, []string{endpoint.Name}, others); err != nil {
			logger.V(2).Info("Keeping a purge alone", "reason", err.Error())
		}
	}
	time.Sleep(retryInterval)
	return true
}
