package agent_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
	"github.com/zonewise/zonewise/test/framework/blackhole"
)

// directorVCL has one director, for which pick is the call that chooses a backend.
func directorVCL(director, weight, pick string) map[string]string {
	return map[string]string{entrypoint + ".tmpl": `vcl 4.1;
import directors;
backend no_pods none;
{{ range .Backends }}backend {{ .ID }} { .host = "{{ .IP }}"; .port = "{{ .Port }}"; }
{{ end }}
sub vcl_init {
  new pods = directors.` + director + `();
  {{ range .Backends }}pods.add_backend({{ .ID }}` + weight + `);
  {{ end }}
}
sub vcl_backend_fetch { set bereq.backend = pods.` + pick + `; }
`}
}

func (s *site) turnEjectionOff() {
	s.patchSpec(`{"backend":{"outlierDetection":{"maxEjectionPercent":0}}}`)
}

func (b *backend) sayName(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, b.Name()) }

func internalError(w http.ResponseWriter, _ *http.Request) {
	w.WriteHeader(http.StatusInternalServerError)
}

// keepAsking sends POSTs to the paths in turn, until it is stopped or the test ends. It waits
// for no answer, so that a silent backend does not slow it. A # in a path stands for a counter.
func (v *varnishPod) keepAsking(body string, paths ...string) (stop func()) {
	ctx, cancel := context.WithCancel(v.Context())
	var asking sync.WaitGroup
	asking.Go(func() {
		for n := 0; ctx.Err() == nil; n++ {
			url := v.URL(strings.ReplaceAll(paths[n%len(paths)], "#", strconv.Itoa(n)))
			asking.Go(func() {
				request, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
				if response, err := httpClient.Do(request); err == nil {
					response.Body.Close()
				}
			})
			time.Sleep(15 * time.Millisecond)
		}
	})
	stop = func() { cancel(); asking.Wait() }
	v.Cleanup(stop)
	return stop
}

func (v *varnishPod) awaitEjected(reason string, pods ...string) {
	v.Helper()
	var entries []string
	for _, pod := range pods {
		entries = append(entries, v.Namespace+"/"+pod+"="+reason)
	}
	anyOne := "(" + strings.Join(entries, "|") + "),?"
	v.awaitAnnotation(v1alpha1.AnnotationEjected, strings.Repeat(anyOne, len(pods)))
}

func (v *varnishPod) agentMetric(name string) float64 {
	return Must(Scrape("http://" + v.Address(v1alpha1.AgentMetricsPort) + "/metrics"))(v.T)["zonewise_agent_"+name]
}

func (v *varnishPod) awaitAgentMetric(name string, want float64) {
	v.Helper()
	Eventually(v.T, func() error {
		if got := v.agentMetric(name); got != want {
			return fmt.Errorf("%s is %v, want %v", name, got, want)
		}
		return nil
	})
}

func TestBackendThatRefusesIsEjectedUntilItIsBack(t *testing.T) {
	for name, test := range map[string]struct {
		files map[string]string
		body  string
	}{
		"library":     {nil, "order"},
		"piped":       {nil, ""},
		"legacy":      {legacyVCL(""), "order"},
		"round robin": {directorVCL("round_robin", "", "backend()"), "order"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, test.files)
			pods := s.addBackends("a1", "b1", "c1")
			v := s.addVarnish("a")
			pods[1].Kill()
			stop := v.keepAsking(test.body, "/")
			v.awaitEjected("Unreachable", "b1")
			stop()
			v.underLoad(func() {
				v.awaitAgentMetric(`ejected_pods{reason="Unreachable"}`, 1)
				v.awaitAnnotation(v1alpha1.AnnotationBackends, "2")
				v.awaitAnnotation(v1alpha1.AnnotationConfigMapVersion, s.appendToEveryFile("\n# edited\n"))
				v.awaitServing(pods[0], pods[2])
				Must(pods[1].Restart())(t)
				v.awaitServing(pods...)
				v.awaitEjected("")
			})
		})
	}
}

func (s *site) appendToEveryFile(text string) string {
	return s.editVCL(func(configMap *corev1.ConfigMap) {
		for key := range configMap.Data {
			configMap.Data[key] += text
		}
	})
}

func TestZoneThatLosesPowerIsEjectedUntilItIsBack(t *testing.T) {
	for name, pooled := range map[string]bool{"pooled connections": true, "new connections": false} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, nil)
			pods := s.addBackends("a1", "a2", "b1", "b2")
			zone := []*blackhole.Listener{Must(pods[2].Restart())(t), Must(pods[3].Restart())(t)}
			v := s.prepareVarnish("a")
			// No timeout of varnishd's may be what tells.
			Check(t, v.Start("-f", "", "-p", "connect_timeout=3600", "-p", "first_byte_timeout=3600", "-p", "backend_idle_timeout=3600"))
			v.startAgent()
			v.awaitReady()
			if pooled {
				v.awaitServing(pods...)
			}
			for _, listener := range zone {
				Check(t, listener.Silence(true))
			}
			// One request finds out about both pods, so these are sent one at a time until one hangs.
			go func() {
				for t.Context().Err() == nil {
					_, _ = send(http.MethodPost, v.URL("/"), "order")
				}
			}()
			v.awaitEjected("Unreachable", "b1", "b2")
			v.underLoad(func() {
				v.awaitServing(pods[:2]...)
				for _, listener := range zone {
					Check(t, listener.Silence(false))
				}
				v.awaitServing(pods...)
			})
		})
	}
}

func TestBackendThatKeepsFailingIsEjectedUntilItRecovers(t *testing.T) {
	for name, test := range map[string]struct {
		files   map[string]string
		failure http.HandlerFunc
	}{
		"status 500":  {nil, internalError},
		"no response": {directorVCL("hash", ", 1", "backend(bereq.xid)"), func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }},
		"half a body": {legacyVCL(""), func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "10") }},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, test.files)
			pods := s.addBackends("a1", "a2", "a3")
			v := s.addVarnish("a")
			pods[0].Handle(test.failure)
			stop := v.keepAsking("order", "/page/#")
			v.awaitEjected("Failing", "a1")
			stop()
			pods[0].Handle(pods[0].sayName)
			v.awaitServing(pods...)
			if v.agentMetric(`ejections_total{reason="Failing"}`) == 0 {
				t.Error("the ejection was not counted")
			}
		})
	}
}

func TestOnlyLocalBackendIsEjectedThoughNoOtherGetsTraffic(t *testing.T) {
	s := newSite(t, nil)
	s.patchSpec(`{"backend":{"zoneBalancing":{"type":"thresholds","thresholds":[{"threshold":100,"local":1000000,"remote":1}]}}}`)
	pods := s.addBackends("a1", "b1")
	v := s.addVarnish("a")
	v.keepAsking("order", "/")
	v.awaitLogFollowed(pods[0])
	pods[0].Handle(internalError)
	v.awaitEjected("Failing", "a1")
}

// awaitLogFollowed has a backend drop requests until the agent shows that it has read of one.
func (v *varnishPod) awaitLogFollowed(b *backend) {
	v.Helper()
	b.Handle(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/drop") {
			panic(http.ErrAbortHandler)
		}
		b.sayName(w, r)
	})
	Eventually(v.T, func() error {
		if Must(send(http.MethodPost, v.URL("/drop"), "order"))(v.T); v.agentMetric("connection_checks_total") == 0 {
			return errors.New("the agent has checked no connection")
		}
		return nil
	})
	v.sample(10)
}

func TestURLThatAlwaysFailsEjectsNoBackend(t *testing.T) {
	for name, files := range map[string]map[string]string{
		"library":     nil,
		"round robin": directorVCL("round_robin", "", "backend()"),
		"by URL":      directorVCL("hash", ", 1", `backend(regsub(bereq.url, "\?.*", ""))`),
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, files)
			var bad, uninvited atomic.Int32
			for _, b := range s.addBackends("a1", "a2") {
				b.Handle(func(w http.ResponseWriter, r *http.Request) {
					if r.Method != http.MethodPost {
						uninvited.Add(1)
					}
					if r.URL.Path == "/boom" {
						bad.Add(1)
						internalError(w, r)
					}
				})
			}
			v := s.addVarnish("a")
			v.keepAsking("order", "/", "/boom?n=#")
			v.AwaitCount("bad requests", func() int { return int(bad.Load()) }, 100) // which take three seconds or more
			if n := v.agentMetric(`ejections_total{reason="Failing"}`); n > 0 {
				t.Errorf("there were %v ejections", n)
			}
			if n := uninvited.Load(); n > 0 {
				t.Errorf("the application got %d requests that no client sent", n)
			}
		})
	}
}

func TestEjectionsStayWithinTheLimit(t *testing.T) {
	s := newSite(t, nil)
	pods := s.addBackends("a1", "a2", "a3", "a4")
	v := s.addVarnish("a")
	for _, b := range pods {
		b.Kill()
	}
	v.keepAsking("order", "/")
	expect := func(ejected, overLimit int) {
		t.Helper()
		v.awaitAgentMetric(`ejected_pods{reason="Unreachable"}`, float64(ejected))
		v.awaitAgentMetric("outliers_over_limit", float64(overLimit))
		v.awaitListing(fmt.Sprint(ejected, " marked sick"), func(listing string) bool {
			return len(regexp.MustCompile(`_a\d +sick`).FindAllString(listing, -1)) == ejected
		}, "backend.list")
	}
	expect(2, 2)
	s.patchSpec(`{"backend":{"outlierDetection":{"maxEjectionPercent":100}}}`)
	expect(3, 1)
	for _, b := range pods[2:] {
		b.remove()
	}
	expect(1, 1)
	s.turnEjectionOff()
	expect(0, 0)
}

func TestEjectionOutlastsARestartOfVarnishd(t *testing.T) {
	s := newSite(t, nil)
	pods := s.addBackends("a1", "a2", "a3", "a4")
	v := s.addVarnish("a")
	pods[0].Kill()
	stop := v.keepAsking("order", "/")
	v.awaitEjected("Unreachable", "a1")
	stop()
	before := v.agentMetric(`ejections_total{reason="Unreachable"}`)
	v.Kill()
	Check(t, v.Start())
	v.awaitMarkedSick("a1")
	if v.agentMetric(`ejections_total{reason="Unreachable"}`) > before {
		t.Error("the backend had to be found out again")
	}

	pods[1].Handle(internalError)
	v.keepAsking("order", "/")
	v.awaitMarkedSick("a2") // so the new varnishd's log is read
}

func TestPeerThatCannotBeReachedIsEjected(t *testing.T) {
	s := newSite(t, map[string]string{entrypoint + ".tmpl": `vcl 4.1;
import directors;
backend no_pods none;
{{ range .VarnishNodes }}backend {{ .ID }} { .host = "{{ .IP }}"; .port = "{{ .Port }}"; }
{{ end }}
sub vcl_init {
  new peers = directors.round_robin();
  {{ range .VarnishNodes }}peers.add_backend({{ .ID }});
  {{ end }}
}
sub vcl_recv {
  if (req.http.Forwarded) { return (synth(200)); }
  set req.http.Forwarded = "by=peer";
  set req.backend_hint = peers.backend();
}
`})
	v, dead := s.addVarnish("a"), s.prepareVarnish("b")
	dead.setReady(true)
	v.keepAsking("order", "/")
	v.awaitEjected("Unreachable", dead.name)
	v.underLoad(func() { v.sample(20) })
}
