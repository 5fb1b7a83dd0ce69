package varnish

import (
	"errors"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/cluster"
)

// leadersRestartEachPodOnce pauses the leader past its lease in the middle of a rollout. When
// it wakes, its caches still show the old pods, and its timer for the next one has run out.
func leadersRestartEachPodOnce(r *rig) {
	binary := cluster.Must(cluster.Build(r.Context(), r.Dir, "./cmd/zonewise"))(r)
	kubeconfig := cluster.Must(r.OperatorKubeconfig(r.Context()))(r)
	start := func() *cluster.Process {
		process := cluster.Must(cluster.StartProcess(filepath.Join(r.TempDir(), "log"), nil, binary, "--kubeconfig="+kubeconfig, "--controllers=varnish",
			"--leader-elect-lease-duration=6s", "--metrics-bind-address=0", "--health-bind-address=0", "--varnish-image=varnish:1", "-v=2"))(r)
		r.Cleanup(process.Kill)
		return process
	}
	leader := start()
	r.create(withStrategy(v1alpha1.DelayedRollingUpdate, 2))
	standby := start()

	r.setImage("varnish:2")
	r.awaitImages("varnish:1", "varnish:1", "varnish:2")
	cluster.Check(r, leader.Process.Signal(syscall.SIGSTOP))
	r.awaitImages("varnish:2", "varnish:2", "varnish:2")
	pods := r.podUIDs()

	cluster.Check(r, leader.Process.Signal(syscall.SIGCONT))
	cluster.Eventually(r, func() error {
		if !strings.Contains(leader.Output(), "zonewise: lost the leader lease") {
			return errors.New("the former leader has not exited:\n" + leader.Output())
		}
		return nil
	})
	if restarts := strings.Count(leader.Output()+standby.Output(), "Deleted an outdated pod"); restarts != 3 || r.podUIDs() != pods {
		r.Errorf("three pods were restarted %d times:\n%s\n%s", restarts, leader.Output(), standby.Output())
	}
}
