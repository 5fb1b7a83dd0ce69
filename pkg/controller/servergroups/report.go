package servergroups

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// The reasons of the Stalled condition.
const (
	reasonBadAdminSecret = "BadAdminSecret"
	reasonNameTaken      = "NameTaken"
	reasonRefused        = "Refused"
	reasonWriteFailed    = "WriteFailed"
	reasonStepFailed     = "StepFailed"
)

// stall is an error that knows its reason.
type stall struct{ reason, message string }

func (s *stall) Error() string { return s.message }

func reasonOf(err error) string {
	if stall, ok := errors.AsType[*stall](err); ok {
		return stall.reason
	}
	if _, ok := errors.AsType[*controller.NotOwnedError](err); ok {
		return reasonNameTaken
	}
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		return reasonRefused
	}
	return reasonWriteFailed
}

// reportFailures keeps the Stalled condition, and returns the error on which to retry.
func (p *pass) reportFailures(ctx context.Context, results []error) error {
	failures := slices.DeleteFunc(slices.Clone(results), func(err error) bool { return err == nil || controller.IsStale(err) })
	if raced := errors.Join(results...); len(failures) == 0 && raced != nil {
		return raced
	}

	status := p.stored.Status
	status.Conditions = slices.Clone(status.Conditions)
	if len(failures) == 0 {
		if meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionStalled) {
			p.runner.Enqueue(cache.MetaObjectToName(p.stored)) // Ready still names the failure
		}
		return p.store(ctx, status)
	}

	err := failures[0]
	if len(failures) > 1 {
		err = fmt.Errorf("%w (and %d more)", err, len(failures)-1)
	}
	meta.SetStatusCondition(&status.Conditions, metav1.Condition{
		Type: v1alpha1.ConditionStalled, Status: metav1.ConditionTrue, ObservedGeneration: p.stored.Generation,
		Reason: reasonOf(err), Message: fmt.Sprintf("%.1000s", err),
	})
	if storeErr := p.store(ctx, status); storeErr != nil && !controller.IsStale(storeErr) {
		return errors.Join(err, storeErr)
	}
	return err
}

// announce logs what a stored status changes, and tells the user of the changes that matter.
func (p *pass) announce(ctx context.Context, before, after v1alpha1.CouchbaseClusterStatus) {
	logger := klog.FromContext(ctx).V(2)
	earlier := map[string]v1alpha1.Member{}
	for _, m := range before.Members {
		earlier[m.Name] = m
	}
	for _, m := range after.Members {
		if was := earlier[m.Name]; was.Phase != m.Phase || was.Leaving != m.Leaving || was.Lost != m.Lost {
			logger.Info("Member changed", "member", m.Name, "class", m.Class, "group", m.Group, "phase", m.Phase, "leaving", m.Leaving, "lost", m.Lost, "replaces", m.Replaces)
		}
	}

	for _, condition := range after.Conditions {
		was := meta.FindStatusCondition(before.Conditions, condition.Type)
		if was != nil && was.Reason == condition.Reason {
			continue
		}
		logger.Info("Condition changed", "type", condition.Type, "reason", condition.Reason, "message", condition.Message)
		switch {
		case condition.Type != v1alpha1.ConditionReady:
		case condition.Status == metav1.ConditionTrue:
			p.Recorder.Event(p.stored, corev1.EventTypeNormal, condition.Reason, condition.Message)
		case !membership.IsRoutine(condition.Reason):
			p.Recorder.Event(p.stored, corev1.EventTypeWarning, condition.Reason, condition.Message)
		}
	}
}
