package loop

import (
	"context"
	"slices"

	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/pkg/controller"
)

// State is what a loop is doing in this replica.
type State string

// The states, in the order in which a loop passes through them.
const (
	Connecting    State = "waiting for the API server"
	StandingBy    State = "standing by"
	WaitingForCRD State = "waiting for its CRD"
	Starting      State = "waiting for its caches to sync"
	Running       State = "running"
)

// Health is one loop's part of /readyz and of the alerts.
type Health struct {
	mu     sync.Mutex
	state  State
	caches []*trackedCache
}

type trackedCache struct {
	controller.Informer
	required bool
}

// NewHealth returns the health of a loop that has not started.
func NewHealth() *Health { return &Health{state: Connecting} }

// Set changes the state, and logs it.
func (h *Health) Set(ctx context.Context, state State) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.state = state
	klog.FromContext(ctx).Info("Loop is " + string(state))
}

// WaitForSync waits for caches that the loop needs, and reports on them until ctx ends.
func (h *Health) WaitForSync(ctx context.Context, caches ...controller.Informer) bool {
	h.track(ctx, true, caches...)
	return !slices.ContainsFunc(caches, func(cache controller.Informer) bool { return !cache.WaitForSync(ctx) })
}

// TrackOptional reports, until ctx ends, on a cache that the loop can do without.
func (h *Health) TrackOptional(ctx context.Context, cache controller.Informer) {
	h.track(ctx, false, cache)
}

func (h *Health) track(ctx context.Context, required bool, caches ...controller.Informer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, cache := range caches {
		tracked := &trackedCache{cache, required}
		h.caches = append(h.caches, tracked)
		context.AfterFunc(ctx, func() {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.caches = slices.DeleteFunc(h.caches, func(c *trackedCache) bool { return c == tracked })
		})
	}
}

// Check returns the state, the error of each resource whose cache is failing, and whether the
// replica is ready. A standby is: otherwise a rolling update could never replace the leader.
func (h *Health) Check() (state State, failing map[string]error, ready bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	failing, ready = map[string]error{}, h.state != Connecting && h.state != Starting
	for _, cache := range h.caches {
		if err := cache.Err(); err != nil {
			resource, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: cache.Kind()})
			failing[resource.Resource], ready = err, ready && !cache.required
		}
	}
	return h.state, failing, ready
}
