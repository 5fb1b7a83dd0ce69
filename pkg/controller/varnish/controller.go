// Package varnish is the operator's loop for VarnishClusters. It keeps each cluster's
// Kubernetes objects; the agent in each pod keeps the VCL.
package varnish

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/internal/operator"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
	informers "github.com/zonewise/zonewise/pkg/generated/informers/externalversions/varnish/v1alpha1"
)

const (
	workers = 8
	// ownerIndex finds dependents by the namespace and name of their cluster.
	ownerIndex = "owner"
)

// Loop returns the loop. It reads options when it starts.
func Loop(options *Options) operator.Loop {
	return operator.Loop{
		Name:     "varnish",
		Resource: v1alpha1.VarnishClusterResource,
		Run: func(ctx context.Context, env operator.Env, ready func()) error {
			images, err := options.images(ctx, env.Kube)
			if err != nil {
				return err
			}
			c := &loop{Env: env, images: images}
			c.runner = controller.NewRunner(controller.Config{Name: "varnish", Workers: workers, Sync: c.sync})
			if err := c.watch(ctx); err != nil {
				return err
			}
			conditions := conditionCollector{c.clusters}
			env.Metrics.MustRegister(conditions)
			defer env.Metrics.Unregister(conditions)
			c.runner.Run(ctx, ready, c.caches...)
			return nil
		},
	}
}

type loop struct {
	operator.Env
	images images
	runner *controller.Runner
	caches []controller.Informer

	clusters *controller.Cache[*v1alpha1.VarnishCluster]
	pods     *controller.Cache[*corev1.Pod]
	backends *backendWatches
	monitors *serviceMonitors

	statefulSets        dependents[*appsv1.StatefulSet]
	services            dependents[*corev1.Service]
	configMaps          dependents[*corev1.ConfigMap]
	secrets             dependents[*corev1.Secret]
	accounts            dependents[*corev1.ServiceAccount]
	roles               dependents[*rbacv1.Role]
	roleBindings        dependents[*rbacv1.RoleBinding]
	clusterRoles        dependents[*rbacv1.ClusterRole]
	clusterRoleBindings dependents[*rbacv1.ClusterRoleBinding]
	budgets             dependents[*policyv1.PodDisruptionBudget]
}

// watch sets up every cache. Apart from the clusters themselves, only labelled objects are cached.
func (c *loop) watch(ctx context.Context) error {
	c.clusters = controller.WrapInformer(
		informers.NewTypedVarnishClusterInformer(c.Zonewise, metav1.NamespaceAll, 0, nil),
		func(vc *v1alpha1.VarnishCluster) { vc.ManagedFields = nil }, nil)
	c.clusters.OnEach(ctx, func(vc *v1alpha1.VarnishCluster) { c.runner.Enqueue(cache.MetaObjectToName(vc)) })

	core, apps, rbac, policy := c.Kube.CoreV1(), c.Kube.AppsV1(), c.Kube.RbacV1(), c.Kube.PolicyV1()
	c.pods = controller.NewCache(&corev1.Pod{}, controller.Source[*corev1.Pod]{
		Client: core.RESTClient(), Resource: "pods", Trim: trimPod,
		LabelSelector: v1alpha1.LabelOwner + "," + v1alpha1.LabelComponent + "=" + v1alpha1.ComponentVarnish,
	})
	watchOwners(ctx, c.runner, c.pods)

	c.statefulSets = newDependents(ctx, c, &appsv1.StatefulSet{}, apps.RESTClient(), apps.StatefulSets, mergeStatefulSet)
	c.services = newDependents(ctx, c, &corev1.Service{}, core.RESTClient(), core.Services, mergeService)
	c.configMaps = newDependents(ctx, c, &corev1.ConfigMap{}, core.RESTClient(), core.ConfigMaps, mergeConfigMap)
	c.secrets = newDependents(ctx, c, &corev1.Secret{}, core.RESTClient(), core.Secrets, nil)
	c.accounts = newDependents(ctx, c, &corev1.ServiceAccount{}, core.RESTClient(), core.ServiceAccounts, mergeAccount)
	c.roles = newDependents(ctx, c, &rbacv1.Role{}, rbac.RESTClient(), rbac.Roles, mergeRole)
	c.roleBindings = newDependents(ctx, c, &rbacv1.RoleBinding{}, rbac.RESTClient(), rbac.RoleBindings, mergeRoleBinding)
	c.clusterRoles = newDependents(ctx, c, &rbacv1.ClusterRole{}, rbac.RESTClient(), clusterScoped(rbac.ClusterRoles()), mergeClusterRole)
	c.clusterRoleBindings = newDependents(ctx, c, &rbacv1.ClusterRoleBinding{}, rbac.RESTClient(), clusterScoped(rbac.ClusterRoleBindings()), mergeClusterRoleBinding)
	c.budgets = newDependents(ctx, c, &policyv1.PodDisruptionBudget{}, policy.RESTClient(), policy.PodDisruptionBudgets, mergeBudget)
	c.services.Immutable = func(live, desired *corev1.Service) bool { return isHeadless(live) != isHeadless(desired) }
	c.roleBindings.Immutable = func(live, desired *rbacv1.RoleBinding) bool { return live.RoleRef != desired.RoleRef }
	c.clusterRoleBindings.Immutable = func(live, desired *rbacv1.ClusterRoleBinding) bool { return live.RoleRef != desired.RoleRef }

	c.backends = newBackendWatches(ctx, core.RESTClient(), c.runner)
	var err error
	c.monitors, err = newServiceMonitors(c)
	c.caches = []controller.Informer{
		c.clusters, c.pods, c.monitors, c.statefulSets.Cache, c.services.Cache, c.configMaps.Cache, c.secrets.Cache, c.accounts.Cache,
		c.roles.Cache, c.roleBindings.Cache, c.clusterRoles.Cache, c.clusterRoleBindings.Cache, c.budgets.Cache,
	}
	return err
}

func (c *loop) enqueueAll() {
	for _, vc := range c.clusters.List() {
		c.runner.Enqueue(cache.MetaObjectToName(vc))
	}
}

// watchOwners indexes a cache by cluster, and syncs the clusters of each object that changes.
func watchOwners[T controller.Object](ctx context.Context, runner *controller.Runner, objects *controller.Cache[T]) {
	objects.AddIndex(ownerIndex, func(obj T) (keys []string) {
		for _, owner := range ownersOf(obj) {
			keys = append(keys, owner.String())
		}
		return keys
	})
	objects.OnEach(ctx, func(obj T) {
		for _, owner := range ownersOf(obj) {
			runner.Enqueue(owner)
		}
	})
}

// ownersOf names the clusters that an object serves. Only a VCL ConfigMap can have several.
func ownersOf(obj metav1.Object) []cache.ObjectName {
	owners := []cache.ObjectName{labelledOwner(obj)}
	for _, ref := range obj.GetOwnerReferences() {
		if owner := cache.NewObjectName(obj.GetNamespace(), ref.Name); isCluster(ref) && !slices.Contains(owners, owner) {
			owners = append(owners, owner)
		}
	}
	return owners
}

func isCluster(ref metav1.OwnerReference) bool {
	return ref.Kind == v1alpha1.VarnishClusterKind.Kind && ref.APIVersion == v1alpha1.SchemeGroupVersion.String()
}
