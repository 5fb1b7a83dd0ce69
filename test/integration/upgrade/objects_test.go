package upgrade

import (
	"testing"

	"github.com/zonewise/zonewise/test/integration/blackbox"
)

func TestUpgradeRestartsAndRecreatesNothing(t *testing.T) {
	const db = "CouchbaseCluster/db"
	flags := []string{"--capacity-percent=50", "--default-vpa-update-mode=Initial"}
	blackbox.DeleteLeasesAfter(t, c)
	n := blackbox.NewTenant(t, c)
	released.install(t)
	old := released.start(t, flags...)

	caches := map[string]string{
		"plain": "{}",
		"rolling": `{metadata: {labels: {app.kubernetes.io/instance: shop}},
			spec: {updateStrategy: {type: RollingUpdate}, purge: {enabled: true}, podDisruptionBudget: {maxUnavailable: 1}}}`,
		"delayed": "spec: {updateStrategy: {type: DelayedRollingUpdate, delayedRollingUpdate: {delaySeconds: 1}}}",
		// Its pods must leave the no-cache Service, and that too without a restart.
		"lookalike": "{metadata: {labels: {tier: back}}, spec: {updateStrategy: {type: RollingUpdate}, backend: {selector: {app: null, tier: back}}}}",
	}
	for name, patch := range caches {
		n.Create(blackbox.VarnishCluster(name), patch)
	}
	n.Create(blackbox.CouchbaseCluster("db"))
	n.Create(blackbox.Deployment("shop"))
	for name := range caches {
		n.Await("VarnishCluster/"+name, blackbox.Ready)
		n.Await("VerticalPodAutoscaler/" + name + "-varnish-statefulset")
		n.Patch("ConfigMap/"+name+"-vcl", "data: {ours.vcl: '# written by the user'}")
	}
	n.Await(db, blackbox.Ready)
	n.Await(blackbox.ServedVPA("shop"), blackbox.Has("spec.updatePolicy.updateMode", `"Initial"`))
	old.Stop(t)

	before := []blackbox.Snapshot{
		n.Snapshot("metadata.uid", "Pod", "StatefulSet", "ControllerRevision", "PersistentVolumeClaim", "Service", "PodDisruptionBudget", "VerticalPodAutoscaler"),
		n.Snapshot("metadata.deletionTimestamp", "Pod", "PersistentVolumeClaim"),
		n.Snapshot("spec.template", "StatefulSet"),
		n.Snapshot("spec", "VerticalPodAutoscaler"),
		n.Snapshot("data", "Secret", "ConfigMap"),
		n.Snapshot("status.members", "CouchbaseCluster"),
	}
	site := world.Site("db." + n.Namespace + ".svc")
	const rebalance = "POST /controller/rebalance"
	rebalances := site.Calls(rebalance)

	current.install(t)
	upgraded := current.start(t, flags...)
	// Edits that restart nothing show when the new operator has synced each object.
	for name := range caches {
		n.Patch("VarnishCluster/"+name, "spec: {service: {port: 81}}")
	}
	n.Patch(db, "spec: {cluster: {clusterName: upgraded}}")
	for name := range caches {
		n.Await("VarnishCluster/"+name, blackbox.Ready, blackbox.HasInventory)
	}
	n.Await(db, blackbox.Ready, blackbox.HasInventory)
	n.Await("Pod/lookalike-varnish-0", blackbox.Has("metadata.labels.tier", "null"))
	blackbox.AwaitLeaders(t, blackbox.Loops, upgraded)
	later := blackbox.NewTenant(t, c)
	later.Create(blackbox.Deployment("search"))
	later.Await(blackbox.ServedVPA("search"))
	upgraded.Stop(t)

	n.ExpectUnchanged(before...)
	if more := site.Calls(rebalance) - rebalances; more > 0 || len(site.Violations()) > 0 {
		t.Errorf("the upgrade caused %d rebalances and the violations %q", more, site.Violations())
	}
}
