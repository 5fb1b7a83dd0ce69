package varnish

import (
	"context"
	"errors"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

type clusterOwner = controller.Owner[*v1alpha1.VarnishCluster]

// result is what came of applying a plan.
type result struct {
	// configMap is the one that the pods read, or nil.
	configMap *corev1.ConfigMap
	// statefulSet is nil unless it is now as the spec wants it.
	statefulSet          *appsv1.StatefulSet
	errs, monitoringErrs controller.Errors
}

func (c *varnishController) sync(ctx context.Context, key cache.ObjectName) error {
	vc, exists := c.clusters.Get(key.Namespace, key.Name)
	owner := &clusterOwner{Object: vc, Cache: c.clusters, Client: c.Zonewise.VarnishV1alpha1().VarnishClusters(key.Namespace)}
	if !exists || vc.DeletionTimestamp != nil {
		c.backends.forget(key)
		if err := c.prune(ctx, key, "", func(part component, _ string) bool { return part == vclBackup }); err != nil {
			return err
		}
		if !exists {
			return c.dropBackup(ctx, key)
		}
		return owner.PatchMetadata(ctx, removeIBMFinalizers)
	}
	c.deletedClusters.forget(key)
	if err := controller.InvalidField(vc); err != nil {
		return c.writeStatus(ctx, owner, unreconciledStatus(vc, err)) // only an edit can help, and that brings a sync
	}

	s, err := c.readSnapshot(ctx, owner)
	if err != nil {
		return controller.Errors{err, c.writeStatus(ctx, owner, unreconciledStatus(vc, err))}.Err()
	}
	p := decide(s)
	r := c.apply(ctx, owner, s, p)
	if p.usesUncached {
		c.queue.AddAfter(key, uncachedInterval)
	}
	for _, deadline := range []time.Time{p.syncAt, p.rollout.notBefore} {
		if !deadline.IsZero() {
			c.queue.AddAfter(key, time.Until(deadline))
		}
	}

	err = r.errs.Err()
	if controller.IsStale(err) {
		return err // the retry will have seen more
	}
	errs := controller.Errors{err, c.writeStatus(ctx, owner, statusOf(s, p, r))}
	// Events tell when ServiceMonitors become usable.
	if err := r.monitoringErrs.Err(); !errors.Is(err, errNoMonitorCRD) {
		errs.Record(err)
	}
	return errs.Err()
}

// apply goes on past failures, so that one holds up only what really needs it.
func (c *varnishController) apply(ctx context.Context, owner *clusterOwner, s *snapshot, p *plan) *result {
	r := &result{configMap: s.configMap, errs: p.problems}
	if p.backup != nil {
		r.errs.Record(errorOf(c.configMaps.Apply(ctx, owner, p.backup)))
	}
	r.errs.Record(c.prune(ctx, cache.MetaObjectToName(s.vc), s.vc.UID, p.wanted))
	for _, change := range p.configMaps {
		if written, err := c.configMaps.write(ctx, owner, change); r.errs.Record(err) && written.Name == s.vc.Spec.VCL.ConfigMapName {
			r.configMap = written
		}
	}
	for _, change := range p.secrets {
		r.errs.Record(errorOf(c.secrets.write(ctx, owner, change)))
	}
	for _, service := range p.services {
		r.errs.Record(c.applyService(ctx, owner, service))
	}
	if p.budget != nil {
		r.errs.Record(errorOf(c.budgets.Apply(ctx, owner, p.budget)))
	}
	// Someone else's account must get neither our permissions nor our pods.
	if r.errs.Record(errorOf(c.accounts.Apply(ctx, owner, &corev1.ServiceAccount{ObjectMeta: serviceAccount.meta(s.vc)}))) {
		for _, g := range p.grants {
			r.errs.Record(c.applyGrant(ctx, owner, g))
		}
		if set, err := c.statefulSets.Apply(ctx, owner, p.statefulSet); r.errs.Record(err) {
			r.statefulSet = set
			r.errs.Record(c.labelPods(ctx, owner, set, slices.Concat(s.pods, s.orphans), p.inherited))
			r.errs.Record(c.restartPod(ctx, owner, s, p.rollout))
		}
	}
	// Left to a later sync than the first, this waits behind other new clusters' children.
	if !p.restoring && p.inventory != nil && s.statefulSet != nil {
		r.errs.Record(owner.RecordInventory(ctx, *p.inventory))
	}

	if p.dashboard != nil {
		r.monitoringErrs.Record(errorOf(c.configMaps.Apply(ctx, owner, p.dashboard)))
	}
	if p.monitor != nil {
		if monitors, err := c.monitors.get(); r.monitoringErrs.Record(err) {
			r.monitoringErrs.Record(errorOf(monitors.Apply(ctx, owner, p.monitor)))
		}
	}
	return r
}

func errorOf[T any](_ T, err error) error { return err }
