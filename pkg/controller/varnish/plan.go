package varnish

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/pkg/controller"
)

// uncachedInterval is how often a cluster is synced while it uses an object that we do not cache.
const uncachedInterval = 30 * time.Second

// plan is what a cluster's objects should be. What is not wanted is nil.
type plan struct {
	configMaps  []change[*corev1.ConfigMap]
	secrets     []change[*corev1.Secret]
	services    []*corev1.Service
	budget      *policyv1.PodDisruptionBudget
	grants      []grant
	statefulSet *appsv1.StatefulSet
	dashboard   *corev1.ConfigMap
	monitor     *unstructured.Unstructured
	// inherited are the cluster's labels that its pods should have.
	inherited map[string]string
	rollout   rolloutStep

	// backup and inventory record the VCL. While inventory is nil, both stay as they are.
	backup    *corev1.ConfigMap
	inventory *controller.Inventory
	// missingVCL says why the ConfigMap stays missing, if it does, and syncAt when that may end.
	missingVCL outcome.Outcome
	syncAt     time.Time
	// restoring is set while a backup may still bring what we would otherwise make afresh.
	restoring bool
	// problems say what the plan leaves undone, and why.
	problems controller.Errors
	// usesUncached is set if no event would tell us of a change to something that the plan rests on.
	usesUncached bool
}

func decide(s *snapshot) *plan {
	p := &plan{
		services:  newServices(s),
		budget:    newBudget(s),
		grants:    grantsFor(s),
		dashboard: newDashboard(s.vc),
		monitor:   newServiceMonitor(s.vc),
		inherited: inheritedByPods(s),
	}
	p.planConfigMaps(s)
	p.restoring = s.restored && p.missingVCL.Reason != "" || !p.problems.Record(awaitedSecret(s))
	p.planSecrets(s)
	p.planStatefulSet(s)
	return p
}

// wanted is the cluster's wantedFunc.
func (p *plan) wanted(part component, namespace string) bool {
	switch part {
	case vclBackup:
		return p.backup != nil || p.inventory == nil
	case disruptionBudget:
		return p.budget != nil
	case purgeService, purgeSecret:
		return slices.ContainsFunc(p.services, func(service *corev1.Service) bool { return componentOf(service) == purgeService })
	case extraRole, extraRoleBinding:
		return slices.ContainsFunc(p.grants, func(g grant) bool { return g.role == extraRole && g.namespace == namespace })
	case grafanaDashboard:
		return p.dashboard != nil && p.dashboard.Namespace == namespace
	case serviceMonitor:
		return p.monitor != nil && p.monitor.GetNamespace() == namespace
	}
	return true
}
