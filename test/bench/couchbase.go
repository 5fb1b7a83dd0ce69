package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/couchbasesim"
	"github.com/zonewise/zonewise/test/framework/kubelet"
)

const (
	couchbaseNamespace = "default"
	couchbasePods      = 9
	couchbaseIdleTime  = 70 * time.Second
	// maxSimulated is how many clusters get servers. Each server holds several open files.
	maxSimulated = 200
)

// couchbaseRun is one contender's control plane, with its CouchbaseClusters and nothing of theirs yet.
type couchbaseRun struct {
	*framework.Cluster
	// operator has the operator's account and encoding, so that the floor pays for the same checks.
	operator *framework.Clients
	clusters map[string]*v1alpha1.CouchbaseCluster
	pods     *atomic.Int64
}

// couchbaseWrites is what the operator wrote to give every cluster its pods.
type couchbaseWrites struct {
	clusters []v1alpha1.CouchbaseCluster
	secrets  []corev1.Secret
	services []corev1.Service
	budgets  []policyv1.PodDisruptionBudget
	pods     []corev1.Pod
}

func benchCouchbase(ctx context.Context, b *bench) error {
	fmt.Printf("%d CouchbaseClusters of %d pods in one namespace, %d nodes; Couchbase is the simulator\n\n", b.scaled(200), couchbasePods, b.scaled(500))
	var figures []figure
	var written couchbaseWrites
	err := b.withCouchbaseClusters(ctx, func(ctx context.Context, r *couchbaseRun) (err error) {
		figures, written, err = r.measure(ctx, b)
		return err
	})
	if err != nil {
		return err
	}
	err = b.withCouchbaseClusters(ctx, func(ctx context.Context, r *couchbaseRun) error {
		seconds, serverCPU, err := r.timeUntilPodsExist(ctx, r.floor(ctx, written))
		figures[0].floor, figures[1].floor = &seconds, &serverCPU
		return err
	})
	if err != nil {
		return fmt.Errorf("floor: %w", err)
	}
	report(figures...)
	return nil
}

func heavyCouchbaseCluster(i int) *v1alpha1.CouchbaseCluster {
	name := fmt.Sprint("db-", i)
	template := heavyPodTemplate(name)
	resources := template.Spec.Containers[0].Resources.DeepCopy()
	resources.Limits[corev1.ResourceMemory] = resource.MustParse("1Gi") // room for Couchbase's smallest quota
	class := func(service v1alpha1.Service, size int32, groups []string) v1alpha1.ServerClass {
		return v1alpha1.ServerClass{
			Name: string(service), Size: size, Services: []v1alpha1.Service{service}, ServerGroups: groups,
			Resources: *resources, Env: template.Spec.Containers[0].Env,
			Pod: v1alpha1.PodTemplate{Metadata: v1alpha1.Metadata{Labels: template.Labels, Annotations: template.Annotations}},
		}
	}
	return &v1alpha1.CouchbaseCluster{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: template.Labels}, Spec: v1alpha1.CouchbaseClusterSpec{
		ServerGroups: zones, Servers: []v1alpha1.ServerClass{class(v1alpha1.ServiceData, couchbasePods-2, nil), class(v1alpha1.ServiceQuery, 2, zones[:2])},
	}}
}

func (b *bench) withCouchbaseClusters(ctx context.Context, measure func(context.Context, *couchbaseRun) error) error {
	c, err := framework.Start(ctx, framework.Options{})
	if err != nil {
		return err
	}
	defer c.Stop()
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()

	created := make([]*v1alpha1.CouchbaseCluster, b.scaled(200))
	if err := errors.Join(addHeavyNodes(ctx, c, b.scaled(500)), inParallel(ctx, len(created), func(ctx context.Context, i int) (err error) {
		created[i], err = c.Zonewise.CouchbaseV1alpha1().CouchbaseClusters(couchbaseNamespace).Create(ctx, heavyCouchbaseCluster(i), metav1.CreateOptions{})
		return err
	})); err != nil {
		return err
	}
	r := &couchbaseRun{Cluster: c, clusters: map[string]*v1alpha1.CouchbaseCluster{}}
	for _, resource := range created {
		r.clusters[resource.Name] = resource
	}

	if r.operator, err = connectAsOperator(ctx, c); err != nil {
		return err
	}
	for _, clients := range []*framework.Clients{c.Clients, r.operator} {
		config := rest.CopyConfig(clients.Config)
		config.ContentType, config.WarningHandler = runtime.ContentTypeProtobuf, rest.NoWarnings{}
		clients.Kube = kubernetes.NewForConfigOrDie(config)
	}
	r.pods = countMatching(ctx, c.Kube.CoreV1().RESTClient(), "pods", &corev1.Pod{}, func(*corev1.Pod) bool { return true })
	return measure(ctx, r)
}

// countMatching keeps count of the objects that match, until ctx ends.
func countMatching[T apiObject](ctx context.Context, client rest.Interface, resource string, empty T, matches func(T) bool) *atomic.Int64 {
	var count atomic.Int64
	tally(ctx, client, resource, empty, func(obj T, delta int) {
		if matches(obj) {
			count.Add(int64(delta))
		}
	})
	return &count
}

// timeUntilCount returns the seconds from the start of act until count has reached want.
func timeUntilCount(ctx context.Context, count *atomic.Int64, want int, act func() error) (float64, error) {
	return timed(func() error {
		err := act()
		for ; err == nil && count.Load() < int64(want); err = ctx.Err() {
			time.Sleep(5 * time.Millisecond)
		}
		return err
	})
}

var serverCPUCounter = regexp.MustCompile(`(?m)^process_cpu_seconds_total (\S+)$`)

func (r *couchbaseRun) timeUntilPodsExist(ctx context.Context, act func() error) (seconds, serverCPU float64, err error) {
	readCPU := func() (float64, error) {
		metrics, err := r.Kube.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
		if err != nil {
			return 0, err
		}
		return number(string(serverCPUCounter.FindSubmatch(metrics)[1])), nil
	}
	before, beforeErr := readCPU()
	seconds, err = timeUntilCount(ctx, r.pods, couchbasePods*len(r.clusters), act)
	after, afterErr := readCPU()
	return seconds, after - before, errors.Join(beforeErr, err, afterErr)
}

func (r *couchbaseRun) measure(ctx context.Context, b *bench) (figures []figure, written couchbaseWrites, err error) {
	fail := func(err error) ([]figure, couchbaseWrites, error) { return nil, written, err }
	add := func(name, unit string, value float64) {
		figures = append(figures, figure{name: name, unit: unit, ours: value})
	}
	var process *framework.Process
	spent := func() (writes float64, used usage, err error) {
		time.Sleep(2 * time.Second) // the API server counts a write after its watchers have heard of it
		if writes, err = countWrites(ctx, r.Cluster); err == nil && process != nil {
			used, err = usageOf(process)
		}
		return writes, used, err
	}
	otherWrites, _, err := spent()
	if err != nil {
		return fail(err)
	}

	seconds, serverCPU, err := r.timeUntilPodsExist(ctx, func() (err error) {
		process, err = b.startOperator(r.operator.Kubeconfig, "servergroups")
		return err
	})
	if process != nil {
		defer process.Kill()
	}
	if err != nil {
		return fail(err)
	}
	writes, used, err := spent()
	if err != nil {
		return fail(err)
	}
	add("start until all pods exist", "s", seconds)
	add("the API server's CPU for that", "s", serverCPU)
	add("writes for each cluster", "", (writes-otherWrites)/float64(len(r.clusters)))
	add("CPU for that", "s", used.cpuSeconds)
	add("peak memory for that", "MiB", used.peakMiB)
	if written, err = r.readWrites(ctx); err != nil {
		return fail(err)
	}

	// Pods are listed by name, so a cluster's are together.
	running := written.pods[:couchbasePods*min(len(r.clusters), maxSimulated)]
	if seconds, err = r.timeUntilReady(ctx, running); err != nil {
		return fail(err)
	}
	add(fmt.Sprintf("pods start until %d clusters are Ready", len(running)/couchbasePods), "s", seconds)
	// Readiness gates and Events trail the status.
	for last := -1.0; last != writes && err == nil; {
		last = writes
		writes, used, err = spent()
	}
	if err != nil {
		return fail(err)
	}
	select {
	case <-time.After(couchbaseIdleTime):
	case <-ctx.Done():
	}
	writesAfter, usedAfter, err := spent()
	add("writes in 70 idle seconds", "", writesAfter-writes)
	add("CPU in 70 idle seconds", "s", usedAfter.cpuSeconds-used.cpuSeconds)
	add("peak memory of the whole run", "MiB", usedAfter.peakMiB)
	return figures, written, err
}

// timeUntilReady gives each pod a simulated server, which runs until ctx ends.
func (r *couchbaseRun) timeUntilReady(ctx context.Context, pods []corev1.Pod) (float64, error) {
	subnet, lock, err := kubelet.ClaimSubnet()
	if err != nil {
		return 0, err
	}
	context.AfterFunc(ctx, func() { lock.Close() })
	world := couchbasesim.New(couchbasesim.Options{Bucket: true})
	servers, ctx := errgroup.WithContext(ctx)
	ready := countMatching(ctx, r.Zonewise.CouchbaseV1alpha1().RESTClient(), "couchbaseclusters", &v1alpha1.CouchbaseCluster{}, func(c *v1alpha1.CouchbaseCluster) bool {
		return meta.IsStatusConditionTrue(c.Status.Conditions, v1alpha1.ConditionReady)
	})

	seconds, err := timeUntilCount(ctx, ready, len(pods)/couchbasePods, func() error {
		return inParallel(ctx, len(pods), func(_ context.Context, i int) error {
			pod, ip := pods[i].DeepCopy(), fmt.Sprintf("127.%d.%d.%d", subnet, 1+i/250, 1+i%250)
			server := world.Start(couchbasesim.Machine{Host: r.clusters[pod.Spec.Subdomain].Host(pod.Name), Zone: pod.Labels[v1alpha1.LabelGroup], Disk: pod.Name})
			servers.Go(func() error { return couchbasesim.Listen(ctx, ip, server.Handler()) })
			pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, PodIP: ip, Conditions: []corev1.PodCondition{{Type: corev1.ContainersReady, Status: corev1.ConditionTrue}}}
			_, err := r.Kube.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
			return err
		})
	})
	return seconds, errors.Join(err, context.Cause(ctx))
}

func (r *couchbaseRun) readWrites(ctx context.Context) (couchbaseWrites, error) {
	core, ours := r.Kube.CoreV1(), metav1.ListOptions{LabelSelector: v1alpha1.LabelCluster}
	clusters, clustersErr := r.Zonewise.CouchbaseV1alpha1().CouchbaseClusters(couchbaseNamespace).List(ctx, metav1.ListOptions{})
	secrets, secretsErr := core.Secrets(couchbaseNamespace).List(ctx, ours)
	services, servicesErr := core.Services(couchbaseNamespace).List(ctx, ours)
	budgets, budgetsErr := r.Kube.PolicyV1().PodDisruptionBudgets(couchbaseNamespace).List(ctx, ours)
	pods, podsErr := core.Pods(couchbaseNamespace).List(ctx, ours)
	if err := errors.Join(clustersErr, secretsErr, servicesErr, budgetsErr, podsErr); err != nil {
		return couchbaseWrites{}, err
	}
	return couchbaseWrites{clusters.Items, secrets.Items, services.Items, budgets.Items, pods.Items}, nil
}

// floor returns what sends the operator's writes again, with nothing to read, decide or wait for.
func (r *couchbaseRun) floor(ctx context.Context, written couchbaseWrites) func() error {
	var writes []func() error
	for _, old := range written.clusters {
		resource := r.clusters[old.Name]
		resource.Status = old.Status
		writes = append(writes, func() error {
			_, err := r.operator.Zonewise.CouchbaseV1alpha1().CouchbaseClusters(couchbaseNamespace).UpdateStatus(ctx, resource, metav1.UpdateOptions{})
			return err
		})
	}
	core := r.operator.Kube.CoreV1()
	writes = appendCreates(ctx, writes, written.secrets, core.Secrets(couchbaseNamespace))
	writes = appendCreates(ctx, writes, written.services, core.Services(couchbaseNamespace))
	writes = appendCreates(ctx, writes, written.budgets, r.operator.Kube.PolicyV1().PodDisruptionBudgets(couchbaseNamespace))
	writes = appendCreates(ctx, writes, written.pods, core.Pods(couchbaseNamespace))
	return func() error {
		return inParallel(ctx, len(writes), func(_ context.Context, i int) error { return writes[i]() })
	}
}

type creator[T metav1.Object] interface {
	Create(context.Context, T, metav1.CreateOptions) (T, error)
}

// appendCreates adds a write for each object, which it strips of what the last server gave it.
func appendCreates[V any, T interface {
	*V
	metav1.Object
}](ctx context.Context, writes []func() error, objects []V, client creator[T]) []func() error {
	for i := range objects {
		obj := T(&objects[i])
		obj.SetUID("")
		obj.SetResourceVersion("")
		obj.SetManagedFields(nil)
		writes = append(writes, func() error {
			_, err := client.Create(ctx, obj, metav1.CreateOptions{})
			return err
		})
	}
	return writes
}
