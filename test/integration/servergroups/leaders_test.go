package servergroups

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"

	"github.com/zonewise/zonewise/internal/operator"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/faults"
)

// replica is an operator that freezes just as it sends one write, past every check of its own.
// That write reaches its server when the replica thaws; all its other calls wait until then.
type replica struct {
	freezeAt string
	frozen   atomic.Bool
	thaw     chan struct{}
	// late gets the status of the reply to that write.
	late  chan int
	ended chan error
}

func (r *replica) wrap(next http.RoundTripper) http.RoundTripper {
	return faults.TransportFunc(func(request *http.Request) (*http.Response, error) {
		if r.freezeAt != "" && strings.HasSuffix(request.URL.Path, r.freezeAt) && !r.frozen.Swap(true) {
			<-r.thaw
			response, err := next.RoundTrip(request.WithContext(context.WithoutCancel(request.Context())))
			if err == nil {
				r.late <- response.StatusCode
			}
			close(r.late)
			return response, err
		}
		if r.frozen.Load() {
			<-r.thaw
		}
		return next.RoundTrip(request)
	})
}

func (f *fixture) startReplica(freezeAt string) *replica {
	r := &replica{freezeAt: freezeAt, thaw: make(chan struct{}), late: make(chan int, 1), ended: make(chan error, 1)}
	config := rest.CopyConfig(c.Config)
	config.Wrap(r.wrap)
	config.Wrap(f.injector.Wrap)
	ctx, stop := context.WithCancel(f.logging())
	f.Cleanup(stop)
	go func() {
		r.ended <- operator.New(operator.Options{
			Config: config, Loops: []operator.Loop{f.loop()}, Metrics: prometheus.NewRegistry(), WrapOutbound: r.wrap,
			Election: &operator.Election{Namespace: f.namespace, Name: "zonewise", LeaseDuration: 9 * time.Second},
		}).Run(ctx)
	}()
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
			f.stop()

			leader := f.startReplica(test.freezeAt)
			test.change(f)
			framework.Eventually(t, func() error {
				if !leader.frozen.Load() {
					return errors.New("the leader has not come to the step")
				}
				return nil
			})
			f.startReplica("")
			f.expectMembers(f.settle(), test.members...)

			close(leader.thaw)
			expect(t, "reply to the late write", <-leader.late, http.StatusBadRequest)
			expect(t, "the old leader has lost its lease", errors.Is(<-leader.ended, operator.ErrLeaseLost), true)
			f.expectMembers(f.settle(), test.members...)
			expect(t, "rebalances", f.site.Calls(rebalances), 2)
		})
	}
}
