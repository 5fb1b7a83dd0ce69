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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller/loop"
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
			agent, err := c.Binary("./cmd/varnish-agent")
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

func newLoop(agentImage string) loop.Loop {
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
type fixture struct{ *framework.Fixture }

// newFixture makes the test a parallel one, under the shared operator.
func newFixture(t *testing.T) fixture {
	t.Parallel()
	return fixture{c.NewFixture(t)}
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
	return framework.Must(f.Zonewise.VarnishV1alpha1().VarnishClusters(f.Namespace).Create(f.Context(), vc, metav1.CreateOptions{}))(f)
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
	f.Patch("varnishclusters/web", patch)
}

// awaitReason waits until web's condition describes its current spec and has the reason and the fragments.
func (f fixture) awaitReason(kind, reason string, fragments ...string) (vc *v1alpha1.VarnishCluster) {
	f.Helper()
	framework.Eventually(f, func() (err error) {
		if vc, err = f.Zonewise.VarnishV1alpha1().VarnishClusters(f.Namespace).Get(f.Context(), "web", metav1.GetOptions{}); err != nil {
			return err
		}
		return framework.HasCondition(vc.Status.Conditions, vc.Generation, kind, reason, fragments...)
	})
	return vc
}

func (f fixture) varnishPods() []corev1.Pod { return f.Pods("varnish-owner=web") }

func (f fixture) podUIDs() string {
	var uids []string
	for _, pod := range f.varnishPods() {
		uids = append(uids, string(pod.UID))
	}
	return strings.Join(uids, " ")
}
