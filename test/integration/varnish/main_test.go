// Package varnish tests the operator's Varnish loop on a real control plane.
package varnish

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/zonewise/zonewise/internal/operator"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller/varnish"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/kubelet"
)

// Pods of realImage run varnishd and the agent. Those of brokenImage never turn ready, and
// all others are ready at once, which is all that tests of objects and rollouts need.
const (
	realImage   = "varnish:real"
	brokenImage = "varnish:broken"
)

var c *framework.Cluster

func TestMain(m *testing.M) {
	framework.Suite{
		Options: framework.Options{Controllers: true},
		SetUp: func(ctx context.Context, started *framework.Cluster) error {
			c = started
			agent, err := framework.Build(ctx, c.Dir, "./cmd/varnish-agent")
			if err != nil {
				return err
			}
			if err := startNodes(ctx, c, kubelet.Varnish(c, agent)); err != nil {
				return err
			}
			_, err = c.StartOperator(ctx, nil, newLoop("zonewise:1"))
			return err
		},
		AfterAll: func(ctx context.Context) error {
			return c.CheckRoleIsUsed(ctx, "zonewise-varnish",
				// Asked for when an owner reference is set; TestEditsAreReverted fails without them.
				"update varnishclusters/finalizers", "delete statefulsets", "delete serviceaccounts")
		},
	}.Main(m)
}

func newLoop(agentImage string) operator.Loop {
	return varnish.Loop(&varnish.Options{VarnishImage: "varnish:1", AgentImage: agentImage})
}

func startNodes(ctx context.Context, c *framework.Cluster, realVarnish kubelet.Runtime) error {
	for _, zone := range []string{"a", "b", "c"} {
		if err := c.AddNodes(ctx, framework.Node{Name: "node-" + zone, Zone: zone}); err != nil {
			return err
		}
	}
	_, err := kubelet.Start(ctx, c, map[string]kubelet.Runtime{
		"nginx": kubelet.Backend,
		"varnish": func(ctx context.Context, pod *kubelet.Pod) error {
			switch pod.Spec.Containers[0].Image {
			case realImage:
				return realVarnish(ctx, pod)
			case brokenImage:
				<-ctx.Done()
				return nil
			}
			server := &http.Server{
				Addr: net.JoinHostPort(pod.IP, fmt.Sprint(v1alpha1.AgentHealthPort)), ReadHeaderTimeout: time.Minute,
				Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}),
			}
			context.AfterFunc(ctx, func() { _ = server.Close() })
			return server.ListenAndServe()
		},
	})
	return err
}

// fixture is one VarnishCluster named web, in a namespace of its own.
type fixture struct {
	*testing.T
	*framework.Cluster
	namespace string
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	return fixtureOn(t, c)
}

func fixtureOn(t *testing.T, c *framework.Cluster) fixture {
	return fixture{T: t, Cluster: c, namespace: c.Namespace(t)}
}

func minimal(name string) *v1alpha1.VarnishCluster {
	return &v1alpha1.VarnishCluster{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"team": "shop"}},
		Spec: v1alpha1.VarnishClusterSpec{
			VCL:     v1alpha1.VCL{ConfigMapName: "vcl", EntrypointFileName: "main.vcl"},
			Backend: v1alpha1.Backend{Selector: map[string]string{"app": "nginx"}, Port: new(intstr.FromInt32(8080))},
			Service: v1alpha1.Service{Port: 80},
		},
	}
}

// submit creates a cluster: the minimal one, after edit if that is not nil.
func (f fixture) submit(name string, edit func(*v1alpha1.VarnishClusterSpec)) *v1alpha1.VarnishCluster {
	f.Helper()
	vc := minimal(name)
	if edit != nil {
		edit(&vc.Spec)
	}
	return framework.Must(f.Zonewise.VarnishV1alpha1().VarnishClusters(f.namespace).Create(f.Context(), vc, metav1.CreateOptions{}))(f)
}

// create submits web, and waits until its pods are ready.
func (f fixture) create(edit func(*v1alpha1.VarnishClusterSpec)) *v1alpha1.VarnishCluster {
	f.Helper()
	f.submit("web", edit)
	return f.awaitReason(v1alpha1.ConditionReady, "Ready")
}

// patch sends web a merge patch.
func (f fixture) patch(patch string) {
	f.Helper()
	framework.Must(f.Zonewise.VarnishV1alpha1().VarnishClusters(f.namespace).Patch(f.Context(), "web", types.MergePatchType, []byte(patch), metav1.PatchOptions{}))(f)
}

// awaitReason waits until web's condition describes its current spec and has the reason.
func (f fixture) awaitReason(kind, reason string) (vc *v1alpha1.VarnishCluster) {
	f.Helper()
	framework.Eventually(f, func() (err error) {
		if vc, err = f.Zonewise.VarnishV1alpha1().VarnishClusters(f.namespace).Get(f.Context(), "web", metav1.GetOptions{}); err != nil {
			return err
		}
		if condition := meta.FindStatusCondition(vc.Status.Conditions, kind); condition == nil || condition.Reason != reason || condition.ObservedGeneration != vc.Generation {
			return fmt.Errorf("want %s with reason %s at generation %d, have %+v", kind, reason, vc.Generation, vc.Status.Conditions)
		}
		return nil
	})
	return vc
}

func (f fixture) tryKubectl(stdin string, args ...string) (string, error) {
	return f.Kubectl(f.Context(), stdin, append([]string{"-n", f.namespace}, args...)...)
}

func (f fixture) kubectl(args ...string) string {
	f.Helper()
	return framework.Must(f.tryKubectl("", args...))(f)
}

func (f fixture) apply(manifest string) {
	f.Helper()
	framework.Must(f.tryKubectl(manifest, "apply", "-f-"))(f)
}

// awaitField waits until a JSONPath of an object, such as "svc/web", prints want.
func (f fixture) awaitField(object, path, want string) {
	f.Helper()
	framework.Eventually(f, func() error {
		got, err := f.tryKubectl("", "get", object, "-o", "jsonpath="+path)
		if err == nil && got != want {
			err = fmt.Errorf("%s %s is %q, want %q", object, path, got, want)
		}
		return err
	})
}

func (f fixture) awaitGone(objects ...string) {
	f.Helper()
	framework.Eventually(f, func() error {
		left, err := f.tryKubectl("", append([]string{"get", "--ignore-not-found", "-o", "name"}, objects...)...)
		if err == nil && left != "" {
			err = fmt.Errorf("still there: %s", left)
		}
		return err
	})
}

func (f fixture) pods(selector string) []corev1.Pod {
	f.Helper()
	return framework.Must(f.Kube.CoreV1().Pods(f.namespace).List(f.Context(), metav1.ListOptions{LabelSelector: selector}))(f).Items
}

func (f fixture) varnishPods() []corev1.Pod { return f.pods("varnish-owner=web") }

func (f fixture) podUIDs() string {
	var uids []string
	for _, pod := range f.varnishPods() {
		uids = append(uids, string(pod.UID))
	}
	return strings.Join(uids, " ")
}

func wantText(t testing.TB, text string, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if !strings.Contains(text, fragment) {
			t.Errorf("want %q in:\n%s", fragment, text)
		}
	}
}

func message(vc *v1alpha1.VarnishCluster, kind string) string {
	return meta.FindStatusCondition(vc.Status.Conditions, kind).Message
}
