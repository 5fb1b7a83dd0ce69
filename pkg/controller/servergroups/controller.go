// Package servergroups is the operator's loop for CouchbaseClusters.
//
// A sync reads Kubernetes and Couchbase, has package membership decide, stores the decision in
// status, and only then acts on it. Whatever interrupts it, the next sync finds its way from there.
package servergroups

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/lru"

	couchbaseclient "github.com/zonewise/zonewise/internal/couchbase/client"
	"github.com/zonewise/zonewise/internal/operator"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
	informers "github.com/zonewise/zonewise/pkg/generated/informers/externalversions/couchbase/v1alpha1"
)

const (
	// Name is the loop's name in --controllers.
	Name = "servergroups"

	workers = 8
	// parallelRequests bounds the requests for single members, of all clusters together.
	parallelRequests = 24
	// clusterIndex finds pods and claims by the namespace and name of their cluster.
	clusterIndex = "cluster"
	// ours selects the dependents of all clusters. Nothing else is cached.
	ours = v1alpha1.LabelCluster + "," + v1alpha1.LabelManagedBy + "=" + v1alpha1.ManagedBy
	// nodeBatching lets a burst of node changes cause one sync of each cluster.
	nodeBatching = 200 * time.Millisecond
	maxOverruled = 20_000
)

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
func Loop(options *Options) operator.Loop {
	return operator.Loop{
		Name:     Name,
		Resource: v1alpha1.CouchbaseClusterResource,
		Run: func(ctx context.Context, env operator.Env, ready func()) error {
			transport := couchbaseclient.NewTransport()
			defer transport.CloseIdleConnections()
			c := &loop{
				Env: env, Options: *options, transport: env.Fence(transport),
				requests: make(chan struct{}, parallelRequests), overruled: lru.New(maxOverruled),
			}
			c.runner = controller.NewRunner(controller.Config{Name: Name, Workers: workers, MaxBackoff: options.PollInterval, Sync: c.sync})
			c.watch(ctx)

			gauges := collector{c.clusters}
			env.Metrics.MustRegister(gauges)
			defer env.Metrics.Unregister(gauges)
			c.runner.Run(ctx, ready, c.clusters, c.pods, c.claims, c.services.Cache, c.budgets.Cache)
			return nil
		},
	}
}

type loop struct {
	operator.Env
	Options
	runner    *controller.Runner
	transport http.RoundTripper
	requests  chan struct{}
	// overruled holds the attempts that a mutating webhook has shown to be futile.
	overruled *lru.Cache

	clusters *controller.Cache[*v1alpha1.CouchbaseCluster]
	pods     *controller.Cache[*corev1.Pod]
	claims   *controller.Cache[*corev1.PersistentVolumeClaim]
	services *controller.Applier[*corev1.Service]
	budgets  *controller.Applier[*policyv1.PodDisruptionBudget]
}

func (c *loop) watch(ctx context.Context) {
	c.clusters = controller.WrapInformer(
		informers.NewTypedCouchbaseClusterInformer(c.Zonewise, metav1.NamespaceAll, 0, nil),
		func(cluster *v1alpha1.CouchbaseCluster) { cluster.ManagedFields = nil },
		func(before, after *v1alpha1.CouchbaseCluster) bool { return before.Generation == after.Generation })
	c.clusters.OnEach(ctx, func(cluster *v1alpha1.CouchbaseCluster) { c.runner.Enqueue(cache.MetaObjectToName(cluster)) })

	// Nodes matter only to members that are waiting for one.
	c.Nodes.OnChange(ctx, func(_, _ *corev1.Node) {
		for _, cluster := range c.clusters.List() {
			if !meta.IsStatusConditionTrue(cluster.Status.Conditions, v1alpha1.ConditionReady) {
				c.runner.EnqueueAfter(cache.MetaObjectToName(cluster), nodeBatching)
			}
		}
	})

	core, policy := c.Kube.CoreV1(), c.Kube.PolicyV1()
	c.pods = watchDependents(ctx, c.runner, &corev1.Pod{}, core.RESTClient(), "pods", trimPod)
	c.claims = watchDependents(ctx, c.runner, &corev1.PersistentVolumeClaim{}, core.RESTClient(), "persistentvolumeclaims", trimClaim)
	confirmOwner := controller.NewOwnerCheck(c.Zonewise.CouchbaseV1alpha1().CouchbaseClusters)
	c.services = controller.NewApplier(ctx, controller.Kind[*corev1.Service]{
		Name: "Service", Empty: &corev1.Service{}, OwnerLabel: labelUID, ConfirmOwner: confirmOwner, Merge: mergeService,
		Cache:     watchDependents(ctx, c.runner, &corev1.Service{}, core.RESTClient(), "services", nil),
		Client:    func(namespace string) controller.Client[*corev1.Service] { return core.Services(namespace) },
		Immutable: func(live, _ *corev1.Service) bool { return live.Spec.ClusterIP != corev1.ClusterIPNone },
	})
	type budget = policyv1.PodDisruptionBudget
	c.budgets = controller.NewApplier(ctx, controller.Kind[*budget]{
		Name: "PodDisruptionBudget", Empty: &budget{}, OwnerLabel: labelUID, ConfirmOwner: confirmOwner,
		Merge:  func(live, desired *budget) { live.Spec = *desired.Spec.DeepCopy() },
		Cache:  watchDependents(ctx, c.runner, &budget{}, policy.RESTClient(), "poddisruptionbudgets", nil),
		Client: func(namespace string) controller.Client[*budget] { return policy.PodDisruptionBudgets(namespace) },
	})
}

// watchDependents caches one kind of dependent by cluster, and syncs the cluster of each that changes.
func watchDependents[T controller.Object](ctx context.Context, runner *controller.Runner, empty T, client cache.Getter, resource string, trim func(T)) *controller.Cache[T] {
	objects := controller.NewCache(empty, controller.Source[T]{Client: client, Resource: resource, LabelSelector: ours, Trim: trim})
	clusterOf := func(obj T) cache.ObjectName {
		return cache.NewObjectName(obj.GetNamespace(), obj.GetLabels()[v1alpha1.LabelCluster])
	}
	objects.AddIndex(clusterIndex, func(obj T) []string { return []string{clusterOf(obj).String()} })
	objects.OnEach(ctx, func(obj T) { runner.Enqueue(clusterOf(obj)) })
	return objects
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
	*claim = corev1.PersistentVolumeClaim{ObjectMeta: claim.ObjectMeta}
	claim.ManagedFields = nil
}
