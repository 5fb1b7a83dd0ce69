package varnish

import (
	"context"
	"fmt"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/dynamic/dynamiclister"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/pkg/controller"
)

// ServiceMonitors are unstructured, since their Go types would bring in controller-runtime.
var (
	serviceMonitorKind     = schema.GroupVersionKind{Group: "monitoring.coreos.com", Version: "v1", Kind: "ServiceMonitor"}
	serviceMonitorResource = serviceMonitorKind.GroupVersion().WithResource("servicemonitors")

	errNoMonitorCRD = outcome.New(reasonCRDMissing, "the Prometheus operator's ServiceMonitor CRD is not installed; the ServiceMonitor follows when it is")
)

// serviceMonitors is a kind of child whose CRD may come and go. No sync waits for it.
type serviceMonitors struct {
	crdMissing atomic.Bool
	served     atomic.Pointer[children[*unstructured.Unstructured]]
}

// get returns the children, or says why they cannot be used now.
func (s *serviceMonitors) get() (*children[*unstructured.Unstructured], error) {
	switch monitors := s.served.Load(); {
	case s.crdMissing.Load():
		return nil, errNoMonitorCRD
	case monitors != nil && monitors.Cache.HasSynced():
		return monitors, nil
	case monitors != nil && monitors.Cache.Err() != nil:
		return nil, fmt.Errorf("read ServiceMonitors: %w", monitors.Cache.Err())
	}
	return nil, controller.ErrStale
}

func (c *varnishController) followServiceMonitors(ctx context.Context, served bool) {
	c.monitors.served.Store(nil)
	if c.monitors.crdMissing.Store(!served); served {
		factory := dynamicinformer.NewFilteredDynamicSharedInformerFactory(c.Dynamic, 0, metav1.NamespaceAll,
			controller.ListOptions(metav1.ListOptions{LabelSelector: childSelector.String()}))
		informer := factory.ForResource(serviceMonitorResource).Informer()
		objects := controller.NewCache(informer, dynamiclister.New(informer.GetIndexer(), serviceMonitorResource).Namespace,
			controller.CacheOptions[*unstructured.Unstructured]{Kind: serviceMonitorKind.Kind})
		client := func(namespace string) dynamicClient {
			return dynamicClient{c.Dynamic.Resource(serviceMonitorResource).Namespace(namespace)}
		}
		c.monitors.served.Store(new(newChildren(ctx, c.queue, objects, client, mergeServiceMonitor)))
		c.Health.TrackOptional(ctx, objects)
		factory.Start(ctx.Done())
		objects.WaitForSync(ctx)
	}
	for _, vc := range c.clusters.List(metav1.NamespaceAll) {
		c.queue.Add(cache.MetaObjectToName(vc))
	}
}

func mergeServiceMonitor(live, desired *unstructured.Unstructured) {
	live.Object["spec"] = desired.Object["spec"]
}

// dynamicClient gives a dynamic client the methods of a typed one.
type dynamicClient struct{ dynamic.ResourceInterface }

func (c dynamicClient) Get(ctx context.Context, name string, options metav1.GetOptions) (*unstructured.Unstructured, error) {
	return c.ResourceInterface.Get(ctx, name, options)
}

func (c dynamicClient) Create(ctx context.Context, obj *unstructured.Unstructured, options metav1.CreateOptions) (*unstructured.Unstructured, error) {
	return c.ResourceInterface.Create(ctx, obj, options)
}

func (c dynamicClient) Update(ctx context.Context, obj *unstructured.Unstructured, options metav1.UpdateOptions) (*unstructured.Unstructured, error) {
	return c.ResourceInterface.Update(ctx, obj, options)
}

func (c dynamicClient) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	return c.ResourceInterface.Delete(ctx, name, options)
}
