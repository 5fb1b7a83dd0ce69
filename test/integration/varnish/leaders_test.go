package varnish

import (
	"errors"
	"strings"
	"syscall"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
)

// leadersRestartEachPodOnce pauses the leader past its lease in the middle of a rollout. When
// it wakes, its caches still show the old pods, and its timer for the next one has run out.
func leadersRestartEachPodOnce(r *rig) {
	flags := []string{"--leader-elect-lease-duration=6s", "--metrics-bind-address=0"}
	leader := r.startProcess(flags...)
	r.create(withStrategy(v1alpha1.DelayedRollingUpdate, 2))
	standby := r.startProcess(flags...)

	r.setImage("varnish:2")
	r.awaitImages("varnish:1", "varnish:1", "varnish:2")
	framework.Check(r, leader.Process.Signal(syscall.SIGSTOP))
	r.awaitImages("varnish:2", "varnish:2", "varnish:2")
	pods := r.podUIDs()

	framework.Check(r, leader.Process.Signal(syscall.SIGCONT))
	framework.Eventually(r, func() error {
		if !strings.Contains(leader.Output(), "zonewise: lost the leader lease") {
			return errors.New("the former leader has not exited:\n" + leader.Output())
		}
		return nil
	})
	if restarts := strings.Count(leader.Output()+standby.Output(), "Deleted an outdated pod"); restarts != 3 || r.podUIDs() != pods {
		r.Errorf("three pods were restarted %d times:\n%s\n%s", restarts, leader.Output(), standby.Output())
	}
}
