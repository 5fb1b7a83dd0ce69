// Package operator tests the operator's binary as a process: flags, probes, metrics, logs and election.
package operator

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/zonewise/zonewise/test/framework"
)

var (
	c                  *framework.Cluster
	binary, kubeconfig string
)

func TestMain(m *testing.M) {
	framework.Suite{
		Options: framework.Options{NoCRDs: true},
		SetUp: func(ctx context.Context, started *framework.Cluster) (err error) {
			c = started
			if binary, err = framework.Build(ctx, c.Dir, "./cmd/zonewise"); err != nil {
				return err
			}
			kubeconfig, err = c.OperatorKubeconfig(ctx)
			return err
		},
	}.Main(m)
}

// replica is a running operator.
type replica struct {
	*framework.Process
	t               *testing.T
	health, metrics string
}

func start(t *testing.T, args ...string) replica {
	t.Helper()
	addresses := framework.Must(framework.FreeAddresses(2))(t)
	args = append(args, "--health-bind-address="+addresses[0], "--metrics-bind-address="+addresses[1])
	process := framework.Must(framework.StartProcess(filepath.Join(t.TempDir(), "log"), []string{"KUBECONFIG=" + kubeconfig}, binary, args...))(t)
	t.Cleanup(process.Kill)
	return replica{process, t, "http://" + addresses[0], "http://" + addresses[1] + "/metrics"}
}

// await waits until a URL answers with the status and with every fragment.
func (r replica) await(url string, status int, fragments ...string) {
	r.t.Helper()
	framework.Eventually(r.t, func() error {
		response, err := http.Get(url)
		if err != nil {
			return fmt.Errorf("%w\n%s", err, r.Output())
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if err != nil || response.StatusCode != status {
			return fmt.Errorf("%s answers %s (%w): %s", url, response.Status, err, body)
		}
		return contains(string(body), fragments...)
	})
}

func (r replica) awaitReady(lines ...string) {
	r.t.Helper()
	r.await(r.health+"/readyz", http.StatusOK, lines...)
}

func (r replica) awaitExit(code int) {
	r.t.Helper()
	framework.Eventually(r.t, func() error {
		select {
		case <-r.Exited:
			return nil
		default:
			return fmt.Errorf("still running:\n%s", r.Output())
		}
	})
	if got := r.ProcessState.ExitCode(); got != code {
		r.t.Errorf("exit status %d, want %d:\n%s", got, code, r.Output())
	}
}

func contains(text string, fragments ...string) error {
	for _, fragment := range fragments {
		if !strings.Contains(text, fragment) {
			return fmt.Errorf("want %q in:\n%s", fragment, text)
		}
	}
	return nil
}

func kubectl(t *testing.T, args ...string) {
	t.Helper()
	framework.Must(c.Kubectl(t.Context(), "", args...))(t)
}

func TestBadFlagsAreNamed(t *testing.T) {
	for _, arg := range []string{
		"--controllers=varnish,cats", "--controllers=", "--leader-elect=maybe", "--leader-elect-lease-duration=5ms",
		"--kubeconfig=/nowhere", "--metrics-bind-address=eighty", "--health-bind-address=127.0.0.1:99999",
		"--varnish-image=", "--couchbase-poll-interval=1ms", "--v=loud", "--no-such-flag=1",
	} {
		name, _, _ := strings.Cut(strings.TrimPrefix(arg, "-"), "=")
		out, err := exec.CommandContext(t.Context(), binary, "--kubeconfig="+kubeconfig, "--metrics-bind-address=0", "--health-bind-address=0", arg).CombinedOutput()
		if first, _, _ := strings.Cut(string(out), "\n"); err == nil || !strings.Contains(first, name) {
			t.Errorf("%s: want a failure that names the flag, got %v: %s", arg, err, first)
		}
	}
}

func TestVersion(t *testing.T) {
	if out := string(framework.Must(exec.Command(binary, "--version").Output())(t)); out != "zonewise dev\n" {
		t.Errorf("got %q", out)
	}
}

func TestAliveButNotReadyWithoutItsAPIServer(t *testing.T) {
	nowhere := filepath.Join(t.TempDir(), "kubeconfig")
	kubectl(t, "--kubeconfig", nowhere, "config", "set-cluster", "none", "--server=https://"+framework.Must(framework.FreeAddresses(1))(t)[0])
	kubectl(t, "--kubeconfig", nowhere, "config", "set-context", "none", "--cluster=none")
	kubectl(t, "--kubeconfig", nowhere, "config", "use-context", "none")
	for _, elect := range []string{"true", "false"} {
		r := start(t, "--kubeconfig="+nowhere, "--leader-elect="+elect)
		r.await(r.health+"/healthz", http.StatusOK)
		r.await(r.health+"/readyz", http.StatusServiceUnavailable)
		framework.Check(t, r.Cmd.Process.Signal(syscall.SIGTERM))
		r.awaitExit(0)
	}
}

func TestLoopsFollowTheirCRDs(t *testing.T) {
	r := start(t, "--leader-elect=false", "-v=4")
	r.awaitReady("varnish: waiting for its CRD", "servergroups: waiting for its CRD", "vpa: waiting for its CRD")

	const crd = "manifests/crds/caching.ibm.com_varnishclusters.yaml"
	kubectl(t, "apply", "-f", crd)
	r.awaitReady("varnish: running", "vpa: waiting for its CRD")
	if n := strings.Count(r.Output(), `"Loop waits until its CRD is installed" loop="vpa"`); n != 1 {
		t.Errorf("the missing CRD was reported %d times:\n%s", n, r.Output())
	}
	kubectl(t, "delete", "-f", crd)
	r.awaitReady("varnish: waiting for its CRD")

	framework.Check(t, c.InstallCRDs(t.Context()))
	r.awaitReady("varnish: running", "servergroups: running", "vpa: running")
	kubectl(t, "-n", c.Namespace(t), "apply", "-f", "manifests/examples")
	r.await(r.metrics, http.StatusOK,
		`zonewise_loop_running{loop="vpa"} 1`, `workqueue_depth{name="varnish"}`, `rest_client_requests_total{code="201"`,
		`zonewise_syncs_total{controller="varnish",result="success"}`, `zonewise_syncs_total{controller="servergroups",result="success"}`,
		`zonewise_syncs_total{controller="vpa",result="success"}`, `condition="Ready",name="varnish-cluster-example"`)
	framework.Check(t, contains(r.Output(), `"Wrote child"`, `kind="StatefulSet"`, `reason="it was missing"`))
}

func TestStandbyTakesOver(t *testing.T) {
	framework.Check(t, c.InstallCRDs(t.Context()))
	const leading, waiting = "varnish: running", "varnish: standing by"
	// A lease this long can pass to another replica within the test only by being given back.
	first := start(t, "--controllers= Varnish", "--leader-elect-lease-duration=100s")
	first.awaitReady(leading)
	second := start(t, "--controllers=varnish", "--leader-elect-lease-duration=6s")
	second.awaitReady(waiting)
	second.await(second.metrics, http.StatusOK, `zonewise_loop_running{loop="varnish"} 0`)

	// Another set of loops has a lease of its own.
	start(t, "--controllers=vpa").awaitReady("vpa: running")

	framework.Check(t, first.Cmd.Process.Signal(syscall.SIGTERM))
	first.awaitExit(0)
	second.awaitReady(leading)

	third := start(t, "--controllers=varnish")
	third.awaitReady(waiting)
	second.Kill()
	third.awaitReady(leading)
}
