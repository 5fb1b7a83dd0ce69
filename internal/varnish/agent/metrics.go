package agent

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/pkg/weights"
)

type metrics struct {
	registry        *prometheus.Registry
	reloads, purges *prometheus.CounterVec
	reloadSeconds   prometheus.Histogram
	switches        prometheus.Counter
	childRestarts   prometheus.Counter
	vclError        prometheus.Gauge
	crossZone       prometheus.Gauge
	clientCrossZone prometheus.Gauge
	backends        *prometheus.GaugeVec
	weights         *prometheus.GaugeVec
	// zones lists the zones that have series.
	zones map[string]int
}

func newMetrics() *metrics {
	const prefix = "zonewise_agent_"
	m := &metrics{
		registry: prometheus.NewRegistry(),
		reloads: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: prefix + "reloads_total", Help: "Attempts to load a VCL by result: success or error.",
		}, []string{"result"}),
		purges: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: prefix + "purges_total", Help: "Purge requests by result: success, error if a pod was missed, or refused.",
		}, []string{"result"}),
		reloadSeconds: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: prefix + "reload_duration_seconds", Help: "Time from writing a VCL to serving it.", Buckets: prometheus.ExponentialBuckets(0.05, 2, 9),
		}),
		switches: prometheus.NewCounter(prometheus.CounterOpts{
			Name: prefix + "backend_switches_total", Help: "Backends switched on or off without a compile.",
		}),
		childRestarts: prometheus.NewCounter(prometheus.CounterOpts{
			Name: prefix + "child_restarts_total", Help: "Restarts of varnishd's child, each of which empties the cache.",
		}),
		vclError: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "varnish_vcl_compilation_error", Help: "1 while the ConfigMap's VCL cannot be served, else 0.",
		}),
		crossZone: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: prefix + "cross_zone_ratio", Help: "Predicted: the share of this pod's backend requests that its weights send to other zones.",
		}),
		clientCrossZone: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: prefix + "client_cross_zone_ratio", Help: "Predicted: the share of the cluster's requests that the Service brings from another zone, if clients are spread evenly.",
		}),
		backends: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: prefix + "backends", Help: "Backends that receive traffic, by zone.",
		}, []string{"zone"}),
		weights: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: prefix + "backend_weight", Help: "The weight of each backend in a zone.",
		}, []string{"zone"}),
	}
	for _, result := range []string{"success", "error"} {
		m.reloads.WithLabelValues(result)
		m.purges.WithLabelValues(result)
	}
	m.purges.WithLabelValues("refused")
	m.registry.MustRegister(m.reloads, m.purges, m.reloadSeconds, m.switches, m.childRestarts, m.vclError, m.crossZone, m.clientCrossZone, m.backends, m.weights,
		controller.Syncs, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

func (m *metrics) observePodsBehind(count func() int) {
	m.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "zonewise_agent_pods_behind_on_purges", Help: "Pods that are out of reach, and for which this agent keeps purges.",
	}, func() float64 { return float64(count()) }))
}

func (m *metrics) observe(view vcl.View, w weights.Weights, vclError bool) {
	zones := backends.CountByZone(view.Backends)
	zones[view.Zone] += 0 // one series stays when there are no backends at all
	for zone := range m.zones {
		if _, ok := zones[zone]; !ok {
			m.backends.DeleteLabelValues(zone)
			m.weights.DeleteLabelValues(zone)
		}
	}
	m.zones = zones
	for zone, n := range zones {
		m.backends.WithLabelValues(zone).Set(float64(n))
		m.weights.WithLabelValues(zone).Set(float64(w.Of(zone)))
	}
	crossZone := 0.0
	for zone, share := range w.Shares(zones) {
		if zone != view.Zone {
			crossZone += share
		}
	}
	m.crossZone.Set(crossZone)
	if vclError {
		m.vclError.Set(1)
	} else {
		m.vclError.Set(0)
	}
}
