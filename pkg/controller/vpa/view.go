package vpa

import (
	"errors"
	"slices"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/internal/vpa/sizing"
	"github.com/zonewise/zonewise/pkg/controller"
)

// byRef indexes workloads by their owners, and autoscalers by what they are about.
const byRef = "ref"

func refIndex(namespace string, ref sizing.Ref) string { return namespace + "/" + ref.String() }

// observed is a VPA as the cache holds it.
type observed struct {
	sizing.Autoscaler
	// Uncapped is what the recommender would ask for. Only the metrics read it.
	Uncapped []recommendation
}

type recommendation struct {
	container string
	amounts   sizing.Amounts
}

type cachedVPA = controller.Projected[observed]

func observe(vpa *vpav1.VerticalPodAutoscaler) observed {
	o := observed{Autoscaler: sizing.FromVPA(vpa)}
	if vpa.Status.Recommendation != nil {
		for _, r := range vpa.Status.Recommendation.ContainerRecommendations {
			o.Uncapped = append(o.Uncapped, recommendation{r.ContainerName, sizing.AmountsOf(r.UncappedTarget)})
		}
	}
	return o
}

// view caches all that decisions depend on, apart from nodes.
type view struct {
	workloads      map[string]controller.Projection[sizing.Workload]
	vpas           controller.Projection[observed]
	hpas           controller.Projection[sizing.HPA]
	namespaces     controller.Projection[sizing.Metadata]
	limitRanges    controller.Projection[sizing.Limits]
	runtimeClasses controller.Projection[sizing.RuntimeClass]
	modes          controller.Projection[[]vpav1.UpdateMode]

	// varnishClusters is nil while their CRD is not installed.
	varnishClusters atomic.Pointer[controller.Projection[sizing.Metadata]]
	varnishSource   controller.Source[*metav1.PartialObjectMetadata]
}

// newView makes the caches and starts none. A namespace or a workload's name narrows them.
func newView(config *rest.Config, kube kubernetes.Interface, namespace, workload string) (*view, error) {
	vpas, vpaErr := newReader(config, vpaResource.GroupVersion().WithKind("VerticalPodAutoscaler"), &lenientVPA{}, &lenientVPAList{})
	crds, crdErr := newReader(config, apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"),
		&apiextensionsv1.CustomResourceDefinition{}, &apiextensionsv1.CustomResourceDefinitionList{})
	varnish, varnishErr := newReader(config, varnishResource.GroupVersion().WithKind(sizing.KindVarnishCluster),
		&metav1.PartialObjectMetadata{}, &metav1.PartialObjectMetadataList{})
	if err := errors.Join(vpaErr, crdErr, varnishErr); err != nil {
		return nil, err
	}

	apps, core := kube.AppsV1().RESTClient(), kube.CoreV1().RESTClient()
	v := &view{
		workloads: map[string]controller.Projection[sizing.Workload]{
			sizing.KindDeployment:  project(&appsv1.Deployment{}, apps, "deployments", namespace, workload, sizing.FromDeployment),
			sizing.KindStatefulSet: project(&appsv1.StatefulSet{}, apps, "statefulsets", namespace, workload, sizing.FromStatefulSet),
			sizing.KindDaemonSet:   project(&appsv1.DaemonSet{}, apps, "daemonsets", namespace, workload, sizing.FromDaemonSet),
		},
		vpas:           project(&lenientVPA{}, vpas, vpaResource.Resource, namespace, "", func(v *lenientVPA) observed { return observe(&v.VerticalPodAutoscaler) }),
		hpas:           project(&autoscalingv2.HorizontalPodAutoscaler{}, kube.AutoscalingV2().RESTClient(), "horizontalpodautoscalers", namespace, "", sizing.FromHPA),
		namespaces:     project(&corev1.Namespace{}, core, "namespaces", "", namespace, sizing.MetadataOf),
		limitRanges:    project(&corev1.LimitRange{}, core, "limitranges", namespace, "", sizing.FromLimitRange),
		runtimeClasses: project(&nodev1.RuntimeClass{}, kube.NodeV1().RESTClient(), "runtimeclasses", "", "", sizing.FromRuntimeClass),
		modes:          project(&apiextensionsv1.CustomResourceDefinition{}, crds, "customresourcedefinitions", "", vpaResource.GroupResource().String(), acceptedModes),
		varnishSource:  controller.Source[*metav1.PartialObjectMetadata]{Client: varnish, Resource: varnishResource.Resource, Namespace: namespace},
	}
	for _, workloads := range v.workloads {
		workloads.AddIndex(byRef, func(w *controller.Projected[sizing.Workload]) (owners []string) {
			for _, owner := range w.Value.Owners {
				owners = append(owners, refIndex(w.Namespace, owner))
			}
			return owners
		})
	}
	v.vpas.AddIndex(byRef, func(vpa *cachedVPA) []string { return []string{refIndex(vpa.Namespace, vpa.Value.Subject())} })
	v.hpas.AddIndex(byRef, func(hpa *controller.Projected[sizing.HPA]) []string {
		return []string{refIndex(hpa.Namespace, hpa.Value.Target)}
	})
	return v, nil
}

func project[T controller.Object, V any](example T, client cache.Getter, resource, namespace, name string, extract func(T) V) controller.Projection[V] {
	source := controller.Source[T]{Client: client, Resource: resource, Namespace: namespace}
	if name != "" {
		source.FieldSelector = "metadata.name=" + name
	}
	return controller.NewProjection(example, source, extract)
}

func (v *view) newVarnishClusters() *controller.Projection[sizing.Metadata] {
	return new(controller.NewProjection(&metav1.PartialObjectMetadata{}, v.varnishSource, sizing.MetadataOf))
}

// snapshot is the input of one decision, which lacks its defaults and its pool.
type snapshot struct {
	sizing.Input
	// versions holds the identity of each served VPA, as a precondition for writing it.
	versions map[*sizing.Autoscaler]*metav1.ObjectMeta
}

func (v *view) snapshot(namespace string, ref sizing.Ref) *snapshot {
	s := &snapshot{versions: map[*sizing.Autoscaler]*metav1.ObjectMeta{}}
	s.NamespaceName, s.Namespace = namespace, v.namespaces.Value("", namespace)
	s.Taken = func(name string) bool { return v.vpas.Value(namespace, name) != nil }
	v.findServed(s, ref)
	workloads, known := v.workloads[ref.Kind]
	if !known {
		return s // a marked VPA can name anything as its target
	}
	if s.Workload = workloads.Value(namespace, ref.Name); s.Workload == nil {
		return s
	}

	if class := v.runtimeClasses.Value("", s.Workload.Pod.RuntimeClass); class != nil {
		s.Workload = new(s.Workload.WithRuntimeClass(*class))
	}
	if clusters := v.varnishClusters.Load(); clusters != nil && s.Workload.VarnishCluster != "" {
		s.VarnishCluster = clusters.Value(namespace, s.Workload.VarnishCluster)
	}
	s.Modes = sizing.KnownModes
	if modes := v.modes.Value("", vpaResource.GroupResource().String()); modes != nil && len(*modes) > 0 {
		s.Modes = *modes
	}
	for _, limitRange := range v.limitRanges.InNamespace(namespace) {
		s.Limits = s.Limits.And(limitRange.Value)
	}
	for _, alias := range s.Workload.Aliases() {
		for _, hpa := range v.hpas.ByIndex(byRef, refIndex(namespace, alias)) {
			s.HPAs = append(s.HPAs, hpa.Value)
		}
		for _, vpa := range v.vpas.ByIndex(byRef, refIndex(namespace, alias)) {
			if vpa.Value.Serves == nil {
				s.Custom = append(s.Custom, &vpa.Value.Autoscaler)
			}
		}
	}
	return s
}

// findServed reads each VPA by name, since an index does not show what we have just written.
func (v *view) findServed(s *snapshot, ref sizing.Ref) {
	var names []string
	for attempt := 0; attempt == 0 || s.Taken(names[attempt-1]); attempt++ {
		names = append(names, sizing.ServedName(ref, attempt))
	}
	for _, vpa := range v.vpas.ByIndex(byRef, refIndex(s.NamespaceName, ref)) {
		if !slices.Contains(names, vpa.Name) {
			names = append(names, vpa.Name)
		}
	}
	for _, name := range names {
		if vpa, ok := v.vpas.Get(s.NamespaceName, name); ok && vpa.Value.Serves != nil && *vpa.Value.Serves == ref {
			s.Served = append(s.Served, &vpa.Value.Autoscaler)
			s.versions[&vpa.Value.Autoscaler] = &vpa.ObjectMeta
		}
	}
}
