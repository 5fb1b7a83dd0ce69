// Package varnish is the operator's loop for VarnishClusters. It keeps each cluster's
// Kubernetes objects; the agent in each pod keeps the VCL.
//
// A sync reads a snapshot, decides on a plan without I/O, applies it, and reports in status.
package varnish

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/pkg/controller/loop"
)

// Name is the loop's name in --controllers.
const Name = "varnish"

const workers, namespaceReserve = 8, 2

var conditionFalse = prometheus.NewDesc("zonewise_varnish_condition_false",
	"1 for each condition of a VarnishCluster that is false.", loop.ConditionLabels, nil)

// Loop returns the loop. It reads options when it starts.
func Loop(options *Options) loop.Loop {
	return loop.Loop{
		Name: Name, Resource: v1alpha1.VarnishClusterResource, Optional: []schema.GroupVersionResource{serviceMonitorResource},
		Run: func(ctx context.Context, env loop.Env) error {
			images, err := options.images(ctx, env.Kube)
			if err != nil {
				return err
			}
			c := &varnishController{Env: env, images: images, restoreDelay: options.RestoreDelay}
			runner := controller.NewRunner(controller.Config{Name: Name, Workers: workers, NamespaceReserve: namespaceReserve})
			c.queue = runner.NewQueue(Name, c.sync)
			caches := c.startInformers(ctx)
			defer env.Collect(c.collect, conditionFalse)()
			env.RunWhenSynced(ctx, runner, caches...)
			return nil
		},
	}
}

type varnishController struct {
	loop.Env
	images images
	queue  controller.Queue

	clusters *controller.Cache[*v1alpha1.VarnishCluster]
	// allServices holds the selector of every Service that might reach Varnish pods by accident.
	allServices *controller.Cache[*corev1.Service]
	backends    *backendWatches
	monitors    serviceMonitors
	// lacksPreferSameZone is set once the API server has refused that value.
	lacksPreferSameZone atomic.Bool

	restoreDelay                time.Duration
	deletedVCL, deletedClusters deletions

	pods                children[*corev1.Pod]
	statefulSets        children[*appsv1.StatefulSet]
	services            children[*corev1.Service]
	configMaps          children[*corev1.ConfigMap]
	secrets             children[*corev1.Secret]
	accounts            children[*corev1.ServiceAccount]
	roles               children[*rbacv1.Role]
	roleBindings        children[*rbacv1.RoleBinding]
	clusterRoles        children[*rbacv1.ClusterRole]
	clusterRoleBindings children[*rbacv1.ClusterRoleBinding]
	budgets             children[*policyv1.PodDisruptionBudget]
}

// startInformers returns the caches that a sync needs. Of the children, only labelled ones are cached.
func (c *varnishController) startInformers(ctx context.Context) []controller.Informer {
	zonewise, labelled, all := c.ZonewiseInformers(), c.KubeInformers(childSelector.String()), c.KubeInformers(notOurCacheServices)

	clusters := zonewise.Varnish().V1alpha1().VarnishClusters()
	c.clusters = controller.NewCache(clusters.Informer(), clusters.Lister().VarnishClusters, controller.CacheOptions[*v1alpha1.VarnishCluster]{
		Trim: func(vc *v1alpha1.VarnishCluster) { vc.ManagedFields = nil },
	})
	c.clusters.OnEach(ctx, func(vc *v1alpha1.VarnishCluster) { c.queue.Add(cache.MetaObjectToName(vc)) })
	c.watchAllServices(ctx, all.Core().V1().Services())

	pods := controller.NewPagedCache(c.Kube.CoreV1().Pods(metav1.NamespaceAll),
		metav1.ListOptions{LabelSelector: v1alpha1.LabelOwner + "," + v1alpha1.LabelComponent + "=" + v1alpha1.ComponentVarnish},
		controller.CacheOptions[*corev1.Pod]{Trim: trimPod})
	c.pods = newChildren(ctx, c.queue, pods, c.Kube.CoreV1().Pods, nil)

	core, rbac := labelled.Core().V1(), labelled.Rbac().V1()
	statefulSets, budgets := labelled.Apps().V1().StatefulSets(), labelled.Policy().V1().PodDisruptionBudgets()
	c.statefulSets = newChildren(ctx, c.queue, controller.CacheOf(statefulSets, statefulSets.Lister().StatefulSets), c.Kube.AppsV1().StatefulSets, mergeStatefulSet)
	c.budgets = newChildren(ctx, c.queue, controller.CacheOf(budgets, budgets.Lister().PodDisruptionBudgets), c.Kube.PolicyV1().PodDisruptionBudgets, mergeBudget)
	c.services = newChildren(ctx, c.queue, controller.CacheOf(core.Services(), core.Services().Lister().Services), c.Kube.CoreV1().Services, mergeService)
	c.configMaps = newChildren(ctx, c.queue, controller.CacheOf(core.ConfigMaps(), core.ConfigMaps().Lister().ConfigMaps), c.Kube.CoreV1().ConfigMaps, mergeConfigMap)
	c.secrets = newChildren(ctx, c.queue, controller.CacheOf(core.Secrets(), core.Secrets().Lister().Secrets), c.Kube.CoreV1().Secrets, nil)
	c.accounts = newChildren(ctx, c.queue, controller.CacheOf(core.ServiceAccounts(), core.ServiceAccounts().Lister().ServiceAccounts), c.Kube.CoreV1().ServiceAccounts, mergeAccount)
	c.roles = newChildren(ctx, c.queue, controller.CacheOf(rbac.Roles(), rbac.Roles().Lister().Roles), c.Kube.RbacV1().Roles, mergeRole)
	c.roleBindings = newChildren(ctx, c.queue, controller.CacheOf(rbac.RoleBindings(), rbac.RoleBindings().Lister().RoleBindings), c.Kube.RbacV1().RoleBindings, mergeRoleBinding)
	c.clusterRoles = newChildren(ctx, c.queue, controller.CacheOf(rbac.ClusterRoles(), controller.ClusterScoped(rbac.ClusterRoles().Lister())),
		controller.ClusterScoped(c.Kube.RbacV1().ClusterRoles()), mergeClusterRole)
	c.clusterRoleBindings = newChildren(ctx, c.queue, controller.CacheOf(rbac.ClusterRoleBindings(), controller.ClusterScoped(rbac.ClusterRoleBindings().Lister())),
		controller.ClusterScoped(c.Kube.RbacV1().ClusterRoleBindings()), mergeClusterRoleBinding)
	c.services.Immutable = func(live, desired *corev1.Service) bool { return isHeadless(live) != isHeadless(desired) }
	c.roleBindings.Immutable = func(live, desired *rbacv1.RoleBinding) bool { return live.RoleRef != desired.RoleRef }
	c.clusterRoleBindings.Immutable = func(live, desired *rbacv1.ClusterRoleBinding) bool { return live.RoleRef != desired.RoleRef }

	c.watchDeletedVCL(ctx)
	c.backends = newBackendWatches(ctx, c.Kube, c.queue)
	go c.Discovery.Follow(ctx, serviceMonitorResource, c.followServiceMonitors)
	zonewise.StartWithContext(ctx)
	labelled.StartWithContext(ctx)
	all.StartWithContext(ctx)
	pods.StartWithContext(ctx)
	return []controller.Informer{
		c.clusters, c.allServices, pods, c.statefulSets.Cache, c.budgets.Cache, c.services.Cache, c.configMaps.Cache, c.secrets.Cache,
		c.accounts.Cache, c.roles.Cache, c.roleBindings.Cache, c.clusterRoles.Cache, c.clusterRoleBindings.Cache,
	}
}

func (c *varnishController) collect(out chan<- prometheus.Metric) {
	for _, vc := range c.clusters.List(metav1.NamespaceAll) {
		loop.CollectFalseConditions(out, conditionFalse, vc, vc.Status.Conditions)
	}
}
