package servergroups

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	couchbaseclient "github.com/zonewise/zonewise/internal/couchbase/client"
	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// pass is one sync of one cluster.
type pass struct {
	*loop
	membership.Snapshot
	// stored is the cluster as the API server has it, without the members that this pass adopts.
	stored      *v1alpha1.CouchbaseCluster
	credentials couchbaseclient.Credentials
	// confirm fails unless stored is current. It guards whatever a stale roster could get wrong.
	confirm func() error
}

func (c *loop) sync(ctx context.Context, key cache.ObjectName) error {
	cluster, exists := c.clusters.Get(key.Namespace, key.Name)
	if !exists || cluster.DeletionTimestamp != nil {
		return nil // the garbage collector takes what the cluster owns
	}
	p := &pass{loop: c, stored: cluster}
	p.confirm = sync.OnceValue(func() error { return p.checkCurrent(ctx) })
	if err := p.readObjects(ctx); err != nil {
		return err
	}
	var credentialsErr error
	if p.needsCredentials() {
		if p.credentials, credentialsErr = p.keepCredentials(ctx); credentialsErr == nil {
			p.readCouchbase(ctx)
		}
	}

	p.Now, p.RetryDelay = time.Now(), c.PollInterval/3
	plan := membership.Decide(p.Snapshot)
	ready := meta.FindStatusCondition(plan.Status.Conditions, v1alpha1.ConditionReady)
	klog.FromContext(ctx).V(4).Info("Decided", "state", ready.Reason, "why", ready.Message, "spread", plan.Status.Spread, "steps", plan.Steps)
	if err := p.store(ctx, plan.Status); err != nil {
		return err
	}

	failures := []error{credentialsErr}
	if !cluster.Spec.Paused {
		failures = append(failures, p.act(ctx, plan.Steps)...)
	}
	if err := p.reportFailures(ctx, failures); err != nil {
		return err
	}
	c.runner.EnqueueAfter(key, p.nextLook(plan, ready.Reason))
	return nil
}

// act carries out a stored decision, and goes on past failures that nothing else depends on.
func (p *pass) act(ctx context.Context, steps []membership.Step) []error {
	// The Service gives members their names. A claim must say that it may hold data before it does.
	prerequisites := slices.Concat(p.keepServices(ctx), p.forEachMember(ctx, p.keepClaims))
	failures := slices.Concat(prerequisites, []error{p.keepBudget(ctx)}, p.forEachMember(ctx, p.keepPod))
	if errors.Join(prerequisites...) == nil {
		for _, step := range steps {
			failures = append(failures, p.take(ctx, step))
		}
	}
	return failures
}

// nextLook says when to read Couchbase again, since it cannot be watched.
func (p *pass) nextLook(plan membership.Plan, state string) time.Duration {
	switch {
	case len(plan.Steps) > 0:
		return p.PollInterval / 100
	case len(p.Answers) == 0 || state == membership.ReasonReady || state == membership.ReasonPaused:
		return p.PollInterval
	}
	return p.PollInterval / 10
}

// store writes status if it has changed. The write fails if the decision rested on an old roster.
func (p *pass) store(ctx context.Context, status v1alpha1.CouchbaseClusterStatus) error {
	if before := p.stored; !equality.Semantic.DeepEqual(before.Status, status) {
		updated := *before
		updated.Status = status
		written, err := p.Zonewise.CouchbaseV1alpha1().CouchbaseClusters(before.Namespace).UpdateStatus(ctx, &updated, metav1.UpdateOptions{FieldManager: controller.FieldManager})
		if err != nil {
			return staleIfGone(fmt.Errorf("write status: %w", err))
		}
		p.clusters.Wrote(written)
		p.stored, p.confirm = written, func() error { return nil }
		p.announce(ctx, before.Status, written.Status)
	}
	p.Cluster = p.stored
	return nil
}

func (p *pass) checkCurrent(ctx context.Context) error {
	live, err := p.Zonewise.CouchbaseV1alpha1().CouchbaseClusters(p.stored.Namespace).Get(ctx, p.stored.Name, metav1.GetOptions{})
	if err != nil {
		return staleIfGone(fmt.Errorf("read the cluster again: %w", err))
	}
	if live.ResourceVersion != p.stored.ResourceVersion {
		p.clusters.Wrote(live)
		return errStale
	}
	return nil
}

// errStale asks the runner for a quiet retry.
var errStale = apierrors.NewConflict(v1alpha1.CouchbaseClusterResource.GroupResource(), "", errors.New("the cache is behind"))

func staleIfGone(err error) error {
	if apierrors.IsNotFound(err) {
		return errStale
	}
	return err
}
