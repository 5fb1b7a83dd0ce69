package varnish

import (
	"context"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/pkg/weights"
)

func (c *varnishController) writeStatus(ctx context.Context, owner *clusterOwner, status v1alpha1.VarnishClusterStatus) error {
	before, updated := owner.Object.Status, *owner.Object
	if updated.Status = status; equality.Semantic.DeepEqual(before, status) {
		return nil
	}
	if err := owner.UpdateStatus(ctx, &updated); err != nil {
		return err
	}
	controller.ReportConditions(ctx, c.Recorder, owner.Object, before.Conditions, status.Conditions, func(condition metav1.Condition) string {
		switch condition.Type {
		case v1alpha1.ConditionReconciled, v1alpha1.ConditionMonitored, v1alpha1.ConditionPodsIsolated: // the agents report their own troubles
			if condition.Status == metav1.ConditionFalse {
				return corev1.EventTypeWarning
			}
		}
		return ""
	})
	return nil
}

// unreconciledStatus is for a sync that could not read what it needs. The rest stays as last seen.
func unreconciledStatus(vc *v1alpha1.VarnishCluster, err error) v1alpha1.VarnishClusterStatus {
	status, failure := *vc.Status.DeepCopy(), controller.Explain(err, reasonNameClash)
	status.ObservedGeneration = vc.Generation
	controller.SetConditions(&status.Conditions, vc.Generation,
		failure.Condition(v1alpha1.ConditionReady, metav1.ConditionFalse), failure.Condition(v1alpha1.ConditionReconciled, metav1.ConditionFalse))
	return status
}

// statusOf sums up a sync.
func statusOf(s *snapshot, p *plan, r *result) v1alpha1.VarnishClusterStatus {
	vc := s.vc
	status := v1alpha1.VarnishClusterStatus{
		ObservedGeneration:  vc.Generation,
		ZoneBalancing:       weights.Mode(vc.Spec.Backend.ZoneBalancing),
		VarnishArgs:         formatArgs(p.statefulSet.Spec.Template.Spec.Containers[0].Args),
		VarnishPodsSelector: labels.Set(s.podLabels).String(),
		WarmStarts:          warmStarts(s.pods),
		Conditions:          vc.Status.DeepCopy().Conditions,
	}
	if status.Replicas = int32(len(s.pods)); s.statefulSet != nil {
		status.Replicas = s.statefulSet.Status.Replicas
	}
	status.VCL.ConfigMapVersion, status.VCL.Version = vc.Status.VCL.ConfigMapVersion, vc.Status.VCL.Version
	if r.configMap != nil {
		status.VCL.ConfigMapVersion, status.VCL.Version = r.configMap.ResourceVersion, r.configMap.Annotations[v1alpha1.AnnotationVCLVersion]
	}

	outdated := 0
	for _, pod := range s.pods {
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

	set := func(conditions ...metav1.Condition) {
		controller.SetConditions(&status.Conditions, vc.Generation, conditions...)
	}
	reconciled, vcl, found := conditionOf(v1alpha1.ConditionReconciled, r.errs.Err()), vclCurrent(s, p, &status), backendsFound(s, &status)
	set(ready(s, &status, reconciled, vcl, found), reconciled, vcl, found, podsUpdated(s, p, r))
	if err := r.monitoringErrs.Err(); p.dashboard == nil && p.monitor == nil {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionMonitored)
	} else if !controller.IsStale(err) {
		set(conditionOf(v1alpha1.ConditionMonitored, err))
	}
	if err := selectedByServices(s, p); err == nil {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionPodsIsolated)
	} else {
		set(conditionOf(v1alpha1.ConditionPodsIsolated, err))
	}
	return status
}
