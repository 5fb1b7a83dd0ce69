// Package upgrade replaces the released operator by the one in this checkout.
package upgrade

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/couchbasesim"
	"github.com/zonewise/zonewise/test/framework/kubelet"
	"github.com/zonewise/zonewise/test/integration/blackbox"
)

// build is a version of the operator.
type build struct{ binary, manifests string }

var (
	c                 *framework.Cluster
	world             *couchbasesim.World
	released, current build
	kubeconfig        string
)

func TestMain(m *testing.M) {
	framework.Suite{
		Options: framework.Options{Controllers: true},
		SetUp: func(ctx context.Context, started *framework.Cluster) error {
			c = started
			dir, err := buildReleased(ctx)
			if err != nil {
				return err
			}
			released = build{binary: filepath.Join(dir, "zonewise"), manifests: filepath.Join(dir, "manifests")}
			current.manifests = "manifests"
			if current.binary, err = c.Binary("./cmd/zonewise"); err != nil {
				return err
			}
			if kubeconfig, err = c.OperatorKubeconfig(ctx); err != nil {
				return err
			}
			world, err = blackbox.StartNodes(ctx, c, map[string]kubelet.Runtime{})
			return err
		},
	}.Main(m)
}

// install applies the build's CRDs and RBAC in place of those that are there.
func (b build) install(t *testing.T) {
	t.Helper()
	framework.Must(c.Kubectl(t.Context(), "", "apply", "-k", b.manifests))(t)
}

func (b build) start(t *testing.T, args ...string) *blackbox.Operator {
	t.Helper()
	return blackbox.Start(t, b.binary, kubeconfig, args...)
}
