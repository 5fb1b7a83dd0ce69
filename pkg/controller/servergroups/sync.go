package servergroups

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	couchbaseclient "github.com/zonewise/zonewise/internal/couchbase/client"
	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// syncContext is one sync of one cluster.
type syncContext struct {
	*couchbaseController
	membership.Snapshot
	// owner is the cluster as the API server has it, without the members that this sync adopts.
	owner       *controller.Owner[*v1alpha1.CouchbaseCluster]
	credentials couchbaseclient.Credentials
	// confirmMembers fails unless the members in status are current.
	confirmMembers func() error
}

func (c *couchbaseController) sync(ctx context.Context, key cache.ObjectName) error {
	defer klog.FromContext(ctx).V(4).Info("Finished syncing")
	cluster, exists := c.clusters.Get(key.Namespace, key.Name)
	if !exists || cluster.DeletionTimestamp != nil {
		c.failures.forget(key)
		return nil // the garbage collector takes what the cluster owns
	}
	s := &syncContext{couchbaseController: c, owner: &controller.Owner[*v1alpha1.CouchbaseCluster]{
		Object: cluster, Cache: c.clusters, Client: c.Zonewise.CouchbaseV1alpha1().CouchbaseClusters(key.Namespace),
	}}
	s.confirmMembers = sync.OnceValue(func() error { return s.owner.Confirm(ctx) })
	if err := controller.InvalidField(cluster); err != nil {
		return s.hold(ctx, err)
	}
	if err := membership.Validate(&cluster.Spec); err != nil {
		return s.hold(ctx, outcome.New(controller.ReasonInvalidField, "%v", err))
	}
	if err := s.readObjects(ctx); errors.As(err, new(outcome.Outcome)) {
		c.queue.AddAfter(key, c.PollInterval/10)
		return s.hold(ctx, err)
	} else if err != nil {
		return err
	}

	var errs controller.Errors
	var err error
	if s.Failure = c.failures.get(cluster); s.needsCredentials() {
		if s.credentials, err = s.syncCredentials(ctx); errs.Record(err) {
			s.readCouchbase(ctx)
		} else if !controller.IsStale(err) {
			s.Failure = failureOf(err)
		}
	}

	s.Now, s.RetryDelay = time.Now(), c.PollInterval/3
	plan := membership.Decide(s.Snapshot)
	ready := meta.FindStatusCondition(plan.Status.Conditions, v1alpha1.ConditionReady)
	klog.FromContext(ctx).V(4).Info("Decided", "state", ready.Reason, "why", ready.Message, "spread", plan.Status.Spread, "steps", plan.Steps)
	if err := s.writeStatus(ctx, plan.Status); err != nil {
		return err
	}
	if !cluster.Spec.Paused {
		errs = append(errs, s.act(ctx, plan.Steps)...)
	}

	// What failed here is an input of the next decision, which the retry brings.
	if err = errs.Err(); !controller.IsStale(err) {
		c.failures.set(cluster, failureOf(err))
	}
	if err == nil {
		c.queue.AddAfter(key, s.nextPoll(plan, ready.Reason))
	}
	return err
}

// act carries out a stored decision, and goes on past failures that nothing else depends on.
func (s *syncContext) act(ctx context.Context, steps []membership.Step) controller.Errors {
	// The Service gives members their names. A claim must say that it may hold data before it does.
	errs := slices.Concat(s.syncServices(ctx), s.forEachMember(ctx, s.syncClaims))
	prepared := errs.Err() == nil
	errs = slices.Concat(errs, controller.Errors{s.syncBudget(ctx)}, s.forEachMember(ctx, s.syncPod), s.forEachMember(ctx, s.growClaims), s.releaseRetainedClaims(ctx))
	if prepared {
		for _, step := range steps {
			errs.Record(s.executeStep(ctx, step))
		}
	}
	if s.Cluster.Status.ClusterID != "" {
		errs.Record(s.owner.RecordInventory(ctx, controller.Inventory{Claims: claimsWithData(s.Cluster)}))
	}
	return errs
}

// restingStates are those in which nothing is under way.
var restingStates = []string{membership.ReasonReady, membership.ReasonPaused, membership.ReasonClaimsRetained, membership.ReasonUnbalanced}

// nextPoll says when to read Couchbase again, since it cannot be watched.
func (s *syncContext) nextPoll(plan membership.Plan, state string) time.Duration {
	switch {
	case s.Failure != nil: // it has passed, and status should say so
		return 0
	case len(plan.Steps) > 0:
		return s.PollInterval / 100
	case len(s.Answers) == 0 || slices.Contains(restingStates, state):
		return s.PollInterval
	}
	return s.PollInterval / 10
}
