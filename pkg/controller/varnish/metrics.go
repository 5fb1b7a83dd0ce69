package varnish

import (
	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

var conditionFalse = prometheus.NewDesc("zonewise_varnish_condition_false",
	"1 for each condition of a VarnishCluster that is false.", []string{"namespace", "name", "condition", "reason"}, nil)

// conditionCollector reads the cache at each scrape, so a series cannot outlive its cluster.
type conditionCollector struct {
	clusters *controller.Cache[*v1alpha1.VarnishCluster]
}

func (conditionCollector) Describe(out chan<- *prometheus.Desc) { out <- conditionFalse }

func (c conditionCollector) Collect(out chan<- prometheus.Metric) {
	for _, vc := range c.clusters.List() {
		for _, condition := range vc.Status.Conditions {
			if condition.Status == metav1.ConditionFalse {
				out <- prometheus.MustNewConstMetric(conditionFalse, prometheus.GaugeValue, 1, vc.Namespace, vc.Name, condition.Type, condition.Reason)
			}
		}
	}
}
