package varnish

import (
	"strings"
	"syscall"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
)

// leadersRestartEachPodOnce pauses the leader past its lease in the middle of a rollout. When
// it wakes, its caches still show the old pods, and its timer for the next one has run out.
func leadersRestartEachPodOnce(r *rig) {
	const lease = "--leader-elect-lease-duration=6s"
	leader := r.startReplica(lease)
	r.create(withStrategy(v1alpha1.DelayedRollingUpdate, 2))
	standby := r.startReplica(lease)

	r.setImage("varnish:2")
	r.awaitImages("varnish:1", "varnish:1", "varnish:2")
	framework.Check(r, leader.Cmd.Process.Signal(syscall.SIGSTOP))
	r.awaitImages("varnish:2", "varnish:2", "varnish:2")
	pods := r.podUIDs()

	framework.Check(r, leader.Cmd.Process.Signal(syscall.SIGCONT))
	framework.Eventually(r, func() error { return framework.Contains(leader.Output(), "zonewise: lost the leader lease") })
	if restarts := strings.Count(leader.Output()+standby.Output(), `"Deleted child" loop="varnish"`); restarts != 3 || r.podUIDs() != pods {
		r.Errorf("three pods were restarted %d times:\n%s\n%s", restarts, leader.Output(), standby.Output())
	}
}
