package varnish

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/varnish/dashboard"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

const defaultScrapeInterval = 30 * time.Second

func (c *loop) syncMonitoring(ctx context.Context, o *observed) {
	note := func(err error) {
		if err != nil {
			o.monitoringFailures = append(o.monitoringFailures, err)
		}
	}
	if monitoringNamespace(o.vc, grafanaDashboard) != "" {
		_, err := c.configMaps.Apply(ctx, newDashboard(o.vc))
		note(err)
	}
	if monitoringNamespace(o.vc, serviceMonitor) == "" {
		return
	}
	monitors := c.monitors.served.Load()
	if o.noServiceMonitorCRD = monitors == nil; o.noServiceMonitorCRD {
		return
	}
	monitor, err := newServiceMonitor(o.vc)
	if err == nil {
		_, err = monitors.Apply(ctx, monitor)
	}
	note(err)
}

// monitoringNamespace returns where the dashboard or the ServiceMonitor goes, or "" if nowhere.
func monitoringNamespace(vc *v1alpha1.VarnishCluster, part component) string {
	var object v1alpha1.MonitoringObject
	switch spec := vc.Spec.Monitoring; {
	case part == grafanaDashboard && spec.GrafanaDashboard != nil:
		object = spec.GrafanaDashboard.MonitoringObject
	case part == serviceMonitor && spec.PrometheusServiceMonitor != nil:
		object = spec.PrometheusServiceMonitor.MonitoringObject
	}
	if !object.Enabled {
		return ""
	}
	return cmp.Or(object.Namespace, vc.Namespace)
}

func monitoringMeta(vc *v1alpha1.VarnishCluster, part component, labels map[string]string) metav1.ObjectMeta {
	meta := part.metaIn(vc, monitoringNamespace(vc, part))
	meta.Labels = merged(meta.Labels, labels, part.selector(vc))
	return meta
}

func newDashboard(vc *v1alpha1.VarnishCluster) *corev1.ConfigMap {
	spec := vc.Spec.Monitoring.GrafanaDashboard
	labels := spec.Labels
	if len(labels) == 0 {
		labels = map[string]string{"grafana_dashboard": "1"}
	}
	return &corev1.ConfigMap{
		ObjectMeta: monitoringMeta(vc, grafanaDashboard, labels),
		Data:       map[string]string{vc.Name + "-dashboard.json": dashboard.JSON(spec.Title, spec.DatasourceName, vc.Namespace, vc.Name)},
	}
}

func mergeConfigMap(live, desired *corev1.ConfigMap) {
	live.Data, live.BinaryData = desired.Data, desired.BinaryData
}

func newServiceMonitor(vc *v1alpha1.VarnishCluster) (*ServiceMonitor, error) {
	spec := vc.Spec.Monitoring.PrometheusServiceMonitor
	interval, err := time.ParseDuration(spec.ScrapeInterval)
	if err != nil || interval < time.Millisecond {
		interval = defaultScrapeInterval
	}
	every := model.Duration(interval).String() // Prometheus reads 1m30s, but not Go's 1.5m

	// The fields are in the server's order, so that its copy compares equal.
	monitorSpec, err := json.Marshal(struct {
		Endpoints         []map[string]string  `json:"endpoints"`
		NamespaceSelector map[string][]string  `json:"namespaceSelector"`
		Selector          metav1.LabelSelector `json:"selector"`
	}{
		[]map[string]string{{"port": exporterPortName, "interval": every}, {"port": agentMetricsPortName, "interval": every}},
		map[string][]string{"matchNames": {vc.Namespace}},
		metav1.LabelSelector{MatchLabels: cacheService.selector(vc)},
	})
	return &ServiceMonitor{ObjectMeta: monitoringMeta(vc, serviceMonitor, spec.Labels), Spec: monitorSpec}, err
}
