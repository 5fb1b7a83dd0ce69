package servergroups

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller/servergroups"
	"github.com/zonewise/zonewise/test/framework"
)

// expectBackOff waits for the retries to slow down, and fails on a hot loop.
func (f *fixture) expectBackOff(writesPerTry int) {
	f.Helper()
	framework.Check(f, f.injector.AwaitQuiet(pollInterval/2))
	before, start := len(f.injector.Writes()), time.Now()
	time.Sleep(quiet)
	writes := f.injector.Writes()[before:]
	if tries := 2 * int(time.Since(start)/pollInterval+1); len(writes) > tries*writesPerTry {
		f.Errorf("a hot loop: %v", writes)
	}
}

func TestMutatingWebhookCausesNoLoop(t *testing.T) {
	t.Parallel()
	const overrule = `{"op": "add", "path": "/metadata/labels/team", "value": "theirs"}`
	for resource, patch := range map[string]string{
		"pods":     `[` + overrule + `, {"op": "add", "path": "/metadata/annotations/injected", "value": "true"}]`,
		"services": `[` + overrule + `, {"op": "add", "path": "/spec/ports/0/appProtocol", "value": "http"}]`,
	} {
		t.Run(resource, func(t *testing.T) {
			f := newFixture(t)
			c.MutateObjects(t, f.namespace, resource, patch)
			s := ephemeral(zones, 1)
			s.Servers[0].Pod.Metadata.Labels = map[string]string{"team": "ours"}
			f.create(s)
			f.settle()
			f.awaitGet(resource, "{.items[0].metadata.labels.team}", "theirs")
			f.expectNoWrites(func() {})
		})
	}
}

func TestQuotaShowsInStatus(t *testing.T) {
	f := newFixture(t)
	f.kubectl("create", "quota", "small", "--hard=pods=2")
	f.awaitGet("quota/small", "{.status.hard.pods}", "2")
	f.create(ephemeral(zones, 2))
	f.settle()
	f.resize(3)
	f.awaitCondition(v1alpha1.ConditionReady, "Refused", "db-0002", "exceeded quota")
	f.expectBackOff(1)
	f.kubectl("delete", "quota", "small")
	f.expectMembers(f.settle(), "db-0000", "db-0001", "db-0002")
}

func TestTakenNamesAreLeftAlone(t *testing.T) {
	f := newFixture(t)
	f.kubectl("create", "service", "externalname", "db", "--external-name=db.example.com")
	f.kubectl("run", "db-0001", "--image=theirs", `--overrides={"spec":{"nodeName":"a"}}`)
	theirs := func() string {
		return f.kubectl("get", "service/db", "pod/db-0001", "-o", "jsonpath={.items[*].metadata['uid','labels']}")
	}
	before := theirs()
	f.create(ephemeral(zones, 2))
	f.awaitCondition(v1alpha1.ConditionReady, "NameTaken", "Service", "and 1 more")
	f.expectBackOff(1)
	expect(t, "their objects", theirs(), before)
	// Couchbase would send the password to wherever their Service points.
	expect(t, "initialisations", f.site.Calls(inits), 0)

	f.kubectl("delete", "--wait=false", "service/db", "pod/db-0001")
	f.expectMembers(f.settle(), "db-0000", "db-0001")
}

func TestTerminatingNamespace(t *testing.T) {
	f := newFixture(t)
	f.create(durable(zones, 1))
	f.settle()
	// A namespace loses its pods first, and all else once the last pod has gone.
	f.kubectl("run", bystander, "--image=theirs", `--overrides={"metadata":{"finalizers":["example.com/slow"]},"spec":{"nodeName":"a"}}`)
	f.kubectl("delete", "namespace", f.namespace, "--wait=false")
	f.awaitCondition(v1alpha1.ConditionStalled, "Refused", "being terminated")
	f.expectBackOff(1)
}

// The control plane is this test's own. It has no scheduler, so the pods stay pending.
func TestCRDGoesAndReturns(t *testing.T) {
	t.Parallel()
	own := framework.Must(framework.Start(t.Context(), framework.Options{NoCRDs: true}))(t)
	defer own.Stop()
	f := &fixture{T: t}
	f.operator = framework.Must(own.StartOperator(klog.NewContext(t.Context(), klog.Logger{}), nil, servergroups.Loop(servergroups.NewOptions())))(t)
	defer f.stop()
	kubectl := func(args ...string) string { return framework.Must(own.Kubectl(t.Context(), "", args...))(t) }
	const crd = "manifests/crds/couchbase.zonewise.io_couchbaseclusters.yaml"

	var claims []string
	for range 2 {
		kubectl("apply", "-f", crd)
		framework.Eventually(t, func() error {
			db := &v1alpha1.CouchbaseCluster{ObjectMeta: metav1.ObjectMeta{Name: "db"}, Spec: durable(zones, 1)}
			_, err := own.Zonewise.CouchbaseV1alpha1().CouchbaseClusters("default").Create(t.Context(), db, metav1.CreateOptions{})
			return err
		})
		kubectl("wait", "--for=create", "--timeout=90s", "pod/db-0000")
		kubectl("delete", "-f", crd)
		f.awaitSeries(0)
		kubectl("delete", "pod/db-0000", "service/db", "service/db-srv", "pdb/db-pdb") // as the garbage collector would
		claims = append(claims, kubectl("get", "pvc/db-0000-default", "-o", "jsonpath={.metadata.uid}{.metadata.ownerReferences}"))
	}
	expect(t, "the claim after the second time", claims[1], claims[0])
}
