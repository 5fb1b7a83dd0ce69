// Package topology says what a zone is, and what of a node matters.
package topology

import (
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Zone returns the zone of a node with the given labels, or "" if it has none.
func Zone(labels map[string]string) string {
	if zone := labels[corev1.LabelTopologyZone]; zone != "" {
		return zone
	}
	return labels[corev1.LabelFailureDomainBetaZone]
}

// Zones returns the zones that have a node, sorted.
func Zones(nodes []*corev1.Node) []string {
	zones := sets.New[string]()
	for _, node := range nodes {
		zones.Insert(Zone(node.Labels))
	}
	return sets.List(zones.Delete(""))
}

// Ready reports whether the node's kubelet is alive and well.
func Ready(node *corev1.Node) bool {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}

// Trim cuts a node down to what decides where pods run and how large they may be.
func Trim(node *corev1.Node) {
	var conditions []corev1.NodeCondition
	if Ready(node) {
		conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	}
	maps.DeleteFunc(node.Status.Allocatable, func(name corev1.ResourceName, _ resource.Quantity) bool {
		extended := strings.Contains(string(name), "/")
		return name != corev1.ResourceCPU && name != corev1.ResourceMemory && !extended
	})
	*node = corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, UID: node.UID, ResourceVersion: node.ResourceVersion, Labels: node.Labels},
		Spec:       corev1.NodeSpec{Unschedulable: node.Spec.Unschedulable, Taints: node.Spec.Taints},
		Status:     corev1.NodeStatus{Allocatable: node.Status.Allocatable, Conditions: conditions},
	}
}

// Same reports that an update of a trimmed node, such as a heartbeat, changes nothing.
func Same(before, after *corev1.Node) bool {
	return maps.Equal(before.Labels, after.Labels) &&
		Ready(before) == Ready(after) &&
		equality.Semantic.DeepEqual(before.Spec, after.Spec) &&
		equality.Semantic.DeepEqual(before.Status.Allocatable, after.Status.Allocatable)
}
