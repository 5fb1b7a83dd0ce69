package vpa_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/vpa/sizing"
	"github.com/zonewise/zonewise/pkg/controller/loop"
	"github.com/zonewise/zonewise/pkg/controller/servergroups"
	"github.com/zonewise/zonewise/pkg/controller/varnish"
	"github.com/zonewise/zonewise/pkg/controller/vpa"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/faults"
)

// maxInFlight is the documented bound on the loop's concurrent writes.
const maxInFlight = 16

// startBehind runs an operator that holds the Lease named as the namespace. Intercept sees each
// of its calls first, and may answer in the API server's place.
func (f *fixture) startBehind(intercept func(context.Context, faults.Call) *http.Response, loops ...loop.Loop) {
	leader := f.StartCandidate(15*time.Second, func(next http.RoundTripper) http.RoundTripper {
		return faults.TransportFunc(func(request *http.Request) (*http.Response, error) {
			if response := intercept(request.Context(), faults.Describe(request)); response != nil {
				return response, nil
			}
			return next.RoundTrip(request)
		})
	}, loops...)
	f.Cleanup(func() { framework.Check(f, leader.Stop()) })
}

// flood creates more Deployments than the loop has workers, and describes their VPAs.
func (f *fixture) flood(edits ...func(*appsv1.Deployment)) (want []string) {
	for i := range 2 * maxInFlight {
		want = append(want, "Deployment/"+f.deployment(fmt.Sprint("flood-", i), edits...).Name+" Off *=7200m,72Gi")
	}
	return want
}

func createsVPA(call faults.Call) bool {
	return call.Verb == "create" && call.Resource == "verticalpodautoscalers"
}

// The loop's writes and Events hang here, which is a flood that never drains.
func TestFloodHoldsUpNoOtherLoopNorTheLease(t *testing.T) {
	f, others := newFixture(t), newFixture(t)
	var flooding, eventHangs atomic.Bool
	var inFlight atomic.Int32
	drain := make(chan struct{})
	f.startBehind(func(ctx context.Context, call faults.Call) *http.Response {
		switch {
		case call.Resource == "events" && call.Namespace == f.Namespace:
			eventHangs.Store(true)
		case createsVPA(call) && call.Namespace == f.Namespace && flooding.Load():
			inFlight.Add(1)
		default:
			return nil
		}
		select {
		case <-drain:
		case <-ctx.Done():
		case <-t.Context().Done():
		}
		return nil
	}, vpa.Loop(defaults), varnish.Loop(varnish.NewOptions()), servergroups.Loop(servergroups.NewOptions()))

	f.deployment("web", func(d *appsv1.Deployment) { d.Annotations = map[string]string{mode: "typo"} })
	f.Until("the loop's first Event", eventHangs.Load)
	flooding.Store(true)
	want := f.flood()
	f.Until("every worker to hang", func() bool { return inFlight.Load() >= maxInFlight })
	renewed := func() time.Time {
		return framework.Must(c.Kube.CoordinationV1().Leases("zonewise-system").Get(t.Context(), f.Namespace, metav1.GetOptions{}))(t).Spec.RenewTime.Time
	}
	before := renewed()

	others.Create("services", "{metadata: {name: cache}, spec: {ports: [{port: 80}]}}") // the clash causes an Event
	others.varnishCluster()
	others.Create("couchbaseclusters", `{apiVersion: couchbase.zonewise.io/v1alpha1, kind: CouchbaseCluster, metadata: {name: db},
  spec: {servers: [{name: data, size: 1, services: [data]}]}}`)
	others.AwaitWarning("VarnishCluster/cache", "NameClash", "cache")
	f.Until("a Couchbase pod", func() bool { return len(others.Pods("")) > 0 })
	f.Until("the lease to be renewed", func() bool { return renewed().After(before) })
	if n := inFlight.Load(); n != maxInFlight {
		t.Errorf("%d writes are in flight", n)
	}

	close(drain)
	f.expect(append(want, web)...)
	f.AwaitWarning("Deployment/web", sizing.ReasonInvalidAnnotation, "typo")
}

func TestTooManyRequestsPausesTheLoop(t *testing.T) {
	f := newFixture(t)
	want := f.flood()
	var refused atomic.Int32
	reopens := sync.OnceValue(func() time.Time { return time.Now().Add(time.Second) })
	f.startBehind(func(_ context.Context, call faults.Call) *http.Response {
		if !createsVPA(call) || time.Now().After(reopens()) {
			return nil
		}
		refused.Add(1)
		answer := httptest.NewRecorder()
		answer.Header().Set("Retry-After", "1")
		answer.WriteHeader(http.StatusTooManyRequests)
		return answer.Result()
	}, vpa.Loop(defaults))

	f.expect(want...)
	if n := refused.Load(); n < 1 || n > maxInFlight {
		t.Errorf("%d writes were sent in the second that the server asked for", n)
	}
}
