//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/zonewise/zonewise/test/framework"
)

const pluginCluster = `
apiVersion: caching.ibm.com/v1alpha1
kind: VarnishCluster
metadata: {name: web}
spec:
  replicas: 3
  vcl: {configMapName: vcl, entrypointFileName: entrypoint.vcl}
  backend: {selector: {app: origin}, zoneBalancing: {type: auto}}
  service: {port: 80}
`

func TestPlugin(t *testing.T) {
	f, pods := newFixture(t), []string{"web-varnish-0", "web-varnish-1", "web-varnish-2"}
	binary := framework.Must(framework.Build(t.Context(), t.TempDir(), "./cmd/kubectl-zonewise"))(t)
	plugin := func(args ...string) (string, error) {
		command := exec.CommandContext(t.Context(), binary, append(args, "--kubeconfig", c.Kubeconfig, "-n", f.Namespace)...)
		var stderr strings.Builder
		command.Stderr = &stderr
		out, err := command.Output()
		if err != nil {
			err = fmt.Errorf("%v: %w: %s", args, err, stderr.String())
		}
		return string(out), err
	}
	f.Apply(pluginCluster + "---" + fmt.Sprintf(workloadManifest, "Deployment", "origin", *testImage))
	f.Kubectl("scale", "--replicas=3", "deployment/origin")
	f.Kubectl("rollout", "status", "--timeout=3m", "deployment/origin")
	f.Kubectl("wait", "--timeout=3m", "--for=condition=Ready", "varnishcluster/web")

	t.Run("vcl prints what each agent wrote", func(t *testing.T) {
		for _, pod := range pods {
			framework.Eventually(t, func() error {
				var report struct{ Files map[string]string }
				framework.Check(t, json.Unmarshal([]byte(framework.Must(plugin("vcl", "web", "--pod", pod, "-o", "json"))(t)), &report))
				written := f.For(t).Kubectl("exec", pod, "-c", "varnish", "--", "cat", "/etc/varnish/zonewise/v1/backends.vcl")
				if rendered := report.Files["zonewise/v1/backends.vcl"]; rendered != written || strings.Count(written, ".host") != 3 {
					return fmt.Errorf("%s has\n%s\nand the plugin prints\n%s", pod, written, rendered)
				}
				return nil
			})
		}
		framework.Eventually(t, func() error {
			if out := framework.Must(plugin("explain", "vc/web"))(t); strings.Count(out, ", current") != len(pods) {
				return fmt.Errorf("not every pod is shown as current:\n%s", out)
			}
			return nil
		})
	})

	t.Run("reports agree with the operator", func(t *testing.T) {
		zone := f.For(t).Kubectl("get", "nodes", "-o", `jsonpath={.items[0].metadata.labels.topology\.kubernetes\.io/zone}`)
		for line, want := range map[string]string{
			"explain deployment/origin":       `origin-deployment, up to date`,
			"explain statefulset/web-varnish": `up to date\s+Target +VarnishCluster/web`,
			"explain vc/web":                  `Ready +True(?s:.*)Cross-zone +[\d.]+% of requests`,
			"zones":                           `/web +3 → 2 +3`,
		} {
			out := framework.Must(plugin(append(strings.Fields(line), "--without-zone", zone)...))(t)
			if t.Log(out); !regexp.MustCompile(want).MatchString(out) {
				t.Errorf("%s does not match %s", line, want)
			}
		}
	})

	client := framework.Must(rest.HTTPClientFor(c.Config))(t)
	expectCache := func(t *testing.T, want string, paths ...string) {
		t.Helper()
		for _, pod := range pods {
			for _, path := range paths {
				response := framework.Must(client.Get(fmt.Sprintf("%s/api/v1/namespaces/%s/pods/%s:6081/proxy%s", c.Config.Host, f.Namespace, pod, path)))(t) //nolint:bodyclose // closed on the next line
				response.Body.Close()
				if got := response.Header.Get("X-Varnish-Cache"); got != want {
					t.Errorf("%s on %s is %q with %s, want %s", path, pod, got, response.Status, want)
				}
			}
		}
	}
	t.Run("purge reaches every pod", func(t *testing.T) {
		expectCache(t, "MISS", "/a/1", "/a/2", "/b")
		start := time.Now()
		out := framework.Must(plugin("purge", "web", "/a/1"))(t)
		t.Logf("in %s:\n%s", time.Since(start), out)
		expectCache(t, "MISS", "/a/1")
		expectCache(t, "HIT", "/a/1", "/a/2", "/b")
		framework.Must(plugin("purge", "web", "--pattern", `^/a/\d`))(t)
		expectCache(t, "MISS", "/a/1", "/a/2")
		expectCache(t, "HIT", "/b")
		if out := framework.Must(plugin("purge", "web", "/a/2", "/b"))(t); strings.Contains(out, "purged, but") {
			t.Errorf("the purge did not go through the agents:\n%s", out)
		}
		framework.Must(plugin("purge", "web", "--tag", "unused"))(t)
		expectCache(t, "MISS", "/a/2", "/b")
		expectCache(t, "HIT", "/a/1")
	})

	t.Run("purge fails when a pod is out of reach", func(t *testing.T) {
		node := f.For(t).Pod(pods[0]).Spec.NodeName
		cutPower(t, node)
		out, err := plugin("purge", "web", "/b")
		t.Log(out, err)
		if err == nil || !strings.Contains(out, "MISSED") || !strings.Contains(out, "purged") {
			t.Error("the pod on the dead node must be missed, and the others purged")
		}
	})
}
