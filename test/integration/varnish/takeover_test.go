package varnish

import (
	"os"
	"strings"
	"testing"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
)

func takesOverFromIBM(r *rig) {
	vc := r.submit("web", func(spec *v1alpha1.VarnishClusterSpec) {
		spec.Replicas = new(int32(2))
		spec.Varnish.Controller.Image = "ibmcom/varnish-controller:0.35.0"
	})
	r.patch(`{"metadata":{"finalizers":["clusterrole.finalizers.varnishcluster.ibm.com","clusterrolebinding.finalizers.varnishcluster.ibm.com"]}}`)
	objects := string(framework.Must(os.ReadFile("testdata/ibm.yaml"))(r))
	r.apply(strings.NewReplacer("UID", string(vc.UID), "NAMESPACE", r.namespace).Replace(objects))
	r.awaitField("sts/web-varnish", "{.status.readyReplicas}", "2")
	identities := func() string {
		return r.podUIDs() + r.kubectl("get", "sts/web-varnish", "svc/web", "secret/web-varnish-secret", "-o",
			"jsonpath={.items[*].metadata.uid} {.items[1].spec.clusterIP} {.items[2].data}")
	}
	before := identities()

	r.start("zonewise:1")
	r.awaitReason(v1alpha1.ConditionPodsUpdated, "AwaitingPodDeletion")
	r.kubectl("label", "vc/web", "--overwrite", "team=search")
	r.awaitField("svc/web", "{.metadata.labels.team}", "search")
	r.awaitReason(v1alpha1.ConditionReady, "Ready")
	if after := identities(); after != before {
		r.Errorf("the takeover changed\n%s to\n%s", before, after)
	}

	oldSidecar := []string{"list secrets", "update pods " + r.namespace, "watch endpoints " + r.namespace}
	agent := []string{"watch nodes", "patch pods " + r.namespace + " web-varnish-0"}
	r.kubectl("delete", "--wait=false", "pod/web-varnish-0")
	r.awaitField("pod/web-varnish-0", "{.spec.containers[*].image}", "varnish:1 varnish:1")
	r.awaitAccess(true, append(oldSidecar, agent...)...)

	r.kubectl("delete", "--wait=false", "pod/web-varnish-1")
	r.awaitAccess(false, oldSidecar...)
	r.awaitAccess(true, agent...)
	r.awaitGone("role/web-varnish-role-" + r.namespace)

	r.kubectl("delete", "vc/web", "--timeout=1m")
	r.awaitGone("clusterrole/web-varnish-clusterrole-"+r.namespace, "clusterrolebinding/web-varnish-clusterrolebinding-"+r.namespace)
}

func TestAPodThatLooksOldGainsNothing(t *testing.T) {
	f := newFixture(t)
	vc := f.create(nil)
	f.kubectl("run", "web-varnish-7", "--image=x", "--labels=varnish-owner=web,varnish-component=varnish,varnish-uid="+string(vc.UID))
	f.patch(`{"spec":{"service":{"port":81}}}`)
	f.awaitReason(v1alpha1.ConditionReconciled, "Reconciled")
	f.awaitAccess(false, "list secrets")
}

func TestIBMFinalizersAreReleased(t *testing.T) {
	f := newFixture(t)
	f.create(nil)
	f.patch(`{"metadata":{"finalizers":["clusterrole.finalizers.varnishcluster.ibm.com","example.com/other"]}}`)
	f.kubectl("delete", "vc/web", "--wait=false")
	f.awaitField("vc/web", "{.metadata.finalizers[*]}", "example.com/other")
	f.awaitGone("clusterrole/web-varnish-clusterrole-" + f.namespace)
}
