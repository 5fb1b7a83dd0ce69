package varnish

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/pkg/controller"
)

var serviceMonitorResource = schema.GroupVersionResource{Group: "monitoring.coreos.com", Version: "v1", Resource: "servicemonitors"}

// ServiceMonitor is the Prometheus operator's kind. Its own Go types would bring in controller-runtime.
type ServiceMonitor struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              json.RawMessage `json:"spec"`
}

// DeepCopyObject implements runtime.Object.
func (m *ServiceMonitor) DeepCopyObject() runtime.Object {
	return &ServiceMonitor{TypeMeta: m.TypeMeta, ObjectMeta: *m.DeepCopy(), Spec: slices.Clone(m.Spec)}
}

// ServiceMonitorList is a list of ServiceMonitors.
type ServiceMonitorList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []ServiceMonitor `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (l *ServiceMonitorList) DeepCopyObject() runtime.Object {
	list := &ServiceMonitorList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		list.Items = append(list.Items, *l.Items[i].DeepCopyObject().(*ServiceMonitor))
	}
	return list
}

// serviceMonitors is a kind of dependent whose CRD may come and go.
type serviceMonitors struct {
	client rest.Interface
	loop   *loop
	// served is nil while the CRD is missing.
	served atomic.Pointer[dependents[*ServiceMonitor]]
	// known is closed once served can be trusted.
	known chan struct{}
}

func newServiceMonitors(c *loop) (*serviceMonitors, error) {
	version, scheme := serviceMonitorResource.GroupVersion(), runtime.NewScheme()
	scheme.AddKnownTypes(version, &ServiceMonitor{}, &ServiceMonitorList{})
	metav1.AddToGroupVersion(scheme, version)
	config := rest.CopyConfig(c.Config)
	config.APIPath, config.GroupVersion, config.NegotiatedSerializer = "/apis", &version, serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	return &serviceMonitors{client: client, loop: c, known: make(chan struct{})}, err
}

// Run implements controller.Informer.
func (s *serviceMonitors) Run(ctx context.Context) {
	markKnown := sync.OnceFunc(func() { close(s.known) })
	set := func(monitors *dependents[*ServiceMonitor]) {
		s.served.Store(monitors)
		markKnown()
		s.loop.enqueueAll()
	}
	client := func(namespace string) *gentype.Client[*ServiceMonitor] {
		return gentype.NewClient(serviceMonitorResource.Resource, s.client, metav1.ParameterCodec, namespace, func() *ServiceMonitor { return &ServiceMonitor{} })
	}
	controller.WhileServed(ctx, s.client, serviceMonitorResource, func(ctx context.Context) {
		monitors := newDependents(ctx, s.loop, &ServiceMonitor{}, s.client, client, func(live, desired *ServiceMonitor) { live.Spec = desired.Spec })
		var running sync.WaitGroup
		running.Go(func() { monitors.Cache.Run(ctx) })
		if monitors.Cache.WaitForSync(ctx) {
			set(&monitors)
		}
		running.Wait()
	}, func() { set(nil) })
}

// WaitForSync implements controller.Informer.
func (s *serviceMonitors) WaitForSync(ctx context.Context) bool {
	select {
	case <-s.known:
		return true
	case <-ctx.Done():
		return false
	}
}

func (s *serviceMonitors) prune(ctx context.Context, cluster cache.ObjectName, uid types.UID, wanted func(component, string) bool) error {
	if monitors := s.served.Load(); monitors != nil {
		return monitors.prune(ctx, cluster, uid, wanted)
	}
	return nil
}
