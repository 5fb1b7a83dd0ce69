package upgrade

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/test/framework"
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
		"sized": "spec: {updateStrategy: {type: RollingUpdate}, varnish: {resources: {limits: {memory: 2Gi}}, args: [-p, default_ttl=60]}}",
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

	n.ExpectUnchanged(before...)
	keepsItsLayoutUntilThePodChanges(n, "sized")
	upgraded.Stop(t)
	if more := site.Calls(rebalance) - rebalances; more > 0 || len(site.Violations()) > 0 {
		t.Errorf("the upgrade caused %d rebalances and the violations %q", more, site.Violations())
	}
}

func keepsItsLayoutUntilThePodChanges(n blackbox.Tenant, name string) {
	cluster, set := "VarnishCluster/"+name, "StatefulSet/"+name+"-varnish"
	template := blackbox.Field(n.Get(set), "spec.template")
	framework.Check(n, framework.Contains(template, "varnish:8.0.2", "malloc,1440M"))
	framework.Check(n, framework.Contains(blackbox.Field(n.Get(cluster), "status.varnishArgs"), "malloc,1440M -p default_ttl=60"))

	n.Patch(set, "spec: {template: {spec: {hostname: edited}}}")
	n.Await(set, blackbox.Has("spec.template", template))

	// An edit that cannot be applied, and is undone, is no change either.
	n.Patch(cluster, `spec: {varnish: {extraVolumeMounts: [{name: disk, mountPath: /disk}],
		extraVolumeClaimTemplates: [{metadata: {name: disk}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}}`)
	n.Await(cluster, blackbox.Condition("Reconciled", metav1.ConditionFalse, "ClaimTemplatesChanged", ""))
	n.Patch(cluster, "spec: {varnish: {extraVolumeMounts: null, extraVolumeClaimTemplates: null}}")
	n.Await(cluster, blackbox.Ready)
	n.Await(set, blackbox.Has("spec.template", template))

	n.Patch(cluster, "spec: {podAnnotations: {edited: 'yes'}}")
	n.Await(set, func(obj *blackbox.Object) error {
		return framework.Contains(blackbox.Field(obj, "spec.template"), "varnish:9.0.3", `"medium":"Memory"`, "Transient=malloc,272M")
	})
}
