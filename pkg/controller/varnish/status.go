package varnish

import (
	"context"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/weights"
)

func (c *loop) writeStatus(ctx context.Context, o *observed) error {
	if len(o.failures) > 0 && len(seriousFailures(o.failures)) == 0 {
		return nil // the retry will have seen more
	}
	updated := o.vc.DeepCopy()
	updated.Status = statusOf(o)
	if equality.Semantic.DeepEqual(updated.Status, o.vc.Status) {
		return nil
	}
	written, err := c.Zonewise.VarnishV1alpha1().VarnishClusters(o.vc.Namespace).UpdateStatus(ctx, updated, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("write status: %w", err)
	}
	c.clusters.Wrote(written)

	for _, now := range updated.Status.Conditions {
		before := meta.FindStatusCondition(o.vc.Status.Conditions, now.Type)
		if before != nil && before.Reason == now.Reason {
			continue
		}
		klog.FromContext(ctx).V(2).Info("Condition changed", "type", now.Type, "status", now.Status, "reason", now.Reason, "message", now.Message)
		// The agents report their own troubles.
		if now.Status == metav1.ConditionFalse && (now.Type == v1alpha1.ConditionReconciled || now.Type == v1alpha1.ConditionMonitored) {
			c.Recorder.Event(o.vc, corev1.EventTypeWarning, now.Reason, now.Message)
		}
	}
	return nil
}

// statusOf sums up a sync.
func statusOf(o *observed) v1alpha1.VarnishClusterStatus {
	vc := o.vc
	status := v1alpha1.VarnishClusterStatus{
		ObservedGeneration:  vc.Generation,
		ZoneBalancing:       weights.Mode(vc.Spec.Backend.ZoneBalancing),
		VarnishArgs:         formatArgs(varnishArgs(vc.Spec.Varnish)),
		VarnishPodsSelector: labels.Set(vc.PodLabels()).String(),
		Conditions:          vc.Status.DeepCopy().Conditions,
	}
	if o.statefulSet != nil {
		status.Replicas = o.statefulSet.Status.Replicas
	}
	if o.configMap != nil {
		status.VCL.ConfigMapVersion, status.VCL.Version = o.configMap.ResourceVersion, o.configMap.Annotations[v1alpha1.AnnotationVCLVersion]
	}

	outdated := 0
	for _, pod := range o.pods {
		if pod.DeletionTimestamp != nil {
			continue
		}
		if serving(pod) {
			status.ReadyReplicas++
			count, _ := strconv.ParseInt(pod.Annotations[v1alpha1.AnnotationBackends], 10, 32) // absent under IBM's sidecar
			status.Backends = max(status.Backends, int32(count))
		}
		switch version := pod.Annotations[v1alpha1.AnnotationConfigMapVersion]; {
		case version == "":
		case version == status.VCL.ConfigMapVersion && pod.Annotations[v1alpha1.AnnotationVCLError] == "":
			status.VCL.CurrentReplicas++
		default:
			outdated++
		}
	}
	status.VCL.Availability = fmt.Sprintf("%d latest / %d outdated", status.VCL.CurrentReplicas, outdated)

	conditions := conditionsOf(o, &status)
	for _, condition := range conditions {
		condition.ObservedGeneration = vc.Generation
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	if meta.FindStatusCondition(conditions, v1alpha1.ConditionMonitored) == nil {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionMonitored)
	}
	return status
}
