package agent

import (
	"context"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/varnish/outlier"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

var ejectionReasons = []outlier.Reason{outlier.Unreachable, outlier.Failing}

type ejectionMetrics struct {
	ejected           *prometheus.GaugeVec
	ejections, errors *prometheus.CounterVec
	overLimit         prometheus.Gauge
	checks            prometheus.Counter
}

func newEjectionMetrics(registry *prometheus.Registry) *ejectionMetrics {
	m := &ejectionMetrics{
		ejected: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "zonewise_agent_ejected_pods", Help: "Ready pods that get no traffic from this one, by reason: Unreachable or Failing.",
		}, []string{"reason"}),
		ejections: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "zonewise_agent_ejections_total", Help: "Ejections by reason.",
		}, []string{"reason"}),
		overLimit: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "zonewise_agent_outliers_over_limit", Help: "Pods that would be ejected but for maxEjectionPercent.",
		}),
		checks: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "zonewise_agent_connection_checks_total", Help: "Checks of a pod that seemed unreachable.",
		}),
		errors: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "zonewise_agent_outlier_detection_errors_total", Help: "Failures to read a source of the detection: log or sockets.",
		}, []string{"source"}),
	}
	for _, reason := range ejectionReasons {
		m.ejections.WithLabelValues(string(reason))
	}
	m.observe(outlier.Decision{})
	registry.MustRegister(m.ejected, m.ejections, m.overLimit, m.checks, m.errors)
	return m
}

func (m *ejectionMetrics) observe(decision outlier.Decision) {
	counts := map[outlier.Reason]float64{}
	for _, reason := range decision.Ejected {
		counts[reason]++
	}
	for _, reason := range ejectionReasons {
		m.ejected.WithLabelValues(string(reason)).Set(counts[reason])
	}
	m.overLimit.Set(float64(decision.OverLimit))
}

// source counts the failures of something that the ejector reads, and logs the first of a series.
type source struct {
	name    string
	errors  prometheus.Counter
	failing bool
}

func (m *ejectionMetrics) source(name string) *source {
	return &source{name: name, errors: m.errors.WithLabelValues(name)}
}

func (s *source) report(ctx context.Context, err error) {
	if err != nil {
		if s.errors.Inc(); !s.failing {
			klog.FromContext(ctx).Error(err, "Cannot watch for outliers", "source", s.name)
		}
	}
	s.failing = err != nil
}

// describeEjected returns the value of v1alpha1.AnnotationEjected.
func describeEjected(view vcl.View) string {
	var list outlier.List
	for _, pod := range slices.Concat(view.Backends, view.Peers) {
		if pod.Ejected != "" {
			list.Add(pod.Namespace+"/"+pod.Name, outlier.Reason(pod.Ejected))
		}
	}
	return list.String()
}
