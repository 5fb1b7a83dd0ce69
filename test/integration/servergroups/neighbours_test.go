package servergroups

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller/servergroups"
	"github.com/zonewise/zonewise/test/framework"
)

func TestMutatingWebhookCausesNoLoop(t *testing.T) {
	t.Parallel()
	const overrule = `{"op": "add", "path": "/metadata/labels/team", "value": "theirs"}`
	for resource, patch := range map[string]string{
		"pods":     `[` + overrule + `, {"op": "add", "path": "/metadata/annotations/injected", "value": "true"}]`,
		"services": `[` + overrule + `, {"op": "add", "path": "/spec/ports/0/appProtocol", "value": "http"}]`,
	} {
		t.Run(resource, func(t *testing.T) {
			f := newFixture(t)
			c.MutateObjects(t, f.Namespace, resource, patch)
			s := ephemeral(zones, 1)
			s.Servers[0].Pod.Metadata.Labels = map[string]string{"team": "ours"}
			f.create(s)
			f.settle()
			f.AwaitField(resource, "{.items[0].metadata.labels.team}", "theirs")
			f.ExpectNoWrites(func() {})
		})
	}
}

func TestQuotaShowsInStatus(t *testing.T) {
	f := newFixture(t)
	f.Kubectl("create", "quota", "small", "--hard=pods=2")
	f.AwaitField("quota/small", "{.status.hard.pods}", "2")
	f.create(ephemeral(zones, 2))
	f.settle()
	f.resize(3)
	f.awaitCondition(v1alpha1.ConditionReady, "Refused", "db-0002", "exceeded quota")
	f.AwaitBackOff(1)
	f.Kubectl("delete", "quota", "small")
	f.expectMembers(f.settle(), "db-0000", "db-0001", "db-0002")
}

func TestTakenNamesAreLeftAlone(t *testing.T) {
	f := newFixture(t)
	f.Kubectl("create", "service", "externalname", "db", "--external-name=db.example.com")
	f.Kubectl("run", "db-0001", "--image=theirs", `--overrides={"spec":{"nodeName":"a"}}`)
	theirs := func() string {
		return f.Kubectl("get", "service/db", "pod/db-0001", "-o", "jsonpath={.items[*].metadata['uid','labels']}")
	}
	before := theirs()
	f.create(ephemeral(zones, 2))
	f.awaitCondition(v1alpha1.ConditionReady, "NameTaken", "Service", "Pod")
	f.AwaitBackOff(2) // one for each name
	framework.Equal(t, "their objects", theirs(), before)
	// Couchbase would send the password to wherever their Service points.
	framework.Equal(t, "initialisations", f.site.Calls(inits), 0)

	f.Kubectl("delete", "--wait=false", "service/db", "pod/db-0001")
	f.expectMembers(f.settle(), "db-0000", "db-0001")
}

func TestTerminatingNamespace(t *testing.T) {
	f := newFixture(t)
	f.create(durable(zones, 1))
	f.settle()
	// A namespace loses its pods first, and all else once the last pod has gone.
	f.Kubectl("run", bystander, "--image=theirs", `--overrides={"metadata":{"finalizers":["example.com/slow"]},"spec":{"nodeName":"a"}}`)
	f.Kubectl("delete", "namespace", f.Namespace, "--wait=false")
	f.awaitCondition(v1alpha1.ConditionStalled, "Refused", "being terminated")
	f.AwaitBackOff(1)
}

// The control plane is this test's own. It has no scheduler, so the pods stay pending.
func TestCRDGoesAndReturns(t *testing.T) {
	t.Parallel()
	f := framework.StartCluster(t, framework.Options{NoCRDs: true}).NewFixture(t)
	f.Start(servergroups.Loop(servergroups.NewOptions()))
	const crd = "manifests/crds/couchbase.zonewise.io_couchbaseclusters.yaml"

	var claims []string
	for range 2 {
		f.Kubectl("apply", "-f", crd)
		framework.Eventually(t, func() error {
			db := &v1alpha1.CouchbaseCluster{ObjectMeta: metav1.ObjectMeta{Name: "db"}, Spec: durable(zones, 1)}
			_, err := f.Zonewise.CouchbaseV1alpha1().CouchbaseClusters(f.Namespace).Create(t.Context(), db, metav1.CreateOptions{})
			return err
		})
		f.Kubectl("wait", "--for=create", "--timeout=90s", "pod/db-0000")
		f.Kubectl("delete", "-f", crd)
		f.AwaitSeries(seriesPrefix, 0)
		f.Kubectl("delete", "pod/db-0000", "service/db", "service/db-srv", "pdb/db-pdb") // as the garbage collector would
		claims = append(claims, f.Kubectl("get", "pvc/db-0000-default", "-o", "jsonpath={.metadata.uid}{.metadata.ownerReferences}"))
	}
	framework.Equal(t, "the claim after the second time", claims[1], claims[0])
}
