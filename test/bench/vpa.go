package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"

	"github.com/zonewise/zonewise/internal/vpa/sizing"
	"github.com/zonewise/zonewise/test/framework"
)

const (
	vpaResource = "verticalpodautoscalers"
	vpaIdleTime = 70 * time.Second
	// The CPU caps in millicores on the usual node of 8 cores, and on the larger one of 16.
	usualCap, largerCap = 5760, 11520
)

// vpaWork describes a cluster of Deployments.
type vpaWork struct {
	workloads, nodes, namespaces int
	// constraints is the number of distinct sets of node affinity and tolerations.
	constraints int
	// churn keeps nodes and Deployments changing in ways that move no cap.
	churn bool
}

func benchVPA(ctx context.Context, b *bench) error {
	return b.compareVPA(ctx, vpaWork{workloads: b.scaled(3000), nodes: b.scaled(600), namespaces: b.scaled(100), constraints: 1})
}

func benchVPACrowded(ctx context.Context, b *bench) error {
	return b.compareVPA(ctx, vpaWork{workloads: b.scaled(3000), nodes: b.scaled(500), namespaces: 1, constraints: b.scaled(300), churn: true})
}

// vpaResult is what one contender needed.
type vpaResult struct {
	start, writesEach, newWorkloadMillis, largerNode, idleWrites, idleCPU, finalMiB, restart, restartMiB float64
	usage
}

func (b *bench) compareVPA(ctx context.Context, work vpaWork) error {
	fmt.Printf("%d Deployments in %d namespaces with %d sets of constraints, %d nodes, churn %t\n\n", work.workloads, work.namespaces, work.constraints, work.nodes, work.churn)
	floor, err := onFreshCluster(ctx, work, (*vpaRun).floor)
	if err != nil {
		return fmt.Errorf("floor: %w", err)
	}
	ours, err := onFreshCluster(ctx, work, func(run *vpaRun, ctx context.Context) (*vpaResult, error) {
		return run.measure(ctx, 21, func() (*framework.Process, error) { return b.startOperator(run.operator.Kubeconfig, "vpa") })
	})
	if err != nil {
		return err
	}
	peer := &vpaResult{}
	if b.vpaButler != "" {
		if peer, err = onFreshCluster(ctx, work, func(run *vpaRun, ctx context.Context) (*vpaResult, error) {
			return run.measure(ctx, 3, func() (*framework.Process, error) {
				return framework.StartProcess(filepath.Join(b.dir, "vpa_butler.log"), nil, b.vpaButler, "--kubeconfig="+run.Kubeconfig)
			})
		}); err != nil {
			return fmt.Errorf("vpa_butler: %w", err)
		}
	}

	figures := []figure{
		{"start until every VPA is capped", "s", ours.start, &peer.start, &floor.start},
		{"writes for each VPA", "", ours.writesEach, &peer.writesEach, nil},
		{"CPU for that", "s", ours.cpuSeconds, &peer.cpuSeconds, nil},
		{"peak memory for that", "MiB", ours.peakMiB, &peer.peakMiB, nil},
		{"new workload until capped, median", "ms", ours.newWorkloadMillis, &peer.newWorkloadMillis, &floor.newWorkloadMillis},
		{"larger node until all are capped again", "s", ours.largerNode, &peer.largerNode, &floor.largerNode},
		{"writes in 70 idle seconds", "", ours.idleWrites, &peer.idleWrites, nil},
		{"CPU in 70 idle seconds", "s", ours.idleCPU, &peer.idleCPU, nil},
		{"peak memory until then", "MiB", ours.finalMiB, &peer.finalMiB, nil},
		{"restart until a new workload is capped", "s", ours.restart, &peer.restart, nil},
		{"peak memory for that", "MiB", ours.restartMiB, &peer.restartMiB, nil},
	}
	if b.vpaButler == "" {
		for i := range figures {
			figures[i].peer = nil
		}
	}
	report(figures...)
	return nil
}

// vpaRun is one contender's cluster, with a watch on the caps.
type vpaRun struct {
	*framework.Cluster
	vpaWork
	// operator has the operator's account, so that the floor pays for the same checks.
	operator    *framework.Clients
	deployments []metav1.ObjectMeta

	mu sync.Mutex
	// withCap counts VPAs by their CPU cap.
	withCap map[int64]int
}

func onFreshCluster[T any](ctx context.Context, work vpaWork, measure func(*vpaRun, context.Context) (T, error)) (result T, err error) {
	c, err := framework.Start(ctx, framework.Options{})
	if err != nil {
		return result, err
	}
	defer c.Stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	run := &vpaRun{Cluster: c, vpaWork: work, deployments: make([]metav1.ObjectMeta, work.workloads), withCap: map[int64]int{}}
	if run.operator, err = connectAsOperator(ctx, c); err != nil {
		return result, err
	}
	if err := run.populate(ctx); err != nil {
		return result, err
	}
	run.watchCaps(ctx)
	if work.churn {
		go func() { cancel(run.keepChurning(ctx)) }()
	}
	result, err = measure(run, ctx)
	return result, errors.Join(err, context.Cause(ctx))
}

func (r *vpaRun) populate(ctx context.Context) error {
	return errors.Join(
		addHeavyNodes(ctx, r.Cluster, r.nodes),
		inParallel(ctx, r.namespaces, func(ctx context.Context, i int) error {
			_, err := r.Kube.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("team-", i)}}, metav1.CreateOptions{})
			return err
		}),
		inParallel(ctx, r.workloads, func(ctx context.Context, i int) (err error) {
			r.deployments[i], err = r.addDeployment(ctx, i)
			return err
		}),
	)
}

func (r *vpaRun) addDeployment(ctx context.Context, i int) (metav1.ObjectMeta, error) {
	name := fmt.Sprint("service-", i)
	template := heavyPodTemplate(name)
	if r.constraints > 1 {
		variant := fmt.Sprint(i % r.constraints)
		template.Spec.Tolerations = []corev1.Toleration{{Key: "dedicated", Value: variant, Effect: corev1.TaintEffectNoSchedule}}
		template.Spec.NodeSelector = map[string]string{corev1.LabelOSStable: "linux"}
		template.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpNotIn, Values: []string{"node-" + variant}},
			}}},
		}}}
	}
	created, err := r.Kube.AppsV1().Deployments(fmt.Sprint("team-", i%r.namespaces)).Create(ctx, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: template.Labels},
		Spec:       appsv1.DeploymentSpec{Replicas: new(int32(2)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}, Template: template},
	}, metav1.CreateOptions{})
	if err != nil {
		return metav1.ObjectMeta{}, err
	}
	return metav1.ObjectMeta{Namespace: created.Namespace, Name: name, UID: created.UID}, nil
}

func (r *vpaRun) watchCaps(ctx context.Context) {
	tally(ctx, r.VPA.AutoscalingV1().RESTClient(), vpaResource, &vpav1.VerticalPodAutoscaler{}, func(vpa *vpav1.VerticalPodAutoscaler, delta int) {
		cpuCap := sizing.FromVPA(vpa).Policy.For(sizing.AllContainers).Max[sizing.CPU]
		r.mu.Lock()
		defer r.mu.Unlock()
		r.withCap[cpuCap] += delta
	})
}

func (r *vpaRun) countWithCap(cpuCap int64) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.withCap[cpuCap]
}

// timeUntil returns the seconds from the start of act until count VPAs have the given cap.
func (r *vpaRun) timeUntil(ctx context.Context, count int, cpuCap int64, act func() error) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	return timed(func() error {
		err := act()
		for ; err == nil; err = ctx.Err() {
			reached := r.countWithCap(cpuCap)
			if reached == count {
				return nil
			}
			time.Sleep(time.Duration(min(count-reached, 40)) * 250 * time.Microsecond)
		}
		return err
	})
}

// keepChurning sends 20 heartbeats and 20 Deployment status updates a second, as pod churn
// causes, and replaces a node each second.
func (r *vpaRun) keepChurning(ctx context.Context) error {
	nodes, ticks := r.Kube.CoreV1().Nodes(), time.Tick(50*time.Millisecond)
	for i := 0; ; i++ {
		<-ticks
		node, deployment := heavyNode(i%r.nodes), r.deployments[i%r.workloads]
		beat := fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "status": "True", "message": "beat %d"}]}}`, i)
		_, beatErr := nodes.PatchStatus(ctx, node.Name, beat)
		_, err := r.Kube.AppsV1().Deployments(deployment.Namespace).Patch(ctx, deployment.Name, types.MergePatchType,
			fmt.Appendf(nil, `{"status": {"replicas": %d}}`, i+1), metav1.PatchOptions{}, "status")
		if err = errors.Join(err, beatErr); err == nil && i%20 == 0 {
			if err = nodes.Delete(ctx, node.Name, metav1.DeleteOptions{}); err == nil {
				_, err = nodes.Create(ctx, node, metav1.CreateOptions{})
			}
		}
		if err != nil {
			return fmt.Errorf("churn: %w", err)
		}
	}
}

func (r *vpaRun) addLargerNode(ctx context.Context) error {
	node := heavyNode(r.nodes)
	node.Status.Allocatable[corev1.ResourceCPU], node.Status.Allocatable[corev1.ResourceMemory] = resource.MustParse("16"), resource.MustParse("64Gi")
	_, err := r.Kube.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
	return err
}

// timeNewWorkloads adds Deployments one at a time, and returns the median milliseconds until each is capped.
func (r *vpaRun) timeNewWorkloads(ctx context.Context, samples int, then func(metav1.ObjectMeta) error) (float64, error) {
	times := make([]float64, samples)
	for i := range times {
		var err error
		if times[i], err = r.timeUntil(ctx, r.workloads+i+1, usualCap, func() error {
			deployment, err := r.addDeployment(ctx, r.workloads+i)
			if err != nil {
				return err
			}
			return then(deployment)
		}); err != nil {
			return 0, err
		}
	}
	return 1000 * medianOf(times), nil
}

// measure puts a controller through its paces. Samples is the number of new workloads to time.
func (r *vpaRun) measure(ctx context.Context, samples int, start func() (*framework.Process, error)) (result *vpaResult, err error) {
	var process *framework.Process
	defer func() {
		if process != nil {
			process.Kill()
		}
	}()
	spent := func() (writes float64, used usage, err error) {
		if used, err = usageOf(process); err == nil {
			writes, err = countWrites(ctx, r.Cluster, vpaResource, "events")
		}
		return writes, used, err
	}

	result = &vpaResult{}
	otherWrites, err := countWrites(ctx, r.Cluster, vpaResource, "events")
	if err != nil {
		return nil, err
	}
	if result.start, err = r.timeUntil(ctx, r.workloads, usualCap, func() (err error) {
		process, err = start()
		return err
	}); err != nil {
		return nil, err
	}
	if result.writesEach, result.usage, err = spent(); err != nil {
		return nil, err
	}
	result.writesEach = (result.writesEach - otherWrites) / float64(r.workloads)
	if result.newWorkloadMillis, err = r.timeNewWorkloads(ctx, samples, func(metav1.ObjectMeta) error { return nil }); err != nil {
		return nil, err
	}
	if result.largerNode, err = r.timeUntil(ctx, r.workloads+samples, largerCap, func() error { return r.addLargerNode(ctx) }); err != nil {
		return nil, err
	}

	time.Sleep(time.Second) // the API server counts a write after its watchers have heard of it
	writesBefore, before, err := spent()
	if err != nil {
		return nil, err
	}
	select {
	case <-time.After(vpaIdleTime):
	case <-ctx.Done():
	}
	writesAfter, after, err := spent()
	result.idleWrites, result.idleCPU, result.finalMiB = writesAfter-writesBefore, after.cpuSeconds-before.cpuSeconds, after.peakMiB
	if err != nil {
		return nil, err
	}

	process.Kill()
	if result.restart, err = r.timeUntil(ctx, r.workloads+samples+1, largerCap, func() (err error) {
		if _, err = r.addDeployment(ctx, r.workloads+samples); err == nil {
			process, err = start()
		}
		return err
	}); err != nil {
		return nil, err
	}
	after, err = usageOf(process)
	result.restartMiB = after.peakMiB
	return result, err
}
