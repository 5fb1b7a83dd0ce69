package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
)

const (
	varnishNamespaces = 20
	varnishIdleTime   = 30 * time.Second
	// dependentsEach counts one of each kind in dependentKinds, and two more Services.
	dependentsEach = 11
)

// dependentKinds has each role before its binding, as the API server asks.
var dependentKinds = []schema.GroupVersionResource{
	{Version: "v1", Resource: "configmaps"}, {Version: "v1", Resource: "secrets"},
	{Version: "v1", Resource: "services"}, {Version: "v1", Resource: "serviceaccounts"},
	{Group: "rbac.authorization.k8s.io", Version: "v1", Resource: "roles"}, {Group: "rbac.authorization.k8s.io", Version: "v1", Resource: "rolebindings"},
	{Group: "rbac.authorization.k8s.io", Version: "v1", Resource: "clusterroles"}, {Group: "rbac.authorization.k8s.io", Version: "v1", Resource: "clusterrolebindings"},
	{Group: "apps", Version: "v1", Resource: "statefulsets"},
}

// varnishResult is what one contender needed.
type varnishResult struct {
	start, writesEach, newClusterMillis, idleWrites float64
	usage
}

func benchVarnish(ctx context.Context, b *bench) error {
	fmt.Printf("%d VarnishClusters among %d other pods and %d other Secrets and ConfigMaps\n\n", b.scaled(200), b.scaled(5000), b.scaled(2000))
	var ours, floor, peer varnishResult
	var written []clusterWrites
	if err := b.withVarnishClusters(ctx, func(run *varnishRun) (err error) {
		if ours, err = run.measure(ctx, func() (*framework.Process, error) { return b.startOperator(run.operator.Kubeconfig, "varnish") }); err == nil {
			written, err = run.readWrites(ctx)
		}
		return err
	}); err != nil {
		return err
	}
	if err := b.withVarnishClusters(ctx, func(run *varnishRun) (err error) {
		floor.start, err = run.timeDependents(ctx, len(run.clusters), func() error { return run.replay(ctx, written) })
		return err
	}); err != nil {
		return fmt.Errorf("floor: %w", err)
	}
	figures := []figure{
		{"start until all dependents exist", "s", ours.start, &peer.start, &floor.start},
		{"writes for each cluster", "", ours.writesEach, &peer.writesEach, nil},
		{"CPU for that", "s", ours.cpuSeconds, &peer.cpuSeconds, nil},
		{"peak memory for that", "MiB", ours.peakMiB, &peer.peakMiB, nil},
		{"new cluster until its dependents exist, median", "ms", ours.newClusterMillis, &peer.newClusterMillis, nil},
		{"writes in 30 idle seconds", "", ours.idleWrites, &peer.idleWrites, nil},
	}
	if b.varnishOperator == "" {
		for i := range figures {
			figures[i].peer = nil
		}
	} else if err := b.withVarnishClusters(ctx, func(run *varnishRun) (err error) {
		peer, err = run.measure(ctx, func() (*framework.Process, error) {
			return framework.StartProcess(filepath.Join(b.dir, "varnish-operator.log"), []string{
				"KUBECONFIG=" + run.Kubeconfig, "CONTAINER_IMAGE=registry.example/varnish-operator:1", "LEADERELECTION_ENABLED=false", "WEBHOOKS_ENABLED=false",
			}, b.varnishOperator)
		})
		return err
	}); err != nil {
		return fmt.Errorf("IBM's operator: %w", err)
	}
	report(figures...)
	return nil
}

// varnishRun is one contender's cluster.
type varnishRun struct {
	*framework.Cluster
	operator *framework.Clients
	clusters []*v1alpha1.VarnishCluster
	// added gets a value for each dependent that appears.
	added chan struct{}
}

func (b *bench) withVarnishClusters(ctx context.Context, measure func(*varnishRun) error) error {
	c, err := framework.Start(ctx, framework.Options{})
	if err != nil {
		return err
	}
	defer c.Stop()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := &varnishRun{Cluster: c, clusters: make([]*v1alpha1.VarnishCluster, b.scaled(200)), added: make(chan struct{}, b.scaled(200)*dependentsEach)}
	if r.operator, err = connectAsOperator(ctx, c); err != nil {
		return err
	}
	if err := errors.Join(
		inParallel(ctx, varnishNamespaces, func(ctx context.Context, i int) error {
			_, err := c.Kube.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("team-", i)}}, metav1.CreateOptions{})
			return err
		}),
		addHeavyNodes(ctx, c, b.scaled(100)),
		addOtherPods(ctx, c, "team-0", b.scaled(5000)),
		inParallel(ctx, b.scaled(1000), r.addOtherConfiguration),
		inParallel(ctx, len(r.clusters), func(ctx context.Context, i int) (err error) {
			r.clusters[i], err = r.addCluster(ctx, i)
			return err
		}),
		r.watchDependents(ctx),
	); err != nil {
		return err
	}
	return measure(r)
}

// addOtherConfiguration creates a Secret and a ConfigMap, each the size of a certificate chain.
func (r *varnishRun) addOtherConfiguration(ctx context.Context, i int) error {
	meta := metav1.ObjectMeta{Name: fmt.Sprint("other-", i), Namespace: fmt.Sprint("team-", i%varnishNamespaces), Labels: heavyLabels("other")}
	data := map[string]string{"data": strings.Repeat("0123456789abcdef", 400)}
	_, secretErr := r.Kube.CoreV1().Secrets(meta.Namespace).Create(ctx, &corev1.Secret{ObjectMeta: meta, StringData: data}, metav1.CreateOptions{})
	_, err := r.Kube.CoreV1().ConfigMaps(meta.Namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: meta, Data: data}, metav1.CreateOptions{})
	return errors.Join(secretErr, err)
}

func (r *varnishRun) addCluster(ctx context.Context, i int) (*v1alpha1.VarnishCluster, error) {
	name, size := fmt.Sprint("cache-", i), corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1"), corev1.ResourceMemory: resource.MustParse("2Gi")}
	return r.Zonewise.VarnishV1alpha1().VarnishClusters(fmt.Sprint("team-", i%varnishNamespaces)).Create(ctx, &v1alpha1.VarnishCluster{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: heavyLabels(name)},
		Spec: v1alpha1.VarnishClusterSpec{
			Replicas: new(int32(3)),
			VCL:      v1alpha1.VCL{ConfigMapName: name + "-vcl", EntrypointFileName: "entrypoint.vcl"},
			Backend:  v1alpha1.Backend{Selector: map[string]string{"app": fmt.Sprint("other-", i)}, Port: new(intstr.FromString("http"))},
			Service:  v1alpha1.Service{Port: 80},
			Varnish:  v1alpha1.Varnish{Resources: corev1.ResourceRequirements{Requests: size, Limits: size}},
		},
	}, metav1.CreateOptions{})
}

// watchDependents watches only metadata, to take little from the machine.
func (r *varnishRun) watchDependents(ctx context.Context) error {
	client := metadata.NewForConfigOrDie(r.Config)
	for _, kind := range dependentKinds {
		events, err := client.Resource(kind).Watch(ctx, metav1.ListOptions{LabelSelector: v1alpha1.LabelOwner, ResourceVersion: "0"})
		if err != nil {
			return err
		}
		go func() {
			for event := range events.ResultChan() {
				if event.Type == watch.Added {
					r.added <- struct{}{}
				}
			}
		}()
	}
	return nil
}

// timeDependents returns the seconds from the start of act until so many more clusters are complete.
func (r *varnishRun) timeDependents(ctx context.Context, clusters int, act func() error) (float64, error) {
	return timed(func() error {
		if err := act(); err != nil {
			return err
		}
		for missing := clusters * dependentsEach; missing > 0; missing-- {
			select {
			case <-r.added:
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(5 * time.Minute):
				return fmt.Errorf("%d dependents never came", missing)
			}
		}
		return nil
	})
}

func (r *varnishRun) measure(ctx context.Context, start func() (*framework.Process, error)) (result varnishResult, err error) {
	before, err := countWrites(ctx, r.Cluster)
	if err != nil {
		return result, err
	}
	var process *framework.Process
	result.start, err = r.timeDependents(ctx, len(r.clusters), func() (err error) {
		process, err = start()
		return err
	})
	if process != nil {
		defer process.Kill()
	}
	if err != nil {
		return result, err
	}
	if result.usage, err = usageOf(process); err != nil {
		return result, err
	}

	settled, err := r.awaitNoWrites(ctx)
	if err != nil {
		return result, err
	}
	time.Sleep(varnishIdleTime)
	after, err := countWrites(ctx, r.Cluster)
	result.writesEach, result.idleWrites = (settled-before)/float64(len(r.clusters)), after-settled

	millis := make([]float64, 5)
	for i := 0; i < len(millis) && err == nil; i++ {
		time.Sleep(time.Second)
		millis[i], err = r.timeDependents(ctx, 1, func() error {
			_, err := r.addCluster(ctx, len(r.clusters)+i)
			return err
		})
		millis[i] *= 1000
	}
	result.newClusterMillis = medianOf(millis)
	return result, err
}

// awaitNoWrites returns the number of writes once it has stood still, or after two minutes.
func (r *varnishRun) awaitNoWrites(ctx context.Context) (writes float64, err error) {
	for range 24 {
		before := writes
		if writes, err = countWrites(ctx, r.Cluster); err != nil || writes == before {
			break
		}
		time.Sleep(5 * time.Second)
	}
	return writes, err
}
