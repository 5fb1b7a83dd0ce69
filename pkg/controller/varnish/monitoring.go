package varnish

import (
	"cmp"
	"time"

	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/zonewise/zonewise/internal/varnish/dashboard"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

const defaultScrapeInterval = 30 * time.Second

func monitoringMeta(vc *v1alpha1.VarnishCluster, part component, namespace string, labels map[string]string) metav1.ObjectMeta {
	meta := part.metaIn(vc, cmp.Or(namespace, vc.Namespace))
	meta.Labels = merged(meta.Labels, labels, part.selector(vc))
	return meta
}

func newDashboard(vc *v1alpha1.VarnishCluster) *corev1.ConfigMap {
	spec := vc.Spec.Monitoring.GrafanaDashboard
	if spec == nil || !spec.Enabled {
		return nil
	}
	labels := spec.Labels
	if len(labels) == 0 {
		labels = map[string]string{"grafana_dashboard": "1"}
	}
	return &corev1.ConfigMap{
		ObjectMeta: monitoringMeta(vc, grafanaDashboard, spec.Namespace, labels),
		Data:       map[string]string{vc.Name + "-dashboard.json": dashboard.JSON(spec.Title, spec.DatasourceName, vc.Namespace, vc.Name)},
	}
}

func mergeConfigMap(live, desired *corev1.ConfigMap) {
	live.Data, live.BinaryData = desired.Data, desired.BinaryData
}

func newServiceMonitor(vc *v1alpha1.VarnishCluster) *unstructured.Unstructured {
	spec := vc.Spec.Monitoring.PrometheusServiceMonitor
	if spec == nil || !spec.Enabled {
		return nil
	}
	interval, err := time.ParseDuration(spec.ScrapeInterval)
	if err != nil || interval < time.Millisecond {
		interval = defaultScrapeInterval
	}
	every := model.Duration(interval).String() // Prometheus reads 1m30s, but not Go's 1.5m

	type monitorSpec struct {
		Endpoints         []map[string]string  `json:"endpoints"`
		NamespaceSelector map[string][]string  `json:"namespaceSelector"`
		Selector          metav1.LabelSelector `json:"selector"`
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     monitorSpec       `json:"spec"`
	}{monitoringMeta(vc, serviceMonitor, spec.Namespace, spec.Labels), monitorSpec{
		Endpoints:         []map[string]string{{"port": exporterPortName, "interval": every}, {"port": agentMetricsPortName, "interval": every}},
		NamespaceSelector: map[string][]string{"matchNames": {vc.Namespace}},
		Selector:          metav1.LabelSelector{MatchLabels: cacheService.selector(vc)},
	}})
	utilruntime.Must(err) // strings always convert
	monitor := &unstructured.Unstructured{Object: content}
	monitor.SetGroupVersionKind(serviceMonitorKind)
	return monitor
}
