package operator

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/zonewise/zonewise/pkg/controller/loop"
)

var (
	loopRunning = prometheus.NewDesc("zonewise_loop_running",
		"1 while this replica runs the loop, 0 while it stands by, starts or waits for the CRD.", []string{"loop"}, nil)
	cacheFailing = prometheus.NewDesc("zonewise_cache_failing",
		"1 for each resource that a loop cannot list or watch.", []string{"loop", "resource"}, nil)
)

// health holds that of each loop, by name.
type health map[string]*loop.Health

func (h health) Describe(out chan<- *prometheus.Desc) {
	out <- loopRunning
	out <- cacheFailing
}

func (h health) Collect(out chan<- prometheus.Metric) {
	for name, l := range h {
		state, failing, _ := l.Check()
		running := 0.0
		if state == loop.Running {
			running = 1
		}
		out <- prometheus.MustNewConstMetric(loopRunning, prometheus.GaugeValue, running, name)
		for resource := range failing {
			out <- prometheus.MustNewConstMetric(cacheFailing, prometheus.GaugeValue, 1, name, resource)
		}
	}
}

// HealthHandler serves /healthz, and /readyz with a line for each loop and each failing cache.
func (o *Operator) HealthHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		var body strings.Builder
		status := http.StatusOK
		for _, name := range slices.Sorted(maps.Keys(o.health)) {
			state, failing, ready := o.health[name].Check()
			if !ready {
				status = http.StatusServiceUnavailable
			}
			fmt.Fprintf(&body, "%s: %s\n", name, state)
			for _, resource := range slices.Sorted(maps.Keys(failing)) {
				fmt.Fprintf(&body, "%s: cannot watch %s: %v\n", name, resource, failing[resource])
			}
		}
		w.WriteHeader(status)
		fmt.Fprint(w, body.String())
	})
	return mux
}
