package framework

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"sync"
	"testing"
)

// Binary builds a main package such as "./cmd/zonewise", once for the cluster.
func (c *Cluster) Binary(pkg string) (string, error) {
	build, _ := c.builds.LoadOrStore(pkg, sync.OnceValues(func() (string, error) { return Build(context.Background(), c.Dir, pkg) }))
	return build.(func() (string, error))()
}

// Replica is the operator's binary, running under its shipped RBAC.
type Replica struct {
	*Process
	// HealthURL serves /healthz and /readyz. MetricsURL is the page itself.
	HealthURL, MetricsURL string
	t                     testing.TB
}

// StartReplica runs the operator's binary until the test ends, for tests that signal or measure it.
func (f *Fixture) StartReplica(args ...string) Replica {
	f.Helper()
	binary, addresses := Must(f.cluster.Binary("./cmd/zonewise"))(f), Must(FreeAddresses(2))(f)
	env := []string{"KUBECONFIG=" + Must(f.cluster.OperatorKubeconfig(f.Context()))(f)}
	args = append([]string{"--health-bind-address=" + addresses[0], "--metrics-bind-address=" + addresses[1]}, args...)
	process := Must(StartProcess(filepath.Join(f.TempDir(), "log"), env, binary, args...))(f)
	f.Cleanup(process.Kill)
	return Replica{Process: process, HealthURL: "http://" + addresses[0], MetricsURL: "http://" + addresses[1] + "/metrics", t: f}
}

// AwaitPage waits until a URL answers with the status and with every fragment.
func (r Replica) AwaitPage(url string, status int, fragments ...string) {
	r.t.Helper()
	Eventually(r.t, func() error {
		page, err := Get(url, status)
		if err != nil {
			return fmt.Errorf("%w\n%s", err, r.Output())
		}
		return Contains(page, fragments...)
	})
}

// AwaitReady waits until /readyz succeeds and has these lines.
func (r Replica) AwaitReady(lines ...string) {
	r.t.Helper()
	r.AwaitPage(r.HealthURL+"/readyz", http.StatusOK, lines...)
}

// AwaitExit waits for the process to end, and checks its exit status.
func (r Replica) AwaitExit(code int) {
	r.t.Helper()
	Eventually(r.t, func() error {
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
