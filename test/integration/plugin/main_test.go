// Package plugin_test runs the plugin's binary against a real API server. The pods are stored
// objects that no kubelet runs, so that every report is the same each time.
package plugin_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
	couchbasev1alpha1 "github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	varnishv1alpha1 "github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller/vpa"
	"github.com/zonewise/zonewise/test/framework"
)

var (
	update = flag.Bool("update", false, "rewrite the golden files")

	c      *framework.Cluster
	binary string
)

func TestMain(m *testing.M) {
	framework.Suite{SetUp: func(ctx context.Context, started *framework.Cluster) (err error) {
		c = started
		if binary, err = c.Binary("./cmd/kubectl-zonewise"); err != nil {
			return err
		}
		if _, err = c.Kubectl(ctx, "", "apply", "-f", "test/integration/plugin/testdata/cluster.yaml"); err != nil {
			return err
		}
		return errors.Join(addNodes(ctx), addVarnish(ctx), addCouchbase(ctx), serveVPAs(ctx))
	}}.Main(m)
}

func addNodes(ctx context.Context) error {
	return c.AddNodes(ctx,
		framework.Node{Name: "a1", Zone: "zone-a", CPU: "16", Memory: "64Gi"},
		framework.Node{Name: "a2", Zone: "zone-a"},
		framework.Node{Name: "b1", Zone: "zone-b"},
		framework.Node{Name: "b2", Zone: "zone-b", CPU: "32", Memory: "128Gi", Taints: []corev1.Taint{{Key: "team", Value: "ml", Effect: corev1.TaintEffectNoSchedule}}},
		framework.Node{Name: "c1", Zone: "zone-c", CPU: "4", Memory: "16Gi"},
	)
}

var addresses int

func addPod(ctx context.Context, meta metav1.ObjectMeta, node string, ready bool) error {
	pods := c.Kube.CoreV1().Pods("shop")
	pod, err := pods.Create(ctx, &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
		NodeName: node, Containers: []corev1.Container{{Name: "app", Image: "app", Ports: []corev1.ContainerPort{{ContainerPort: 8080}}}},
	}}, metav1.CreateOptions{})
	if err != nil || node == "" {
		return err
	}
	addresses++
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, PodIP: fmt.Sprint("127.0.9.", 10+addresses)}
	if ready {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

func addVarnish(ctx context.Context) error {
	configMap, err := c.Kube.CoreV1().ConfigMaps("shop").Create(ctx,
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "vcl"}, Data: map[string]string{"entrypoint.vcl": vcl.DefaultEntrypoint, "rules.vcl": ""}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	vclVersion := configMap.ResourceVersion
	for i, node := range []string{"a1", "b1", "c1"} {
		said := map[string]string{
			varnishv1alpha1.AnnotationConfigMapVersion: vclVersion, varnishv1alpha1.AnnotationVCLVersion: "v7",
			varnishv1alpha1.AnnotationLocalWeight: []string{"20", "10", "4"}[i] + ".000000", varnishv1alpha1.AnnotationRemoteWeight: "1.000000",
		}
		said[varnishv1alpha1.AnnotationEjected] = []string{"shop/nginx-3=Unreachable,shop/nginx-0=Failing", "shop/nginx-3=Unreachable", ""}[i]
		if node == "c1" {
			said[varnishv1alpha1.AnnotationConfigMapVersion], said[varnishv1alpha1.AnnotationVCLVersion] = "1", "v6"
			said[varnishv1alpha1.AnnotationVCLError] = "no space left\n\x1b[2Jon device"
		}
		err = errors.Join(err, addPod(ctx, metav1.ObjectMeta{Name: fmt.Sprint("web-varnish-", i), Labels: backends.PeerLabels("web"), Annotations: said}, node, true))
	}
	for i, node := range []string{"a1", "a2", "a2", "b1", "b1", "c1", "c1", ""} {
		err = errors.Join(err, addPod(ctx, metav1.ObjectMeta{Name: fmt.Sprint("nginx-", i), Labels: map[string]string{"app": "nginx"}}, node, i < 6))
	}
	_, statusErr := c.Kubectl(ctx, "", "-n", "shop", "patch", "varnishcluster/web", "--subresource=status", "--type=merge", "-p", `
status:
  replicas: 3
  readyReplicas: 3
  backends: 6
  conditions:
  - {type: Ready, status: "True", reason: Ready, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}
  - {type: Reconciled, status: "True", reason: Reconciled, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}
  - {type: VCLCurrent, status: "False", reason: VCLError, message: 1 of 3 pods serves an older VCL, lastTransitionTime: "2026-01-01T00:00:00Z"}`)
	return errors.Join(err, statusErr)
}

// addCouchbase leaves five members healthy, and one waiting for a zone that has no node.
func addCouchbase(ctx context.Context) error {
	clusters := c.Zonewise.CouchbaseV1alpha1().CouchbaseClusters("shop")
	orders, err := clusters.Get(ctx, "orders", metav1.GetOptions{})
	if err != nil {
		return err
	}
	owner := metav1.NewControllerRef(orders, couchbasev1alpha1.SchemeGroupVersion.WithKind("CouchbaseCluster"))
	for i, place := range [][3]string{
		{"data", "zone-a", "a1"}, {"data", "zone-b", "b1"}, {"data", "zone-c", "c1"}, {"data", "zone-a", "a2"}, {"query", "zone-a", "a1"}, {"query", "zone-d", ""},
	} {
		class := orders.Class(place[0])
		member := couchbasev1alpha1.Member{Phase: couchbasev1alpha1.MemberPending, MemberIdentity: couchbasev1alpha1.MemberIdentity{
			Name: fmt.Sprintf("orders-%04d", i), Class: class.Name, Group: place[1], Services: class.Services,
			Image: orders.Spec.Image, Revision: membership.Revision(orders, class),
		}}
		if place[2] != "" {
			member.Phase, member.Health = couchbasev1alpha1.MemberActive, couchbasev1alpha1.HealthHealthy
			err = errors.Join(err, addPod(ctx, metav1.ObjectMeta{
				Name: member.Name, Labels: orders.Selector(), OwnerReferences: []metav1.OwnerReference{*owner},
				Annotations: map[string]string{couchbasev1alpha1.AnnotationRevision: member.Revision},
			}, place[2], true))
		}
		orders.Status.Members = append(orders.Status.Members, member)
	}
	orders.Status.Redundancy = &couchbasev1alpha1.Redundancy{AutoFailoversLeft: 3}
	orders.Status.Conditions = []metav1.Condition{{
		Type: "Ready", Status: metav1.ConditionFalse, Reason: membership.ReasonNoUsableNode, Message: "orders-0005 waits for a node", LastTransitionTime: metav1.Unix(1e9, 0),
	}}
	_, statusErr := clusters.UpdateStatus(ctx, orders, metav1.UpdateOptions{})
	return errors.Join(err, statusErr)
}

// serveVPAs runs the real loop, with a flag that the plugin must find out about.
func serveVPAs(ctx context.Context) error {
	options := vpa.NewOptions()
	options.Percent = 80
	if _, err := c.StartOperator(ctx, nil, vpa.Loop(options)); err != nil {
		return err
	}
	return framework.Await(ctx, func() error {
		list, err := c.VPA.AutoscalingV1().VerticalPodAutoscalers("").List(ctx, metav1.ListOptions{})
		if err == nil && len(list.Items) != 5 {
			err = fmt.Errorf("there are %d VPAs", len(list.Items))
		}
		return err
	})
}

type result struct {
	stdout, stderr string
	exit           int
}

// execute runs a program with the plugin and varnishd on PATH, and only the test's kubeconfig.
func execute(t *testing.T, program string, args ...string) result {
	t.Helper()
	command := exec.CommandContext(t.Context(), program, args...)
	var stdout, stderr strings.Builder
	command.Stdout, command.Stderr = &stdout, &stderr
	command.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig, "HOME="+c.Dir,
		"PATH="+strings.Join([]string{filepath.Dir(binary), filepath.Dir(framework.Tool("varnishd")), os.Getenv("PATH")}, ":"))
	if err := command.Run(); command.ProcessState == nil {
		t.Fatal(err)
	}
	return result{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

func run(t *testing.T, line string) result {
	t.Helper()
	return execute(t, binary, strings.Fields(line)...)
}

func succeed(t *testing.T, line string) string {
	t.Helper()
	r := run(t, line)
	if r.exit != 0 {
		t.Fatalf("%s: exit status %d: %s", line, r.exit, r.stderr)
	}
	return r.stdout
}

func golden(t *testing.T, name, got string) {
	t.Helper()
	path := filepath.Join("testdata", name)
	if *update {
		framework.Check(t, os.WriteFile(path, []byte(got), 0o600))
	}
	if diff := cmp.Diff(string(framework.Must(os.ReadFile(path))(t)), got); diff != "" {
		t.Errorf("%s differs (-want +got); -update rewrites it:\n%s", path, diff)
	}
}
