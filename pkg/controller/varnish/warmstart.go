package varnish

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

// warmStarts collects what the agents say of the warm starts that are under way.
func warmStarts(pods []*corev1.Pod) (starts []v1alpha1.WarmStartStatus) {
	for _, pod := range pods {
		var start v1alpha1.WarmStartStatus
		if json.Unmarshal([]byte(pod.Annotations[v1alpha1.AnnotationWarmStart]), &start) == nil && pod.DeletionTimestamp == nil &&
			(start.Phase == v1alpha1.WarmStartCopying || start.Phase == v1alpha1.WarmStartAsking) {
			start.Pod = pod.Name
			starts = append(starts, start)
		}
	}
	return starts
}
