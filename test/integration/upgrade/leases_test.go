package upgrade

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/zonewise/zonewise/test/integration/blackbox"
)

func TestRollingUpdateAndRollbackKeepOneLeader(t *testing.T) {
	current.install(t)
	const all = "varnish,servergroups,vpa"
	for _, test := range []struct{ before, after string }{
		{all, all},
		{"varnish,vpa", "varnish,vpa"},
		{"varnish,vpa", all},
	} {
		t.Run(test.before+" to "+test.after, func(t *testing.T) {
			blackbox.DeleteLeasesAfter(t, c)
			loops := strings.Split(test.before, ",")
			// A rolling update goes on only when the new pod is ready.
			startReady := func(b build, loops string) *blackbox.Operator {
				operator := b.start(t, "--controllers="+loops, "--leader-elect-lease-duration=10s")
				operator.AwaitReadyz(t, http.StatusOK)
				return operator
			}
			leader := startReady(released, test.before)
			blackbox.AwaitLeaders(t, loops, leader)
			standby := startReady(released, test.before)

			upgraded := startReady(current, test.after)
			forbidOverlap(t, loops, upgraded, leader)
			forbidOverlap(t, loops, upgraded, standby)
			blackbox.AwaitElectionRounds(t, c)
			leader.Stop(t)
			blackbox.AwaitLeaders(t, loops, standby, upgraded)
			blackbox.AwaitElectionRounds(t, c)
			standby.Stop(t)
			blackbox.AwaitLeaders(t, strings.Split(test.after, ","), upgraded)

			rolledBack := startReady(released, test.before)
			forbidOverlap(t, loops, upgraded, rolledBack)
			blackbox.AwaitElectionRounds(t, c)
			upgraded.Stop(t)
			blackbox.AwaitLeaders(t, loops, rolledBack)
		})
	}
}

// forbidOverlap fails the test if, before it ends, two operators are seen to run a loop at once.
func forbidOverlap(t *testing.T, loops []string, upgraded, old *blackbox.Operator) {
	ctx, stop := context.WithCancel(t.Context())
	var watching sync.WaitGroup
	t.Cleanup(watching.Wait)
	watching.Go(func() {
		defer stop()
		wait.UntilWithContext(ctx, func(context.Context) {
			for _, loop := range loops {
				// Two readings alone could fall on either side of a handover.
				if upgraded.Runs(loop) && old.Runs(loop) && upgraded.Runs(loop) {
					t.Errorf("the released and the current operator both run the %s loop", loop)
					stop()
				}
			}
		}, 200*time.Millisecond)
	})
}
