// Package vpa_test runs the vpa loop against a real API server, under its shipped RBAC.
//
// Tests that need an operator of their own run first, one at a time. The others run in
// parallel after them, each with its own namespace and nodes, and share one operator.
package vpa_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"
	vpaclient "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/client/clientset/versioned/typed/autoscaling.k8s.io/v1"
	"k8s.io/utils/ptr"

	"github.com/zonewise/zonewise/pkg/controller/vpa"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/faults"
)

var (
	c              *framework.Cluster
	sharedOperator func() (*framework.Operator, error)
	sharedInjector = faults.New(0)
)

func TestMain(m *testing.M) {
	framework.Suite{
		SetUp: func(ctx context.Context, started *framework.Cluster) error {
			c = started
			sharedOperator = sync.OnceValues(func() (*framework.Operator, error) {
				return c.StartOperator(ctx, sharedInjector, vpa.Loop(vpa.NewOptions()))
			})
			return nil
		},
		AfterAll: func(ctx context.Context) error { return c.CheckRoleIsUsed(ctx, "zonewise-vpa") },
	}.Main(m)
}

// fixture is a namespace with a pool of nodes that only its workloads select.
type fixture struct {
	*framework.Fixture
	vpas vpaclient.VerticalPodAutoscalerInterface
}

func emptyFixture(t *testing.T) *fixture {
	f := &fixture{Fixture: c.NewFixture(t)}
	f.vpas = c.VPA.AutoscalingV1().VerticalPodAutoscalers(f.Namespace)
	return f
}

// newFixture starts with one node of 10 cores and 100Gi, so a lone container's caps are 7200m and 72Gi.
func newFixture(t *testing.T) *fixture {
	f := emptyFixture(t)
	f.AwaitSync = f.passSentinels
	f.IgnoreWrite = func(call faults.Call) bool { return call.Namespace != f.Namespace }
	f.addNode("base", "10", "100Gi")
	t.Cleanup(func() {
		ctx, now, all := context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{}
		framework.Check(t, c.Kube.AppsV1().Deployments(f.Namespace).DeleteCollection(ctx, now, all))
		framework.Check(t, c.Kube.AppsV1().StatefulSets(f.Namespace).DeleteCollection(ctx, now, all))
		framework.Check(t, c.Kube.AppsV1().DaemonSets(f.Namespace).DeleteCollection(ctx, now, all))
		_ = c.VPA.AutoscalingV1().RESTClient().Delete().Namespace(f.Namespace).Resource("verticalpodautoscalers").Do(ctx) // some do not decode
	})
	return f
}

// shared is newFixture for a test that runs in parallel, under the shared operator.
func shared(t *testing.T) *fixture {
	t.Parallel()
	f := newFixture(t)
	f.Operator, f.Faults = framework.Must(sharedOperator())(t), sharedInjector
	return f
}

// start runs an operator for this test alone.
func (f *fixture) start() { f.Start(vpa.Loop(defaults)) }

// passSentinels sends objects in another namespace through the watches of namespaces, nodes,
// workloads and VPAs, and through each queue. What was ahead of them has then been synced.
func (f *fixture) passSentinels() {
	f.Helper()
	s := emptyFixture(f.T)
	s.Annotate("/api/v1/namespaces/"+s.Namespace, mode, "Initial")
	s.addNode("only", "10", "100Gi")
	s.deployment("s")
	s.statefulSet("s")
	s.daemonSet("s")
	served := []string{"Deployment/s Initial *=7200m,72Gi", "StatefulSet/s Initial *=7200m,72Gi", "DaemonSet/s Initial *=7200m,72Gi"}
	s.expect(served...)
	s.Delete("vpas")
	s.expect(served...)
	for _, workloads := range []string{"deployments", "statefulsets", "daemonsets"} {
		s.Delete(workloads + "/s")
	}
	s.expect()
	s.removeNode("only")
}

func (f *fixture) node(name string) string { return f.Namespace + "-" + name }

func (f *fixture) addNode(name, cpu, memory string) {
	f.Helper()
	framework.Check(f, c.AddNodes(f.Context(), framework.Node{Name: f.node(name), CPU: cpu, Memory: memory, Labels: map[string]string{"pool": f.Namespace}}))
}

func (f *fixture) removeNode(name string) {
	f.Helper()
	framework.Check(f, c.Kube.CoreV1().Nodes().Delete(f.Context(), f.node(name), metav1.DeleteOptions{}))
}

func (f *fixture) template(name string) (*metav1.LabelSelector, corev1.PodTemplateSpec) {
	labels := map[string]string{"app": fmt.Sprintf("%.19s", name)}
	return &metav1.LabelSelector{MatchLabels: labels}, corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: labels},
		Spec:       corev1.PodSpec{NodeSelector: map[string]string{"pool": f.Namespace}, Containers: []corev1.Container{{Name: "app", Image: "app"}}},
	}
}

func (f *fixture) deployment(name string, edits ...func(*appsv1.Deployment)) *appsv1.Deployment {
	f.Helper()
	d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name}}
	d.Spec.Selector, d.Spec.Template = f.template(name)
	for _, edit := range edits {
		edit(d)
	}
	return framework.Must(c.Kube.AppsV1().Deployments(f.Namespace).Create(f.Context(), d, metav1.CreateOptions{}))(f)
}

func (f *fixture) statefulSet(name string, owners ...metav1.OwnerReference) {
	f.Helper()
	s := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: owners}}
	s.Spec.Selector, s.Spec.Template = f.template(name)
	framework.Must(c.Kube.AppsV1().StatefulSets(f.Namespace).Create(f.Context(), s, metav1.CreateOptions{}))(f)
}

func (f *fixture) daemonSet(name string) {
	f.Helper()
	d := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: name}}
	d.Spec.Selector, d.Spec.Template = f.template(name)
	framework.Must(c.Kube.AppsV1().DaemonSets(f.Namespace).Create(f.Context(), d, metav1.CreateOptions{}))(f)
}

// varnishCluster creates one called cache, and returns the reference that its StatefulSet has.
func (f *fixture) varnishCluster() metav1.OwnerReference {
	f.Helper()
	f.Create("varnishclusters", `{apiVersion: caching.ibm.com/v1alpha1, kind: VarnishCluster, metadata: {name: cache},
  spec: {vcl: {configMapName: vcl, entrypointFileName: entrypoint.vcl}, backend: {selector: {app: web}}, service: {port: 80}}}`)
	vc := framework.Must(c.Zonewise.VarnishV1alpha1().VarnishClusters(f.Namespace).Get(f.Context(), "cache", metav1.GetOptions{}))(f)
	return metav1.OwnerReference{APIVersion: "caching.ibm.com/v1alpha1", Kind: "VarnishCluster", Name: vc.Name, UID: vc.UID, Controller: new(true)}
}

// custom creates a VPA without the marker.
func (f *fixture) custom(name, apiVersion, kind, target string, edits ...func(*vpav1.VerticalPodAutoscaler)) *vpav1.VerticalPodAutoscaler {
	f.Helper()
	v := &vpav1.VerticalPodAutoscaler{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       vpav1.VerticalPodAutoscalerSpec{TargetRef: &autoscalingv1.CrossVersionObjectReference{APIVersion: apiVersion, Kind: kind, Name: target}},
	}
	for _, edit := range edits {
		edit(v)
	}
	return framework.Must(f.vpas.Create(f.Context(), v, metav1.CreateOptions{}))(f)
}

func marked(v *vpav1.VerticalPodAutoscaler) {
	v.Annotations = map[string]string{"managedBy": "vpa_butler"}
}

func (f *fixture) get(name string) *vpav1.VerticalPodAutoscaler {
	f.Helper()
	return framework.Must(f.vpas.Get(f.Context(), name, metav1.GetOptions{}))(f)
}

// describe gives a VPA's target, mode and caps in a line.
func describe(v *vpav1.VerticalPodAutoscaler) string {
	mode := ptr.Deref(ptr.Deref(v.Spec.UpdatePolicy, vpav1.PodUpdatePolicy{}).UpdateMode, "none")
	line := fmt.Sprintf("%s/%s %s", v.Spec.TargetRef.Kind, v.Spec.TargetRef.Name, mode)
	for _, entry := range ptr.Deref(v.Spec.ResourcePolicy, vpav1.PodResourcePolicy{}).ContainerPolicies {
		var parts []string
		for _, name := range ptr.Deref(entry.ControlledResources, nil) {
			amount := entry.MaxAllowed[name]
			if name == corev1.ResourceMemory {
				amount = *resource.NewQuantity(amount.Value(), resource.BinarySI)
			}
			parts = append(parts, amount.String())
		}
		if entry.Mode != nil {
			parts = append(parts, string(*entry.Mode))
		}
		line += fmt.Sprintf(" %s=%s", entry.ContainerName, strings.Join(parts, ","))
	}
	return line
}

// served returns the descriptions of the marked VPAs, by name.
func (f *fixture) served() map[string]string {
	f.Helper()
	described := map[string]string{}
	for _, v := range framework.Must(f.vpas.List(f.Context(), metav1.ListOptions{}))(f).Items {
		if v.Annotations["managedBy"] == "vpa_butler" {
			described[v.Name] = describe(&v)
		}
	}
	return described
}

// expect waits until the served VPAs are exactly those described.
func (f *fixture) expect(want ...string) {
	f.Helper()
	slices.Sort(want)
	framework.Eventually(f, func() error {
		if got := slices.Sorted(maps.Values(f.served())); !slices.Equal(got, want) {
			return fmt.Errorf("served VPAs differ (-want +got):\n%s", cmp.Diff(want, got))
		}
		return nil
	})
}

// writes returns the operator's writes in the namespace, each as "verb name".
func (f *fixture) writes() (writes []string) {
	for _, call := range f.Writes() {
		writes = append(writes, strings.TrimSpace(call.Verb+" "+call.Name))
	}
	return writes
}

// expectWrites lets the operator finish, and checks every write that it has made.
func (f *fixture) expectWrites(want ...string) {
	f.Helper()
	f.AwaitIdle()
	if got := f.writes(); !slices.Equal(got, want) {
		f.Errorf("writes were %q, want %q", got, want)
	}
}

func (f *fixture) expectUntouched(before *vpav1.VerticalPodAutoscaler) {
	f.Helper()
	if after := f.get(before.Name); after.ResourceVersion != before.ResourceVersion {
		f.Errorf("VPA %s was changed:\n%s", before.Name, cmp.Diff(before, after))
	}
}
