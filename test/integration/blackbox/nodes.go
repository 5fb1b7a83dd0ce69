package blackbox

import (
	"context"
	"time"

	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/couchbasesim"
	"github.com/zonewise/zonewise/test/framework/couchbasesim/inprocess"
	"github.com/zonewise/zonewise/test/framework/kubelet"
)

// StartNodes adds a node in each of the zones a, b and c, on which Couchbase pods run the
// simulator. Pods with no entry in runtimes, which is added to, are ready at once.
func StartNodes(ctx context.Context, c *framework.Cluster, runtimes map[string]kubelet.Runtime) (*couchbasesim.World, error) {
	world := couchbasesim.New(couchbasesim.Options{Second: time.Second, Rebalance: 300 * time.Millisecond, WarmUp: 200 * time.Millisecond, Bucket: true})
	runtimes[v1alpha1.ContainerName] = inprocess.Runtime(world)
	if _, err := kubelet.Start(ctx, c, runtimes); err != nil {
		return nil, err
	}
	return world, c.AddNodes(ctx, framework.Node{Name: "a", Zone: "a"}, framework.Node{Name: "b", Zone: "b"}, framework.Node{Name: "c", Zone: "c"})
}
