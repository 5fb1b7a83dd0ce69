package varnish

import (
	"testing"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
)

func TestMonitoringObjectsFollowTheSpecAndTheCRD(t *testing.T) {
	f := newFixture(t)
	elsewhere := c.NewFixture(t)
	const monitor, dashboard = "servicemonitor/web-prometheus-servicemonitor", "cm/web-grafana-dashboard"
	f.create(func(spec *v1alpha1.VarnishClusterSpec) {
		there := v1alpha1.MonitoringObject{Enabled: true, Namespace: elsewhere.Namespace}
		spec.Monitoring.PrometheusServiceMonitor = &v1alpha1.ServiceMonitor{MonitoringObject: there, ScrapeInterval: "1.5m"}
		spec.Monitoring.GrafanaDashboard = &v1alpha1.GrafanaDashboard{MonitoringObject: there}
	})
	f.awaitReason(v1alpha1.ConditionMonitored, "ServiceMonitorCRDMissing")
	elsewhere.AwaitField(dashboard, "{.metadata.labels.grafana_dashboard}", "1")

	framework.Check(t, f.InstallServiceMonitorCRD(t.Context()))
	f.awaitReason(v1alpha1.ConditionMonitored, "Reconciled")
	const endpoints = "{.spec.endpoints[*].port} {.spec.endpoints[0].interval} {.spec.namespaceSelector.matchNames[0]} {.spec.extra}"
	elsewhere.AwaitField(monitor, endpoints, "metrics ctrl-metrics 1m30s "+f.Namespace+" ")
	elsewhere.Kubectl("patch", monitor, "--type=merge", "-p", `{"metadata":{"labels":{"varnish-owner":null}},"spec":{"extra":1}}`)
	elsewhere.AwaitField(monitor, endpoints, "metrics ctrl-metrics 1m30s "+f.Namespace+" ")

	f.patch(`{"spec":{"monitoring":{"prometheusServiceMonitor":{"namespace":null}}}}`)
	elsewhere.AwaitGone(monitor)
	f.AwaitField(monitor, "{.metadata.ownerReferences[0].name}", "web")

	f.Kubectl("delete", "crd/servicemonitors.monitoring.coreos.com")
	f.awaitReason(v1alpha1.ConditionMonitored, "ServiceMonitorCRDMissing")
	f.awaitReason(v1alpha1.ConditionReady, "Ready")
	f.Kubectl("delete", "vc/web")
	elsewhere.AwaitGone(dashboard)
}
