package sizing_test

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/vpa/sizing"
)

func size(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}

func amounts(cpu, memory string) sizing.Amounts { return sizing.AmountsOf(size(cpu, memory)) }

func node(name, cpu, memory string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{Allocatable: size(cpu, memory)}}
}

// world is a workload called web, and all around it.
type world struct {
	daemon      bool
	replicas    int32
	annotations map[string]string
	template    corev1.PodTemplateSpec
	nodes       []*corev1.Node
	sizing.Input
}

// newWorld has one node of 8 cores and 32Gi, and the containers c0, c1 and so on.
func newWorld(containers int) *world {
	w := &world{
		replicas: 3, annotations: map[string]string{}, nodes: []*corev1.Node{node("n1", "8", "32Gi")},
		Input: sizing.Input{
			Defaults: sizing.NewDefaults(), Modes: sizing.KnownModes, Taken: func(string) bool { return false },
			NamespaceName: "shop", Namespace: &sizing.Metadata{Annotations: map[string]string{}},
		},
	}
	for i := range containers {
		w.template.Spec.Containers = append(w.template.Spec.Containers, corev1.Container{Name: fmt.Sprint("c", i)})
	}
	return w
}

func (w *world) addSidecar(requests corev1.ResourceList) {
	w.template.Spec.InitContainers = append(w.template.Spec.InitContainers, corev1.Container{
		Name: "sidecar", RestartPolicy: new(corev1.ContainerRestartPolicyAlways), Resources: corev1.ResourceRequirements{Requests: requests},
	})
}

func (w *world) decide() sizing.Plan {
	meta := metav1.ObjectMeta{Name: "web", UID: "web-uid", Annotations: w.annotations}
	workload := sizing.FromDeployment(&appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Replicas: &w.replicas, Template: w.template}})
	switch {
	case w.daemon:
		workload = sizing.FromDaemonSet(&appsv1.DaemonSet{ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{Template: w.template}})
	case w.VarnishCluster != nil:
		meta.Name = "web-varnish"
		meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "caching.ibm.com/v1alpha1", Kind: "VarnishCluster", Name: "web", Controller: new(true)}}
		workload = sizing.FromStatefulSet(&appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{Replicas: &w.replicas, Template: w.template}})
	}
	w.Workload, w.Pool = &workload, sizing.NewPool(workload.PoolKey(), sizing.Rank(w.nodes))
	return sizing.Decide(&w.Input)
}

// serve decides, and makes the planned VPA the live one.
func (w *world) serve() sizing.Plan {
	plan := w.decide()
	w.Served = []*sizing.Autoscaler{new(sizing.FromVPA(plan.VPA()))}
	return plan
}

func reasons(plan sizing.Plan) []string {
	var all []string
	for _, warning := range plan.Warnings {
		all = append(all, warning.Reason)
	}
	return slices.Compact(all)
}
