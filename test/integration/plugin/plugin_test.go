package plugin_test

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/zonewise/zonewise/internal/varnish/vcl"
	"github.com/zonewise/zonewise/internal/vpa/sizing"
	"github.com/zonewise/zonewise/test/framework"
)

func TestReports(t *testing.T) {
	for name, line := range map[string]string{
		"varnish.txt":            "explain varnishcluster/web -n shop --without-zone zone-a",
		"varnish-new.txt":        "explain vc new",
		"couchbase.txt":          "explain CouchbaseCluster/orders -n shop --without-zone zone-a",
		"couchbase-safe.yaml":    "explain zcb/orders -n shop --without-zone zone-b -o yaml",
		"deployment.txt":         "explain deployment.apps/checkout -n shop --without-zone zone-a",
		"deployment-no-node.txt": "explain deploy/training -n shop",
		"deployment-custom.txt":  "explain deploy/search -n shop",
		"statefulset.txt":        "explain sts/ledger -n shop --without-zone zone-a",
		"daemonset.txt":          "explain ds/logs -A",
		"zones.txt":              "zones --without-zone zone-a",
		"zones-namespace.json":   "zones -n default -o json",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// A version of another length would shift the columns.
			out := regexp.MustCompile(`(v\d) \(\d+\), (\w+) +`).ReplaceAllString(succeed(t, line), "$1 (N), $2\t")
			golden(t, name, regexp.MustCompile(`VCL VERSION +`).ReplaceAllString(out, "VCL VERSION\t"))
		})
	}
}

func TestExplainedCapsAreTheServedOnes(t *testing.T) {
	t.Parallel()
	compared := 0
	for _, kind := range sizing.WorkloadKinds {
		var list struct {
			Items []struct {
				Namespace, VPA, Pending string
				Budgets                 []struct {
					Resource   string
					Containers []struct {
						Name       string
						MaxAllowed resource.Quantity
					}
				}
			}
		}
		framework.Check(t, json.Unmarshal([]byte(succeed(t, "explain "+kind+" -A -o json")), &list))
		for _, item := range list.Items {
			for _, budget := range item.Budgets {
				served := framework.Must(c.VPA.AutoscalingV1().VerticalPodAutoscalers(item.Namespace).Get(t.Context(), item.VPA, metav1.GetOptions{}))(t)
				r := map[string]sizing.Resource{"cpu": sizing.CPU, "memory": sizing.Memory}[budget.Resource]
				for _, container := range budget.Containers {
					compared++
					if live := sizing.FromVPA(served).Policy.For(container.Name).Max[r]; live != r.Amount(container.MaxAllowed) || item.Pending != "" {
						t.Errorf("%s has %d for %+v; pending: %q", item.VPA, live, container, item.Pending)
					}
				}
			}
		}
	}
	if compared != 9 {
		t.Errorf("compared %d caps", compared)
	}
}

func TestMistakesExitWithTheirCause(t *testing.T) {
	for line, want := range map[string]string{
		"explain":                       "usage: kubectl zonewise explain KIND[/NAME]",
		"explain web":                   "write KIND/NAME",
		"explain deploy/shop/checkout":  "give the namespace with -n",
		"explain deploy/checkout":       `there is no Deployment "checkout" in namespace default`,
		"explain zcb/none -A":           `there is no CouchbaseCluster "none" in any namespace`,
		"explain vc/new -o wide":        `--output: "wide"`,
		"explain vc/new --context none": `context "none" does not exist`,
		"explain vc/new --as nobody":    `read nodes: nodes is forbidden: User "nobody"`,
		"zones --without-zone Zone-A":   "the zones are zone-a, zone-b, zone-c",
		"zones --without-zone=":         "the zone is empty",
		"zones -n shpo":                 `namespaces "shpo" not found`,
		"vcl new":                       `configmaps "vcl" not found`,
		"vcl web -n shop --pod nginx-0": "is not among the cluster's running pods (web-varnish-0,",
		"vcl web -n shop -f none.vcl":   "--filename: open none.vcl",
		"vcl web --default":             "give no name",
		"purge web -n shop":             "pattern",
		"purge web -n shop /a b":        `urls[1] "b" must start with /`,
		"purge web -n shop --tag a,,b":  "tags[1] is empty",
		"purge web -n shop /a -A":       "unknown shorthand flag",
		"purge new /a":                  `secrets "new-varnish-secret" not found`,
		"explian":                       "Did you mean this?",
	} {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			if r := run(t, line); r.exit != 1 || r.stdout != "" || !strings.Contains(r.stderr, want) {
				t.Errorf("got %+v, want %q", r, want)
			}
		})
	}
}

func TestVCL(t *testing.T) {
	t.Parallel()
	for pod, local := range map[string]string{"web-varnish-0": "nginx-0", "web-varnish-1": "nginx-3"} {
		var report struct{ Files map[string]string }
		framework.Check(t, yaml.Unmarshal([]byte(succeed(t, "vcl vc/web -n shop -o yaml --pod "+pod)), &report))
		if text := report.Files["zonewise/v1/backends.vcl"]; !regexp.MustCompile(local+`\w*, [1-9]\d+\)`).MatchString(text) || strings.Contains(text, "{{") {
			t.Errorf("%s does not favour %s:\n%s", pod, local, text)
		}
	}
	if r := run(t, "vcl web -n shop --pod web-varnish-2"); !strings.Contains(r.stderr, "does not serve this version") || !strings.Contains(r.stdout, "# ---- entrypoint.vcl ----\nvcl 4.1;") {
		t.Errorf("for an outdated pod, got %+v", r)
	}
}

func TestDefaultVCLNeedsNoCluster(t *testing.T) {
	t.Parallel()
	if got := succeed(t, "vcl --default --context none"); got != vcl.DefaultEntrypoint {
		t.Errorf("got %q", got)
	}
}

// It runs alone, since other tests list the clusters of all namespaces.
func TestExplainSaysWhatNeedsTheLibrary(t *testing.T) {
	f := c.NewFixture(t)
	f.Apply(`
apiVersion: v1
kind: ConfigMap
metadata: {name: vcl}
data: {main.vcl: 'vcl 4.1; # include "zonewise/v1.vcl";'}
---
apiVersion: caching.ibm.com/v1alpha1
kind: VarnishCluster
metadata: {name: old}
spec:
  vcl: {configMapName: vcl, entrypointFileName: main.vcl}
  backend: {selector: {app: none}}
  caching: {identityHeaders: [X-Customer]}
  service: {port: 80}`)
	defer f.Delete("varnishclusters/old")
	golden(t, "varnish-old.txt", strings.ReplaceAll(succeed(t, "explain vc/old -n "+f.Namespace), f.Namespace, "NS"))
}

func TestLocalVCLIsCompiled(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	try := func(body, args string) result {
		text := "\ufeffvcl 4.1;\r\ninclude \"zonewise/v1.vcl\";\r\n{{ range .Backends }}# {{ .PodName }}\r\n{{ end }}include \"rules.vcl\";\r\n" + body
		framework.Check(t, os.WriteFile(filepath.Join(dir, "entrypoint.vcl.tmpl"), []byte(text), 0o600))
		return run(t, fmt.Sprintf("vcl web -n shop -f %s %s", dir, args))
	}
	if r := try("", ""); r.exit != 0 || !strings.Contains(r.stdout, "# nginx-5") || !strings.Contains(r.stderr, "Taken from ConfigMap vcl: rules.vcl.\nThe VCL compiles.") {
		t.Errorf("for good VCL, got %+v", r)
	}
	if r := try("sub vcl_recv { set req.nope = 1; }", ""); r.exit != 1 || !strings.Contains(r.stderr, "does not compile: Symbol not found") || !strings.Contains(r.stderr, "entrypoint.vcl.tmpl:5:") {
		t.Errorf("for bad VCL, got %+v", r)
	}
	if r := try("{{ .Nope }}", ""); r.exit != 1 || !strings.Contains(r.stderr, "Nope") {
		t.Errorf("for a bad template, got %+v", r)
	}
	if r := try("", "--varnishd no-such-program"); r.exit != 1 || !strings.Contains(r.stderr, "no-such-program") {
		t.Errorf("for a wrong --varnishd, got %+v", r)
	}
	r := execute(t, "env", "PATH="+dir, binary, "vcl", "web", "-n", "shop", "-f", dir)
	if r.exit != 0 || !strings.Contains(r.stderr, "Not compiled") {
		t.Errorf("without varnishd, got %+v", r)
	}
}

// The nodes here have no address, so no pod can be reached. test/e2e has the purge that works.
func TestPurgeFailsWhenAPodIsMissed(t *testing.T) {
	t.Parallel()
	r := run(t, "purge web -n shop /products/42")
	if r.exit != 1 || strings.Count(r.stdout, "MISSED: port-forward") != 3 || !strings.Contains(r.stderr, "3 of 3 pods were not purged") {
		t.Errorf("got %+v", r)
	}
}

func TestCompletionThroughKubectl(t *testing.T) {
	t.Parallel()
	framework.Check(t, os.Symlink(binary, filepath.Join(filepath.Dir(binary), "kubectl_complete-zonewise")))
	for typed, want := range map[string]string{
		"explain d":                 "deployment/ daemonset/",
		"explain -n shop deploy/ch": "deploy/checkout",
		"explain -n shop sts ":      "ledger",
		"purge ":                    "new",
		"zones --without-zone ":     "zone-a zone-b zone-c",
		"zones -n sh":               "shop",
		"zones --context ":          "zonewise",
	} {
		r := execute(t, framework.Tool("kubectl"), append([]string{"__complete", "zonewise"}, strings.Split(typed, " ")...)...)
		if words, _, _ := strings.Cut(r.stdout, "\n:"); strings.Join(strings.Fields(words), " ") != want {
			t.Errorf("%q gives %+v, want %q", typed, r, want)
		}
	}
	if r := execute(t, framework.Tool("kubectl"), "zonewise", "zones", "--context", "zonewise"); r.exit != 0 || !strings.Contains(r.stdout, "zone-a") {
		t.Errorf("through kubectl, got %+v", r)
	}
}

// The rules are those that docs/plugin.md lists. None of them writes.
func TestDocumentedPermissionsSuffice(t *testing.T) {
	t.Parallel()
	framework.Must(c.Kubectl(t.Context(), "", "apply", "-f", "test/integration/plugin/testdata/reader.yaml"))(t)
	whyUnmeasured := regexp.MustCompile(`(?s)Not measured.*?\n\n`)
	for _, line := range []string{
		"explain vc/web", "explain zcb/orders", "explain deploy/checkout", "zones --without-zone zone-a", "vcl web",
	} {
		line += " -n shop"
		framework.Eventually(t, func() error {
			if r := run(t, line+" --as reader"); whyUnmeasured.ReplaceAllString(r.stdout, "") != whyUnmeasured.ReplaceAllString(succeed(t, line), "") {
				return fmt.Errorf("%s gives a reader %+v", line, r)
			}
			return nil
		})
	}
	framework.Check(t, framework.Contains(succeed(t, "explain vc/web -n shop --as reader"), "Not measured", "pods/portforward"))
}

func TestVerbosityLogsRequests(t *testing.T) {
	t.Parallel()
	if r := run(t, "zones -v=6"); r.exit != 0 || !strings.Contains(r.stderr, "/api/v1/nodes") {
		t.Errorf("got %+v", r)
	}
}

func TestSlowCommandShowsProgress(t *testing.T) {
	t.Parallel()
	silent := framework.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer silent.Close()
	r := run(t, "zones --request-timeout=3s --server https://"+silent.Addr().String())
	if r.exit != 1 || strings.Count(r.stderr, "Working: ") != 1 {
		t.Errorf("got %+v", r)
	}
}
