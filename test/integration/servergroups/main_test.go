// Package servergroups tests the loop against a real control plane and the Couchbase simulator.
package servergroups

import (
	"context"
	"flag"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/couchbasesim"
	"github.com/zonewise/zonewise/test/framework/couchbasesim/inprocess"
	"github.com/zonewise/zonewise/test/framework/kubelet"
)

var (
	c        *framework.Cluster
	kubelets *kubelet.Kubelet
	world    = couchbasesim.New(couchbasesim.Options{
		Second: 100 * time.Millisecond, Rebalance: 300 * time.Millisecond, WarmUp: 200 * time.Millisecond, Bucket: true,
	})
	// zones are shared by the tests that leave their nodes alone.
	zones = []string{"a", "b", "c"}
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them fit side by side than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	framework.Suite{
		Options: framework.Options{Controllers: true},
		SetUp: func(ctx context.Context, started *framework.Cluster) (err error) {
			c = started
			if kubelets, err = kubelet.Start(ctx, c, map[string]kubelet.Runtime{v1alpha1.ContainerName: inprocess.Runtime(world)}); err != nil {
				return err
			}
			shared := map[string]string{"shared": "true"}
			return c.AddNodes(ctx,
				framework.Node{Name: "a", Zone: "a", Labels: shared}, framework.Node{Name: "b", Zone: "b", Labels: shared}, framework.Node{Name: "c", Zone: "c", Labels: shared},
				// The example's zones: one has only the old label, and one has both, which disagree.
				framework.Node{Name: "one", Zone: "ServerGroup1"},
				framework.Node{Name: "two", Labels: map[string]string{corev1.LabelFailureDomainBetaZone: "ServerGroup2"}},
				framework.Node{Name: "three", Zone: "ServerGroup3", Labels: map[string]string{corev1.LabelFailureDomainBetaZone: "ServerGroup1"}},
			)
		},
		AfterAll: func(ctx context.Context) error {
			// The API server asks for these of whoever sets or changes an owner reference.
			return c.CheckRoleIsUsed(ctx, "zonewise-servergroups", "update couchbaseclusters/finalizers", "delete secrets", "delete poddisruptionbudgets")
		},
	}.Main(m)
}
