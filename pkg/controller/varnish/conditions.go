package varnish

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// The reasons of false conditions. docs/troubleshooting.md has an entry for each.
const (
	reasonNameClash         = "NameClash"
	reasonClaimsChanged     = "ClaimTemplatesChanged"
	reasonVCLError          = "VCLError"
	reasonConfigMapMissing  = "ConfigMapMissing"
	reasonBackupOutdated    = "VCLBackupOutdated"
	reasonVCLLoading        = "VCLLoading"
	reasonPortUnknown       = "BackendPortUnknown"
	reasonNoBackends        = "NoBackends"
	reasonAwaitingDeletion  = "AwaitingPodDeletion"
	reasonRollingOut        = "RollingOut"
	reasonPodsNotReady      = "PodsNotReady"
	reasonCRDMissing        = "ServiceMonitorCRDMissing"
	reasonSelectedByService = "SelectedByService"
)

// conditionOf is true unless there was a failure.
func conditionOf(conditionType string, err error) metav1.Condition {
	if err != nil {
		return controller.Explain(err, reasonNameClash).Condition(conditionType, metav1.ConditionFalse)
	}
	return outcome.Outcome{Reason: "Reconciled"}.Condition(conditionType, metav1.ConditionTrue)
}

func ready(s *snapshot, status *v1alpha1.VarnishClusterStatus, reconciled, vcl, found metav1.Condition) metav1.Condition {
	count := outcome.New("Ready", "%d of %d pods are ready", status.ReadyReplicas, replicas(s.vc))
	var cause metav1.Condition
	switch {
	case reconciled.Status == metav1.ConditionFalse:
		cause = reconciled
	case vcl.Reason == reasonVCLError:
		cause = vcl
	case status.ReadyReplicas < replicas(s.vc):
		cause = metav1.Condition{Reason: reasonPodsNotReady, Message: count.Message}
	case found.Status == metav1.ConditionFalse && status.Backends == 0:
		cause = found
	default:
		return count.Condition(v1alpha1.ConditionReady, metav1.ConditionTrue)
	}
	cause.Type, cause.Status = v1alpha1.ConditionReady, metav1.ConditionFalse
	return cause
}

func vclCurrent(s *snapshot, p *plan, status *v1alpha1.VarnishClusterStatus) metav1.Condition {
	const is, count = v1alpha1.ConditionVCLCurrent, "%d of %d pods serve the current VCL"
	if p.missingVCL.Reason != "" {
		return p.missingVCL.Condition(is, metav1.ConditionFalse)
	}
	if pod, problem := firstReport(s.pods, v1alpha1.AnnotationVCLError); pod != nil {
		return outcome.New(reasonVCLError, "pod %s: %s", pod.Name, problem).Condition(is, metav1.ConditionFalse)
	}
	if status.VCL.CurrentReplicas < replicas(s.vc) {
		return outcome.New(reasonVCLLoading, count, status.VCL.CurrentReplicas, replicas(s.vc)).Condition(is, metav1.ConditionFalse)
	}
	return outcome.New(is, count, status.VCL.CurrentReplicas, replicas(s.vc)).Condition(is, metav1.ConditionTrue)
}

func backendsFound(s *snapshot, status *v1alpha1.VarnishClusterStatus) metav1.Condition {
	const is = v1alpha1.ConditionBackendsFound
	if pod, problem := firstReport(s.pods, v1alpha1.AnnotationBackendProblem); pod != nil {
		return outcome.New(reasonPortUnknown, "%s", problem).Condition(is, metav1.ConditionFalse)
	}
	if err := s.portProblem; err != nil && !errors.Is(err, backends.ErrNoPods) && !errors.Is(err, errNotListed) {
		return outcome.New(reasonPortUnknown, "%s", err).Condition(is, metav1.ConditionFalse)
	}
	if pod, _ := firstReport(s.pods, v1alpha1.AnnotationBackends); pod == nil || status.ReadyReplicas == 0 {
		return outcome.New("NotReported", "no ready pod has reported its backends").Condition(is, metav1.ConditionUnknown)
	}
	if status.Backends == 0 {
		return outcome.New(reasonNoBackends, "no ready pod matches backend.selector in %s", strings.Join(s.vc.BackendNamespaces(), ", ")).Condition(is, metav1.ConditionFalse)
	}
	return outcome.Outcome{Reason: is}.Condition(is, metav1.ConditionTrue)
}

func podsUpdated(s *snapshot, p *plan, r *result) metav1.Condition {
	const is, count = v1alpha1.ConditionPodsUpdated, "%d of %d pods have an older template%s"
	set := r.statefulSet
	if set == nil || slices.Contains(p.problems, error(errClaimsChanged)) {
		return outcome.New("NotApplied", "the StatefulSet could not be given the current template").Condition(is, metav1.ConditionUnknown)
	}
	if len(s.pods) > 0 && set.Status.ObservedGeneration != set.Generation {
		return outcome.New("NotObserved", "the StatefulSet controller has not seen the last change").Condition(is, metav1.ConditionUnknown)
	}
	outdated := len(slices.DeleteFunc(slices.Clone(s.pods), func(pod *corev1.Pod) bool { return revision(pod) == set.Status.UpdateRevision }))
	reason, detail := reasonRollingOut, ""
	switch {
	case outdated == 0:
		return outcome.Outcome{Reason: is}.Condition(is, metav1.ConditionTrue)
	case cmp.Or(s.vc.Spec.UpdateStrategy.Type, v1alpha1.OnDelete) == v1alpha1.OnDelete:
		reason, detail = reasonAwaitingDeletion, ": under OnDelete, delete each when its cache may be emptied"
	case p.rollout.reason != "":
		detail = ": " + p.rollout.reason
	}
	return outcome.New(reason, count, outdated, len(s.pods), detail).Condition(is, metav1.ConditionFalse)
}

// selectedByServices names the Services that reach the Varnish pods by their inherited labels.
func selectedByServices(s *snapshot, p *plan) error {
	podLabels := p.inherited
	if s.statefulSet != nil {
		podLabels = merged(podLabels, s.statefulSet.Spec.Selector.MatchLabels) // IBM's holds the user's labels
	}
	var names []string
	for _, service := range s.services {
		if selects(service.Spec.Selector, podLabels) {
			names = append(names, service.Name)
		}
	}
	if selects(s.vc.Spec.Backend.Selector, s.podLabels) {
		return outcome.New(reasonSelectedByService, "backend.selector also matches the cluster's own pods, so Service %s reaches them: add a label that only the backends have",
			noCacheService.name(s.vc))
	}
	if slices.Sort(names); len(names) == 0 {
		return nil
	}
	return outcome.New(reasonSelectedByService, "the Varnish pods inherit labels that put them behind Service %s: change the cluster's labels or that selector, or add %s to it if that is meant",
		strings.Join(names, ", "), v1alpha1.LabelOwner)
}

// firstReport finds a live pod whose agent has set the annotation.
func firstReport(pods []*corev1.Pod, annotation string) (*corev1.Pod, string) {
	for _, pod := range pods {
		if report := pod.Annotations[annotation]; report != "" && pod.DeletionTimestamp == nil {
			return pod, report
		}
	}
	return nil, ""
}
