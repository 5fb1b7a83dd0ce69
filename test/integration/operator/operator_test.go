// Package operator tests the operator's binary as a process: flags, probes, metrics, logs and election.
package operator

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/zonewise/zonewise/test/framework"
)

var c *framework.Cluster

func TestMain(m *testing.M) {
	framework.Suite{
		Options: framework.Options{NoCRDs: true},
		SetUp: func(_ context.Context, started *framework.Cluster) error {
			c = started
			return nil
		},
	}.Main(m)
}

func binary(t *testing.T) string { return framework.Must(c.Binary("./cmd/zonewise"))(t) }

func TestBadFlagsAreNamed(t *testing.T) {
	kubeconfig := framework.Must(c.OperatorKubeconfig(t.Context()))(t)
	for _, arg := range []string{
		"--controllers=varnish,cats", "--controllers=", "--leader-elect=maybe", "--leader-elect-lease-duration=5ms",
		"--kubeconfig=/nowhere", "--metrics-bind-address=eighty", "--health-bind-address=127.0.0.1:99999",
		"--varnish-image=", "--couchbase-poll-interval=1ms", "--v=loud", "--no-such-flag=1",
	} {
		name, _, _ := strings.Cut(strings.TrimPrefix(arg, "-"), "=")
		out, err := exec.CommandContext(t.Context(), binary(t), "--kubeconfig="+kubeconfig, "--metrics-bind-address=0", "--health-bind-address=0", arg).CombinedOutput()
		if first, _, _ := strings.Cut(string(out), "\n"); err == nil || !strings.Contains(first, name) {
			t.Errorf("%s: want a failure that names the flag, got %v: %s", arg, err, first)
		}
	}
}

func TestVersion(t *testing.T) {
	if out := string(framework.Must(exec.Command(binary(t), "--version").Output())(t)); out != "zonewise dev\n" {
		t.Errorf("got %q", out)
	}
}

func TestAliveButNotReadyWithoutItsAPIServer(t *testing.T) {
	f := c.NewFixture(t)
	nowhere := filepath.Join(t.TempDir(), "kubeconfig")
	const config = "{current-context: none, contexts: [{name: none, context: {cluster: none}}], clusters: [{name: none, cluster: {server: 'https://%s'}}]}"
	framework.Check(t, os.WriteFile(nowhere, fmt.Appendf([]byte("---\n"), config, framework.Must(framework.FreeAddresses(1))(t)[0]), 0o600))
	for _, elect := range []string{"true", "false"} {
		r := f.StartReplica("--kubeconfig="+nowhere, "--leader-elect="+elect)
		r.AwaitPage(r.HealthURL+"/healthz", http.StatusOK)
		r.AwaitPage(r.HealthURL+"/readyz", http.StatusServiceUnavailable)
		framework.Check(t, r.Cmd.Process.Signal(syscall.SIGTERM))
		r.AwaitExit(0)
	}
}

func TestLoopsFollowTheirCRDs(t *testing.T) {
	f := c.NewFixture(t)
	r := f.StartReplica("--leader-elect=false", "-v=4")
	r.AwaitReady("varnish: waiting for its CRD", "servergroups: waiting for its CRD", "vpa: waiting for its CRD")

	const crd = "manifests/crds/caching.ibm.com_varnishclusters.yaml"
	f.Kubectl("apply", "-f", crd)
	r.AwaitReady("varnish: running", "vpa: waiting for its CRD")
	if n := strings.Count(r.Output(), `"Loop is waiting for its CRD" loop="vpa"`); n != 1 {
		t.Errorf("the missing CRD was reported %d times:\n%s", n, r.Output())
	}
	f.Kubectl("delete", "-f", crd)
	r.AwaitReady("varnish: waiting for its CRD")

	framework.Check(t, c.InstallCRDs(t.Context()))
	r.AwaitReady("varnish: running", "servergroups: running", "vpa: running")
	f.Kubectl("apply", "-f", "manifests/examples")
	r.AwaitPage(r.MetricsURL, http.StatusOK,
		`zonewise_loop_running{loop="vpa"} 1`, `workqueue_depth{name="varnish"}`, `rest_client_requests_total{code="201"`,
		`zonewise_syncs_total{controller="varnish",result="success"}`, `zonewise_syncs_total{controller="servergroups",result="success"}`,
		`zonewise_syncs_total{controller="vpa",result="success"}`, `condition="Ready",name="varnish-cluster-example"`)
	framework.Check(t, framework.Contains(r.Output(), `"Wrote child"`, `kind="StatefulSet"`, `reason="it was missing"`))
}

func TestStandbyTakesOver(t *testing.T) {
	f := c.NewFixture(t)
	framework.Check(t, c.InstallCRDs(t.Context()))
	const leading, waiting = "varnish: running", "varnish: standing by"
	// A lease this long can pass to another replica within the test only by being given back.
	first := f.StartReplica("--controllers= Varnish", "--leader-elect-lease-duration=100s")
	first.AwaitReady(leading)
	second := f.StartReplica("--controllers=varnish", "--leader-elect-lease-duration=6s")
	second.AwaitReady(waiting)
	second.AwaitPage(second.MetricsURL, http.StatusOK, `zonewise_loop_running{loop="varnish"} 0`)

	// Another loop has a Lease of its own.
	f.StartReplica("--controllers=vpa").AwaitReady("vpa: running")

	framework.Check(t, first.Cmd.Process.Signal(syscall.SIGTERM))
	first.AwaitExit(0)
	second.AwaitReady(leading)

	third := f.StartReplica("--controllers=varnish")
	third.AwaitReady(waiting)
	second.Kill()
	third.AwaitReady(leading)
}
