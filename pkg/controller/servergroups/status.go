package servergroups

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// The reasons of the Stalled condition, besides those in package controller.
const (
	reasonBadAdminSecret = "BadAdminSecret"
	reasonNameTaken      = "NameTaken"
	reasonStepFailed     = "StepFailed"
)

// writeStatus writes status if it has changed. The write fails if the decision rested on old members.
func (s *syncContext) writeStatus(ctx context.Context, status v1alpha1.CouchbaseClusterStatus) error {
	before, updated := s.owner.Object.Status, *s.owner.Object
	if updated.Status = status; !equality.Semantic.DeepEqual(before, status) {
		if err := s.owner.UpdateStatus(ctx, &updated); err != nil {
			return err
		}
		s.confirmMembers = func() error { return nil }
		logMembers(ctx, before.Members, status.Members)
		controller.ReportConditions(ctx, s.Recorder, s.owner.Object, before.Conditions, status.Conditions, eventType)
	}
	s.Cluster = s.owner.Object
	return nil
}

// hold reports why no decision can be made, and leaves the rest of status as last seen.
func (s *syncContext) hold(ctx context.Context, cause error) error {
	cluster, failure := s.owner.Object, failureOf(cause)
	if err := controller.InvalidField(cluster, "status"); err != nil {
		// Writing what we could read of it might lose a member.
		s.Recorder.Event(cluster, corev1.EventTypeWarning, controller.ReasonInvalidField, err.Error())
		return nil
	}
	s.failures.set(cluster, nil)
	status := *cluster.Status.DeepCopy()
	status.ObservedGeneration = cluster.Generation
	controller.SetConditions(&status.Conditions, cluster.Generation,
		failure.Condition(v1alpha1.ConditionReady, metav1.ConditionFalse), failure.Condition(v1alpha1.ConditionStalled, metav1.ConditionTrue))
	return s.writeStatus(ctx, status)
}

func eventType(condition metav1.Condition) string {
	switch {
	case condition.Type != v1alpha1.ConditionReady:
	case condition.Status == metav1.ConditionTrue:
		return corev1.EventTypeNormal
	case !membership.IsRoutine(condition.Reason):
		return corev1.EventTypeWarning
	}
	return ""
}

func logMembers(ctx context.Context, before, after []v1alpha1.Member) {
	earlier := map[string]v1alpha1.Member{}
	for _, m := range before {
		earlier[m.Name] = m
	}
	for _, m := range after {
		if was := earlier[m.Name]; was.Phase != m.Phase || was.Leaving != m.Leaving || was.Lost != m.Lost {
			klog.FromContext(ctx).V(2).Info("Member changed", "member", m.Name, "class", m.Class, "group", m.Group, "phase", m.Phase, "leaving", m.Leaving, "lost", m.Lost, "replaces", m.Replaces)
		}
	}
}

func failureOf(err error) *outcome.Outcome {
	if err == nil {
		return nil
	}
	return new(controller.Explain(err, reasonNameTaken))
}

// lastFailures remembers how the last sync of each cluster ended.
type lastFailures struct{ byName sync.Map }

type lastFailure struct {
	uid        types.UID
	generation int64
	failure    *outcome.Outcome
}

// get returns nil unless the last sync of this very spec failed.
func (l *lastFailures) get(cluster *v1alpha1.CouchbaseCluster) *outcome.Outcome {
	value, _ := l.byName.Load(cache.MetaObjectToName(cluster))
	if last, _ := value.(lastFailure); last.uid == cluster.UID && last.generation == cluster.Generation {
		return last.failure
	}
	// That sync may have been the last leader's.
	if stalled := meta.FindStatusCondition(cluster.Status.Conditions, v1alpha1.ConditionStalled); stalled != nil && stalled.ObservedGeneration == cluster.Generation {
		return &outcome.Outcome{Reason: stalled.Reason, Message: stalled.Message}
	}
	return nil
}

func (l *lastFailures) set(cluster *v1alpha1.CouchbaseCluster, failure *outcome.Outcome) {
	l.byName.Store(cache.MetaObjectToName(cluster), lastFailure{cluster.UID, cluster.Generation, failure})
}

func (l *lastFailures) forget(key cache.ObjectName) { l.byName.Delete(key) }
