package servergroups

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/zonewise/zonewise/internal/operator"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/faults"
)

// replica is an operator that freezes just as it sends one write, past every check of its own.
// That write reaches its server when the replica thaws; all its other calls wait until then.
type replica struct {
	freezeAt string
	frozen   atomic.Bool
	thawed   <-chan struct{}
	thaw     func()
	// late gets the status of the reply to that write.
	late chan int
	*framework.Operator
}

func (r *replica) wrap(next http.RoundTripper) http.RoundTripper {
	return faults.TransportFunc(func(request *http.Request) (*http.Response, error) {
		if r.freezeAt != "" && strings.HasSuffix(request.URL.Path, r.freezeAt) && !r.frozen.Swap(true) {
			<-r.thawed
			response, err := next.RoundTrip(request.WithContext(context.WithoutCancel(request.Context())))
			if err == nil {
				r.late <- response.StatusCode
			}
			close(r.late)
			return response, err
		}
		if r.frozen.Load() {
			<-r.thawed
		}
		return next.RoundTrip(request)
	})
}

func (f *fixture) startReplica(freezeAt string, lease time.Duration) *replica {
	frozen, thaw := context.WithCancel(f.Context())
	r := &replica{freezeAt: freezeAt, thawed: frozen.Done(), thaw: thaw, late: make(chan int, 1)}
	r.Operator = f.StartCandidate(lease, r.wrap, f.loop())
	return r
}

func TestFrozenLeaderRepeatsNoDestructiveStep(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		freezeAt string
		change   func(*fixture)
		members  []string
	}{
		"rebalance": {"/controller/rebalance", func(f *fixture) { f.resize(2) }, []string{"db-0000", "db-0001"}},
		"failover":  {"/controller/failOver", func(f *fixture) { f.loseStorage("db-0002") }, []string{"db-0000", "db-0001", "db-0003"}},
		"join":      {"/addNode", func(f *fixture) { f.resize(4) }, []string{"db-0000", "db-0001", "db-0002", "db-0003"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			s := durable(zones, 3)
			s.Cluster.AutoFailoverTimeout = nil
			f.create(s)
			f.settle()
			f.Stop()

			leader := f.startReplica(test.freezeAt, 9*time.Second)
			test.change(f)
			f.Until("the leader to come to the step", leader.frozen.Load)
			f.startReplica("", 30*time.Second) // it must keep its lease on a busy machine
			f.expectMembers(f.settle(), test.members...)

			leader.thaw()
			framework.Equal(t, "reply to the late write", <-leader.late, http.StatusBadRequest)
			framework.Equal(t, "the old leader has lost its lease", errors.Is(leader.Wait(), operator.ErrLeaseLost), true)
			f.expectMembers(f.settle(), test.members...)
			framework.Equal(t, "rebalances", f.site.Calls(rebalances), 2)
		})
	}
}
