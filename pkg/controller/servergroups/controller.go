// Package servergroups is the operator's loop for CouchbaseClusters.
//
// A sync reads Kubernetes and Couchbase, has package membership decide, stores the decision in
// status, and only then acts on it. Whatever interrupts it, the next sync finds its way from there.
package servergroups

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	couchbaseclient "github.com/zonewise/zonewise/internal/couchbase/client"
	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/pkg/controller/loop"
)

const (
	// Name is the loop's name in --controllers.
	Name = "servergroups"

	workers = 8
	// namespaceReserve is how many clusters of one namespace may wait for a hung Couchbase at once.
	namespaceReserve = 32
	// parallelRequests bounds one sync's requests to the API server for single members.
	parallelRequests = 8
	// clusterIndex finds pods and claims by the namespace and name of their cluster.
	clusterIndex = "cluster"
	// nodeBatching lets a burst of node changes cause one sync of each cluster.
	nodeBatching = 200 * time.Millisecond
)

// childSelector selects the children of all clusters. Nothing else is cached.
var childSelector, _ = labels.Parse(v1alpha1.LabelCluster + "," + v1alpha1.LabelManagedBy + "=" + v1alpha1.ManagedBy)

// Options are the loop's flags.
type Options struct {
	// PollInterval is how often a settled cluster is read.
	PollInterval time.Duration
}

// NewOptions returns the defaults.
func NewOptions() *Options { return &Options{PollInterval: 15 * time.Second} }

// AddFlags registers the options.
func (o *Options) AddFlags(flags *flag.FlagSet) {
	flags.DurationVar(&o.PollInterval, "couchbase-poll-interval", o.PollInterval,
		"How often a settled Couchbase cluster is read. One that is changing is read ten times as often.")
}

// Validate names the flag that is wrong.
func (o *Options) Validate() error {
	if o.PollInterval < 100*time.Millisecond || o.PollInterval > time.Hour {
		return fmt.Errorf("--couchbase-poll-interval: %s is not between 100ms and 1h", o.PollInterval)
	}
	return nil
}

// Loop returns the loop. It reads options when it starts.
func Loop(options *Options) loop.Loop {
	return loop.Loop{
		Name: Name, Resource: v1alpha1.CouchbaseClusterResource,
		Run: func(ctx context.Context, env loop.Env) error {
			transport := couchbaseclient.NewTransport()
			defer transport.CloseIdleConnections()
			c := &couchbaseController{Env: env, Options: *options, transport: env.Fence(transport)}
			runner := controller.NewRunner(controller.Config{Name: Name, Workers: workers, NamespaceReserve: namespaceReserve, MaxBackoff: options.PollInterval})
			c.queue = runner.NewQueue(Name, c.sync)
			caches := c.startInformers(ctx)
			defer env.Collect(c.collect, conditionFalse, desiredMembers, readyMembers)()
			env.RunWhenSynced(ctx, runner, caches...)
			return nil
		},
	}
}

type couchbaseController struct {
	loop.Env
	Options
	queue     controller.Queue
	transport http.RoundTripper
	failures  lastFailures

	clusters *controller.Cache[*v1alpha1.CouchbaseCluster]
	// Pods and claims are never applied: their specs cannot change, others label them too, and
	// only the members in status may say when one is created or deleted.
	pods     *controller.Applier[*corev1.Pod]
	claims   *controller.Applier[*corev1.PersistentVolumeClaim]
	services *controller.Applier[*corev1.Service]
	budgets  *controller.Applier[*policyv1.PodDisruptionBudget]
	secrets  *controller.Writer[*corev1.Secret]
}

// startInformers returns the caches that a sync needs.
func (c *couchbaseController) startInformers(ctx context.Context) []controller.Informer {
	zonewise, labelled, core := c.ZonewiseInformers(), c.KubeInformers(childSelector.String()), c.Kube.CoreV1()

	clusters := zonewise.Couchbase().V1alpha1().CouchbaseClusters()
	c.clusters = controller.NewCache(clusters.Informer(), clusters.Lister().CouchbaseClusters, controller.CacheOptions[*v1alpha1.CouchbaseCluster]{
		Trim: func(cluster *v1alpha1.CouchbaseCluster) { cluster.ManagedFields = nil },
		Same: func(before, after *v1alpha1.CouchbaseCluster) bool {
			return before.Generation == after.Generation && maps.Equal(before.Annotations, after.Annotations)
		},
	})
	c.clusters.OnEach(ctx, func(cluster *v1alpha1.CouchbaseCluster) { c.queue.Add(cache.MetaObjectToName(cluster)) })

	pods := controller.NewPagedCache(core.Pods(metav1.NamespaceAll),
		metav1.ListOptions{LabelSelector: childSelector.String()}, controller.CacheOptions[*corev1.Pod]{Trim: trimPod})
	c.pods = newChildren(ctx, c.queue, pods, core.Pods, nil)
	c.Nodes.OnChange(ctx, c.nodeChanged)
	claims := labelled.Core().V1().PersistentVolumeClaims()
	c.claims = newChildren(ctx, c.queue, controller.NewCache(claims.Informer(), claims.Lister().PersistentVolumeClaims,
		controller.CacheOptions[*corev1.PersistentVolumeClaim]{Trim: trimClaim}), core.PersistentVolumeClaims, nil)
	services, budgets := labelled.Core().V1().Services(), labelled.Policy().V1().PodDisruptionBudgets()
	c.services = newChildren(ctx, c.queue, controller.CacheOf(services, services.Lister().Services), core.Services, mergeService)
	c.services.Immutable = func(live, _ *corev1.Service) bool { return live.Spec.ClusterIP != corev1.ClusterIPNone }
	c.budgets = newChildren(ctx, c.queue, controller.CacheOf(budgets, budgets.Lister().PodDisruptionBudgets), c.Kube.PolicyV1().PodDisruptionBudgets, mergeBudget)
	c.secrets = controller.NewWriter("Secret", core.Secrets, func(*corev1.Secret) {})

	zonewise.StartWithContext(ctx)
	labelled.StartWithContext(ctx)
	pods.StartWithContext(ctx)
	return []controller.Informer{c.clusters, pods, c.claims.Cache, c.services.Cache, c.budgets.Cache}
}

// nodeChanged syncs the clusters whose members may be waiting for a node, or are on one that is being drained.
func (c *couchbaseController) nodeChanged(before, after *corev1.Node) {
	for _, cluster := range c.clusters.List(metav1.NamespaceAll) {
		if !meta.IsStatusConditionTrue(cluster.Status.Conditions, v1alpha1.ConditionReady) {
			c.queue.AddAfter(cache.MetaObjectToName(cluster), nodeBatching)
		}
	}
	if before == nil || after == nil || membership.Cordoned(before) || !membership.Cordoned(after) {
		return
	}
	for _, pod := range c.pods.Cache.List(metav1.NamespaceAll) {
		if pod.Spec.NodeName == after.Name {
			c.queue.Add(clusterOf(pod))
		}
	}
}

// newChildren indexes a cache by cluster, and syncs the cluster of each object that changes.
func newChildren[T controller.Object, C controller.Client[T]](
	ctx context.Context, queue controller.Queue, objects *controller.Cache[T], client func(namespace string) C, merge func(live, desired T),
) *controller.Applier[T] {
	objects.AddIndex(clusterIndex, func(obj T) []string { return []string{clusterOf(obj).String()} })
	objects.OnEach(ctx, func(obj T) { queue.Add(clusterOf(obj)) })
	return controller.NewApplier(ctx, objects, client, controller.Rules[T]{Selector: childSelector, Adoptable: adoptable, Merge: merge})
}

func clusterOf(obj metav1.Object) cache.ObjectName {
	return cache.NewObjectName(obj.GetNamespace(), obj.GetLabels()[v1alpha1.LabelCluster])
}

func adoptable(live, desired metav1.Object) bool {
	return live.GetLabels()[v1alpha1.LabelClusterUID] == desired.GetLabels()[v1alpha1.LabelClusterUID] ||
		childSelector.Matches(labels.Set(live.GetLabels())) && clusterOf(live) == clusterOf(desired)
}

// trimPod keeps what package membership reads.
func trimPod(pod *corev1.Pod) {
	trimmed := corev1.Pod{
		ObjectMeta: pod.ObjectMeta,
		Spec:       corev1.PodSpec{NodeName: pod.Spec.NodeName},
		Status:     corev1.PodStatus{Phase: pod.Status.Phase, PodIP: pod.Status.PodIP},
	}
	trimmed.ManagedFields = nil
	for _, condition := range pod.Status.Conditions {
		switch condition.Type {
		case corev1.PodScheduled, corev1.ContainersReady, v1alpha1.ReadinessGate:
			trimmed.Status.Conditions = append(trimmed.Status.Conditions, condition)
		}
	}
	for _, container := range pod.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil {
			trimmed.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Waiting: waiting}}}
		}
	}
	*pod = trimmed
}

func trimClaim(claim *corev1.PersistentVolumeClaim) {
	*claim = corev1.PersistentVolumeClaim{
		ObjectMeta: claim.ObjectMeta,
		Spec:       corev1.PersistentVolumeClaimSpec{Resources: claim.Spec.Resources, StorageClassName: claim.Spec.StorageClassName},
		Status:     corev1.PersistentVolumeClaimStatus{Phase: claim.Status.Phase, Capacity: claim.Status.Capacity, Conditions: claim.Status.Conditions},
	}
	claim.ManagedFields = nil
}
