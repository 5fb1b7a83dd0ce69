package varnish

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// trimPod keeps a Varnish pod's metadata, its readiness, and what tells our pods from IBM's.
func trimPod(pod *corev1.Pod) {
	trimmed := corev1.Pod{ObjectMeta: pod.ObjectMeta}
	trimmed.ManagedFields = nil
	for _, container := range pod.Spec.InitContainers {
		trimmed.Spec.InitContainers = append(trimmed.Spec.InitContainers, corev1.Container{Name: container.Name})
	}
	if backends.Ready(pod) {
		trimmed.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	*pod = trimmed
}

// podsOf picks the pods that have the name of one of the cluster's, in the order of their ordinals.
// Orphans have an earlier UID in their labels, and would keep the StatefulSet from using their names.
func podsOf(vc *v1alpha1.VarnishCluster, podLabels map[string]string, candidates []*corev1.Pod) (pods, orphans []*corev1.Pod) {
	for _, pod := range candidates {
		switch ordinal, named := strings.CutPrefix(pod.Name, statefulSet.name(vc)+"-"); {
		case !named || strings.Trim(ordinal, "0123456789") != "" || pod.Namespace != vc.Namespace:
		case pod.Labels[v1alpha1.LabelUID] == podLabels[v1alpha1.LabelUID]:
			pods = append(pods, pod)
		case metav1.GetControllerOfNoCopy(pod) == nil:
			orphans = append(orphans, pod)
		}
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(len(a.Name)-len(b.Name), strings.Compare(a.Name, b.Name))
	})
	return pods, orphans
}

func serving(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && backends.Ready(pod) }

// labelPods gives pods the inherited labels and those of the selector, by which the StatefulSet adopts an orphan.
func (c *varnishController) labelPods(ctx context.Context, owner *clusterOwner, set *appsv1.StatefulSet, pods []*corev1.Pod, inherited map[string]string) error {
	var errs controller.Errors
	for _, listed := range pods {
		pod, exists := c.pods.Cache.Get(listed.Namespace, listed.Name)
		if !exists || pod.DeletionTimestamp != nil {
			continue
		}
		if ref := metav1.GetControllerOfNoCopy(pod); ref == nil || ref.UID == set.UID {
			errs.Record(c.pods.PatchMetadata(ctx, owner, pod, "the cluster's labels changed", func(meta *metav1.ObjectMeta) {
				if inherit(meta, inherited, set.Spec.Selector.MatchLabels); maps.Equal(meta.Labels, pod.Labels) {
					meta.Annotations = pod.Annotations // the list of keys alone is not worth a write
				}
			}))
		}
	}
	return errs.Err()
}
