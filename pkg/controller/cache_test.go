package controller_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/faults"
)

// refusing answers the requests that refuse picks with a status, in the server's place.
func refusing(code int, reason metav1.StatusReason, refuse func(*http.Request) bool) func(http.RoundTripper) http.RoundTripper {
	return func(next http.RoundTripper) http.RoundTripper {
		return faults.TransportFunc(func(request *http.Request) (*http.Response, error) {
			if !refuse(request) {
				return next.RoundTrip(request)
			}
			answer := httptest.NewRecorder()
			answer.Header().Set("Content-Type", "application/json")
			answer.WriteHeader(code)
			fmt.Fprintf(answer, `{"apiVersion":"v1","kind":"Status","status":"Failure","code":%d,"reason":%q}`, code, reason)
			return answer.Result(), nil
		})
	}
}

func TestGetSeesOurWritesUntilTheInformerHasSomethingNewer(t *testing.T) {
	f := cluster.NewFixture(t)
	services, client := startServices(t, clientThrough(f.Faults.Wrap), f.Namespace), f.Kube.CoreV1().Services(f.Namespace)
	release := f.Faults.Hold("services")
	created := framework.Must(client.Create(t.Context(), newService(f.Namespace), metav1.CreateOptions{}))(t)
	services.Assume(created.DeepCopy())
	if got, ok := services.Get(f.Namespace, "web"); !ok || got.UID != created.UID || len(services.List(f.Namespace)) != 0 {
		t.Fatalf("while the watch is held, Get returns %v and List %v", got, services.List(f.Namespace))
	}

	framework.Check(t, client.Delete(t.Context(), "web", metav1.DeleteOptions{}))
	release()
	f.Until("the deletion to show", func() bool { _, ok := services.Get(f.Namespace, "web"); return !ok })
	services.Assume(created)
	if _, ok := services.Get(f.Namespace, "web"); ok {
		t.Error("a write that the informer has passed brings a deleted object back")
	}
}

func TestHandlersHearOfAnObjectWhoseWholeLifeWasMissed(t *testing.T) {
	f := cluster.NewFixture(t)
	services, client := startServices(t, clientThrough(f.Faults.Wrap), f.Namespace), f.Kube.CoreV1().Services(f.Namespace)
	var deleted atomic.Bool
	services.OnChange(t.Context(), func(_, after *corev1.Service) { deleted.Store(after == nil) })
	release := f.Faults.Hold("services")
	services.Assume(framework.Must(client.Create(t.Context(), newService(f.Namespace), metav1.CreateOptions{}))(t))
	framework.Check(t, client.Delete(t.Context(), "web", metav1.DeleteOptions{}))
	f.Faults.ExpireWatches()
	release()
	f.Until("the handler to hear of the deletion", deleted.Load)
}

func TestAPagedCacheIsWholeThoughItsContinueTokenExpires(t *testing.T) {
	f := cluster.NewFixture(t)
	const count = 260
	for i := range count {
		configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("c", i)}, Data: map[string]string{"bulk": "x"}}
		framework.Must(f.Kube.CoreV1().ConfigMaps(f.Namespace).Create(t.Context(), configMap, metav1.CreateOptions{}))(t)
	}
	var expired atomic.Bool
	kube := clientThrough(refusing(http.StatusGone, metav1.StatusReasonExpired, func(request *http.Request) bool {
		query := request.URL.Query()
		if query.Has("continue") {
			expired.Store(true)
		}
		return query.Has("continue")
	}))
	configMaps := controller.NewPagedCache(kube.CoreV1().ConfigMaps(f.Namespace), metav1.ListOptions{},
		controller.CacheOptions[*corev1.ConfigMap]{Trim: func(configMap *corev1.ConfigMap) { configMap.Data = nil }})
	framework.Check(t, configMaps.Load(t.Context(), controller.Pages(kube.CoreV1().ConfigMaps(f.Namespace)), metav1.ListOptions{}))
	if all := configMaps.List(f.Namespace); !expired.Load() || len(all) != count || all[0].Data != nil {
		t.Errorf("the cache holds %d of %d objects, such as %v; a token expired: %t", len(all), count, all[0], expired.Load())
	}
}

func TestACacheSaysWhyItCannotFillUntilItHas(t *testing.T) {
	f := cluster.NewFixture(t)
	var allowed atomic.Bool
	kube := clientThrough(refusing(http.StatusForbidden, metav1.StatusReasonForbidden, func(*http.Request) bool { return !allowed.Load() }))
	pods := controller.NewPagedCache(kube.CoreV1().Pods(f.Namespace), metav1.ListOptions{}, controller.CacheOptions[*corev1.Pod]{})
	pods.StartWithContext(t.Context())
	f.Until("the refusal to show", func() bool { return apierrors.IsForbidden(pods.Err()) })
	if pods.HasSynced() {
		t.Error("the cache counts as synced")
	}
	allowed.Store(true)
	f.Until("the cache to recover", func() bool { return pods.HasSynced() && pods.Err() == nil })
}
