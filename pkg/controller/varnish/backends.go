package varnish

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// firstListWait bounds how long a sync waits for a new watch, to spare the Service a second write.
const firstListWait = 2 * time.Second

var errNotListed = errors.New("the backends have not been listed yet")

// backendWatches finds the port of the no-cache Service for clusters that leave backend.port
// out. Only their backends are watched: a cache of all pods would be most of our memory.
type backendWatches struct {
	start func(cluster cache.ObjectName, selector string) *backendWatch

	mu      sync.Mutex
	watches map[cache.ObjectName]*backendWatch
}

type backendWatch struct {
	selector string
	pods     *controller.Cache[*corev1.Pod]
	stop     context.CancelFunc
}

func newBackendWatches(ctx context.Context, kube kubernetes.Interface, queue controller.Queue) *backendWatches {
	return &backendWatches{
		watches: map[cache.ObjectName]*backendWatch{},
		start: func(cluster cache.ObjectName, selector string) *backendWatch {
			ctx, stop := context.WithCancel(ctx)
			factory := informers.NewSharedInformerFactoryWithOptions(kube, 0, informers.WithNamespace(cluster.Namespace),
				informers.WithTweakListOptions(controller.ListOptions(metav1.ListOptions{LabelSelector: selector})))
			informer := factory.Core().V1().Pods()
			pods := controller.NewCache(informer.Informer(), informer.Lister().Pods, controller.CacheOptions[*corev1.Pod]{Trim: backends.Trim, Same: backends.Same})
			pods.OnEach(ctx, func(*corev1.Pod) { queue.Add(cluster) })
			factory.StartWithContext(ctx)
			return &backendWatch{selector: selector, pods: pods, stop: stop}
		},
	}
}

// port returns the backends' port, or says why it is not known.
func (b *backendWatches) port(ctx context.Context, vc *v1alpha1.VarnishCluster) (intstr.IntOrString, error) {
	key := cache.MetaObjectToName(vc)
	if vc.Spec.Backend.Port != nil {
		b.forget(key)
		return *vc.Spec.Backend.Port, nil
	}
	pods := b.watch(key, labels.Set(vc.Spec.Backend.Selector).String())
	ctx, cancel := context.WithTimeout(ctx, firstListWait)
	defer cancel()
	if !pods.WaitForSync(ctx) {
		return intstr.IntOrString{}, errNotListed
	}
	return backends.Port(vc, pods.List(vc.Namespace))
}

func (b *backendWatches) watch(cluster cache.ObjectName, selector string) *controller.Cache[*corev1.Pod] {
	b.mu.Lock()
	defer b.mu.Unlock()
	watch := b.watches[cluster]
	if watch != nil && watch.selector == selector {
		return watch.pods
	}
	if watch != nil {
		watch.stop()
	}
	b.watches[cluster] = b.start(cluster, selector)
	return b.watches[cluster].pods
}

func (b *backendWatches) forget(cluster cache.ObjectName) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if watch := b.watches[cluster]; watch != nil {
		watch.stop()
		delete(b.watches, cluster)
	}
}
