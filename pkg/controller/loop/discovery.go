package loop

import (
	"context"

	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/klog/v2"
)

// discoveryInterval is how soon a CRD that comes or goes is noticed.
const discoveryInterval = 2 * time.Second

// Discovery knows which of the loops' custom resources the API server serves.
type Discovery struct {
	mu sync.Mutex
	// served has no entry for a resource until the server has answered.
	served map[schema.GroupVersionResource]bool
	// polled is closed, and replaced, after each answer.
	polled chan struct{}
}

// StartDiscovery polls for the resources of the loops until ctx ends.
func StartDiscovery(ctx context.Context, client discovery.ServerResourcesInterfaceWithContext, loops []Loop) *Discovery {
	d := &Discovery{served: map[schema.GroupVersionResource]bool{}, polled: make(chan struct{})}
	resources := sets.New[schema.GroupVersionResource]()
	for _, loop := range loops {
		resources.Insert(loop.Resource).Insert(loop.Optional...)
	}
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		for resource := range resources {
			switch list, err := client.ServerResourcesForGroupVersionWithContext(ctx, resource.GroupVersion().String()); {
			case err == nil:
				d.set(resource, slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource }))
			case apierrors.IsNotFound(err):
				d.set(resource, false)
			case ctx.Err() == nil:
				klog.FromContext(ctx).Error(err, "Cannot ask the API server for a resource", "resource", resource.GroupResource())
			}
		}
	}, discoveryInterval)
	return d
}

func (d *Discovery) set(resource schema.GroupVersionResource, served bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.served[resource] = served
	close(d.polled)
	d.polled = make(chan struct{})
}

// await returns once the resource is known to be in one of the given states, or ctx has ended.
func (d *Discovery) await(ctx context.Context, resource schema.GroupVersionResource, states ...bool) (served bool) {
	for ctx.Err() == nil {
		d.mu.Lock()
		served, known := d.served[resource]
		polled := d.polled
		d.mu.Unlock()
		if known && slices.Contains(states, served) {
			return served
		}
		select {
		case <-polled:
		case <-ctx.Done():
		}
	}
	return false
}

// Follow calls handle with whether a resource is served, and again at each change. Each call's
// context ends at the next change. Follow returns when ctx has ended and the last call has returned.
func (d *Discovery) Follow(ctx context.Context, resource schema.GroupVersionResource, handle func(ctx context.Context, served bool)) {
	for served := d.await(ctx, resource, true, false); ctx.Err() == nil; served = !served {
		period, end := context.WithCancel(ctx)
		go func(next bool) {
			defer end()
			d.await(period, resource, next)
		}(!served)
		handle(period, served)
		<-period.Done()
	}
}
