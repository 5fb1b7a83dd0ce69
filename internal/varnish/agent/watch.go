package agent

import (
	"context"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/zonewise/zonewise/pkg/controller"
)

const (
	// forbiddenGracePeriod is how long a refusal is taken for a grant that is still on its way.
	forbiddenGracePeriod = 2 * time.Second
	// A refused list is tried again after as long as it has been refused, within these bounds.
	// An informer by itself would come to wait a minute.
	minGrantRetry, maxGrantRetry = 50 * time.Millisecond, 5 * time.Second
)

// watch is a cache that the spec asks for, and that the pod may not be allowed to fill yet.
type watch[T controller.Object] struct {
	*controller.Cache[T]
	inputs   *inputs
	newCache func(onError func(error)) *controller.Cache[T]
	stop     context.CancelFunc

	created, started time.Time
	forbidden        atomic.Bool
}

func newWatch[T controller.Object](in *inputs, newCache func(onError func(error)) *controller.Cache[T]) *watch[T] {
	w := &watch[T]{inputs: in, newCache: newCache, created: time.Now()}
	w.start()
	return w
}

func (w *watch[T]) start() {
	var ctx context.Context
	ctx, w.stop = context.WithCancel(w.inputs.ctx)
	w.started = time.Now()
	w.Cache = w.newCache(func(err error) {
		if apierrors.IsForbidden(err) && !w.forbidden.Swap(true) {
			w.inputs.wake(0)
		}
	})
	w.OnChange(ctx, func(_, _ T) { w.inputs.wake(0) })
	startCache(ctx, w.inputs, w.Cache)
}

// poll reports whether the watch has an answer: it is synced, or it stays forbidden. Any other
// failure is no answer, because an API server in trouble must not look like an empty namespace.
func (w *watch[T]) poll() (answered bool) {
	if w.HasSynced() || !w.forbidden.Load() {
		return w.HasSynced()
	}
	age := time.Since(w.created)
	pause := min(max(w.started.Sub(w.created), minGrantRetry), maxGrantRetry)
	if time.Since(w.started) >= pause {
		w.stop()
		w.start()
	}
	w.inputs.wake(pause - time.Since(w.started))
	if age < forbiddenGracePeriod {
		w.inputs.wake(forbiddenGracePeriod - age)
	}
	return age >= forbiddenGracePeriod
}
