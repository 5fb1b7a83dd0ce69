// Package vpa serves each Deployment, StatefulSet and DaemonSet a VerticalPodAutoscaler.
// It gathers and writes; package sizing decides.
package vpa

import (
	"cmp"
	"context"
	"flag"
	"reflect"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"
	vpaclient "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/client/clientset/versioned/typed/autoscaling.k8s.io/v1"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"

	"github.com/zonewise/zonewise/internal/operator"
	"github.com/zonewise/zonewise/internal/vpa/sizing"
	"github.com/zonewise/zonewise/pkg/controller"
)

// Name is the loop's name in --controllers.
const Name = "vpa"

// workers is also the most writes that the loop has in flight.
const workers = 16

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
func Loop(options Options) operator.Loop {
	return operator.Loop{Name: Name, Resource: vpaResource, Run: func(ctx context.Context, env operator.Env, ready func()) error {
		return run(ctx, env, options, ready)
	}}
}

type loop struct {
	*view
	options  Options
	client   vpaclient.VerticalPodAutoscalersGetter
	recorder record.EventRecorder
	runner   *controller.Runner
	pools    *pools
	memos    memos
}

func run(ctx context.Context, env operator.Env, options Options, ready func()) error {
	view, err := newView(env.Config, env.Kube, "", "")
	if err != nil {
		return err
	}
	client, err := vpaclient.NewForConfig(env.Config)
	if err != nil {
		return err
	}
	gauges := collector{view.vpas}
	if err := env.Metrics.Register(gauges); err != nil {
		return err
	}
	defer env.Metrics.Unregister(gauges)

	// One change can warn thousands of workloads. In the shared queue, that would push out the other loops' Events.
	events := record.NewBroadcaster(record.WithContext(ctx))
	events.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: env.Kube.CoreV1().Events("")})
	recorder := events.NewRecorder(scheme.Scheme, corev1.EventSource{Component: controller.FieldManager})

	l := &loop{view: view, options: options, client: client, recorder: recorder, pools: newPools(env.Nodes.List)}
	l.runner = controller.NewRunner(controller.Config{Name: Name, Workers: workers, Sync: l.sync})
	env.Nodes.OnChange(ctx, func(before, after *corev1.Node) {
		l.pools.nodeChanged(cmp.Or(after, before).Name, after, l.runner.Enqueue)
	})

	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		controller.WhileServed(ctx, env.Kube.Discovery().RESTClient(), varnishResource, l.followVarnishClusters, func() {})
	})
	l.runner.Run(ctx, ready, l.watch(ctx)...)
	return nil
}

// watch maps each change to the workloads that it concerns, and returns the caches to run.
func (l *loop) watch(ctx context.Context) []controller.Informer {
	l.vpas.OnChange(ctx, func(before, after *cachedVPA) {
		if before != nil && after != nil && reflect.DeepEqual(before.Value.Autoscaler, after.Value.Autoscaler) {
			return // only the recommendation changed
		}
		for _, vpa := range []*cachedVPA{before, after} {
			if vpa != nil {
				l.enqueueWithDependents(vpa.Namespace, vpa.Value.Subject())
			}
		}
	})
	l.hpas.OnEach(ctx, func(hpa *controller.Projected[sizing.HPA]) { l.enqueueWithDependents(hpa.Namespace, hpa.Value.Target) })
	l.namespaces.OnEach(ctx, func(namespace *controller.Projected[sizing.Metadata]) { l.enqueueNamespace(namespace.Name) })
	l.limitRanges.OnEach(ctx, func(limits *controller.Projected[sizing.Limits]) { l.enqueueNamespace(limits.Namespace) })
	l.runtimeClasses.OnEach(ctx, func(*controller.Projected[sizing.RuntimeClass]) { l.enqueueAll() })
	l.modes.OnEach(ctx, func(*controller.Projected[[]vpav1.UpdateMode]) { l.enqueueAll() })

	caches := []controller.Informer{l.vpas, l.hpas, l.namespaces, l.limitRanges, l.runtimeClasses, l.modes}
	for _, workloads := range l.workloads {
		workloads.OnEach(ctx, func(w *controller.Projected[sizing.Workload]) { l.enqueue(w) })
		caches = append(caches, workloads)
	}
	return caches
}

func (l *loop) followVarnishClusters(ctx context.Context) {
	clusters := l.newVarnishClusters()
	clusters.OnEach(ctx, func(vc *controller.Projected[sizing.Metadata]) {
		l.runner.Enqueue(keyOf(vc.Namespace, sizing.Ref{Kind: sizing.KindVarnishCluster, Name: vc.Name}.Workload()))
	})
	l.varnishClusters.Store(clusters)
	defer l.varnishClusters.Store(nil)
	clusters.Run(ctx)
}

func (l *loop) enqueue(workloads ...*controller.Projected[sizing.Workload]) {
	for _, w := range workloads {
		l.runner.Enqueue(keyOf(w.Namespace, w.Value.Ref))
	}
}

func (l *loop) enqueueWithDependents(namespace string, ref sizing.Ref) {
	l.runner.Enqueue(keyOf(namespace, ref))
	for _, workloads := range l.workloads {
		l.enqueue(workloads.ByIndex(byRef, refIndex(namespace, ref))...)
	}
}

func (l *loop) enqueueNamespace(namespace string) {
	for _, workloads := range l.workloads {
		l.enqueue(workloads.InNamespace(namespace)...)
	}
}

func (l *loop) enqueueAll() {
	for _, workloads := range l.workloads {
		l.enqueue(workloads.List()...)
	}
}

// keyOf puts the kind into the name, so that one queue serves all three.
func keyOf(namespace string, ref sizing.Ref) cache.ObjectName {
	return cache.NewObjectName(namespace, ref.String())
}

func refOf(key cache.ObjectName) sizing.Ref {
	kind, name, _ := strings.Cut(key.Name, "/")
	return sizing.Ref{Kind: kind, Name: name}
}
