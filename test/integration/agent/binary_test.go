package agent_test

import (
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
	"github.com/zonewise/zonewise/test/framework/load"
)

// TestPodLifeLosesNoRequest runs what a pod runs: the init container, the agent and the preStop hook.
func TestPodLifeLosesNoRequest(t *testing.T) {
	s := newSite(t, nil)
	s.addBackends("a1")
	leaving := s.prepareVarnish("a")
	installed := filepath.Join(leaving.Dir, "varnish-agent")
	Must(exec.Command(Must(c.Binary(agentPackage))(t), "install", installed).Output())(t)
	Check(t, leaving.Start())
	process := leaving.startBinary(installed)
	leaving.awaitReady()
	staying := s.addVarnish("a")

	var endpoint atomic.Pointer[varnishPod]
	endpoint.Store(leaving)
	service := relay(t, func() string { return endpoint.Load().Address(v1alpha1.VarnishPort) }, io.Copy)
	underLoad(t, load.Options{URL: func() string { return "http://" + service }}, func() {
		leaving.awaitCounter("varnish_main_sessions{type=\"conn\"}", 4)
		s.Delete("pods/" + leaving.name)
		endpoint.Store(staying)
		out := Must(exec.Command(installed, append([]string{"drain", "--drain-min=1s", "--drain-max=" + Patience.String()}, leaving.AgentFlags()...)...).CombinedOutput())(t)
		if !strings.Contains(string(out), "Drained") {
			t.Errorf("kept-alive connections never left: %s", out)
		}
		leaving.Kill()
		staying.awaitCounter("varnish_main_sessions{type=\"conn\"}", 4)
	})
	if log := process.Output(); !strings.Contains(log, `"msg":"Loaded VCL"`) {
		t.Errorf("want JSON that tells of each load, have:\n%s", log)
	}
}

func TestBinaryNamesWhatIsMissing(t *testing.T) {
	t.Parallel()
	agent := exec.Command(Must(c.Binary(agentPackage))(t))
	agent.Env = []string{"NAMESPACE=shop", "NODE_NAME=a", "VARNISH_CLUSTER_NAME=cache"}
	if out, err := agent.CombinedOutput(); err == nil || string(out) != "varnish-agent: POD_NAME is not set\n" {
		t.Errorf("have %v: %s", err, out)
	}
}
