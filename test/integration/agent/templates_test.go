package agent_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
)

// ibmVCL declares the pods as IBM's default template does, so that the first is the default backend.
func ibmVCL(rules string) map[string]string {
	return map[string]string{entrypoint + ".tmpl": `vcl 4.0;
import directors;
import std;
{{ range .Backends }}
backend {{ .PodName }} { .host = "{{ .IP }}"; .port = "{{ $.TargetPort }}"; }
{{ else }}
backend dummy { .host = "127.0.0.1"; .port = "0"; }
{{ end }}
sub vcl_init {
  new pods = directors.round_robin();
  {{ range .Backends }}pods.add_backend({{ .PodName }});{{ end }}
}
` + rules}
}

func TestDefaultBackendIsAlwaysAReadyPod(t *testing.T) {
	s := newSite(t, ibmVCL(`sub vcl_recv { if (req.url ~ "^/api") { set req.backend_hint = pods.backend(); } }`))
	first, second := network.IP(), network.IP()
	starting := s.addBackend(podSpec{name: "starting", ip: min(first, second), starting: true})
	ready := s.addBackend(podSpec{name: "ready", ip: max(first, second)})
	v := s.addVarnish("a")
	v.underLoad(func() {
		v.awaitAnnotation(v1alpha1.AnnotationConfigMapVersion, s.editVCL(func(configMap *corev1.ConfigMap) { configMap.Data["other"] = "" }))
		v.awaitServing(ready)
		starting.setReady(true)
		v.awaitServing(starting)
		starting.setReady(false)
		v.awaitServing(ready)
	})
}

func TestTemplatesSeeOnlyReadyPods(t *testing.T) {
	s := newSite(t, ibmVCL(`
sub vcl_recv {
  set req.backend_hint = pods.backend();
  {{ if not .Backends }}return (synth(200, "Back soon"));{{ end }}
}
sub vcl_deliver { set resp.http.Pods = "{{ len .Backends }}"; }`))
	pods := []*backend{s.addBackend(podSpec{name: "one", starting: true}), s.addBackend(podSpec{name: "two", starting: true})}
	v := s.addVarnish("a")
	v.awaitPage("/", "Back soon")
	pods[0].setReady(true)
	v.awaitServing(pods[0])
	Equal(t, "len .Backends", v.get("/").header.Get("Pods"), "1")
	pods[0].setReady(false)
	v.awaitPage("/", "Back soon")
}

func (v *varnishPod) awaitPage(path, text string) {
	v.Helper()
	Eventually(v.T, func() error { return Contains(v.get(path).body, text) })
}

func TestNewPodIsReadyOnlyOnceItsProbesLetRequestsThrough(t *testing.T) {
	// Left to itself, this probe calls a backend sick for two hours.
	s := newSite(t, legacyVCL(`.probe = { .url = "/probe"; .initial = 0; .threshold = 3; .interval = 1h; .timeout = 1m; }`))
	s.addBackends("a1")
	v := s.addVarnish("a")
	Equal(t, "the first answer", v.get("/").body, "a1")

	v.killChild()
	v.awaitPage("/", "a1")
}

func TestEditOfAFileThatVCLReadsIsServed(t *testing.T) {
	s := newSite(t, nil)
	v := s.prepareVarnish("a")
	files := ibmVCL(fmt.Sprintf(`
sub vcl_recv { return (synth(200)); }
sub vcl_synth {
  set resp.body = std.fileread(%q) + " " + std.fileread(%q + std.tolower(req.url));
  return (deliver);
}`, filepath.Join(v.VCLDir, "page.html"), v.VCLDir))
	for i, text := range []string{"first", "second", "first"} {
		files["page.html"], files["robots.txt"] = text, strings.ToUpper(text)
		version := s.setVCL(files)
		if i == 0 {
			v.start()
		}
		v.awaitAnnotation(v1alpha1.AnnotationConfigMapVersion, version)
		Equal(t, "the files", v.get("/robots.txt").body, text+" "+strings.ToUpper(text))
	}
}

func TestErrorsOfVarnish6VCLNameTheirCure(t *testing.T) {
	const acl = `
acl near %s { {{ range .Backends }}"{{ .IP }}"/16;{{ end }} }
sub vcl_recv { if (client.ip !~ near) { return (synth(403)); } }`
	s := newSite(t, ibmVCL(""))
	s.addBackends("a1")
	v := s.addVarnish("a")
	for rules, cure := range map[string]string{
		fmt.Sprintf(acl, ""):                      "acl NAME -pedantic",
		`sub vcl_recv { if (req.url ~ "\T") {} }`: "remove that backslash",
		"import absent;":                          "varnish.image",
	} {
		s.setVCL(ibmVCL(rules))
		v.awaitAnnotation(v1alpha1.AnnotationVCLError, ".*To fix it, .*"+cure+".*")
	}
	v.awaitAnnotation(v1alpha1.AnnotationConfigMapVersion, s.setVCL(ibmVCL(fmt.Sprintf(acl, "-pedantic"))))
	Equal(t, "the status for a client outside the ACL", v.get("/").status, http.StatusForbidden)
}
