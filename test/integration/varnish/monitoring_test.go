package varnish

import (
	"testing"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
)

func TestMonitoringObjectsFollowTheSpecAndTheCRD(t *testing.T) {
	f := newFixture(t)
	elsewhere := fixtureOn(t, c)
	const monitor, dashboard = "servicemonitor/web-prometheus-servicemonitor", "cm/web-grafana-dashboard"
	f.create(func(spec *v1alpha1.VarnishClusterSpec) {
		there := v1alpha1.MonitoringObject{Enabled: true, Namespace: elsewhere.namespace}
		spec.Monitoring.PrometheusServiceMonitor = &v1alpha1.ServiceMonitor{MonitoringObject: there, ScrapeInterval: "1.5m"}
		spec.Monitoring.GrafanaDashboard = &v1alpha1.GrafanaDashboard{MonitoringObject: there}
	})
	f.awaitReason(v1alpha1.ConditionMonitored, "ServiceMonitorCRDMissing")
	elsewhere.awaitField(dashboard, "{.metadata.labels.grafana_dashboard}", "1")

	framework.Check(t, f.InstallServiceMonitorCRD(t.Context()))
	f.awaitReason(v1alpha1.ConditionMonitored, "Reconciled")
	const endpoints = "{.spec.endpoints[*].port} {.spec.endpoints[0].interval} {.spec.namespaceSelector.matchNames[0]} {.spec.extra}"
	elsewhere.awaitField(monitor, endpoints, "metrics ctrl-metrics 1m30s "+f.namespace+" ")
	elsewhere.kubectl("patch", monitor, "--type=merge", "-p", `{"metadata":{"labels":{"varnish-owner":null}},"spec":{"extra":1}}`)
	elsewhere.awaitField(monitor, endpoints, "metrics ctrl-metrics 1m30s "+f.namespace+" ")

	f.patch(`{"spec":{"monitoring":{"prometheusServiceMonitor":{"namespace":null}}}}`)
	elsewhere.awaitGone(monitor)
	f.awaitField(monitor, "{.metadata.ownerReferences[0].name}", "web")

	f.kubectl("delete", "crd/servicemonitors.monitoring.coreos.com")
	f.awaitReason(v1alpha1.ConditionMonitored, "ServiceMonitorCRDMissing")
	f.awaitReason(v1alpha1.ConditionReady, "Ready")
	f.kubectl("delete", "vc/web")
	elsewhere.awaitGone(dashboard)
}
