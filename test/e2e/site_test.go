//go:build e2e

package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/kubelet"
	"github.com/zonewise/zonewise/test/framework/load"
)

const (
	siteName     = "varnish-cluster-example"
	siteURL      = "http://" + siteName + ":8080/"
	siteBackends = 6
)

// site is a VarnishCluster with backends and a client, in a namespace of its own.
type site struct{ *framework.Fixture }

// newSite applies testdata/site.yaml, and grows its cluster to a pod in each zone.
func newSite(t *testing.T) site {
	s := site{newFixture(t)}
	manifests := string(framework.Must(os.ReadFile("testdata/site.yaml"))(t))
	s.Apply(strings.ReplaceAll(manifests, "TEST_IMAGE", *testImage))
	s.Kubectl("wait", "--timeout=3m", "--for=condition=Ready", "pod/client", "vc/"+siteName)
	s.patch(`{"spec":{"replicas":3,"backend":{"zoneBalancing":{"type":"auto"}}}}`)
	s.awaitWhole(3)
	return s
}

func (s site) run(name string, test func(site)) {
	s.Run(name, func(t *testing.T) { test(site{s.For(t)}) })
}

func (s site) patch(patch string) {
	s.Helper()
	s.Patch("varnishclusters/"+siteName, patch)
}

func (s site) varnishes() []corev1.Pod { return s.Pods(v1alpha1.LabelOwner + "=" + siteName) }

func (s site) backends() []corev1.Pod { return s.Pods("app=nginx") }

// awaitWhole waits until so many Varnish pods are ready and serve every backend, and no others are left.
func (s site) awaitWhole(replicas int) {
	s.Helper()
	framework.Eventually(s, func() error {
		varnishes, backends := s.varnishes(), s.backends()
		if len(varnishes) != replicas || len(backends) != siteBackends {
			return fmt.Errorf("there are %d Varnish pods and %d backends", len(varnishes), len(backends))
		}
		for _, pod := range varnishes {
			if !kubelet.IsReady(&pod) || pod.Annotations[v1alpha1.AnnotationBackends] != fmt.Sprint(siteBackends) {
				return fmt.Errorf("%s is not ready with every backend: %v", pod.Name, pod.Annotations)
			}
		}
		return nil
	})
}

func (s site) rollBackends() {
	s.Helper()
	s.Kubectl("rollout", "restart", "deployment/nginx")
	s.Kubectl("rollout", "status", "--timeout=5m", "deployment/nginx")
}

// startLoad has the client pod send requests. The returned function waits for options.Count
// of them, or stops a run that has no count.
func (s site) startLoad(url string, options load.Options) (finish func() load.Result) {
	s.Helper()
	return s.startLoadIn("client", url, options)
}

func (s site) startLoadIn(pod, url string, options load.Options) (finish func() load.Result) {
	s.Helper()
	name := rand.Text()
	call := func(verb string) *rest.Request {
		return c.Kube.CoreV1().RESTClient().Verb(verb).Namespace(s.Namespace).Resource("pods").Name(pod + ":8080").SubResource("proxy").Suffix(name)
	}
	framework.Must(call(http.MethodPost).Param("url", url).Body(framework.Must(json.Marshal(options))(s)).DoRaw(s.Context()))(s)
	return func() (result load.Result) {
		s.Helper()
		framework.Check(s, json.Unmarshal(framework.Must(call(http.MethodGet).DoRaw(s.Context()))(s), &result))
		return result
	}
}

// underLoad runs disturb while requests flow through the Service, some on kept connections
// and some on new ones. It logs the outcome, and returns how many requests failed.
func (s site) underLoad(disturb func()) (failed int) {
	s.Helper()
	kept := s.startLoad(siteURL, load.Options{Pause: 40 * time.Millisecond})
	fresh := s.startLoad(siteURL, load.Options{Pause: 40 * time.Millisecond, Reconnect: true})
	start := time.Now()
	disturb()
	took := time.Since(start)
	a, b := kept(), fresh()
	if a.Succeeded() == 0 || b.Succeeded() == 0 {
		s.Errorf("a client was never answered: %+v, %+v", a, b)
	}
	failed = a.Failed() + b.Failed()
	s.Logf("%d of %d requests failed, over %s; whole again after %s %v %v", failed, failed+a.Succeeded()+b.Succeeded(),
		max(a.Outage, b.Outage).Round(100*time.Millisecond), took.Round(100*time.Millisecond), a.Failures, b.Failures)
	return failed
}

func (s site) losesNothing(disturb func()) {
	s.Helper()
	if s.underLoad(disturb) > 0 {
		s.Error("no request may fail")
	}
}
