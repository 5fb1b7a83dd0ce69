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
	r.Apply(strings.NewReplacer("UID", string(vc.UID), "NAMESPACE", r.Namespace).Replace(objects))
	r.AwaitField("sts/web-varnish", "{.status.readyReplicas}", "2")
	identities := func() string {
		return r.podUIDs() + r.Kubectl("get", "sts/web-varnish", "svc/web", "secret/web-varnish-secret", "-o",
			"jsonpath={.items[*].metadata.uid} {.items[1].spec.clusterIP} {.items[2].data}")
	}
	before := identities()

	r.start("zonewise:1")
	r.awaitReason(v1alpha1.ConditionPodsUpdated, "AwaitingPodDeletion")
	r.Kubectl("label", "vc/web", "--overwrite", "team=search")
	r.AwaitField("svc/web", "{.metadata.labels.team}", "search")
	r.awaitReason(v1alpha1.ConditionReady, "Ready")
	if after := identities(); after != before {
		r.Errorf("the takeover changed\n%s to\n%s", before, after)
	}

	oldSidecar := []string{"list secrets", "update pods " + r.Namespace, "watch endpoints " + r.Namespace}
	agent := []string{"watch nodes", "patch pods " + r.Namespace + " web-varnish-0"}
	r.Kubectl("delete", "--wait=false", "pod/web-varnish-0")
	r.AwaitField("pod/web-varnish-0", "{.spec.containers[*].image}", "varnish:1 varnish:1")
	r.awaitAccess(true, append(oldSidecar, agent...)...)

	r.Kubectl("delete", "--wait=false", "pod/web-varnish-1")
	r.awaitAccess(false, oldSidecar...)
	r.awaitAccess(true, agent...)
	r.AwaitGone("role/web-varnish-role-" + r.Namespace)

	r.Kubectl("delete", "vc/web", "--timeout=1m")
	r.AwaitGone("clusterrole/web-varnish-clusterrole-"+r.Namespace, "clusterrolebinding/web-varnish-clusterrolebinding-"+r.Namespace)
}

func TestAPodThatLooksOldGainsNothing(t *testing.T) {
	f := newFixture(t)
	vc := f.create(nil)
	f.Kubectl("run", "web-varnish-7", "--image=x", "--labels=varnish-owner=web,varnish-component=varnish,varnish-uid="+string(vc.UID))
	f.patch(`{"spec":{"service":{"port":81}}}`)
	f.awaitReason(v1alpha1.ConditionReconciled, "Reconciled")
	f.awaitAccess(false, "list secrets")
}

func TestIBMFinalizersAreReleased(t *testing.T) {
	f := newFixture(t)
	f.create(nil)
	f.patch(`{"metadata":{"finalizers":["clusterrole.finalizers.varnishcluster.ibm.com","example.com/other"]}}`)
	f.Kubectl("delete", "vc/web", "--wait=false")
	f.AwaitField("vc/web", "{.metadata.finalizers[*]}", "example.com/other")
	f.AwaitGone("clusterrole/web-varnish-clusterrole-" + f.Namespace)
}
