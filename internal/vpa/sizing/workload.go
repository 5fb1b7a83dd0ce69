package sizing

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	varnishv1alpha1 "github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/scheduler"
)

// The kinds that a served VPA targets.
const (
	KindDeployment     = "Deployment"
	KindStatefulSet    = "StatefulSet"
	KindDaemonSet      = "DaemonSet"
	KindVarnishCluster = "VarnishCluster"
)

// WorkloadKinds are the kinds that are served.
var WorkloadKinds = []string{KindDeployment, KindStatefulSet, KindDaemonSet}

// Ref names an object in a known namespace. It has no apiVersion, because VPA itself goes by kind alone.
type Ref struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

func (r Ref) String() string { return r.Kind + "/" + r.Name }

// APIVersion returns the group and version of a workload or a VarnishCluster.
func (r Ref) APIVersion() string {
	if r.Kind == KindVarnishCluster {
		return varnishv1alpha1.SchemeGroupVersion.String()
	}
	return appsv1.SchemeGroupVersion.String()
}

// Workload returns the workload that runs r's pods.
func (r Ref) Workload() Ref {
	if r.Kind == KindVarnishCluster {
		return Ref{KindStatefulSet, r.Name + "-varnish"}
	}
	return r
}

// Workload is all that a VPA depends on in a Deployment, StatefulSet or DaemonSet.
type Workload struct {
	Ref
	Metadata
	// Owners are the direct owners, controllers or not.
	Owners []Ref
	// VarnishCluster is the name of the VarnishCluster that this is the StatefulSet of, if any.
	VarnishCluster string
	// Single is true when fewer than two replicas are wanted, and never for a DaemonSet.
	Single bool
	// Misplaced are the keys of our annotations on the pod template, where they do nothing.
	Misplaced []string
	Pod       Pod
}

// Metadata is what matters in the metadata of a workload, a VarnishCluster or a namespace.
type Metadata struct {
	UID      types.UID
	Deleting bool
	// Annotations holds only ours.
	Annotations map[string]string
}

// Pod is what decides where a template's pods run and how much they ask for.
type Pod struct {
	Constraints  scheduler.Constraints
	RuntimeClass string
	Containers   []Container
	Init         []Container
	Overhead     Amounts
	// Ceiling is what the pod's own resources let its containers request in all.
	Ceiling Amounts
}

// Container is one container's size in the template.
type Container struct {
	Name             string
	Requests, Limits Amounts
	// Sidecar marks an init container that keeps running.
	Sidecar bool
}

// MetadataOf extracts an object's Metadata.
func MetadataOf[T metav1.Object](object T) Metadata {
	return Metadata{UID: object.GetUID(), Deleting: object.GetDeletionTimestamp() != nil, Annotations: ourAnnotations(object.GetAnnotations())}
}

// FromDeployment extracts a Deployment's Workload.
func FromDeployment(d *appsv1.Deployment) Workload {
	w := workloadOf(KindDeployment, d, &d.Spec.Template)
	w.Single = ptr.Deref(d.Spec.Replicas, 1) < 2
	return w
}

// FromStatefulSet extracts a StatefulSet's Workload.
func FromStatefulSet(s *appsv1.StatefulSet) Workload {
	w := workloadOf(KindStatefulSet, s, &s.Spec.Template)
	w.Single = ptr.Deref(s.Spec.Replicas, 1) < 2
	if owner := metav1.GetControllerOfNoCopy(s); owner != nil && owner.Kind == KindVarnishCluster {
		if ref := (Ref{owner.Kind, owner.Name}); owner.APIVersion == ref.APIVersion() && ref.Workload() == w.Ref {
			w.VarnishCluster = owner.Name
		}
	}
	return w
}

// FromDaemonSet extracts a DaemonSet's Workload.
func FromDaemonSet(d *appsv1.DaemonSet) Workload {
	w := workloadOf(KindDaemonSet, d, &d.Spec.Template)
	w.Pod.Constraints = w.Pod.Constraints.ForDaemonSet(d.Spec.Template.Spec.HostNetwork)
	return w
}

func workloadOf(kind string, object metav1.Object, template *corev1.PodTemplateSpec) Workload {
	spec := &template.Spec
	w := Workload{
		Ref:       Ref{kind, object.GetName()},
		Metadata:  MetadataOf(object),
		Misplaced: slices.Sorted(maps.Keys(ourAnnotations(template.Annotations))),
		Pod: Pod{
			Constraints:  scheduler.ConstraintsOf(spec),
			RuntimeClass: ptr.Deref(spec.RuntimeClassName, ""),
			Containers:   containersOf(spec.Containers),
			Init:         containersOf(spec.InitContainers),
			Overhead:     AmountsOf(spec.Overhead),
		},
	}
	if spec.Resources != nil {
		w.Pod.Ceiling = requestsOf(spec.Resources)
	}
	for _, owner := range object.GetOwnerReferences() {
		w.Owners = append(w.Owners, Ref{owner.Kind, owner.Name})
	}
	return w
}

func containersOf(containers []corev1.Container) []Container {
	sizes := make([]Container, len(containers))
	for i := range containers {
		c := &containers[i]
		sizes[i] = Container{
			Name:     c.Name,
			Requests: requestsOf(&c.Resources),
			Limits:   AmountsOf(c.Resources.Limits),
			Sidecar:  ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways,
		}
	}
	return sizes
}

// requestsOf applies a default that pods get and templates do not: a missing request equals the limit.
func requestsOf(resources *corev1.ResourceRequirements) Amounts {
	requests := AmountsOf(resources.Requests)
	for _, r := range Resources {
		if _, set := resources.Requests[r.Name()]; !set {
			requests[r] = r.Amount(resources.Limits[r.Name()])
		}
	}
	return requests
}

// Target returns what the workload's VPA must target. VPA obeys only the topmost scalable controller.
func (w *Workload) Target() Ref {
	if w.VarnishCluster != "" {
		return Ref{KindVarnishCluster, w.VarnishCluster}
	}
	return w.Ref
}

// Aliases returns the targets through which another autoscaler can mean this workload.
func (w *Workload) Aliases() []Ref { return append([]Ref{w.Ref}, w.Owners...) }

// RuntimeClass is what a RuntimeClass adds to each of its pods.
type RuntimeClass struct {
	Overhead   Amounts
	Scheduling *nodev1.Scheduling
}

// FromRuntimeClass extracts a RuntimeClass.
func FromRuntimeClass(class *nodev1.RuntimeClass) RuntimeClass {
	return RuntimeClass{Overhead: AmountsOf(ptr.Deref(class.Overhead, nodev1.Overhead{}).PodFixed), Scheduling: class.Scheduling}
}

// WithRuntimeClass returns the workload with its pod as admission leaves it.
func (w Workload) WithRuntimeClass(class RuntimeClass) Workload {
	w.Pod.Overhead = class.Overhead
	w.Pod.Constraints = w.Pod.Constraints.WithRuntimeClass(class.Scheduling)
	return w
}

// HPA is what a HorizontalPodAutoscaler scales on.
type HPA struct {
	Name   string
	Target Ref
	// Resources is keyed by container, with AllContainers for metrics of the whole pod.
	Resources map[string]ResourceSet
}

// FromHPA extracts an HPA.
func FromHPA(hpa *autoscalingv2.HorizontalPodAutoscaler) HPA {
	h := HPA{Name: hpa.Name, Target: Ref{hpa.Spec.ScaleTargetRef.Kind, hpa.Spec.ScaleTargetRef.Name}, Resources: map[string]ResourceSet{}}
	add := func(container string, name corev1.ResourceName) {
		if set := h.Resources[container]; set.add(name) {
			h.Resources[container] = set
		}
	}
	for _, metric := range hpa.Spec.Metrics {
		switch {
		case metric.Resource != nil:
			add(AllContainers, metric.Resource.Name)
		case metric.ContainerResource != nil:
			add(metric.ContainerResource.Container, metric.ContainerResource.Name)
		}
	}
	return h
}

func (h HPA) scalesOn(container string, r Resource) bool {
	return h.Resources[AllContainers][r] || h.Resources[container][r]
}
