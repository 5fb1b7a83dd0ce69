// Package snapshot gathers what a VPA decision depends on, for the loop and the plugin alike.
package snapshot

import (
	"context"
	"reflect"
	"sync/atomic"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/dynamic/dynamiclister"
	"k8s.io/client-go/informers"

	"github.com/zonewise/zonewise/internal/clients"
	"github.com/zonewise/zonewise/internal/vpa/sizing"
	varnishv1alpha1 "github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/pkg/generated/informers/externalversions"
)

// VPAResource is the VerticalPodAutoscaler's.
var VPAResource = vpav1.SchemeGroupVersion.WithResource("verticalpodautoscalers")

// byRef indexes workloads by their owners, and autoscalers by what they are about.
const byRef = "ref"

// Key names a workload, or anything else that an autoscaler can target.
type Key struct {
	Namespace string
	sizing.Ref
}

func (k Key) String() string { return k.Namespace + "/" + k.Ref.String() }

// Workload is what the caches hold of a Deployment, StatefulSet or DaemonSet.
type Workload = controller.Projected[sizing.Workload]

// VPA is what the cache holds of a VerticalPodAutoscaler.
type VPA = controller.Projected[ObservedVPA]

// ObservedVPA is a VPA, served or custom.
type ObservedVPA struct {
	sizing.Autoscaler
	// Uncapped is what the recommender would ask for. Only the metrics read it.
	Uncapped []Recommendation
	// Invalid names a field that could not be decoded.
	Invalid error
}

// Recommendation is for one container.
type Recommendation struct {
	Container string
	Amounts   sizing.Amounts
}

// ObserveVPA extracts an ObservedVPA.
func ObserveVPA(vpa *vpav1.VerticalPodAutoscaler) ObservedVPA {
	o := ObservedVPA{Autoscaler: sizing.FromVPA(vpa), Invalid: controller.InvalidField(vpa)}
	if vpa.Status.Recommendation != nil {
		for _, r := range vpa.Status.Recommendation.ContainerRecommendations {
			o.Uncapped = append(o.Uncapped, Recommendation{r.ContainerName, sizing.AmountsOf(r.UncappedTarget)})
		}
	}
	return o
}

// View caches all that decisions depend on, apart from nodes.
type View struct {
	// Workloads is by kind.
	Workloads      map[string]*controller.Cache[*Workload]
	VPAs           *controller.Cache[*VPA]
	HPAs           *controller.Cache[*autoscalingv2.HorizontalPodAutoscaler]
	Namespaces     *controller.Cache[*corev1.Namespace]
	LimitRanges    *controller.Cache[*corev1.LimitRange]
	RuntimeClasses *controller.Cache[*nodev1.RuntimeClass]
	// CRDs holds the VPA's, which says which update modes it accepts.
	CRDs *controller.Cache[*unstructured.Unstructured]
	// VarnishClusters is nil while their CRD is not installed.
	VarnishClusters atomic.Pointer[controller.Cache[*varnishv1alpha1.VarnishCluster]]

	kube    informers.SharedInformerFactory
	dynamic dynamicinformer.DynamicSharedInformerFactory
}

// NewView makes the caches and starts none.
func NewView(api *clients.Set) *View {
	kube := informers.NewSharedInformerFactoryWithOptions(api.Kube, 0, informers.WithTweakListOptions(controller.ListOptions(metav1.ListOptions{})))
	dynamic := dynamicinformer.NewFilteredDynamicSharedInformerFactory(api.Dynamic, 0, metav1.NamespaceAll, controller.ListOptions(vpaCRD))
	hpas, namespaces, limitRanges := kube.Autoscaling().V2().HorizontalPodAutoscalers(), kube.Core().V1().Namespaces(), kube.Core().V1().LimitRanges()
	classes, crds, apps := kube.Node().V1().RuntimeClasses(), dynamic.ForResource(crdResource).Informer(), api.Kube.AppsV1()
	crdOptions := reading(acceptedModes, nil)
	crdOptions.Kind = "CustomResourceDefinition"
	v := &View{
		kube: kube, dynamic: dynamic,
		Workloads: map[string]*controller.Cache[*Workload]{
			sizing.KindDeployment:  controller.NewProjection(apps.Deployments(metav1.NamespaceAll), sizing.FromDeployment),
			sizing.KindStatefulSet: controller.NewProjection(apps.StatefulSets(metav1.NamespaceAll), sizing.FromStatefulSet),
			sizing.KindDaemonSet:   controller.NewProjection(apps.DaemonSets(metav1.NamespaceAll), sizing.FromDaemonSet),
		},
		VPAs:           controller.NewProjection(api.VPA.VerticalPodAutoscalers(metav1.NamespaceAll), ObserveVPA),
		HPAs:           controller.NewCache(hpas.Informer(), hpas.Lister().HorizontalPodAutoscalers, reading(sizing.FromHPA, trimHPA)),
		Namespaces:     controller.NewCache(namespaces.Informer(), controller.ClusterScoped(namespaces.Lister()), reading(sizing.MetadataOf[*corev1.Namespace], nil)),
		LimitRanges:    controller.NewCache(limitRanges.Informer(), limitRanges.Lister().LimitRanges, reading(sizing.FromLimitRange, nil)),
		RuntimeClasses: controller.NewCache(classes.Informer(), controller.ClusterScoped(classes.Lister()), reading(sizing.FromRuntimeClass, nil)),
		CRDs:           controller.NewCache(crds, controller.ClusterScoped(dynamiclister.New(crds.GetIndexer(), crdResource)), crdOptions),
	}
	for _, workloads := range v.Workloads {
		workloads.AddIndex(byRef, func(w *Workload) (owners []string) {
			for _, owner := range w.Value.Owners {
				owners = append(owners, Key{w.Namespace, owner}.String())
			}
			return owners
		})
	}
	v.VPAs.AddIndex(byRef, func(vpa *VPA) []string { return []string{Key{vpa.Namespace, vpa.Value.Subject()}.String()} })
	v.HPAs.AddIndex(byRef, func(hpa *autoscalingv2.HorizontalPodAutoscaler) []string {
		return []string{Key{hpa.Namespace, sizing.FromHPA(hpa).Target}.String()}
	})
	return v
}

// Start starts every cache but that of VarnishClusters, and returns them.
func (v *View) Start(ctx context.Context) []controller.Informer {
	v.kube.StartWithContext(ctx)
	v.dynamic.Start(ctx.Done())
	v.VPAs.StartWithContext(ctx)
	caches := []controller.Informer{v.VPAs, v.HPAs, v.Namespaces, v.LimitRanges, v.RuntimeClasses, v.CRDs}
	for _, workloads := range v.Workloads {
		workloads.StartWithContext(ctx)
		caches = append(caches, workloads)
	}
	return caches
}

// WatchVarnishClusters sets VarnishClusters to a cache of the factory's, and returns it.
func (v *View) WatchVarnishClusters(factory externalversions.SharedInformerFactory) *controller.Cache[*varnishv1alpha1.VarnishCluster] {
	informer := factory.Varnish().V1alpha1().VarnishClusters()
	clusters := controller.NewCache(informer.Informer(), informer.Lister().VarnishClusters,
		reading(sizing.MetadataOf[*varnishv1alpha1.VarnishCluster], func(vc *varnishv1alpha1.VarnishCluster) {
			*vc = varnishv1alpha1.VarnishCluster{ObjectMeta: vc.ObjectMeta}
			vc.ManagedFields = nil
		}))
	v.VarnishClusters.Store(clusters)
	return clusters
}

// Dependents returns the workloads that have the given owner.
func (v *View) Dependents(owner Key) (dependents []*Workload) {
	for _, workloads := range v.Workloads {
		dependents = append(dependents, workloads.ByIndex(byRef, owner.String())...)
	}
	return dependents
}

// reading returns the options of a cache whose handlers hear only of changes to what extract reads.
func reading[T controller.Object, V any](extract func(T) V, trim func(T)) controller.CacheOptions[T] {
	return controller.CacheOptions[T]{Trim: trim, Same: func(before, after T) bool { return reflect.DeepEqual(extract(before), extract(after)) }}
}

func trimHPA(hpa *autoscalingv2.HorizontalPodAutoscaler) {
	hpa.Labels, hpa.Annotations, hpa.ManagedFields, hpa.Status = nil, nil, nil, autoscalingv2.HorizontalPodAutoscalerStatus{}
}
