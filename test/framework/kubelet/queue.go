package kubelet

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

type object interface {
	cache.Object
	metav1.Object
}

type queue = workqueue.TypedRateLimitingInterface[cache.ObjectName]

func newQueue(ctx context.Context) queue {
	q := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[cache.ObjectName](20*time.Millisecond, time.Second))
	context.AfterFunc(ctx, q.ShutDown)
	return q
}

// onChange passes the key of each object that is added, updated or deleted to handle.
func onChange[T object](informer cache.TypedSharedIndexInformer[T], handle func(cache.ObjectName)) error {
	_, err := informer.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[T]{
		AddFunc:    func(obj T) { handle(cache.MetaObjectToName(obj)) },
		UpdateFunc: func(_, obj T) { handle(cache.MetaObjectToName(obj)) },
		DeleteFunc: func(deleted cache.DeletedObject[T]) { handle(deleted.GetObjectName()) },
	})
	return err
}

// runWorker syncs keys until ctx ends, and retries those that fail.
func runWorker(ctx context.Context, q queue, sync func(context.Context, cache.ObjectName) error) {
	for {
		key, shutDown := q.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		if err := sync(ctx, key); err == nil {
			q.Forget(key)
		} else if ctx.Err() == nil {
			if !apierrors.IsConflict(err) {
				klog.FromContext(ctx).Error(err, "Kubelet stand-in failed to sync, retrying", "key", key)
			}
			q.AddRateLimited(key)
		}
		q.Done(key)
	}
}
