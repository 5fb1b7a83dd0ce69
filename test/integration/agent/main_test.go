// Package agent_test runs the agent against a real API server, a real varnishd and real backends.
package agent_test

import (
	"context"
	"testing"

	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/integration/agent/rig"
)

const agentPackage = "./cmd/varnish-agent"

var (
	c       *framework.Cluster
	network *rig.Network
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
