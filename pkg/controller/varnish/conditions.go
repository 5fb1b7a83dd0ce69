package varnish

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// The reasons of false conditions. docs/troubleshooting.md has an entry for each.
const (
	reasonNameClash        = "NameClash"
	reasonClaimsChanged    = "ClaimTemplatesChanged"
	reasonRefused          = "Refused"
	reasonWriteFailed      = "WriteFailed"
	reasonVCLError         = "VCLError"
	reasonVCLLoading       = "VCLLoading"
	reasonPortUnknown      = "BackendPortUnknown"
	reasonNoBackends       = "NoBackends"
	reasonAwaitingDeletion = "AwaitingPodDeletion"
	reasonRollingOut       = "RollingOut"
	reasonPodsNotReady     = "PodsNotReady"
	reasonCRDMissing       = "ServiceMonitorCRDMissing"
)

// messageLimit keeps a message readable, and far below what the API server accepts.
const messageLimit = 2048

// verdict is a condition without its type.
type verdict struct {
	status          metav1.ConditionStatus
	reason, message string
}

func holds(reason, message string) verdict { return verdict{metav1.ConditionTrue, reason, message} }

func fails(reason, message string) verdict { return verdict{metav1.ConditionFalse, reason, message} }

func (v verdict) as(kind string) metav1.Condition {
	if len(v.message) > messageLimit {
		v.message = strings.ToValidUTF8(v.message[:messageLimit], "") + "…"
	}
	return metav1.Condition{Type: kind, Status: v.status, Reason: v.reason, Message: v.message}
}

func conditionsOf(o *observed, status *v1alpha1.VarnishClusterStatus) []metav1.Condition {
	reconciled, vcl, found := judgeFailures(o.failures), judgeVCL(o, status), judgeBackends(o, status)
	count := fmt.Sprintf("%d of %d pods are ready", status.ReadyReplicas, replicas(o.vc))
	ready := holds("Ready", count)
	switch {
	case reconciled.status == metav1.ConditionFalse:
		ready = reconciled
	case vcl.reason == reasonVCLError:
		ready = vcl
	case status.ReadyReplicas < replicas(o.vc):
		ready = fails(reasonPodsNotReady, count)
	case found.status == metav1.ConditionFalse && status.Backends == 0:
		ready = found
	}

	conditions := []metav1.Condition{
		ready.as(v1alpha1.ConditionReady),
		reconciled.as(v1alpha1.ConditionReconciled),
		vcl.as(v1alpha1.ConditionVCLCurrent),
		found.as(v1alpha1.ConditionBackendsFound),
		judgeTemplate(o).as(v1alpha1.ConditionPodsUpdated),
	}
	if monitoringNamespace(o.vc, serviceMonitor) != "" || monitoringNamespace(o.vc, grafanaDashboard) != "" {
		monitored := judgeFailures(o.monitoringFailures)
		if o.noServiceMonitorCRD && monitored.status == metav1.ConditionTrue {
			monitored = fails(reasonCRDMissing, "the Prometheus operator's ServiceMonitor CRD is not installed; the ServiceMonitor follows when it is")
		}
		conditions = append(conditions, monitored.as(v1alpha1.ConditionMonitored))
	}
	return conditions
}

func seriousFailures(failures []error) []error {
	return slices.DeleteFunc(slices.Clone(failures), func(err error) bool { return err == nil || controller.IsStale(err) })
}

func judgeFailures(failures []error) verdict {
	err := errors.Join(seriousFailures(failures)...)
	var clash *controller.NotOwnedError
	switch {
	case err == nil:
		return holds("Reconciled", "")
	case errors.As(err, &clash):
		return fails(reasonNameClash, err.Error())
	case errors.Is(err, errClaimsChanged):
		return fails(reasonClaimsChanged, err.Error())
	case apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsBadRequest(err):
		return fails(reasonRefused, err.Error())
	}
	return fails(reasonWriteFailed, err.Error())
}

func judgeVCL(o *observed, status *v1alpha1.VarnishClusterStatus) verdict {
	if pod, problem := firstReport(o.pods, v1alpha1.AnnotationVCLError); pod != nil {
		return fails(reasonVCLError, fmt.Sprintf("pod %s: %s", pod.Name, problem))
	}
	count := fmt.Sprintf("%d of %d pods serve the current VCL", status.VCL.CurrentReplicas, replicas(o.vc))
	if status.VCL.CurrentReplicas < replicas(o.vc) {
		return fails(reasonVCLLoading, count)
	}
	return holds("VCLCurrent", count)
}

func judgeBackends(o *observed, status *v1alpha1.VarnishClusterStatus) verdict {
	if pod, problem := firstReport(o.pods, v1alpha1.AnnotationBackendProblem); pod != nil {
		return fails(reasonPortUnknown, problem)
	}
	if err := o.portProblem; err != nil && !errors.Is(err, backends.ErrNoPods) && !errors.Is(err, errNotListed) {
		return fails(reasonPortUnknown, err.Error())
	}
	if pod, _ := firstReport(o.pods, v1alpha1.AnnotationBackends); pod == nil || status.ReadyReplicas == 0 {
		return verdict{metav1.ConditionUnknown, "NotReported", "no ready pod has reported its backends"}
	}
	if status.Backends == 0 {
		return fails(reasonNoBackends, "no ready pod matches backend.selector in "+strings.Join(o.vc.BackendNamespaces(), ", "))
	}
	return holds("BackendsFound", "")
}

func judgeTemplate(o *observed) verdict {
	outdated := 0
	if set := o.statefulSet; set != nil && len(o.pods) > 0 {
		if set.Status.ObservedGeneration != set.Generation {
			return verdict{metav1.ConditionUnknown, "NotObserved", "the StatefulSet controller has not seen the last change"}
		}
		for _, pod := range o.pods {
			if revision(pod) != set.Status.UpdateRevision {
				outdated++
			}
		}
	}
	count := fmt.Sprintf("%d of %d pods have an older template", outdated, len(o.pods))
	switch {
	case outdated == 0:
		return holds("PodsUpdated", "")
	case cmp.Or(o.vc.Spec.UpdateStrategy.Type, v1alpha1.OnDelete) == v1alpha1.OnDelete:
		return fails(reasonAwaitingDeletion, count+": under OnDelete, delete each when its cache may be emptied")
	case o.rollout.reason != "":
		return fails(reasonRollingOut, count+": "+o.rollout.reason)
	}
	return fails(reasonRollingOut, count)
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
