package varnish

import (
	"context"
	"errors"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

// unwatchedInterval is how often a cluster is synced while it uses an object that we do not cache.
const unwatchedInterval = 30 * time.Second

// observed is what one sync found and did, from which status follows.
type observed struct {
	vc   *v1alpha1.VarnishCluster
	pods []*corev1.Pod
	// statefulSet and configMap are nil if they do not exist or are not ours to read.
	statefulSet         *appsv1.StatefulSet
	configMap           *corev1.ConfigMap
	rollout             rolloutStep
	noServiceMonitorCRD bool
	// portProblem says why the backends' port is unknown.
	portProblem error
	// failures and monitoringFailures hold a step's error each.
	failures, monitoringFailures []error
}

// ok notes a step's failure, and reports whether steps that build on it may follow.
func (o *observed) ok(err error) bool {
	if err != nil {
		o.failures = append(o.failures, err)
	}
	return err == nil
}

func (c *loop) sync(ctx context.Context, key cache.ObjectName) error {
	vc, exists := c.clusters.Get(key.Namespace, key.Name)
	if !exists || vc.DeletionTimestamp != nil {
		c.backends.forget(key)
		if err := c.prune(ctx, key, "", func(component, string) bool { return false }); err != nil || !exists {
			return err
		}
		return c.releaseFinalizers(ctx, vc)
	}

	o := &observed{vc: vc, pods: podsOf(vc, c.pods.ByIndex(ownerIndex, key.String()))}
	grants := grantsFor(vc, o.pods, c.keepsIBMRoles(vc, o.pods))
	o.ok(c.prune(ctx, key, vc.UID, func(part component, namespace string) bool { return wanted(vc, grants, part, namespace) }))

	// Steps are independent, so that one failure holds up only what really needs it.
	var err error
	o.configMap, err = c.syncConfigMap(ctx, vc)
	o.ok(err)
	o.ok(c.syncSecrets(ctx, vc))
	c.syncServices(ctx, o)
	if vc.Spec.PodDisruptionBudget != nil {
		_, err = c.budgets.Apply(ctx, newBudget(vc))
		o.ok(err)
	}
	// Someone else's account must get neither our permissions nor our pods.
	if _, err = c.accounts.Apply(ctx, &corev1.ServiceAccount{ObjectMeta: serviceAccount.meta(vc)}); o.ok(err) {
		c.syncGrants(ctx, o, grants)
		c.syncStatefulSet(ctx, o)
	}
	c.syncMonitoring(ctx, o)

	failures := slices.Concat(o.failures, o.monitoringFailures)
	return joinFailures(append(failures, c.writeStatus(ctx, o)))
}

// wanted reports whether a cluster should have a component in a namespace.
func wanted(vc *v1alpha1.VarnishCluster, grants []grant, part component, namespace string) bool {
	switch part {
	case disruptionBudget:
		return vc.Spec.PodDisruptionBudget != nil
	case purgeService, purgeSecret:
		return vc.Spec.Purge.Enabled
	case extraRole, extraRoleBinding:
		return slices.ContainsFunc(grants, func(g grant) bool { return g.role == extraRole && g.namespace == namespace })
	case serviceMonitor, grafanaDashboard:
		return monitoringNamespace(vc, part) == namespace
	}
	return true
}

func (c *loop) prune(ctx context.Context, key cache.ObjectName, uid types.UID, wanted func(component, string) bool) error {
	var errs []error
	for _, kind := range []pruner{c.clusterRoleBindings, c.clusterRoles, c.roleBindings, c.roles, c.services, c.secrets, c.budgets, c.configMaps, c.monitors} {
		errs = append(errs, kind.prune(ctx, key, uid, wanted))
	}
	return errors.Join(errs...)
}

// confirm fails unless the server still has exactly the cluster that we are acting for.
// It guards the steps that cannot be undone.
func (c *loop) confirm(ctx context.Context, vc *v1alpha1.VarnishCluster) error {
	live, err := c.Zonewise.VarnishV1alpha1().VarnishClusters(vc.Namespace).Get(ctx, vc.Name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	if err != nil || live.UID != vc.UID || live.Generation != vc.Generation || live.DeletionTimestamp != nil {
		return staleError(vc)
	}
	return nil
}

func staleError(vc *v1alpha1.VarnishCluster) error {
	return apierrors.NewConflict(v1alpha1.VarnishClusterResource.GroupResource(), vc.Name, errors.New("the cache is behind the server"))
}

// joinFailures leaves out stale-cache errors if there are real ones, which they would hide.
func joinFailures(failures []error) error {
	if serious := seriousFailures(failures); len(serious) > 0 {
		return errors.Join(serious...)
	}
	return errors.Join(failures...)
}
