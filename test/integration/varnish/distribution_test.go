package varnish

import (
	"testing"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
)

const distributionField = "{.spec.trafficDistribution}"

func balancedWithoutPods(spec *v1alpha1.VarnishClusterSpec) {
	spec.Replicas, spec.Backend.ZoneBalancing.Type = new(int32(0)), v1alpha1.ZoneBalancingBalanced
}

func TestTrafficDistribution(t *testing.T) {
	f := newFixture(t)
	f.submit("web", balancedWithoutPods)
	f.AwaitField("service/web", distributionField, "PreferSameZone")
	for _, step := range []struct{ spec, want string }{
		{"{service: {trafficDistribution: None}}", ""},
		{"{service: {trafficDistribution: PreferSameNode}}", "PreferSameNode"},
		{"{service: {trafficDistribution: null}, backend: {zoneBalancing: {type: auto}}}", ""},
		{"{service: {trafficDistribution: PreferClose}}", "PreferClose"},
	} {
		f.patch("spec: " + step.spec)
		f.AwaitField("service/web", distributionField, step.want)
	}
	f.AwaitField("service/web-no-cache", distributionField, "")
}

// With the feature gate off, the API server takes what those of Kubernetes 1.31 to 1.33 do.
// It is not parallel, for the sake of TestFaults' count of syncs.
func TestTrafficDistributionOnAnOlderServer(t *testing.T) {
	older := framework.StartCluster(t, framework.Options{FeatureGates: "PreferSameTrafficDistribution=false"})
	f := fixture{older.NewFixture(t)}
	f.Start(newLoop("zonewise:1"))
	f.submit("web", balancedWithoutPods)
	f.AwaitField("service/web", distributionField, "PreferClose")
	f.awaitReason(v1alpha1.ConditionReconciled, "Reconciled")

	f.patch("spec: {service: {trafficDistribution: PreferSameNode}}")
	f.Kubectl("wait", "--timeout=90s", "--for=condition=Reconciled=False", "varnishcluster/web")
	framework.Check(t, framework.Contains(f.Kubectl("get", "varnishcluster/web", "-o", "jsonpath={.status.conditions[*].message}"), "spec.trafficDistribution", "PreferSameNode"))
}
