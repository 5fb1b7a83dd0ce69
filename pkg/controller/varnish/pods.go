package varnish

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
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

// podsOf picks the pods of the cluster's StatefulSet, in the order of their ordinals.
func podsOf(vc *v1alpha1.VarnishCluster, candidates []*corev1.Pod) []*corev1.Pod {
	pods := slices.DeleteFunc(candidates, func(pod *corev1.Pod) bool {
		ordinal, named := strings.CutPrefix(pod.Name, statefulSet.name(vc)+"-")
		return !named || strings.Trim(ordinal, "0123456789") != "" || pod.Namespace != vc.Namespace || pod.Labels[v1alpha1.LabelUID] != string(vc.UID)
	})
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(len(a.Name)-len(b.Name), strings.Compare(a.Name, b.Name))
	})
	return pods
}

func serving(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && backends.Ready(pod) }

// labelPods gives running pods the cluster's current labels, except where the selector fixes one.
func (c *loop) labelPods(ctx context.Context, o *observed) error {
	for _, listed := range o.pods {
		pod, exists := c.pods.Get(listed.Namespace, listed.Name)
		if !exists || pod.DeletionTimestamp != nil || !metav1.IsControlledBy(pod, o.statefulSet) {
			continue
		}
		labelled := pod.DeepCopy()
		inherit(&labelled.ObjectMeta, o.vc.Labels, o.statefulSet.Spec.Selector.MatchLabels)
		if maps.Equal(pod.Labels, labelled.Labels) {
			continue
		}
		patch, err := metadataPatch(pod, labelled)
		if err != nil {
			return err
		}
		patched, err := c.Kube.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return fmt.Errorf("label pod %s: %w", pod.Name, err)
		}
		c.pods.Wrote(patched)
		klog.FromContext(ctx).V(2).Info("Gave a pod the cluster's labels", "pod", klog.KObj(pod))
	}
	return nil
}

// metadataPatch returns a patch that applies only to the version of the pod that we saw.
func metadataPatch(before, after *corev1.Pod) ([]byte, error) {
	unversioned := corev1.Pod{ObjectMeta: before.ObjectMeta}
	unversioned.ResourceVersion = ""
	from, err := json.Marshal(unversioned)
	if err != nil {
		return nil, err
	}
	to, err := json.Marshal(corev1.Pod{ObjectMeta: after.ObjectMeta})
	if err != nil {
		return nil, err
	}
	return strategicpatch.CreateTwoWayMergePatch(from, to, corev1.Pod{})
}
