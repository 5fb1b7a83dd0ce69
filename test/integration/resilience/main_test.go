// Package resilience puts the operator's binary through what a shared cluster does to it:
// bad objects, restores, slow webhooks, GitOps tools and a failing API server.
//
// Tests that break or restart an operator run one after another, each with its own. The others
// run afterwards, side by side, and share one.
package resilience

import (
	"context"
	"flag"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/couchbasesim"
	"github.com/zonewise/zonewise/test/framework/kubelet"
	"github.com/zonewise/zonewise/test/integration/blackbox"
)

const (
	web = "VarnishCluster/web"
	db  = "CouchbaseCluster/db"
)

var manifests = map[string]string{web: blackbox.VarnishCluster("web"), db: blackbox.CouchbaseCluster("db")}

var (
	c                  *framework.Cluster
	world              *couchbasesim.World
	binary, kubeconfig string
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
			if binary, err = c.Binary("./cmd/zonewise"); err != nil {
				return err
			}
			if kubeconfig, err = c.OperatorKubeconfig(ctx); err != nil {
				return err
			}
			if world, err = blackbox.StartNodes(ctx, c, map[string]kubelet.Runtime{"varnish": runVarnish}); err != nil {
				return err
			}
			return c.InstallServiceMonitorCRD(ctx)
		},
	}.Main(m)
}

// startOperator is for tests that are not parallel.
func startOperator(t *testing.T, kubeconfig string) *blackbox.Operator {
	t.Helper()
	return blackbox.Start(t, binary, kubeconfig, "--leader-elect=false")
}

var shared struct {
	sync.Mutex
	operator *blackbox.Operator
	users    int
}

// parallelTenant makes the test a parallel one, served by the shared operator.
func parallelTenant(t *testing.T) blackbox.Tenant {
	t.Parallel()
	shared.Lock()
	defer shared.Unlock()
	if shared.users == 0 {
		shared.operator = framework.Must(blackbox.Launch(c.Dir, binary, kubeconfig, "--leader-elect=false"))(t)
	}
	shared.users++
	n := blackbox.NewTenant(t, c)
	t.Cleanup(func() {
		shared.Lock()
		defer shared.Unlock()
		if t.Failed() {
			lines := slices.DeleteFunc(strings.Split(shared.operator.Output(), "\n"), func(line string) bool { return !strings.Contains(line, n.Namespace) })
			t.Logf("the operator's log ends:\n%s", strings.Join(lines[max(0, len(lines)-12):], "\n"))
		}
		if shared.users--; shared.users == 0 {
			shared.operator.Kill()
		}
	})
	return n
}

// expectAllLoopsServe has a new tenant ask each loop for something.
func expectAllLoopsServe(t *testing.T) {
	t.Helper()
	n := blackbox.NewTenant(t, c)
	n.Create(blackbox.VarnishCluster("web"), "spec: {replicas: 0}")
	n.Create(blackbox.CouchbaseCluster("db"), "spec: {paused: true}")
	n.Create(blackbox.Deployment("shop"))
	n.Await(web, blackbox.Observed)
	n.Await(db, blackbox.Observed)
	n.Await(blackbox.ServedVPA("shop"))
}
