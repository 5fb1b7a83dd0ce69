package resilience

import (
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/integration/blackbox"
)

// notWhole is 100 × 1.1. The API server takes it for an integer, and Go does not.
const notWhole = "110.00000000000001"

// undecodable is an edit of a running cluster after which Go cannot decode it.
type undecodable struct {
	name, ref string
	// field is the end of the path that the operator must name.
	field       string
	spoil, mend string
	// lax marks an edit that only an earlier CRD would have taken.
	lax bool
}

var undecodables = []undecodable{
	{
		name: "delay", ref: web, field: "spec.updateStrategy.delayedRollingUpdate.delaySeconds",
		spoil: "spec: {updateStrategy: {delayedRollingUpdate: {delaySeconds: " + notWhole + "}}}", mend: "spec: {updateStrategy: null}",
	},
	{
		name: "toleration", ref: web, field: "spec.tolerations[0].tolerationSeconds",
		spoil: "spec: {tolerations: [{operator: Exists, effect: NoExecute, tolerationSeconds: " + notWhole + "}]}", mend: "spec: {tolerations: null}",
	},
	{
		name: "memory limit", ref: web, field: "spec.varnish.resources.limits", lax: true,
		spoil: "spec: {varnish: {resources: {limits: {memory: 1 GB}}}}", mend: "spec: {varnish: null}",
	},
	{
		name: "group", ref: db, field: "spec.security.podSecurityContext.fsGroup",
		spoil: "spec: {security: {podSecurityContext: {fsGroup: " + notWhole + "}}}", mend: "spec: {security: null}",
	},
	{
		name: "quota", ref: db, field: "spec.cluster.dataServiceMemoryQuota", lax: true,
		spoil: "spec: {cluster: {dataServiceMemoryQuota: lots}}", mend: "spec: {cluster: {dataServiceMemoryQuota: 256Mi}}",
	},
}

func (u undecodable) awaitReported(n blackbox.Tenant) {
	n.Helper()
	cause := blackbox.Condition("Reconciled", metav1.ConditionFalse, "InvalidField", u.field)
	if u.ref == db {
		cause = blackbox.Condition("Stalled", metav1.ConditionTrue, "InvalidField", u.field)
	}
	n.Await(u.ref, cause, blackbox.Condition("Ready", metav1.ConditionFalse, "InvalidField", u.field))
	n.AwaitWarning(u.ref, "InvalidField", u.field)
}

// children records what the operator must leave as it is.
func (u undecodable) children(n blackbox.Tenant) []blackbox.Snapshot {
	n.Helper()
	snapshots := []blackbox.Snapshot{n.Snapshot("metadata.uid", "Pod", "Service", "Secret"), n.Snapshot("spec", "Service")}
	if u.ref == db {
		return append(snapshots, n.Snapshot("metadata.uid", "PersistentVolumeClaim"))
	}
	n.Await("VerticalPodAutoscaler/web-varnish-statefulset")
	return append(snapshots, n.Snapshot("spec", "StatefulSet"), n.Snapshot("metadata.uid", "Role", "RoleBinding", "VerticalPodAutoscaler"))
}

func TestUndecodableClusterStallsNoOther(t *testing.T) {
	operator := startOperator(t, kubeconfig)
	tenants, children := map[undecodable]blackbox.Tenant{}, map[undecodable][]blackbox.Snapshot{}
	for _, u := range undecodables {
		tenants[u] = blackbox.NewTenant(t, c)
		tenants[u].Create(manifests[u.ref])
	}
	for u, n := range tenants {
		n.Await(u.ref, blackbox.Ready)
		children[u] = u.children(n)
	}

	spoil := func(lax bool) {
		for u, n := range tenants {
			if u.lax == lax {
				n.Patch(u.ref, u.spoil)
			}
		}
	}
	spoil(false)
	expectAllLoopsServe(t)
	underLaxCRDs(blackbox.NewTenant(t, c), func() { spoil(true) })
	for u, n := range tenants {
		u.awaitReported(n)
	}

	operator.Stop(t)
	startOperator(t, kubeconfig).AwaitReadyz(t, http.StatusOK)
	expectAllLoopsServe(t)

	for u, n := range tenants {
		t.Run(u.name, func(t *testing.T) {
			n := n.In(t)
			u.awaitReported(n)
			n.ExpectUnchanged(children[u]...)
			if u.ref == web {
				n.Get("ClusterRoleBinding/web-varnish-clusterrolebinding-" + n.Namespace)
			}
			n.Patch(u.ref, u.mend)
			n.Await(u.ref, blackbox.Ready)
			n.ExpectUnchanged(children[u]...)
		})
	}
}

func TestUndecodableClusterCanBeDeleted(t *testing.T) {
	startOperator(t, kubeconfig)
	for _, u := range undecodables {
		if u.lax {
			continue
		}
		t.Run(u.name, func(t *testing.T) {
			n := blackbox.NewTenant(t, c)
			n.Create(manifests[u.ref])
			n.Await(u.ref, blackbox.Ready)
			if u.ref == web {
				n.Patch(web, "metadata: {finalizers: [clusterrole.finalizers.varnishcluster.ibm.com]}")
			}
			n.Patch(u.ref, u.spoil)
			u.awaitReported(n)
			n.Delete(u.ref, metav1.DeletePropagationBackground)
			n.AwaitGone("ClusterRole/web-varnish-clusterrole-" + n.Namespace)
			awaitNoPods(n)
		})
	}
}

// The operator may repair a status, since it is its own, so only the Event is certain to last.
func TestUndecodableStatusStallsNoOther(t *testing.T) {
	n := blackbox.NewTenant(t, c)
	fields := map[string]string{web: "backends", db: "readyMembers"}
	n.Create(manifests[web])
	n.Create(manifests[db], "spec: {paused: true}")
	for ref, field := range fields {
		n.Patch(ref, "status: {"+field+": "+notWhole+"}", "status")
	}
	startOperator(t, kubeconfig)
	expectAllLoopsServe(t)
	for ref, field := range fields {
		n.AwaitWarning(ref, "InvalidField", "status."+field)
		n.Patch(ref, "status: {"+field+": 0}", "status")
	}
	n.Patch(db, "spec: {paused: false}")
	n.Await(web, blackbox.Ready)
	n.Await(db, blackbox.Ready)
}

const undecodableVPA = `
kind: VerticalPodAutoscaler
metadata: {name: custom}
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: shop}
  updatePolicy: {updateMode: "Off", minReplicas: ` + notWhole + "}"

func TestUndecodableVPAStallsNoOther(t *testing.T) {
	n := blackbox.NewTenant(t, c)
	n.Create(blackbox.Deployment("shop"))
	custom := n.Create(undecodableVPA)
	n.Create(blackbox.Deployment("search"))
	startOperator(t, kubeconfig)
	n.Await(blackbox.ServedVPA("search"))
	expectAllLoopsServe(t)
	n.AwaitWarning(blackbox.Ref(custom), "InvalidField", "spec.updatePolicy.minReplicas")

	// It is still the user's VPA for that workload, and two would fight over its pods.
	framework.Check(t, blackbox.Has("spec", blackbox.Field(custom, "spec"))(n.Get(blackbox.Ref(custom))))
	if _, err := n.TryGet(blackbox.ServedVPA("shop")); !apierrors.IsNotFound(err) {
		t.Errorf("want no VPA beside the user's, got %v", err)
	}
	n.Delete(blackbox.Ref(custom), metav1.DeletePropagationBackground)
	n.Await(blackbox.ServedVPA("shop"))
}

func TestPluginWorksBesideUndecodableObjects(t *testing.T) {
	plugin := framework.Must(c.Binary("./cmd/kubectl-zonewise"))(t)
	n := blackbox.NewTenant(t, c)
	n.Create(blackbox.Deployment("shop"))
	n.Create(blackbox.Deployment("search"))
	n.Create(undecodableVPA)
	n.Create(blackbox.VarnishCluster("sound"))
	n.Create(blackbox.CouchbaseCluster("whole"))
	n.Create(manifests[web], undecodables[0].spoil)
	n.Create(manifests[db], undecodables[3].spoil)
	startOperator(t, kubeconfig)
	undecodables[0].awaitReported(n)
	undecodables[3].awaitReported(n)

	for _, test := range []struct{ args, want string }{
		{args: "zones --without-zone a", want: "whole"},
		{args: "explain vc/sound", want: "sound"},
		{args: "explain zcb/whole", want: "whole"},
		{args: "explain deploy/search", want: "search"},
		{args: "explain vc/web", want: "delaySeconds"},
		{args: "explain zcb/db", want: "fsGroup"},
	} {
		command := exec.CommandContext(t.Context(), plugin, append(strings.Fields(test.args), "-n", n.Namespace)...)
		command.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig, "KUBECACHEDIR="+t.TempDir())
		if out, err := command.CombinedOutput(); err != nil || !strings.Contains(string(out), test.want) {
			t.Errorf("%s: want output that names %s, got %v:\n%s", test.args, test.want, err, out)
		}
	}
}
