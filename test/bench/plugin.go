package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
	couchbasev1alpha1 "github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	varnishv1alpha1 "github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
)

// benchPlugin times each command but purge, which needs real kubelets; test/e2e logs that one.
func benchPlugin(ctx context.Context, b *bench) error {
	plugin, err := framework.Build(ctx, b.dir, "./cmd/kubectl-zonewise")
	if err != nil {
		return err
	}
	work, clusters := vpaWork{workloads: b.scaled(3000), nodes: b.scaled(600), namespaces: b.scaled(100), constraints: 1}, b.scaled(200)
	fmt.Printf("%d nodes, %d Deployments with VPAs, %d VarnishClusters with 3 pods and 20 backends each, %[3]d CouchbaseClusters of 9 pods\n\n", work.nodes, work.workloads, clusters)
	figures, err := onFreshCluster(ctx, work, func(r *vpaRun, ctx context.Context) (figures []figure, err error) {
		if err := errors.Join(
			inParallel(ctx, work.workloads, func(ctx context.Context, i int) error { return r.createVPA(ctx, r.deployments[i]) }),
			inParallel(ctx, clusters, func(ctx context.Context, i int) error {
				namespace := fmt.Sprint("team-", i%work.namespaces)
				return errors.Join(r.storeVarnishCluster(ctx, namespace, i), r.storeCouchbaseCluster(ctx, namespace, i))
			}),
		); err != nil {
			return nil, err
		}

		for _, line := range []string{
			"explain varnishcluster/cache-0 -n team-0", "explain couchbasecluster/db-0 -n team-0", "explain deployment/service-0 -n team-0",
			"explain deployment/service-0 -n team-0 --without-zone zone-a", "vcl cache-0 -n team-0", "zones", "zones --without-zone zone-a",
		} {
			times := make([]float64, 5)
			for i := range times {
				if times[i], err = timed(func() error {
					output, err := exec.CommandContext(ctx, plugin, append(strings.Fields(line), "--kubeconfig", r.Kubeconfig, "--cache-dir", b.dir)...).CombinedOutput()
					if err != nil {
						return fmt.Errorf("%s: %w: %s", line, err, output)
					}
					return nil
				}); err != nil {
					return nil, err
				}
			}
			figures = append(figures, figure{name: "`" + line + "`, median of 5", unit: "s", ours: medianOf(times)})
		}
		return figures, nil
	})
	if err == nil {
		report(figures...)
	}
	return err
}

// storeRunningPod stores a pod as if a kubelet ran it. Serial must differ from pod to pod.
func (r *vpaRun) storeRunningPod(ctx context.Context, meta metav1.ObjectMeta, serial int) error {
	pod := &corev1.Pod{ObjectMeta: meta, Spec: heavyPodTemplate(meta.Name).Spec}
	pod.Spec.NodeName = fmt.Sprint("node-", serial%r.nodes)
	pod, err := r.Kube.CoreV1().Pods(meta.Namespace).Create(ctx, pod, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	pod.Status = corev1.PodStatus{
		Phase: corev1.PodRunning, PodIP: fmt.Sprintf("127.%d.%d.%d", 1+serial>>16, serial>>8&255, serial&255),
		Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
	}
	_, err = r.Kube.CoreV1().Pods(meta.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

// podsPerPair is the number of serials that each pair of clusters has for its pods.
const podsPerPair = 32

func smallVarnishCluster(namespace string, i int) *varnishv1alpha1.VarnishCluster {
	name := fmt.Sprint("cache-", i)
	return &varnishv1alpha1.VarnishCluster{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: varnishv1alpha1.VarnishClusterSpec{
		VCL:     varnishv1alpha1.VCL{ConfigMapName: name, EntrypointFileName: "entrypoint.vcl"},
		Service: varnishv1alpha1.Service{Port: 80},
		Backend: varnishv1alpha1.Backend{Selector: map[string]string{"app": name}, ZoneBalancing: varnishv1alpha1.ZoneBalancing{Type: varnishv1alpha1.ZoneBalancingAuto}},
	}}
}

func smallCouchbaseCluster(namespace string, i int, size int32) *couchbasev1alpha1.CouchbaseCluster {
	class := couchbasev1alpha1.ServerClass{Name: "data", Size: size, Services: []couchbasev1alpha1.Service{couchbasev1alpha1.ServiceData}}
	return &couchbasev1alpha1.CouchbaseCluster{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("db-", i)},
		Spec:       couchbasev1alpha1.CouchbaseClusterSpec{ServerGroups: zones, Servers: []couchbasev1alpha1.ServerClass{class}},
	}
}

func (r *vpaRun) storeVarnishCluster(ctx context.Context, namespace string, i int) error {
	vc := smallVarnishCluster(namespace, i)
	name, meta := vc.Name, vc.ObjectMeta
	_, err := r.Zonewise.VarnishV1alpha1().VarnishClusters(namespace).Create(ctx, vc, metav1.CreateOptions{})
	if err == nil {
		_, err = r.Kube.CoreV1().ConfigMaps(namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: meta, Data: vcl.Defaults("entrypoint.vcl")}, metav1.CreateOptions{})
	}
	for pod := range 23 {
		if meta.Name, meta.Labels = fmt.Sprint(name, "-", pod), heavyLabels(name); pod < 3 {
			meta.Labels = backends.PeerLabels(name)
		}
		err = errors.Join(err, r.storeRunningPod(ctx, meta, i*podsPerPair+pod))
	}
	return err
}

func (r *vpaRun) storeCouchbaseCluster(ctx context.Context, namespace string, i int) error {
	client := r.Zonewise.CouchbaseV1alpha1().CouchbaseClusters(namespace)
	db, err := client.Create(ctx, smallCouchbaseCluster(namespace, i, 9), metav1.CreateOptions{})
	if err != nil {
		return err
	}
	owners := []metav1.OwnerReference{*metav1.NewControllerRef(db, couchbasev1alpha1.SchemeGroupVersion.WithKind("CouchbaseCluster"))}
	for member := range 9 {
		name, serial := fmt.Sprint(db.Name, "-", member), i*podsPerPair+23+member
		db.Status.Members = append(db.Status.Members, couchbasev1alpha1.Member{
			MemberIdentity: couchbasev1alpha1.MemberIdentity{Name: name, Class: "data", Group: zones[serial%len(zones)], Services: db.Spec.Servers[0].Services},
			Phase:          couchbasev1alpha1.MemberActive, Health: couchbasev1alpha1.HealthHealthy,
		})
		err = errors.Join(err, r.storeRunningPod(ctx, metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: db.Selector(), OwnerReferences: owners}, serial))
	}
	_, statusErr := client.UpdateStatus(ctx, db, metav1.UpdateOptions{})
	return errors.Join(err, statusErr)
}
