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
	"k8s.io/apimachinery/pkg/types"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"
	vpaclient "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/client/clientset/versioned/typed/autoscaling.k8s.io/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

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
	*testing.T
	ns   string
	vpas vpaclient.VerticalPodAutoscalerInterface
}

// newFixture starts with one node of 10 cores and 100Gi, so a lone container's caps are 7200m and 72Gi.
func newFixture(t *testing.T) *fixture {
	f := &fixture{T: t, ns: c.Namespace(t)}
	f.vpas = c.VPA.AutoscalingV1().VerticalPodAutoscalers(f.ns)
	f.addNode("base", "10", "100Gi")
	t.Cleanup(func() {
		ctx, now, all := context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{}
		framework.Check(t, c.Kube.AppsV1().Deployments(f.ns).DeleteCollection(ctx, now, all))
		framework.Check(t, c.Kube.AppsV1().StatefulSets(f.ns).DeleteCollection(ctx, now, all))
		framework.Check(t, c.Kube.AppsV1().DaemonSets(f.ns).DeleteCollection(ctx, now, all))
		_ = c.VPA.AutoscalingV1().RESTClient().Delete().Namespace(f.ns).Resource("verticalpodautoscalers").Do(ctx) // some do not decode
	})
	return f
}

// shared is newFixture for a test that runs in parallel, under the shared operator.
func shared(t *testing.T) *fixture {
	t.Parallel()
	framework.Must(sharedOperator())(t)
	return newFixture(t)
}

// start runs an operator for this test alone.
func (f *fixture) start(injector *faults.Injector, options vpa.Options) *framework.Operator {
	ctx := f.Context()
	if injector != nil && !testing.Verbose() {
		ctx = klog.NewContext(ctx, klog.Logger{}) // injected faults would fill the log
	}
	operator := framework.Must(c.StartOperator(ctx, injector, vpa.Loop(options)))(f)
	f.Cleanup(func() { framework.Check(f, operator.Stop()) })
	return operator
}

func (f *fixture) node(name string) string { return f.ns + "-" + name }

func (f *fixture) addNode(name, cpu, memory string) {
	f.Helper()
	framework.Check(f, c.AddNodes(f.Context(), framework.Node{Name: f.node(name), CPU: cpu, Memory: memory, Labels: map[string]string{"pool": f.ns}}))
}

func (f *fixture) removeNode(name string) {
	f.Helper()
	framework.Check(f, c.Kube.CoreV1().Nodes().Delete(f.Context(), f.node(name), metav1.DeleteOptions{}))
}

func (f *fixture) template(name string) (*metav1.LabelSelector, corev1.PodTemplateSpec) {
	labels := map[string]string{"app": fmt.Sprintf("%.19s", name)}
	return &metav1.LabelSelector{MatchLabels: labels}, corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: labels},
		Spec:       corev1.PodSpec{NodeSelector: map[string]string{"pool": f.ns}, Containers: []corev1.Container{{Name: "app", Image: "app"}}},
	}
}

func (f *fixture) deployment(name string, edits ...func(*appsv1.Deployment)) *appsv1.Deployment {
	f.Helper()
	d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name}}
	d.Spec.Selector, d.Spec.Template = f.template(name)
	for _, edit := range edits {
		edit(d)
	}
	return framework.Must(c.Kube.AppsV1().Deployments(f.ns).Create(f.Context(), d, metav1.CreateOptions{}))(f)
}

func (f *fixture) statefulSet(name string, owners ...metav1.OwnerReference) {
	f.Helper()
	s := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: owners}}
	s.Spec.Selector, s.Spec.Template = f.template(name)
	framework.Must(c.Kube.AppsV1().StatefulSets(f.ns).Create(f.Context(), s, metav1.CreateOptions{}))(f)
}

func (f *fixture) daemonSet(name string) {
	f.Helper()
	d := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: name}}
	d.Spec.Selector, d.Spec.Template = f.template(name)
	framework.Must(c.Kube.AppsV1().DaemonSets(f.ns).Create(f.Context(), d, metav1.CreateOptions{}))(f)
}

// varnishCluster creates one called cache, and returns the reference that its StatefulSet has.
func (f *fixture) varnishCluster() metav1.OwnerReference {
	f.Helper()
	f.create("varnishclusters", `{apiVersion: caching.ibm.com/v1alpha1, kind: VarnishCluster, metadata: {name: cache},
  spec: {vcl: {configMapName: vcl, entrypointFileName: entrypoint.vcl}, backend: {selector: {app: web}}, service: {port: 80}}}`)
	vc := framework.Must(c.Zonewise.VarnishV1alpha1().VarnishClusters(f.ns).Get(f.Context(), "cache", metav1.GetOptions{}))(f)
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

var apiPaths = map[string]string{
	"deployments": "/apis/apps/v1", "statefulsets": "/apis/apps/v1", "daemonsets": "/apis/apps/v1",
	"vpas": "/apis/autoscaling.k8s.io/v1", "varnishclusters": "/apis/caching.ibm.com/v1alpha1",
	"horizontalpodautoscalers": "/apis/autoscaling/v2", "limitranges": "/api/v1",
	"couchbaseclusters": "/apis/couchbase.zonewise.io/v1alpha1", "services": "/api/v1", "resourcequotas": "/api/v1",
}

// path turns "deployments/web" into a URL in the fixture's namespace. One that starts with a slash stays.
func (f *fixture) path(object string) string {
	resource, _, _ := strings.Cut(object, "/")
	if resource == "" {
		return object
	}
	return apiPaths[resource] + "/namespaces/" + f.ns + "/" + strings.Replace(object, "vpas", "verticalpodautoscalers", 1)
}

// create, patch and delete take YAML, and are many times quicker than kubectl.
func (f *fixture) create(resource, manifest string) {
	f.Helper()
	request := c.Kube.Discovery().RESTClient().Post().AbsPath(f.path(resource)).SetHeader("Content-Type", "application/yaml")
	framework.Check(f, request.Body([]byte(manifest)).Do(f.Context()).Error())
}

func (f *fixture) patch(object, patch string) {
	f.Helper()
	body := framework.Must(yaml.YAMLToJSON([]byte(patch)))(f)
	framework.Check(f, c.Kube.Discovery().RESTClient().Patch(types.MergePatchType).AbsPath(f.path(object)).Body(body).Do(f.Context()).Error())
}

func (f *fixture) delete(object string) {
	f.Helper()
	framework.Check(f, c.Kube.Discovery().RESTClient().Delete().AbsPath(f.path(object)).Do(f.Context()).Error())
}

// annotate removes the annotation if value is empty.
func (f *fixture) annotate(object, key, value string) {
	f.Helper()
	quoted := "null"
	if value != "" {
		quoted = fmt.Sprintf("%q", value)
	}
	f.patch(object, fmt.Sprintf("metadata: {annotations: {%s: %s}}", key, quoted))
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

// expectWarning waits for a Warning Event on an object, given as Kind/name.
func (f *fixture) expectWarning(object, reason, text string) {
	f.Helper()
	framework.Eventually(f, func() error {
		var seen []string
		for _, e := range framework.Must(c.Kube.CoreV1().Events(f.ns).List(f.Context(), metav1.ListOptions{}))(f).Items {
			about := e.InvolvedObject
			if about.Kind+"/"+about.Name == object && about.UID != "" && e.Type == corev1.EventTypeWarning && e.Reason == reason && strings.Contains(e.Message, text) {
				return nil
			}
			seen = append(seen, e.Reason+": "+e.Message)
		}
		return fmt.Errorf("no %s on %s says %q among %q", reason, object, text, seen)
	})
}

// writes returns the operator's writes in the namespace, each as "verb name".
func (f *fixture) writes(injector *faults.Injector) (writes []string) {
	for _, call := range injector.Writes() {
		if call.Namespace == f.ns {
			writes = append(writes, strings.TrimSpace(call.Verb+" "+call.Name))
		}
	}
	return writes
}

func (f *fixture) expectUntouched(before *vpav1.VerticalPodAutoscaler) {
	f.Helper()
	if after := f.get(before.Name); after.ResourceVersion != before.ResourceVersion {
		f.Errorf("VPA %s was changed:\n%s", before.Name, cmp.Diff(before, after))
	}
}
