package resilience

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/zonewise/zonewise/test/integration/blackbox"
)

func TestHangingWebhookHoldsUpOnlyItsNamespace(t *testing.T) {
	// More than any loop has workers.
	const objects = 48
	for _, test := range []struct {
		loop, resource string
		manifest       func(name string) string
		served         string
	}{
		{"varnish", "services", blackbox.VarnishCluster, "Service/other"},
		{"servergroups", "services", blackbox.CouchbaseCluster, "Service/other"},
		{"vpa", "verticalpodautoscalers", blackbox.Deployment, blackbox.ServedVPA("other")},
	} {
		t.Run(test.loop, func(t *testing.T) {
			slow, other := blackbox.NewTenant(t, c), blackbox.NewTenant(t, c)
			var began, ended atomic.Int32
			refuseWrites(slow, test.resource, func(ctx context.Context) {
				began.Add(1)
				<-ctx.Done()
				ended.Add(1)
			})
			blackbox.AwaitLeaders(t, blackbox.Loops, startOperator(t, kubeconfig))
			for i := range objects {
				slow.Create(test.manifest(fmt.Sprint("slow-", i)))
			}
			slow.Until("a call to hang in the webhook", func() bool { return began.Load() > 0 })

			start := time.Now()
			other.Create(test.manifest("other"))
			other.Await(test.served)
			t.Logf("the other tenant was served after %s, with %d calls hanging", time.Since(start).Round(time.Millisecond), began.Load()-ended.Load())
			if timedOut := ended.Load(); timedOut > 0 {
				t.Errorf("the other tenant was served only after %d calls to the webhook had timed out", timedOut)
			}
		})
	}
}

// A write that hangs keeps its seat in the API server, which the operator's Leases need too.
func TestManyHangingWebhooksDoNotFillTheAPIServer(t *testing.T) {
	const namespaces, clusters, mostWrites = 20, 8, 96
	var began, hanging, peak atomic.Int32
	for range namespaces {
		n := blackbox.NewTenant(t, c)
		var first sync.Once
		refuseWrites(n, "services", func(ctx context.Context) {
			first.Do(func() { began.Add(1) })
			if hanging.Add(1) > mostWrites {
				peak.Store(hanging.Load())
			}
			<-ctx.Done()
			hanging.Add(-1)
		})
		for i := range clusters {
			n.Create(blackbox.CouchbaseCluster(fmt.Sprint("slow-", i)))
		}
	}
	other := blackbox.NewTenant(t, c)
	blackbox.AwaitLeaders(t, blackbox.Loops, startOperator(t, kubeconfig))
	other.Until("a call to hang in each namespace", func() bool { return began.Load() == namespaces })
	other.Create(blackbox.CouchbaseCluster("other"))
	other.Await("Service/other")
	if peak.Load() > 0 {
		t.Errorf("%d writes hung at once, want at most %d", peak.Load(), mostWrites)
	}
}
