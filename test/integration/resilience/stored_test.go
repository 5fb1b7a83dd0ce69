package resilience

import (
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/integration/blackbox"
)

func TestNoRuleBlocksAStoredObject(t *testing.T) {
	varnish, couchbase := blackbox.VarnishCluster("web"), blackbox.CouchbaseCluster("db")
	cases := []struct{ name, manifest, patch string }{
		{"long name", varnish, "metadata: {name: " + strings.Repeat("x", 44) + "}"},
		{"dotted name", varnish, "metadata: {name: a.b}"},
		{"no spec", varnish, "spec: null"},
		{"no backend", varnish, "spec: {backend: null}"},
		{"no service port", varnish, "spec: {service: {port: null}}"},
		{"fractional service port", varnish, "spec: {service: {port: 110.00000000000001}}"},
		{"fractional backend port", varnish, "spec: {backend: {port: 110.00000000000001}}"},
		{"quoted backend port", varnish, "spec: {backend: {port: '8080'}}"},
		{"bad selector", varnish, "spec: {backend: {selector: {'a b': 'c,d'}}}"},
		{"no thresholds", varnish, "spec: {backend: {zoneBalancing: {type: thresholds}}}"},
		{"reserved argument", varnish, "spec: {varnish: {args: [-f, x]}}"},
		{"number among arguments", varnish, "spec: {varnish: {args: [5]}}"},
		{"bad quantity", varnish, "spec: {varnish: {resources: {limits: {memory: 1 GB}}}}"},
		{"both budgets", varnish, "spec: {podDisruptionBudget: {minAvailable: 1, maxUnavailable: 1}}"},

		{"long name", couchbase, "metadata: {name: " + strings.Repeat("x", 53) + "}"},
		{"no spec", couchbase, "spec: null"},
		{"no servers", couchbase, "spec: {servers: null, serverGroups: null}"},
		{"bare class", couchbase, "spec: {servers: [{name: data}]}"},
		{"fractional size", couchbase, "spec: {servers: [{name: data, size: 3.0000000000000004, services: [query]}]}"},
		{"no default volume", couchbase, "spec: {servers: [{name: data, size: 1, services: [data], volumeMounts: {data: disk}}]}"},
		{"bare claim template", couchbase, "spec: {volumeClaimTemplates: [{spec: {}}]}"},
		{"bad quota", couchbase, "spec: {cluster: {dataServiceMemoryQuota: lots}}"},
		{"fractional quota", couchbase, "spec: {cluster: {indexServiceMemoryQuota: 1.5}}"},
		{"bad timeout", couchbase, "spec: {cluster: {autoFailoverTimeout: soon}}"},
	}
	n := blackbox.NewTenant(t, c)
	var stored []*blackbox.Object
	underLaxCRDs(n, func() {
		for i, test := range cases {
			stored = append(stored, n.Create(test.manifest, fmt.Sprintf("metadata: {name: stored-%d, finalizers: [example.com/hold]}", i), test.patch))
		}
	})

	for i, test := range cases {
		t.Run(stored[i].GetKind()+"/"+test.name, func(t *testing.T) {
			n, ref := n.In(t), blackbox.Ref(stored[i])
			if err := dryRun(n, n.Parse(test.manifest, test.patch)); !apierrors.IsInvalid(err) {
				t.Errorf("want a new object like it to be refused, got %v", err)
			}
			n.Patch(ref, "status: {observedGeneration: 1}", "status")
			n.Patch(ref, "metadata: {labels: {team: search}, annotations: {note: kept}}")
			framework.Check(t, n.Client(stored[i].GetKind()).Delete(t.Context(), stored[i].GetName(), metav1.DeleteOptions{}))
			n.Patch(ref, "metadata: {finalizers: null}")
			n.AwaitGone(ref)
		})
	}
}

func TestStoredCouchbaseClusterNamesItsBadField(t *testing.T) {
	const data = "{name: data, size: 1, services: [data]}"
	cases := []struct{ spec, want string }{
		{"null", "spec.servers: Required value"},
		{"{servers: null}", "spec.servers: Required value"},
		{"{servers: [null]}", "spec.servers[0].name"},
		{"{servers: [{name: data, size: -1, services: [data]}]}", "spec.servers[0].size"},
		{"{servers: [{name: data, size: 2000000000, services: [data]}]}", "spec.servers[0].size"},
		{"{servers: [" + data + ", " + data + "]}", "spec.servers[1].name"},
		{"{servers: [" + data + ", {name: more, size: 1}]}", "spec.servers[1].services"},
		{"{servers: [{name: query, size: 1, services: [query]}]}", "must run the data service"},
		{"{volumeClaimTemplates: null}", "spec.servers[0].volumeMounts"},
	}
	n := blackbox.NewTenant(t, c)
	underLaxCRDs(n, func() {
		for i, test := range cases {
			n.Create(blackbox.CouchbaseCluster(fmt.Sprint("db", i)), "spec: "+test.spec)
		}
	})
	startOperator(t, kubeconfig)
	for i, test := range cases {
		n.Await(fmt.Sprint("CouchbaseCluster/db", i), blackbox.Condition("Ready", metav1.ConditionFalse, "InvalidField", test.want))
	}
	framework.Equal(t, "pods", len(n.List("Pod")), 0)
}

func TestEditsOfAStoredObjectAreStillChecked(t *testing.T) {
	n := blackbox.NewTenant(t, c)
	underLaxCRDs(n, func() {
		n.Create(blackbox.VarnishCluster("web"), "spec: {service: {port: 110.00000000000001, metricsPort: 110}}")
		n.Create(blackbox.CouchbaseCluster("db"), "spec: {security: {podSecurityContext: {runAsUser: 110.00000000000001}}}")
	})
	for _, test := range []struct{ ref, patch, want string }{
		{web, "spec: {service: {port: 110}}", "must all differ"},
		{web, "spec: null", "spec is required"},
		{db, "spec: {serverGroups: [a]}", "immutable"},
		{db, "spec: {security: null, volumeClaimTemplates: null}", "must name entries"},
	} {
		if err := n.TryPatch(test.ref, test.patch); !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: want a refusal with %q, got %v", test.patch, test.want, err)
		}
	}
	n.Patch(web, "spec: {service: {port: 80}}")
	n.Patch(db, "spec: {security: null}")
}

func TestLongNameFromIBMIsTakenOver(t *testing.T) {
	n := blackbox.NewTenant(t, c)
	name := strings.Repeat("x", 44)
	ref := "VarnishCluster/" + name
	underLaxCRDs(n, func() {
		n.Create(blackbox.VarnishCluster(name),
			"metadata: {finalizers: [clusterrole.finalizers.varnishcluster.ibm.com, clusterrolebinding.finalizers.varnishcluster.ibm.com]}")
	})
	startOperator(t, kubeconfig)
	n.Await(ref, blackbox.Ready)

	n.Patch(ref, "spec: {service: {port: 81}}")
	n.Patch(ref, "spec: {replicas: 3}", "scale")
	n.Await(ref, blackbox.Ready, blackbox.Has("status.readyReplicas", "3"))

	n.Delete(ref, metav1.DeletePropagationBackground)
	n.AwaitGone("ClusterRole/" + name + "-varnish-clusterrole-" + n.Namespace)
	if err := dryRun(n, n.Parse(blackbox.VarnishCluster(name))); !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), "at most 40") {
		t.Errorf("want a new cluster of that name to be refused, got %v", err)
	}
}
