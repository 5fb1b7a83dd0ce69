package backends

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Trim cuts a pod down to what this package reads.
func Trim(pod *corev1.Pod) {
	var conditions []corev1.PodCondition
	if Ready(pod) {
		conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	*pod = corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
			Labels: pod.Labels, DeletionTimestamp: pod.DeletionTimestamp,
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
		maps.Equal(before.Labels, after.Labels) && slices.Equal(tcpPorts(before), tcpPorts(after))
}
