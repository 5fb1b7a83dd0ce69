package vcl

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

const entrypoint = "main.vcl"

func pod(name, ip, zone string, serving bool) backends.Backend {
	return backends.Backend{
		Endpoint: backends.Endpoint{Namespace: "shop", Name: name, IP: ip, Port: 8080},
		Zone:     zone, NodeLabels: map[string]string{"rack": "r1"}, Serving: serving,
	}
}

func newView() View {
	return View{
		Self: "cache-0", Zone: "a", Balancing: v1alpha1.ZoneBalancing{Type: v1alpha1.ZoneBalancingAuto},
		Backends: []backends.Backend{pod("near", "10.0.0.1", "a", true), pod("far", "fd00::2", "b", true), pod("starting", "10.0.0.3", "b", false)},
		Peers:    []backends.Backend{pod("cache-0", "10.0.1.0", "a", false), pod("cache-1", "10.0.1.1", "b", false)},
	}
}

func fromTemplate(text string) Source {
	return Source{Entrypoint: entrypoint, Files: map[string]string{entrypoint + templateSuffix: text}}
}

func mustRender(t *testing.T, source Source, view View) *Rendered {
	t.Helper()
	rendered, err := Render(source, view)
	if err != nil {
		t.Fatal(err)
	}
	return rendered
}

func TestTemplateVariables(t *testing.T) {
	for text, want := range map[string]string{
		`{{ .TargetPort }} {{ .VarnishPort }}`:                                                                  "8080 6081",
		`{{ range .Backends }}{{ .PodName }} {{ .IP }} {{ .Weight }} {{ .NodeLabels.rack }};{{ end }}`:          "near 10.0.0.1 10 r1;far fd00::2 1 r1;",
		`{{ range .Backends }}{{ .ID }} {{ .Namespace }} {{ .Port }} {{ .Zone }};{{ end }}`:                     "pod_shop_near shop 8080 a;pod_shop_far shop 8080 b;",
		`{{ range .VarnishNodes }}{{ .PodName }} {{ .Weight }} {{ .Self }};{{ end }}`:                           "cache-0 1 true;cache-1 1 false;",
		`{{ range .Backends }}{{ if gt .Weight 1.0 }}{{ printf "%s=%.1f" .PodName .Weight }}{{ end }}{{ end }}`: "near=10.0",
		`{{ define "x" }}{{ len . }}{{ end }}{{ template "x" .Backends }} {{ print 1 "a" | urlquery }}`:         "2 1a",
	} {
		if got := mustRender(t, fromTemplate(text), newView()).File(entrypoint); got != want {
			t.Errorf("%s gives %q, want %q", text, got, want)
		}
	}
}

func TestUnreadyPodsAreDeclaredOnlyIfTheyCanBeMarkedSick(t *testing.T) {
	const declare = `{{ range .Backends }}backend {{ .ID }} { .host = "{{ .IP }}"; }{{ end }}`
	const add = `sub vcl_init { {{ range .Backends }} d.add_backend({{ .ID }}); {{ end }} }`
	for _, test := range []struct {
		name, text string
		want       bool
	}{
		{"through a director", declare + add, true},
		{"with the port in the host", `{{ range .Backends }}backend {{ .ID }} { .host = {"[{{ .IP }}]:80"}; }{{ end }}` + add, true},
		{"in no director", declare, false},
		{"in a director that is commented out", declare + "/* " + add + " */ # " + add, false},
		{"also chosen by name", declare + add + `sub vcl_recv { {{ range .Backends }} set req.backend_hint = {{ .ID }}; {{ end }} }`, false},
		{"counted", declare + add + `sub vcl_deliver { set resp.http.Pods = {{ len .Backends }}; }`, false},
		{"counted in a comment", declare + add + `# {{ len .Backends }}`, true},
		{"in an ACL", declare + add + `acl pods { {{ range .Backends }} "{{ .IP }}"; {{ end }} }`, false},
		{"by a host name", `{{ range .Backends }}backend {{ .ID }} { .host = "{{ .PodName }}.web"; }{{ end }}` + add, false},
	} {
		if got := strings.Contains(mustRender(t, fromTemplate(test.text), newView()).File(entrypoint), "starting"); got != test.want {
			t.Errorf("%s: the starting pod is declared: %t", test.name, got)
		}
	}
}

func TestDefaultBackendIsMarkedOnlyIfNoRequestCanUseIt(t *testing.T) {
	const (
		pods = `{{ range .Backends }}backend {{ .ID }} { .host = "{{ .IP }}"; }{{ end }} sub vcl_init { {{ range .Backends }} d.add_backend({{ .ID }}); {{ end }} }`
		pick = ` set req.backend_hint = d.backend(); `
	)
	for text, want := range map[string]bool{
		pods:                                 false,
		`backend first none;` + pods:         true,
		pods + `backend default none;`:       true,
		pods + `sub vcl_recv {` + pick + `}`: true,
		pods + `sub vcl_recv { if (req.url) {` + pick + `} }`:                                 false,
		pods + `sub vcl_recv { if (req.url) { return (pass); }` + pick + `}`:                  false,
		pods + `sub vcl_recv { if (req.url) { return (synth(200)); }` + pick + `}`:            true,
		pods + `sub pick {` + pick + `} sub vcl_recv { call pick; return (pass); }`:           true,
		pods + `sub out { return (pipe); } sub vcl_recv { call out;` + pick + `}`:             false,
		pods + `sub vcl_recv {` + pick + `if (req.url) { set req.backend_hint = default; } }`: false,
	} {
		view := newView()
		if got := mustRender(t, fromTemplate(text), view).Switchable()[view.Backends[0].Endpoint]; got != want {
			t.Errorf("the first pod can be marked: %t in %s", got, text)
		}
	}
}

func TestReadinessAloneLeavesTheDefaultVCLAsItIs(t *testing.T) {
	for _, name := range []string{entrypoint, "backends.vcl"} {
		source, view := Source{Entrypoint: name, Files: Defaults(name)}, newView()
		view.Balancing = v1alpha1.ZoneBalancing{}
		before := mustRender(t, source, view)
		view.Backends[0].Serving, view.Backends[2].Serving = false, true
		if mustRender(t, source, view).Digest() != before.Digest() || len(before.Switchable()) != 3 {
			t.Errorf("with the entrypoint %s, readiness needs a compile", name)
		}
		view.Backends[0].IP = "10.0.0.9"
		if mustRender(t, source, view).Digest() == before.Digest() {
			t.Error("a new address needs no compile")
		}
	}
}

func TestOlderTemplatesGetUsableNamesAndEachPodsPort(t *testing.T) {
	view := View{Backends: []backends.Backend{pod("1st", "10.0.0.1", "", true), pod("plain", "10.0.0.2", "", true)}}
	view.Backends[0].Port = 9090
	got := mustRender(t, fromTemplate(`{{ range .Backends }}backend {{ .PodName }} { .host = "{{ .IP }}"; .port = "{{ $.TargetPort }}"; }{{ end }}`), view).File(entrypoint)
	if want := `backend pod_shop_1st { .host = "10.0.0.1"; .port = "9090"; }backend plain { .host = "10.0.0.2"; .port = "8080"; }`; got != want {
		t.Errorf("have %s\nwant %s", got, want)
	}
}

func TestIDsAreLegalAndUnique(t *testing.T) {
	// Few letters and a long common start make near misses likely.
	namespace, name := rapid.StringMatching(`[a1]([-a]?[a1])?`), rapid.StringMatching(`(a{70})?[a1]([-.]?[a1]){0,2}`)
	owners := map[string]string{}
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			namespace, name := namespace.Draw(t, "namespace"), name.Draw(t, "name")
			got, pod := id(namespace, name), namespace+"/"+name
			if owner, taken := owners[got]; taken && owner != pod || !identifier.MatchString(got) || len(got) > maxID {
				t.Fatalf("%s gets %s, the ID of %q", pod, got, owner)
			}
			owners[got] = pod
		}
	})
}

func TestBadSourcesNameTheCause(t *testing.T) {
	for want, files := range map[string]map[string]string{
		"vcl.entrypointFileName is main.vcl, but the files are [Main.vcl]": {"Main.vcl": ""},
		"main.vcl and main.vcl.tmpl would both be written":                 {entrypoint: "", "main.vcl.tmpl": ""},
		`"..tmpl" does not give a file name`:                               {entrypoint: "", "..tmpl": ""},
		"main.vcl is saved as UTF-16":                                      {entrypoint: "\xff\xfev\x00"},
		`x.tmpl:2: function "upper" not defined`:                           {entrypoint: "", "x.tmpl": "\n{{ upper 1 }}"},
		`function "leave" not defined`:                                     {entrypoint: "", "x.tmpl": "{{ leave }}"},
		"can't evaluate field Backend ":                                    {entrypoint: "", "x.tmpl": "{{ .Backend }}"},
		`map has no entry for key "row"`:                                   {entrypoint: "", "x.tmpl": "{{ range .Backends }}{{ .NodeLabels.row }}{{ end }}"},
	} {
		if _, err := Render(Source{Entrypoint: entrypoint, Files: files}, newView()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("have %v, want %s", err, want)
		}
	}
}

func TestRunawayTemplatesAreCutOff(t *testing.T) {
	for name, test := range map[string]struct {
		text string
		want error
	}{
		"output":                   {`{{ range 100000 }}` + strings.Repeat("x", 1<<16) + `{{ end }}`, errOutput},
		"a silent loop":            {`{{ range 1000000000000 }}{{ continue }}{{ end }}`, errTime},
		"recursion":                {`{{ define "x" }}{{ template "x" }}{{ end }}{{ template "x" }}`, errDepth},
		"a silent recursion":       {`{{ define "x" }}{{ with . }}{{ template "x" slice . 1 }}{{ template "x" slice . 1 }}{{ end }}{{ end }}{{ template "x" "` + strings.Repeat("x", 90) + `" }}`, errTime},
		"a silent loop in an else": {`{{ with 0 }}{{ else }}{{ range 1000000000000 }}{{ end }}{{ end }}`, errTime},
		"a growing string":         {`{{ $s := "x" }}{{ range 64 }}{{ $s = print $s $s }}{{ end }}`, errOutput},
		"padding":                  {`{{ $s := printf "` + strings.Repeat("%1000000[1]d", 100) + `" 1 }}`, errOutput},
		"a padded list":            {`{{ $s := printf "%1000000v" . }}`, errOutput},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if _, err := Render(fromTemplate(test.text), newView()); err == nil || !strings.Contains(err.Error(), test.want.Error()) {
				t.Errorf("have %v, want %v", err, test.want)
			}
		})
	}
}

func TestLimitOfBackends(t *testing.T) {
	source, view := Source{Entrypoint: entrypoint, Files: Defaults(entrypoint)}, View{}
	for i := range MaxBackends {
		view.Backends = append(view.Backends, pod(fmt.Sprint("web-", i), fmt.Sprintf("10.0.%d.%d", i/256, i%256), "a", true))
	}
	if got := len(mustRender(t, source, view).Switchable()); got != MaxBackends {
		t.Errorf("%d backends are declared", got)
	}
	view.Backends = append(view.Backends, view.Backends[0])
	if _, err := Render(source, view); err == nil || !strings.Contains(err.Error(), "more than the limit of 5000") {
		t.Errorf("one more gives %v", err)
	}
}

func TestExplainPointsAtTheTemplatesOwnLine(t *testing.T) {
	for _, newline := range []string{"\n", "\r\n"} {
		text := strings.ReplaceAll("one\n{{ range .Backends }}\nthree {{ .IP }}\nfour\n{{- end }}\n{{/*\n*/}}\neight\n{{ 9 }}", "\n", newline)
		rendered := mustRender(t, fromTemplate(text), newView())
		lines := map[string]int{"one": 1, "three": 3, "four": 4, "eight": 8, "9": 9}
		for i, line := range strings.Split(rendered.File(entrypoint), newline) {
			word, _, _ := strings.Cut(line, " ")
			complaint := fmt.Sprintf("Message from VCC-compiler:\nExpected ';'\n('/etc/varnish/main.vcl' Line %d Pos 1)\n%s\n###--\n\nVCL compilation failed", i+1, word)
			if got, want := rendered.Explain(complaint), fmt.Sprintf("Expected ';' main.vcl.tmpl:%d: %s", lines[word], word); word != "" && got != want {
				t.Errorf("have %q, want %q", got, want)
			}
		}
	}
}

func TestWriteLeavesExactlyTheFiles(t *testing.T) {
	dir := t.TempDir()
	rendered := mustRender(t, Source{Entrypoint: entrypoint, Files: map[string]string{entrypoint: "\uFEFFvcl 4.1;", "page.html.tmpl": "{{ .VarnishPort }}"}}, View{})
	if err := rendered.Write(dir); err != nil {
		t.Fatal(err)
	}
	var got []string
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		content, _ := os.ReadFile(filepath.Join(dir, entry.Name()))
		got = append(got, entry.Name()+"="+string(content))
	}
	if want := []string{"main.vcl=vcl 4.1;", "page.html=6081"}; !slices.Equal(got, want) {
		t.Errorf("have %q, want %q", got, want)
	}
}

// FuzzRender checks that no text crashes the renderer, that it leaves a plain file's lines in
// place, and that it never takes an unready pod in without a way to mark it sick.
func FuzzRender(f *testing.F) {
	f.Add(DefaultEntrypoint, "{{ len .Backends }}", "('/etc/varnish/x.vcl' Line 7 Pos 1)")
	f.Add("vcl 4.0;\r\ninclude +glob \"*.vcl\"; C{ }C {\" /*", `{{ range .Backends }}backend {{ .PodName }} {.host="{{ .IP }}";.port="{{ $.TargetPort }}";}{{ end }}`, "('x.vcl' Line 0 Pos 1)")
	f.Add(`}} backend { .host = """10.0.0.1 8080"""; .port = "8080`, "", "")
	f.Fuzz(func(t *testing.T, plain, template, complaint string) {
		view := newView()
		view.Backends[0].Port = 9090
		rendered, err := Render(Source{Entrypoint: entrypoint, Files: map[string]string{entrypoint: plain, "x.vcl.tmpl": template}}, view)
		if err != nil {
			return
		}
		starting := view.Backends[2].Endpoint
		if slices.ContainsFunc(rendered.Declared, func(d Declared) bool { return d.Pod == starting && !d.Switchable }) {
			t.Errorf("an unready pod would get traffic: %+v", rendered.Declared)
		}
		rendered.CloseConnections()
		rendered.Digest()
		if got := rendered.File(entrypoint); strings.Count(strings.TrimSuffix(got, includeLast), "\n") != strings.Count(strings.TrimSuffix(plain, includeLast), "\n") {
			t.Errorf("lines moved: %q", got)
		}
		if got := rendered.Explain(complaint); strings.Contains(got, "\n") {
			t.Errorf("the explanation has several lines: %q", got)
		}
	})
}
