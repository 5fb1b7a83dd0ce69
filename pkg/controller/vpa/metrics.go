package vpa

import (
	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zonewise/zonewise/internal/vpa/sizing"
)

// The names and labels are vpa_butler's, for the sake of existing alerts.
var (
	gaugeLabels = []string{"namespace", "verticalpodautoscaler", "container", "resource", "unit"}
	maxAllowed  = prometheus.NewDesc("vpa_butler_vpa_container_max_allowed",
		"The cap in each container policy of each VPA, or 0 if it has none.", gaugeLabels, nil)
	excess = prometheus.NewDesc("vpa_butler_vpa_container_recommendation_excess",
		"How far a container's uncapped recommendation is above its cap; negative while it is below.", gaugeLabels, nil)
)

func (c *vpaController) collect(out chan<- prometheus.Metric) {
	// A custom VPA may name a container twice, and one repeated series fails the whole scrape.
	capped, recommended := sets.New[string](), sets.New[string]()
	for _, vpa := range c.view.VPAs.List(metav1.NamespaceAll) {
		clear(capped)
		clear(recommended)
		emit := func(gauge *prometheus.Desc, container string, r sizing.Resource, amount int64) {
			value, unit := float64(amount), "byte"
			if r == sizing.CPU {
				value, unit = value/1000, "core"
			}
			out <- prometheus.MustNewConstMetric(gauge, prometheus.GaugeValue, value, vpa.Namespace, vpa.Name, container, r.String(), unit)
		}
		for _, entry := range vpa.Value.Policy.Containers {
			for _, r := range sizing.Resources {
				if !capped.Has(entry.Name) {
					emit(maxAllowed, entry.Name, r, entry.Max[r])
				}
			}
			capped.Insert(entry.Name)
		}
		for _, wanted := range vpa.Value.Uncapped {
			caps := vpa.Value.Policy.For(wanted.Container).Max
			for _, r := range sizing.Resources {
				if !recommended.Has(wanted.Container) && caps[r] > 0 && wanted.Amounts[r] > 0 {
					emit(excess, wanted.Container, r, wanted.Amounts[r]-caps[r])
				}
			}
			recommended.Insert(wanted.Container)
		}
	}
}
