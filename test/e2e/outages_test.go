//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/load"
)

// apiOutage is long enough for the operator to lose its Lease.
const apiOutage = 20 * time.Second

// TestOutages logs, for each outage, how many requests failed and how long recovery took.
func TestOutages(t *testing.T) {
	s := newSite(t)
	s.run("operator down", operatorDown)
	s.run("API server down", apiServerDown)
	s.run("agent killed", func(s site) { s.losesNothing(func() { s.kill("varnish-agent", "varnish-controller", "varnish") }) })
	s.run("varnishd killed", func(s site) { s.underLoad(func() { s.kill("varnishd", "varnish", "varnish-controller") }) })
	s.run("zone off and on", zoneOffAndOn)
}

// operatorDown replaces every backend and the VCL while no operator runs.
func operatorDown(s site) {
	operator := func(args ...string) {
		framework.Must(c.Kubectl(context.Background(), "", append([]string{"-n", "zonewise-system"}, args...)...))(s)
	}
	s.Cleanup(func() {
		operator("scale", "deployment/zonewise", "--replicas=2")
		operator("rollout", "status", "--timeout=3m", "deployment/zonewise")
	})
	s.losesNothing(func() {
		operator("scale", "deployment/zonewise", "--replicas=0")
		operator("wait", "--timeout=1m", "--for=delete", "pods", "-l", "app.kubernetes.io/name=zonewise")
		s.rollBackends()
		s.editVCL()
		s.awaitWhole(3)
	})
}

func apiServerDown(s site) {
	s.losesNothing(func() {
		runHook(s.T, *apiOff)
		restore := sync.OnceFunc(func() { runHook(s.T, *apiOn) })
		s.Cleanup(restore)
		time.Sleep(apiOutage) // the outage itself
		restore()
		s.editVCL() // the agents' watches are back
		s.awaitWhole(3)
	})
	framework.Eventually(s, func() error {
		restarts := s.Kubectl("-n", "zonewise-system", "get", "pods", "-o", "jsonpath={.items[*].status.containerStatuses[*].restartCount}")
		if strings.Trim(restarts, "0 ") == "" {
			return errors.New("the leader did not exit, so -api-off left it the API server")
		}
		return nil
	})
}

// kill ends a program in the first Varnish pod from its neighbour container, and waits until
// its own container has been restarted and the pod serves again.
func (s site) kill(program, container, neighbour string) {
	s.Helper()
	pod := siteName + "-varnish-0"
	s.Kubectl("exec", pod, "-c", neighbour, "--", "sh", "-c",
		`for p in /proc/[0-9]*; do if [ "$(cat $p/comm)" = "$0" ]; then kill -KILL "${p#/proc/}"; fi; done 2>/dev/null; true`, program)
	s.Kubectl("wait", "--timeout=2m", "pod/"+pod, fmt.Sprintf(`--for=jsonpath={.status.containerStatuses[?(@.name==%q)].restartCount}=1`, container))
	s.awaitWhole(3)
	s.awaitNoFailures()
}

func zoneOffAndOn(s site) {
	client := s.Pods("app=client")[0].Spec.NodeName
	varnishes := s.varnishes()
	node := varnishes[slices.IndexFunc(varnishes, func(pod corev1.Pod) bool { return pod.Spec.NodeName != client })].Spec.NodeName

	var restore func()
	s.compareAroundPowerCut(node, func() {
		s.underLoad(func() {
			restore = cutPower(s.T, node)
			s.Kubectl("wait", "--timeout=2m", "--for=condition=Ready=Unknown", "node/"+node)
			s.awaitNoFailures()
		})
	})
	s.underLoad(func() {
		restore()
		s.awaitWhole(3)
		s.awaitNoFailures()
	})
}

// awaitNoFailures waits for a run of new connections, long enough to meet every pod, in which none fails.
func (s site) awaitNoFailures() {
	s.Helper()
	framework.Eventually(s, func() error {
		if result := s.startLoad(siteURL, load.Options{Count: 100, Reconnect: true})(); result.Failed() > 0 {
			return fmt.Errorf("requests still fail: %v", result.Failures)
		}
		return nil
	})
}
