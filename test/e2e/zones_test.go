//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/load"
)

const (
	// Each zone's client asks for pages in rounds, so one request in twenty is its first for a page.
	pageSize, pages, rounds = 32 << 10, 40, 20

	zonedCluster = `
apiVersion: caching.ibm.com/v1alpha1
kind: VarnishCluster
metadata: {name: ` + siteName + `}
spec:
  replicas: %d
  vcl: {configMapName: %s, entrypointFileName: entrypoint.vcl}
  backend: {selector: {app: nginx}, zoneBalancing: {type: %s}}
  service: {port: 8080, trafficDistribution: %s}
  topologySpreadConstraints: [{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule}]
`
)

// TestZones logs the bytes that cross zones for each byte delivered. The released rows have the
// Service and the example of that commit.
func TestZones(t *testing.T) {
	plugin := framework.Must(framework.Build(t.Context(), t.TempDir(), "./cmd/kubectl-zonewise"))(t)
	s := site{newFixture(t)}
	// The first document is a VarnishCluster, and the last a client that runs anywhere.
	documents := strings.Split(string(framework.Must(os.ReadFile("testdata/site.yaml"))(t)), "---\n")
	s.Apply(strings.ReplaceAll(documents[1]+"---\n"+string(framework.Must(os.ReadFile("testdata/clients.yaml"))(t)), "TEST_IMAGE", *testImage))
	s.Kubectl("rollout", "status", "--timeout=3m", "deployment/nginx")
	s.Kubectl("rollout", "status", "--timeout=3m", "deployment/client")
	for name, dir := range map[string]string{"sharded": filepath.Join(framework.Root(), "manifests/examples/sharded"), "sharded-released": "testdata/sharded-released"} {
		dir = framework.Must(filepath.Abs(dir))(t)
		s.Kubectl("create", "configmap", name, "--from-file="+dir+"/entrypoint.vcl", "--from-file="+dir+"/pods.vcl.tmpl")
	}

	for _, test := range []struct {
		name, vcl, balancing, distribution, cache string
		replicas                                  int
		least, most                               float64
		then                                      func(site)
	}{
		{"balanced, released", "vcl-1", "balanced", "None", "max-age=600", 3, 0.6, 0.8, nil},
		{"balanced", "vcl-2", "balanced", "null", "max-age=600", 3, 0, 0.1, followsUnevenClients},
		{"only misses, no weights", "vcl-3", "disabled", "PreferSameZone", "no-store", 3, 0.6, 0.8, nil},
		// These come last, since a cluster that replaces one with a VCL of its own gets no default.
		{"sharded, released", "sharded-released", "balanced", "None", "max-age=600", 3, 1.1, 1.6, nil},
		{"sharded", "sharded", "balanced", "null", "max-age=600", 6, 0, 0.1, nil},
	} {
		s.run(test.name, func(s site) {
			s.Apply(fmt.Sprintf(zonedCluster, test.replicas, test.vcl, test.balancing, test.distribution))
			defer s.Kubectl("delete", "--cascade=foreground", "--timeout=3m", "vc/"+siteName)
			s.awaitWhole(test.replicas)
			s.Until("the weights count every Varnish pod", func() bool {
				return test.balancing != "balanced" || !slices.ContainsFunc(s.varnishes(), func(pod corev1.Pod) bool {
					return pod.Annotations[v1alpha1.AnnotationRemoteWeight] != "0.001000"
				})
			})
			s.awaitEveryRoute(test.distribution != "None")

			before := crossedBytes(s)
			delivered := s.browse(test.cache)
			onWire := (crossedBytes(s) - before) / delivered
			explained := s.explainedCrossing(plugin, delivered)
			s.Logf("%.3f bytes crossed zones for each byte delivered, and explain says %.3f", onWire, explained)
			// The wire has TCP's and IP's headers too, and a Service picks at random.
			if onWire < test.least || onWire > test.most || math.Abs(explained-onWire) > 0.02+0.1*onWire {
				s.Errorf("want from %g to %g, and explain to agree", test.least, test.most)
			}
			if test.then != nil {
				test.then(s)
			}
		})
	}
}

func crossedBytes(s site) float64 {
	s.Helper()
	words := strings.Fields(*crossed)
	out := framework.Must(exec.CommandContext(s.Context(), words[0], words[1:]...).Output())(s)
	return framework.Must(strconv.ParseFloat(strings.TrimSpace(string(out)), 64))(s)
}

// awaitEveryRoute waits until the EndpointSlice is complete, and each node's proxy has caught up with it.
func (s site) awaitEveryRoute(hinted bool) {
	s.Helper()
	field := `{.items[*].endpoints[?(@.conditions.ready==true)].zone}`
	if hinted {
		field = `{.items[*].endpoints[?(@.conditions.ready==true)].hints.forZones[*].name}`
	}
	s.Until("the Service has every pod", func() bool {
		return len(strings.Fields(s.Kubectl("get", "endpointslices", "-l", "kubernetes.io/service-name="+siteName, "-o", "jsonpath="+field))) == len(s.varnishes())
	})
	time.Sleep(2 * time.Second) // kube-proxy applies changes once a second, and tells nobody
}

// browse has the client of each zone ask the Service for the same pages, and returns the bytes of their bodies.
func (s site) browse(cacheControl string) (delivered float64) {
	s.Helper()
	var running errgroup.Group
	clients, url := s.Pods("app=client"), fmt.Sprintf("%sbytes?size=%d&cache=%s", siteURL, pageSize, cacheControl)
	for _, client := range clients {
		running.Go(func() error {
			out, err := s.TryKubectl("", "exec", client.Name, "--", "/toolbox", "download", fmt.Sprint("-each=", pages), fmt.Sprint("-rounds=", rounds), url)
			for line := range strings.Lines(out) {
				if fields := strings.Fields(line); len(fields) != 5 || fields[2] != "200" || fields[4] != fmt.Sprint(pageSize) {
					return fmt.Errorf("%s got %s", client.Name, out)
				}
			}
			return err
		})
	}
	framework.Check(s, running.Wait())
	return float64(len(clients) * pages * rounds * pageSize)
}

// explainedCrossing waits until explain has seen the bytes, with their headers, and returns its figure for them.
func (s site) explainedCrossing(plugin string, delivered float64) float64 {
	s.Helper()
	explain := func(args ...string) []byte {
		args = append(args, "vc/"+siteName, "--kubeconfig", c.Kubeconfig, "-n", s.Namespace)
		return framework.Must(exec.CommandContext(s.Context(), plugin, args...).Output())(s)
	}
	var report struct {
		BytesInLastMinute struct{ Clients, CrossZonePerByte float64 }
	}
	framework.Eventually(s, func() error {
		out := explain("explain", "-o", "json")
		framework.Check(s, json.Unmarshal(out, &report))
		if seen := report.BytesInLastMinute.Clients; seen < delivered || seen > 1.05*delivered {
			return fmt.Errorf("clients got %.0f bytes, and explain says %s", delivered, out)
		}
		return nil
	})
	_, table, _ := strings.Cut(string(explain("explain")), "Bytes in the last minute, measured")
	table, _, _ = strings.Cut(table, "\n\n")
	s.Log(table)
	return report.BytesInLastMinute.CrossZonePerByte
}

// followsUnevenClients splits uncacheable requests about 70/20/10 over the zones.
func followsUnevenClients(s site) {
	clients, backends := s.Pods("app=client"), s.backends()
	start := func() (finishes []func() load.Result) {
		for i, share := range []time.Duration{7, 2, 1} {
			finishes = append(finishes, s.startLoadIn(clients[i].Name, siteURL, load.Options{Pause: 105 * time.Millisecond / share}))
		}
		return finishes
	}
	served := func() (names string) {
		for _, pod := range s.varnishes() {
			names += pod.Annotations[v1alpha1.AnnotationActiveVCL] + " " + pod.Annotations[v1alpha1.AnnotationFetchRate] + "; "
		}
		return names
	}
	for began := time.Now(); time.Since(began) < 3*framework.Patience; {
		finishes, before := start(), served()
		time.Sleep(20 * time.Second) // the measurement itself
		sent, received, total, crossing := map[string]float64{}, map[string]float64{}, 0.0, 0.0
		for i, finish := range finishes {
			result, from := finish(), s.zoneOf(&clients[i])
			if result.Failed() > 0 {
				s.Errorf("requests failed: %v", result.Failures)
			}
			for _, backend := range backends {
				n := float64(result.Answers[backend.Name])
				if sent[from], received[backend.Name], total = sent[from]+n, received[backend.Name]+n, total+n; s.zoneOf(&backend) != from {
					crossing += n
				}
			}
		}
		optimum, hottest := 0.0, 0.0
		for _, n := range sent {
			optimum += max(0, n/total-1.0/3)
		}
		for _, n := range received {
			hottest = max(hottest, n/total*siteBackends)
		}
		s.Logf("after %s, of requests split %v, %.1f%% crossed zones where %.1f%% must, and the busiest backend had %.2f times its share; VCLs and rates unchanged: %t",
			time.Since(began).Round(time.Second), sent, 100*crossing/total, 100*optimum, hottest, served() == before)
		if math.Abs(crossing/total-optimum) <= 0.02 && hottest <= 1.1 {
			return
		}
	}
	s.Errorf("the weights do not follow the clients: %s", served())
}
