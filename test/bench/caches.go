package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"
	vpainformers "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/client/informers/externalversions"
	"k8s.io/client-go/informers"

	"github.com/zonewise/zonewise/internal/topology"
	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/vpa/sizing"
	"github.com/zonewise/zonewise/internal/vpa/snapshot"
	"github.com/zonewise/zonewise/pkg/controller"
)

// benchCaches shows why some kinds have a hand-made watch. The peer is a generated informer that trims.
func benchCaches(ctx context.Context, b *bench) error {
	work, pods := vpaWork{workloads: b.scaled(3000), namespaces: 100, nodes: b.scaled(600), constraints: 1}, b.scaled(1800)
	fmt.Printf("%d nodes, %d pods, %d Deployments and their VPAs\n\n", work.nodes, pods, work.workloads)
	figures, err := onFreshCluster(ctx, work, func(r *vpaRun, ctx context.Context) ([]figure, error) {
		createVPA := func(ctx context.Context, i int) error { return r.createVPA(ctx, r.deployments[i]) }
		if err := errors.Join(addOtherPods(ctx, r.Cluster, "default", pods), inParallel(ctx, r.workloads, createVPA)); err != nil {
			return nil, err
		}
		defer debug.SetGCPercent(debug.SetGCPercent(10)) // so that garbage hardly counts
		kube, vpa := informers.NewSharedInformerFactory(r.Kube, 0), vpainformers.NewSharedInformerFactory(r.VPA, 0)
		nodes, allPods := kube.Core().V1().Nodes(), kube.Core().V1().Pods()
		deployments, vpas := kube.Apps().V1().Deployments(), vpa.Autoscaling().V1().VerticalPodAutoscalers()
		nodeOptions, podOptions := controller.CacheOptions[*corev1.Node]{Trim: topology.Trim}, controller.CacheOptions[*corev1.Pod]{Trim: backends.Trim}
		return slices.Concat(
			compareCaches(ctx, "nodes", controller.NewPagedCache(r.Kube.CoreV1().Nodes(), metav1.ListOptions{}, nodeOptions),
				controller.NewCache(nodes.Informer(), controller.ClusterScoped(nodes.Lister()), nodeOptions)),
			compareCaches(ctx, "pods", controller.NewPagedCache(r.Kube.CoreV1().Pods(""), metav1.ListOptions{}, podOptions),
				controller.NewCache(allPods.Informer(), allPods.Lister().Pods, podOptions)),
			compareCaches(ctx, "Deployments", controller.NewProjection(r.Kube.AppsV1().Deployments(""), sizing.FromDeployment),
				controller.NewCache(deployments.Informer(), deployments.Lister().Deployments, controller.CacheOptions[*appsv1.Deployment]{Trim: trimDeployment})),
			compareCaches(ctx, "VPAs", controller.NewProjection(r.VPA.AutoscalingV1().VerticalPodAutoscalers(""), snapshot.ObserveVPA),
				controller.NewCache(vpas.Informer(), vpas.Lister().VerticalPodAutoscalers, controller.CacheOptions[*vpav1.VerticalPodAutoscaler]{
					Trim: func(vpa *vpav1.VerticalPodAutoscaler) { vpa.ManagedFields = nil },
				})),
		), nil
	})
	report(figures...)
	return err
}

// trimDeployment keeps what sizing reads of the benchmark's Deployments.
func trimDeployment(d *appsv1.Deployment) {
	trimmed := appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: d.Namespace, Name: d.Name, UID: d.UID, ResourceVersion: d.ResourceVersion}}
	for _, c := range d.Spec.Template.Spec.Containers {
		trimmed.Spec.Template.Spec.Containers = append(trimmed.Spec.Template.Spec.Containers, corev1.Container{Name: c.Name, Resources: c.Resources})
	}
	*d = trimmed
}

func compareCaches[H, G controller.Object](ctx context.Context, kind string, handMade *controller.Cache[H], generated *controller.Cache[G]) []figure {
	peak, kept := heapOf(ctx, handMade)
	peerPeak, peerKept := heapOf(ctx, generated)
	return []figure{{kind + ": peak heap while it fills", "MiB", peak, &peerPeak, nil}, {kind + ": heap once synced", "MiB", kept, &peerKept, nil}}
}

// heapOf starts a cache, and returns how far that grows the heap.
func heapOf[T controller.Object](ctx context.Context, objects *controller.Cache[T]) (peakMiB, keptMiB float64) {
	heap := func() float64 {
		sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
		metrics.Read(sample)
		return float64(sample[0].Value.Uint64()) / (1 << 20)
	}
	runtime.GC()
	before := heap()
	for objects.StartWithContext(ctx); !objects.HasSynced() && ctx.Err() == nil; time.Sleep(time.Millisecond) {
		peakMiB = max(peakMiB, heap()-before)
	}
	runtime.GC()
	return peakMiB, heap() - before
}
