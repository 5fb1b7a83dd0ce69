package resilience

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/integration/blackbox"
)

// forbidding returns a kubeconfig that may not list or watch some resources until allow is called.
func forbidding(t *testing.T, resources ...string) (config string, allow func()) {
	var allowed atomic.Bool
	return proxied(t, func(r *http.Request) *apierrors.StatusError {
		if resource := path.Base(r.URL.Path); r.Method == http.MethodGet && slices.Contains(resources, resource) && !allowed.Load() {
			return apierrors.NewForbidden(schema.GroupResource{Resource: resource}, "", errors.New("no role allows it"))
		}
		return nil
	}), func() { allowed.Store(true) }
}

func awaitCacheFailing(t *testing.T, operator *blackbox.Operator, loop, resource string, want bool) {
	t.Helper()
	series := fmt.Sprintf(`zonewise_cache_failing{loop=%q,resource="%s`, loop, resource)
	framework.Eventually(t, func() error {
		if operator.Reports(series) != want {
			return fmt.Errorf("%s: want %t", series, want)
		}
		return nil
	})
}

func TestCacheThatCannotFillIsNamed(t *testing.T) {
	byLoop := map[string]string{"varnish": "rolebindings", "servergroups": "persistentvolumeclaims", "vpa": "limitranges"}
	resources := slices.Collect(maps.Values(byLoop))
	config, allow := forbidding(t, resources...)
	operator := startOperator(t, config)
	operator.AwaitReadyz(t, http.StatusServiceUnavailable, resources...)
	for loop, resource := range byLoop {
		awaitCacheFailing(t, operator, loop, resource, true)
	}

	allow()
	operator.AwaitReadyz(t, http.StatusOK)
	for loop, resource := range byLoop {
		awaitCacheFailing(t, operator, loop, resource, false)
	}
	expectAllLoopsServe(t)
}

func TestForbiddenServiceMonitorsHoldUpOnlyMonitoring(t *testing.T) {
	n := blackbox.NewTenant(t, c)
	config, allow := forbidding(t, "servicemonitors")
	operator := startOperator(t, config)
	n.Create(blackbox.VarnishCluster("web"), "spec: {monitoring: {prometheusServiceMonitor: {enabled: true}}}")
	n.Await(web, blackbox.Condition("Reconciled", metav1.ConditionTrue, "", ""), blackbox.Has("status.readyReplicas", "2"),
		blackbox.Condition("Monitored", metav1.ConditionFalse, "", ""))
	operator.AwaitReadyz(t, http.StatusOK, "servicemonitors")
	awaitCacheFailing(t, operator, "varnish", "servicemonitors", true)

	allow()
	n.Await(web, blackbox.Condition("Monitored", metav1.ConditionTrue, "", ""))
	n.Get("ServiceMonitor/web-prometheus-servicemonitor")
}
