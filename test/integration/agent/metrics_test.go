package agent_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/zonewise/zonewise/internal/varnish/dashboard"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
)

// series returns each series of both metrics ports with its value.
func (v *varnishPod) series() map[string]float64 {
	v.Helper()
	series := v.scrape(v1alpha1.AgentMetricsPort)
	maps.Copy(series, v.scrape(v1alpha1.ExporterPort))
	return series
}

func (v *varnishPod) scrape(port int) Series {
	v.Helper()
	return Must(Scrape("http://" + v.Address(port) + "/metrics"))(v.T)
}

// metric returns one series of the agent's own.
func (v *varnishPod) metric(name string) float64 {
	v.Helper()
	value, found := v.scrape(v1alpha1.AgentMetricsPort)[name]
	if !found {
		v.Fatalf("there is no series %s", name)
	}
	return value
}

func (v *varnishPod) compiles() int {
	return int(v.metric(`zonewise_agent_reloads_total{result="success"}`))
}

func (v *varnishPod) awaitMetric(name string, want float64) {
	v.Helper()
	v.awaitBetween(name, want-0.001, want+0.001)
}

func (v *varnishPod) awaitCounter(name string, least float64) {
	v.Helper()
	v.awaitBetween(name, least, math.Inf(1))
}

func (v *varnishPod) awaitBetween(name string, least, most float64) {
	v.Helper()
	Eventually(v.T, func() error {
		if got, found := v.series()[name]; !found || got < least || got > most {
			return fmt.Errorf("want %s from %g to %g, have %g (found: %t)", name, least, most, got, found)
		}
		return nil
	})
}

func TestSeriesKeepTheirNamesAcrossReloads(t *testing.T) {
	s := newSite(t, nil)
	s.patchSpec(`{"backend":{"zoneBalancing":{"type":"auto"}}}`)
	s.addBackends("a1", "b1")
	v := s.addVarnish("a")
	v.sample(50)
	v.awaitMetric("varnish_main_client_req", 50)
	v.awaitMetric("varnish_up", 1)
	v.awaitMetric(`zonewise_agent_backend_weight{zone="a"}`, 10)
	v.awaitMetric(`zonewise_agent_backends{zone="b"}`, 1)
	v.awaitMetric("zonewise_agent_cross_zone_ratio", 1.0/11)
	v.awaitAnnotation(v1alpha1.AnnotationBackends, "2")

	before := slices.Sorted(maps.Keys(v.scrape(v1alpha1.ExporterPort)))
	v.awaitAnnotation(v1alpha1.AnnotationConfigMapVersion, s.appendVCL("# edited\n"))
	if diff := cmp.Diff(before, slices.Sorted(maps.Keys(v.scrape(v1alpha1.ExporterPort)))); diff != "" {
		t.Errorf("a reload changed the series: %s", diff)
	}

	// Dashboards that were made for IBM's operator read these.
	wanted := []string{"varnish_version{", `varnish_sma_g_bytes{type="s0"}`, "varnish_backend_beresp_hdrbytes{", "varnish_backend_beresp_bodybytes{", "varnish_main_fetch{", "varnish_main_sessions{"}
	for name := range strings.FieldsSeq(`backend_req backend_retry busy_sleep cache_hit cache_hitpass cache_miss n_expired n_lru_moved n_lru_nuked
		n_object req_dropped s_resp_bodybytes s_resp_hdrbytes sessions_total thread_queue_len threads_limited uptime vmods`) {
		wanted = append(wanted, "varnish_main_"+name+"\n")
	}
	for _, name := range wanted {
		if !strings.Contains(strings.Join(before, "\n"), name) {
			t.Errorf("%q is missing", name)
		}
	}

	v.Kill()
	v.awaitMetric("varnish_up", 0)
}

func TestEveryDashboardQueryReturnsData(t *testing.T) {
	s := newSite(t, nil)
	s.addBackends("a1", "b1")
	v := s.addVarnish("a")

	// These are the labels that a ServiceMonitor's targets get.
	config, address := filepath.Join(v.Dir, "prometheus.yaml"), net.JoinHostPort(v.IP, "9090")
	Check(t, os.WriteFile(config, fmt.Appendf(nil, `
scrape_configs:
  - job_name: varnish
    scrape_interval: 2s
    static_configs:
      - {targets: [%q, %q], labels: {namespace: %s, service: %s, pod: %s}}
`, v.Address(v1alpha1.ExporterPort), v.Address(v1alpha1.AgentMetricsPort), s.Namespace, clusterName, v.name), 0o600))
	t.Cleanup(Must(StartProcess(filepath.Join(v.Dir, "prometheus.log"), nil, "prometheus",
		"--config.file="+config, "--storage.tsdb.path="+filepath.Join(v.Dir, "tsdb"), "--web.listen-address="+address))(t).Kill)

	var board struct {
		Templating struct{ List []struct{ Query string } }
		Panels     []struct{ Targets []struct{ Expr string } }
	}
	Check(t, json.Unmarshal([]byte(dashboard.JSON("", "", s.Namespace, clusterName)), &board))
	queries := []string{strings.TrimSuffix(strings.TrimPrefix(board.Templating.List[0].Query, "label_values("), ", pod)")}
	for _, panel := range board.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.NewReplacer("$pod", v.name, "$__rate_interval", "1m").Replace(target.Expr))
		}
	}
	if len(queries) <= len(board.Panels) {
		t.Fatalf("%d panels have only the queries %q", len(board.Panels), queries)
	}
	for _, query := range queries {
		Eventually(t, func() error {
			v.get("/")
			r, err := send(http.MethodGet, "http://"+address+"/api/v1/query?query="+url.QueryEscape(query), "")
			if err == nil && (!strings.Contains(r.body, `"value":`) || strings.Contains(r.body, `"NaN"`)) {
				err = fmt.Errorf("%s gives %s", query, r.body)
			}
			return err
		})
	}
}
