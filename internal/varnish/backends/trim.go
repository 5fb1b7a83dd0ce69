package backends

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

// Trim cuts a pod down to what this package reads.
func Trim(pod *corev1.Pod) {
	var conditions []corev1.PodCondition
	if Ready(pod) {
		conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	var annotations map[string]string
	if rate, ok := pod.Annotations[v1alpha1.AnnotationFetchRate]; ok {
		annotations = map[string]string{v1alpha1.AnnotationFetchRate: rate}
	}
	*pod = corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
			Labels: pod.Labels, Annotations: annotations, DeletionTimestamp: pod.DeletionTimestamp,
		},
		Spec:   corev1.PodSpec{NodeName: pod.Spec.NodeName, Containers: []corev1.Container{{Ports: tcpPorts(pod)}}},
		Status: corev1.PodStatus{Phase: pod.Status.Phase, PodIP: pod.Status.PodIP, Conditions: conditions},
	}
}

// Same reports that an update of a pod changes nothing that this package reads.
func Same(before, after *corev1.Pod) bool {
	return Ready(before) == Ready(after) && finished(before) == finished(after) &&
		(before.DeletionTimestamp == nil) == (after.DeletionTimestamp == nil) &&
		before.Status.PodIP == after.Status.PodIP && before.Spec.NodeName == after.Spec.NodeName &&
		before.Annotations[v1alpha1.AnnotationFetchRate] == after.Annotations[v1alpha1.AnnotationFetchRate] &&
		maps.Equal(before.Labels, after.Labels) && slices.Equal(tcpPorts(before), tcpPorts(after))
}
