// Package vpa serves each Deployment, StatefulSet and DaemonSet a VerticalPodAutoscaler.
// It watches and writes; package snapshot gathers, and package sizing decides.
package vpa

import (
	"cmp"
	"context"
	"flag"
	"reflect"
	"strings"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/internal/vpa/sizing"
	"github.com/zonewise/zonewise/internal/vpa/snapshot"
	varnishv1alpha1 "github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/pkg/controller/loop"
)

// Name is the loop's name in --controllers.
const Name = "vpa"

const (
	// workers is also the most writes that the loop has in flight while none is slow.
	workers          = 16
	namespaceReserve = 2
	// republishInterval is how soon the published flags come back if someone removes them.
	republishInterval = 10 * time.Minute
)

// Options configures the loop. Start from NewOptions.
type Options struct {
	sizing.Defaults
	// DryRun logs each write and each Event in place of making it.
	DryRun bool
}

// NewOptions returns the default options.
func NewOptions() Options { return Options{Defaults: sizing.NewDefaults()} }

// AddFlags registers the loop's flags. Parsing refuses a bad value and names its flag.
func (o *Options) AddFlags(flags *flag.FlagSet) {
	o.Defaults.AddFlags(flags)
	flags.BoolVar(&o.DryRun, "dry-run", o.DryRun, "Log what the vpa loop would write, and write nothing: run no other loop and take no Lease.")
}

// Loop returns the loop.
func Loop(options Options) loop.Loop {
	return loop.Loop{
		Name: Name, Resource: snapshot.VPAResource, Optional: []schema.GroupVersionResource{varnishv1alpha1.VarnishClusterResource},
		Run: func(ctx context.Context, env loop.Env) error {
			c := &vpaController{Env: env, options: options, view: snapshot.NewView(env.Set)}
			c.pools = snapshot.NewPools(func() []*corev1.Node { return env.Nodes.List("") })
			c.writer = controller.NewWriter("VPA", env.VPA.VerticalPodAutoscalers, func(vpa *vpav1.VerticalPodAutoscaler) {
				c.view.VPAs.Assume(controller.Project(vpa, snapshot.ObserveVPA(vpa)))
			})
			runner := c.newRunner()
			c.addHandlers(ctx)
			go env.Discovery.Follow(ctx, varnishv1alpha1.VarnishClusterResource, c.followVarnishClusters)
			defer env.Collect(c.collect, maxAllowed, excess)()
			env.RunWhenSynced(ctx, runner, c.view.Start(ctx)...)
			return nil
		},
	}
}

type vpaController struct {
	loop.Env
	options Options
	view    *snapshot.View
	pools   *snapshot.Pools
	writer  *controller.Writer[*vpav1.VerticalPodAutoscaler]
	warned  sentWarnings

	// workloadQueues is by kind. vpaQueue is for the VPAs that no workload's sync would attend to.
	workloadQueues map[string]controller.Queue
	vpaQueue       controller.Queue
}

func (c *vpaController) newRunner() *controller.Runner {
	runner := controller.NewRunner(controller.Config{Name: Name, Workers: workers, NamespaceReserve: namespaceReserve})
	c.workloadQueues = map[string]controller.Queue{}
	for _, kind := range sizing.WorkloadKinds {
		c.workloadQueues[kind] = runner.NewQueue(Name+"_"+strings.ToLower(kind), func(ctx context.Context, key cache.ObjectName) error {
			return c.syncWorkload(ctx, snapshot.Key{Namespace: key.Namespace, Ref: sizing.Ref{Kind: kind, Name: key.Name}})
		})
	}
	c.vpaQueue = runner.NewQueue(Name, c.syncVPA)

	if !c.options.DryRun {
		var flags controller.Queue
		flags = runner.NewQueue(Name+"_flags", func(ctx context.Context, key cache.ObjectName) error {
			flags.AddAfter(key, republishInterval)
			return snapshot.PublishFlags(ctx, c.Kube, c.options.Defaults)
		})
		flags.Add(cache.ObjectName{Name: "flags"})
	}
	return runner
}

// addHandlers maps each change to the workloads that it concerns.
func (c *vpaController) addHandlers(ctx context.Context) {
	v := c.view
	for _, workloads := range v.Workloads {
		workloads.OnEach(ctx, func(w *snapshot.Workload) { c.enqueueWorkloads(w) })
	}
	v.VPAs.OnChange(ctx, c.vpaChanged)
	v.HPAs.OnEach(ctx, func(hpa *autoscalingv2.HorizontalPodAutoscaler) {
		c.enqueueWithDependents(snapshot.Key{Namespace: hpa.Namespace, Ref: sizing.FromHPA(hpa).Target})
	})
	v.Namespaces.OnEach(ctx, func(namespace *corev1.Namespace) { c.enqueueNamespace(namespace.Name) })
	v.LimitRanges.OnEach(ctx, func(limits *corev1.LimitRange) { c.enqueueNamespace(limits.Namespace) })
	v.RuntimeClasses.OnEach(ctx, func(*nodev1.RuntimeClass) { c.enqueueNamespace(metav1.NamespaceAll) })
	v.CRDs.OnEach(ctx, func(*unstructured.Unstructured) { c.enqueueNamespace(metav1.NamespaceAll) })
	c.Nodes.OnChange(ctx, func(before, after *corev1.Node) { c.pools.NodeChanged(cmp.Or(after, before).Name, after, c.enqueue) })
}

func (c *vpaController) vpaChanged(before, after *snapshot.VPA) {
	if after == nil {
		c.writer.LastApplied.Forget(before)
	} else if c.hasUnknownTarget(after) || after.Value.Invalid != nil && (before == nil || before.Value.Invalid == nil) {
		c.vpaQueue.Add(cache.MetaObjectToName(after))
	}
	if before != nil && after != nil && reflect.DeepEqual(before.Value.Autoscaler, after.Value.Autoscaler) {
		return // only the recommendation changed
	}
	for _, vpa := range []*snapshot.VPA{before, after} {
		if vpa != nil {
			c.enqueueWithDependents(snapshot.Key{Namespace: vpa.Namespace, Ref: vpa.Value.Subject()})
		}
	}
}

// hasUnknownTarget reports whether a VPA is marked as served, for a kind that we do not serve.
func (c *vpaController) hasUnknownTarget(vpa *snapshot.VPA) bool {
	return vpa.Value.Serves != nil && c.workloadQueues[vpa.Value.Serves.Kind] == nil
}

func (c *vpaController) followVarnishClusters(ctx context.Context, served bool) {
	if !served {
		c.view.VarnishClusters.Store(nil)
		return
	}
	factory := c.ZonewiseInformers()
	clusters := c.view.WatchVarnishClusters(factory)
	clusters.OnEach(ctx, func(vc *varnishv1alpha1.VarnishCluster) {
		c.enqueue(snapshot.Key{Namespace: vc.Namespace, Ref: sizing.Ref{Kind: sizing.KindVarnishCluster, Name: vc.Name}.Workload()})
	})
	c.Health.TrackOptional(ctx, clusters)
	factory.StartWithContext(ctx)
}

func (c *vpaController) enqueue(key snapshot.Key) {
	if queue := c.workloadQueues[key.Kind]; queue != nil {
		queue.Add(cache.NewObjectName(key.Namespace, key.Name))
	}
}

func (c *vpaController) enqueueWorkloads(workloads ...*snapshot.Workload) {
	for _, w := range workloads {
		c.enqueue(snapshot.Key{Namespace: w.Namespace, Ref: w.Value.Ref})
	}
}

func (c *vpaController) enqueueWithDependents(key snapshot.Key) {
	c.enqueue(key)
	c.enqueueWorkloads(c.view.Dependents(key)...)
}

func (c *vpaController) enqueueNamespace(namespace string) {
	for _, workloads := range c.view.Workloads {
		c.enqueueWorkloads(workloads.List(namespace)...)
	}
}
