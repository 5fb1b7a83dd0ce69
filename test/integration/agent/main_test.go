// Package agent_test runs the agent against a real API server, a real varnishd and real backends.
package agent_test

import (
	"context"
	"sync"
	"testing"

	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/integration/agent/rig"
)

var (
	c       *framework.Cluster
	network *rig.Network
	// binary builds the agent for the tests that need a process of its own.
	binary = sync.OnceValues(func() (string, error) { return framework.Build(context.Background(), c.Dir, "./cmd/varnish-agent") })
)

func TestMain(m *testing.M) {
	framework.Suite{SetUp: func(ctx context.Context, started *framework.Cluster) (err error) {
		c = started
		if network, err = rig.NewNetwork(); err != nil {
			return err
		}
		if _, err := c.Kubectl(ctx, "", "create", "clusterrole", "agent", "--verb=list,watch", "--resource=nodes"); err != nil {
			return err
		}
		if _, err := c.Kubectl(ctx, "", "create", "clusterrolebinding", "agent", "--clusterrole=agent", "--group=system:serviceaccounts"); err != nil {
			return err
		}
		return c.AddNodes(ctx, framework.Node{Name: "a", Zone: "a"}, framework.Node{Name: "b", Zone: "b"}, framework.Node{Name: "c", Zone: "c"})
	}}.Main(m)
}
