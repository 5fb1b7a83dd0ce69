package resilience

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"sync"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/integration/blackbox"
)

// expiringTokens returns a kubeconfig under which paged lists of a resource come two objects at
// a time, and the first continue token of each list has expired.
func expiringTokens(t *testing.T, resource string) string {
	var lists sync.Map
	var expired atomic.Bool
	t.Cleanup(func() {
		if !expired.Load() {
			t.Errorf("no list of %s used a continue token", resource)
		}
	})
	return proxied(t, func(r *http.Request) *apierrors.StatusError {
		query := r.URL.Query()
		switch {
		case path.Base(r.URL.Path) != resource:
		case query.Has("sendInitialEvents"):
			return apierrors.NewBadRequest("this server cannot stream lists")
		case query.Has("continue"):
			if _, again := lists.LoadOrStore(r.URL.Path+query.Get("labelSelector")+query.Get("fieldSelector"), true); !again {
				expired.Store(true)
				return apierrors.NewResourceExpired("the continue token is too old")
			}
		case query.Has("limit"):
			query.Set("limit", "2")
			query.Del("resourceVersion") // or the watch cache would answer, in one page
			r.URL.RawQuery = query.Encode()
		}
		return nil
	})
}

func TestExpiredContinueTokenLosesNothing(t *testing.T) {
	// The caps come from the largest node, which is on the last page.
	framework.Check(t, c.AddNodes(t.Context(), framework.Node{Name: "z", Zone: "z", CPU: "64", Memory: "256Gi"}))
	t.Cleanup(func() {
		framework.Check(t, c.Kube.CoreV1().Nodes().Delete(context.Background(), "z", metav1.DeleteOptions{}))
	})

	for _, resource := range []string{"deployments", "nodes", "varnishclusters", "couchbaseclusters"} {
		t.Run(resource, func(t *testing.T) {
			n := blackbox.NewTenant(t, c)
			names := []string{"one", "two", "three", "four"}
			for _, name := range names {
				n.Create(blackbox.Deployment(name))
			}
			first := startOperator(t, kubeconfig)
			for _, name := range names {
				n.Await(blackbox.ServedVPA(name))
			}
			first.Stop(t)
			before := []blackbox.Snapshot{n.Snapshot("metadata.uid", "VerticalPodAutoscaler"), n.Snapshot("spec", "VerticalPodAutoscaler")}

			// Only a list can tell the next operator of these.
			waiting := blackbox.NewTenant(t, c)
			for _, name := range names {
				waiting.Create(blackbox.VarnishCluster("web-"+name), "spec: {replicas: 0}")
				waiting.Create(blackbox.CouchbaseCluster("db-"+name), "spec: {paused: true}")
			}
			second := startOperator(t, expiringTokens(t, resource))
			blackbox.AwaitLeaders(t, blackbox.Loops, second)
			expectAllLoopsServe(t)
			for _, name := range names {
				waiting.Await("VarnishCluster/web-"+name, blackbox.Observed)
				waiting.Await("CouchbaseCluster/db-"+name, blackbox.Observed)
			}
			second.Stop(t)
			n.ExpectUnchanged(before...)
		})
	}
}

func TestExpiredContinueTokenLosesNoBackend(t *testing.T) {
	n := parallelTenant(t)
	framework.Must(c.Binary(agentPackage))(t)
	n.Create(blackbox.Deployment("nginx"), "spec: {replicas: 5}")
	n.Await("Deployment/nginx", blackbox.Has("status.readyReplicas", "5"))
	n.Create(blackbox.VarnishCluster("web"), fmt.Sprintf("spec: {replicas: 1, podAnnotations: {%s: %q}}", annotationKubeconfig, expiringTokens(t, "pods")))
	n.Await(web, blackbox.Ready, blackbox.Has("status.backends", "5"))
}
