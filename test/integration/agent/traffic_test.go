package agent_test

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
)

// legacyVCL is written as for IBM's operator: pod names, one port and a dummy backend.
// Extra goes into each backend.
func legacyVCL(extra string) map[string]string {
	return map[string]string{
		entrypoint: `vcl 4.0;
import std;
include "backends.vcl";
sub vcl_recv { set req.backend_hint = pods.backend(); }
`,
		"backends.vcl.tmpl": `import directors;
backend dummy { .host = "127.0.0.1"; .port = "0"; }
{{ range .Backends }}
backend {{ .PodName }} {
  {{- range $key, $value := .NodeLabels }}
  // {{ $key }}: {{ $value }}
  {{- end }}
  .host = "{{ .IP }}";
  .port = "{{ $.TargetPort }}";
  ` + extra + `
}
{{ end }}
sub vcl_init {
  std.log("{{ if .Backends }}found{{ else }}found no{{ end }} backends");
  new pods = directors.random();
  {{- range .Backends }}
  pods.add_backend({{ .PodName }}, {{ .Weight }});
  {{- end }}
}
`,
	}
}

func TestStartsWithoutBackendsBesideAnyVarnishd(t *testing.T) {
	for name, args := range map[string][]string{"no VCL": {"-f", ""}, "boot VCL": {"-b", "127.0.0.1:0"}} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, nil)
			v := s.prepareVarnish("a")
			v.startAgent()
			v.awaitReadyz(http.StatusServiceUnavailable, "cannot manage varnishd")
			Check(t, v.Start(args...))
			v.awaitReady()
			for path, want := range map[string]int{"/heartbeat": 200, "/liveness": 503, "/": 503} {
				if got := v.get(path).status; got != want {
					t.Errorf("without backends %s gives %d, want %d", path, got, want)
				}
			}
			v.awaitAnnotation(v1alpha1.AnnotationBackends, "0")

			v.awaitServing(s.addBackends("a1")...)
			if got := v.get("/liveness").status; got != http.StatusOK {
				t.Errorf("with a backend /liveness gives %d", got)
			}
			v.awaitOneVCL()
		})
	}
}

func TestReadinessNeedsNoCompile(t *testing.T) {
	for name, files := range map[string]map[string]string{"default": nil, "legacy": legacyVCL("")} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, files)
			ready, starting := s.addBackends("a1", "a2"), s.addBackend(podSpec{name: "a3", starting: true})
			v := s.addVarnish("a")
			v.underLoad(func() {
				v.awaitDeclared(starting, true)
				v.awaitServing(ready...)
				v.awaitAnnotation(v1alpha1.AnnotationBackends, "2")
				if n, _, _ := starting.Seen(); n > 0 {
					t.Errorf("a starting pod got %d requests", n)
				}
				before := v.compiles()
				starting.setReady(true)
				v.awaitServing(ready[0], ready[1], starting)
				ready[0].setReady(false)
				v.awaitServing(ready[1], starting)
				if after := v.compiles(); after != before {
					t.Errorf("two changes of readiness took %d compiles", after-before)
				}

				ready[0].Reset()
				v.awaitAnnotation(v1alpha1.AnnotationConfigMapVersion, s.appendVCL("# edited\n"))
				v.awaitServing(ready[1], starting)
				if n, _, _ := ready[0].Seen(); n > 0 {
					t.Errorf("an unready pod got %d requests across a reload", n)
				}
			})
		})
	}
}

func TestWhichPodsGetTraffic(t *testing.T) {
	s := newSite(t, nil)
	pods := s.addBackends("a-ready", "a-unready", "a-terminating", "a-finished")
	s.createPod(s.Namespace, "portless", "a", map[string]string{"app": "web"}, corev1.Container{Name: "app", Image: "app"})
	v := s.addVarnish("a")
	v.awaitServing(pods...)
	pods[1].setReady(false)
	pods[2].terminate()
	s.Patch("pods/"+pods[3].pod+"/status", "status: {phase: Succeeded}")
	v.awaitServing(pods[0])
	v.awaitAnnotation(v1alpha1.AnnotationBackendProblem, ".*/portless declares no TCP port.*")
	s.AwaitWarning("VarnishCluster/"+clusterName, "BackendIgnored", "portless")

	s.patchSpec(`{"backend":{"onlyReady":false}}`)
	v.awaitServing(pods[0], pods[1])
}

func TestTemplateThatPicksABackendItselfSeesOnlyReadyPods(t *testing.T) {
	s := newSite(t, map[string]string{entrypoint + ".tmpl": `vcl 4.1;
{{ with index .Backends 0 }}backend {{ .ID }} { .host = "{{ .IP }}"; .port = "{{ .Port }}"; }{{ end }}`})
	first := s.addBackend(podSpec{name: "first", starting: true})
	second := s.addBackend(podSpec{name: "second"})
	v := s.addVarnish("a")
	v.awaitServing(second)
	v.underLoad(func() {
		first.setReady(true)
		second.setReady(false)
		v.awaitServing(first)
	})
}

func TestRollingUpdateOfTheBackendsLosesNoRequest(t *testing.T) {
	for name, test := range map[string]struct {
		files    map[string]string
		replicas int
		starting bool
	}{
		"default":                  {nil, 3, true},
		"one pod, Ready at once":   {nil, 1, false},
		"probes that failed first": {legacyVCL(`.probe = { .url = "/probe"; .interval = 1h; }`), 1, true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, test.files)
			s.patchSpec(`{"backend":{"zoneBalancing":{"type":"auto"}}}`)
			pods := s.addBackends([]string{"a-old", "b-old", "c-old"}[:test.replicas]...)
			v := s.addVarnish("a")
			v.underLoad(func() {
				for round := range 3 {
					i := round % len(pods)
					old := pods[i]
					pods[i] = s.addBackend(podSpec{name: fmt.Sprint("new", round), node: "abc"[i : i+1], starting: test.starting})
					if test.starting {
						pods[i].FailProbes.Store(true)
						v.awaitAnnotation(v1alpha1.AnnotationConfigMapVersion, s.appendVCL("# probe again\n"))
						v.awaitDeclared(pods[i], true)
						pods[i].FailProbes.Store(false)
						pods[i].setReady(true)
					}
					old.terminate()
					v.awaitDeclared(old, false)
					v.awaitServing(pods...)
					old.remove()
				}
			})
		})
	}
}

func TestReloadWithProbesLosesNoRequest(t *testing.T) {
	// A new VCL's probes need 1.5 seconds here to call a backend healthy, longer than the agent waits.
	s := newSite(t, legacyVCL(`.probe = { .url = "/probe"; .initial = 0; .threshold = 3; .window = 3; .interval = 750ms; .timeout = 1m; }`))
	pods := s.addBackends("a1", "a2", "a3")
	pods[2].FailProbes.Store(true)
	v := s.addVarnish("a")
	v.awaitServing(pods[:2]...)
	v.underLoad(func() {
		for range 4 {
			v.awaitAnnotation(v1alpha1.AnnotationConfigMapVersion, s.appendVCL("# edited\n"))
		}
		// The probe has the last word again afterwards.
		pods[1].FailProbes.Store(true)
		v.awaitServing(pods[0])
	})
	if n, _, _ := pods[2].Seen(); n > 0 {
		t.Errorf("a backend that never passed its probe got %d requests", n)
	}
}

func TestBurstMergesIntoFewCompiles(t *testing.T) {
	s := newSite(t, nil)
	v := s.addVarnish("a")
	release := v.Faults.Hold("pods")
	var pods []*backend
	for i := range 30 {
		pods = append(pods, s.addBackend(podSpec{name: fmt.Sprint("web-", i)}))
	}
	before := v.compiles()
	release()
	v.awaitServing(pods...)
	if n := v.compiles() - before; n > 4 {
		t.Errorf("30 new pods took %d compiles", n)
	}
}

func TestAwkwardPods(t *testing.T) {
	for name, files := range map[string]map[string]string{"default": nil, "legacy": legacyVCL("")} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, files)
			other := c.Namespace(t)
			s.grant(other, readPods)
			s.patchSpec(fmt.Sprintf(`{"backend":{"namespaces":[%q,%q]}}`, s.Namespace, other))
			var pods []*backend
			for _, spec := range []podSpec{
				{name: "1st"}, {name: "with.dots"}, {name: "with-dots"}, {name: "req"}, {name: "default"}, {name: "directors"}, {name: "pods"}, {name: "dummy"},
				{name: strings.Repeat("n", 252) + "1"}, {name: strings.Repeat("n", 252) + "2"},
				{name: "twin"}, {name: "twin", namespace: other},
				{name: "other-port", port: 9090}, {name: "ipv6", ip: "::1", port: -1},
			} {
				pods = append(pods, s.addBackend(spec))
			}
			v := s.addVarnish("a")
			v.awaitServing(pods...)
			for _, pod := range pods[1:] {
				pod.setReady(false)
			}
			v.awaitServing(pods[0])
		})
	}
}

// awaitShare waits until the backends whose names start with prefix get that share of a pod's traffic.
func (v *varnishPod) awaitShare(prefix string, want, tolerance float64) {
	v.Helper()
	const requests = 1000
	Eventually(v.T, func() error {
		result, got := v.sample(requests), 0.0
		for name, n := range result.Answers {
			if strings.HasPrefix(name, prefix) {
				got += float64(n) / requests
			}
		}
		if math.Abs(got-want) > tolerance || result.Failed() > 0 {
			return fmt.Errorf("want a share of %.3f for %s, have %v and failures %v", want, prefix, result.Answers, result.Failures)
		}
		return nil
	})
}

func TestZoneBalancing(t *testing.T) {
	s := newSite(t, nil)
	pods := s.addBackends("a1", "a2", "a3", "b1", "b2", "b3", "c1", "c2", "c3")
	v := s.addVarnish("a")
	v.awaitShare("a", 1.0/3, 0.04)

	s.patchSpec(`{"backend":{"zoneBalancing":{"type":"auto"}}}`)
	v.awaitShare("a", 30.0/36, 0.03)
	pods[0].setReady(false)
	v.awaitAnnotation(v1alpha1.AnnotationLocalWeight, `6\.667000`)
	v.awaitShare("a", 13.334/19.334, 0.04)
	pods[0].setReady(true)

	s.patchSpec(`{"backend":{"zoneBalancing":{"type":"thresholds","thresholds":[{"threshold":100,"local":1000000,"remote":2000000}]}}}`)
	v.awaitShare("a", 3.0/15, 0.03)

	s.patchSpec(`{"backend":{"zoneBalancing":{"type":"balanced"}}}`)
	v.awaitShare("a", 1.0/3, 0.04)
	inB, inC := s.addVarnish("b"), s.addVarnish("c")
	for zone, pod := range map[string]*varnishPod{"a": v, "b": inB, "c": inC} {
		pod.awaitShare(zone, 1, 0.004)
	}
	v.underLoad(func() {
		for _, pod := range pods[:3] {
			pod.setReady(false)
		}
		v.awaitServing(pods[3:]...)
	})
}

func TestNodeLabelsApplyAtOnce(t *testing.T) {
	s := newSite(t, nil)
	Check(t, c.AddNodes(t.Context(), Node{Name: s.Namespace}))
	s.patchSpec(`{"backend":{"zoneBalancing":{"type":"auto"}}}`)
	s.addBackends("a1", "b1")
	v := s.addVarnish(s.Namespace)
	v.awaitShare("b", 0.5, 0.04)
	s.labelNode(s.Namespace, corev1.LabelFailureDomainBetaZone, "b")
	v.awaitShare("b", 10.0/11, 0.03)
}

func TestDefaultVCLKeepsTheBuiltInRules(t *testing.T) {
	s := newSite(t, nil)
	s.addBackends("a1")
	v := s.addVarnish("a")
	if v.get("/page").hit() || !v.get("/page").hit() {
		t.Error("want a miss and then a hit")
	}
	for _, header := range []string{"Cookie", "Authorization", "Host"} {
		if v.get("/page", header, "other").hit() {
			t.Errorf("a request with its own %s got the cached page", header)
		}
	}
	if Must(send(http.MethodPost, v.URL("/page"), ""))(t).hit() {
		t.Error("a POST got the cached page")
	}
	for _, path := range []string{"/healthz", "/missing?status=404"} {
		if v.get(path); v.get(path).hit() {
			t.Errorf("%s was cached", path)
		}
	}
}

func TestDefaultVCLRetriesOnAnotherBackend(t *testing.T) {
	s := newSite(t, nil)
	// The dead backend has nearly all the weight, and Kubernetes has not noticed.
	s.patchSpec(`{"backend":{"zoneBalancing":{"type":"thresholds","thresholds":[{"threshold":100,"local":1000000,"remote":1}]}}}`)
	s.turnEjectionOff()
	s.addBackends("a1", "b1")[0].Kill()
	v := s.addVarnish("a")
	for i := range 20 {
		for method, body := range map[string]string{http.MethodGet: "", http.MethodDelete: "", http.MethodPut: "=body"} {
			if r := Must(send(method, v.URL(fmt.Sprint("/", i)), body))(t); r.body != "b1"+body {
				t.Fatalf("%s gives %d %q, want the answer of b1", method, r.status, r.body)
			}
		}
	}
	if r := Must(send(http.MethodPost, v.URL("/"), "order"))(t); r.status != http.StatusServiceUnavailable {
		t.Errorf("a POST was retried: %d %q", r.status, r.body)
	}
	// One failure for each request shows that no retry went back to the dead backend.
	v.awaitMetric("varnish_main_backend_fail", 61)
}
