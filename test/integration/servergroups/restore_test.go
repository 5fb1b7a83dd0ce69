package servergroups

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/faults"
)

// backup is what a disaster leaves of a cluster whose resource is kept in Git.
type backup struct {
	clusterID string
	members   []string
	claims    []corev1.PersistentVolumeClaim
	secret    *corev1.Secret
}

// disaster writes documents, backs the cluster up and deletes all of it. The disks stay, as snapshots would.
func (f *fixture) disaster() backup {
	f.Helper()
	b := backup{members: f.settle()}
	f.AwaitIdle()
	f.rest(b.members[0]).writeDocuments(f)
	b.clusterID, b.claims = f.get().Status.ClusterID, f.claims()
	b.secret = framework.Must(c.Kube.CoreV1().Secrets(f.Namespace).Get(f.Context(), "db-admin", metav1.GetOptions{}))(f)
	f.wipe(v1alpha1.LabelMember)
	return b
}

// wipe deletes the resource, its Secret and some of its claims.
func (f *fixture) wipe(claims string) {
	f.Helper()
	f.remove()
	f.Kubectl("delete", "pvc", "-l", claims)
	f.Delete("secrets/db-admin")
	f.site.Shelve()
}

// asRestored drops what a backup tool drops.
func asRestored(saved metav1.ObjectMeta) metav1.ObjectMeta {
	annotations := maps.Clone(saved.Annotations)
	maps.DeleteFunc(annotations, func(key, _ string) bool { return strings.Contains(key, "kubernetes.io/") })
	return metav1.ObjectMeta{Name: saved.Name, Labels: saved.Labels, Annotations: annotations}
}

func (f *fixture) restoreClaim(saved corev1.PersistentVolumeClaim) {
	f.Helper()
	f.Patch("/api/v1/persistentvolumes/"+saved.Spec.VolumeName, "spec: {claimRef: {uid: null, resourceVersion: null}}")
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: asRestored(saved.ObjectMeta), Spec: saved.Spec}
	framework.Must(c.Kube.CoreV1().PersistentVolumeClaims(f.Namespace).Create(f.Context(), claim, metav1.CreateOptions{}))(f)
}

func (f *fixture) restoreSecret(saved *corev1.Secret) {
	f.Helper()
	secret := &corev1.Secret{ObjectMeta: asRestored(saved.ObjectMeta), Data: saved.Data}
	framework.Must(c.Kube.CoreV1().Secrets(f.Namespace).Create(f.Context(), secret, metav1.CreateOptions{}))(f)
}

func (f *fixture) expectRestored(b backup) {
	f.Helper()
	f.rest(f.settle()[0]).expectDocuments(f)
	framework.Equal(f, "cluster", f.get().Status.ClusterID, b.clusterID)
}

func TestClaimsRestoredAfterAnEmptyClusterHasFormed(t *testing.T) {
	f := newFixture(t)
	s := durable(zones, 3)
	f.create(s)
	f.settle()
	s.Servers[0].Name = "renamed"
	f.edit(func(edited *spec) { *edited = s })
	b := f.disaster()
	f.expectMembers(b.members, "db-0003", "db-0004", "db-0005")

	f.create(s)
	empty := f.settle()
	delete(b.claims[0].Labels, v1alpha1.LabelClusterUID) // as the first release made them
	for _, claim := range b.claims {
		f.restoreClaim(claim)
	}
	f.AwaitIdle()
	framework.Equal(t, "claims", len(f.claims()), 6)
	selector := v1alpha1.LabelClusterUID + "=" + string(f.get().UID)
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonClaimsRetained, "db-0003-default", "db-0005-default", "data may be lost", selector)
	f.ExpectNoWrites(func() {})
	framework.Equal(t, "pods", len(f.pods()), len(empty))

	// This is what the message advises.
	f.wipe(selector)
	f.restoreSecret(b.secret)
	f.create(s)
	f.expectRestored(b)
}

// restoreInAnyOrder creates the resource without an inventory, after one claim: only that tells
// that there is data. It calls pause before each of the other objects.
func (f *fixture) restoreInAnyOrder(b backup, s spec, random *rand.Rand, pause func()) {
	f.Helper()
	random.Shuffle(len(b.claims), func(i, j int) { b.claims[i], b.claims[j] = b.claims[j], b.claims[i] })
	f.restoreClaim(b.claims[0])
	steps := []func(){func() { f.restoreSecret(b.secret) }}
	for _, claim := range b.claims[1:] {
		steps = slices.Insert(steps, random.IntN(len(steps)+1), func() { f.restoreClaim(claim) })
	}
	f.create(s)
	for _, step := range steps {
		pause()
		step()
	}
}

// From the second round on, a share of all writes fails.
func TestRestoreInAnyOrder(t *testing.T) {
	f, random := newFixture(t), rand.New(rand.NewPCG(faults.Seed(t), 2))
	s := durable(zones, 3)
	s.Servers[0].VolumeMounts.Data, s.Cluster.AutoFailoverTimeout = "disk", nil
	f.create(s)
	for round, start := 0, time.Now(); round < 2 || time.Since(start) < faults.SoakTime(t); round++ {
		b := f.disaster()
		if round > 0 {
			f.Faults.FailWrites(0.2)
		}
		f.restoreInAnyOrder(b, s, random, func() { f.awaitPolls(1) })
		f.Faults.Heal()
		f.expectRestored(b)
	}
	framework.Equal(t, "initialisations", f.site.Calls(inits), 1)
}

func TestPodRestoredLateIsNoStray(t *testing.T) {
	f := newFixture(t)
	f.create(ephemeral(zones, 3))
	f.settle()
	saved := f.Pod("db-0001")
	f.Delete("pods/db-0001")
	f.awaitHealth("db-0003", v1alpha1.HealthHealthy)
	members := f.settle()

	saved.ObjectMeta, saved.Spec.NodeName = asRestored(saved.ObjectMeta), ""
	framework.Must(c.Kube.CoreV1().Pods(f.Namespace).Create(t.Context(), saved, metav1.CreateOptions{}))(t)
	f.awaitPods(3)
	f.expectMembers(f.settle(), members...)
}

// The backup is restored over the running cluster, which has replaced those members since.
func TestRestoreOfFormerMembersLeavesNoStray(t *testing.T) {
	f := newFixture(t)
	f.create(durable(zones, 3))
	f.rest(f.settle()[0]).writeDocuments(t)
	f.AwaitIdle()
	pods, claims := f.pods(), f.claims()
	f.edit(func(s *spec) { s.Servers[0].Name = "renamed" })
	members := f.settle()

	f.restoreClaim(claims[0])
	for i, pod := range pods {
		pod.ObjectMeta, pod.Spec.NodeName = asRestored(pod.ObjectMeta), ""
		if i == 2 {
			f.Stop()
		}
		created := framework.Must(c.Kube.CoreV1().Pods(f.Namespace).Create(t.Context(), &pod, metav1.CreateOptions{}))(t)
		if i == 2 { // this one has ended before the operator sees it
			patch := []byte(`{"status": {"phase": "Failed"}}`)
			framework.Must(c.Kube.CoreV1().Pods(f.Namespace).Patch(t.Context(), created.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status"))(t)
			f.start()
		}
	}
	f.awaitPods(3)
	f.restoreClaim(claims[1])
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonClaimsRetained, claims[0].Name, claims[1].Name)
	f.ExpectNoWrites(func() {})

	f.Kubectl("delete", "pvc", claims[0].Name, claims[1].Name)
	f.expectMembers(f.settle(), members...)
	f.rest(members[0]).expectDocuments(t)
}

// A GitOps tool puts back the annotation of an old export, whose claims are long gone.
func TestOldInventoryDoesNotFreezeARunningCluster(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]spec{"with volumes": durable(zones, 1), "without": ephemeral(zones, 1)} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.create(s)
			f.settle()
			f.Annotate("couchbaseclusters/db", controller.InventoryAnnotation, `{"name":"db","uid":"earlier","claims":["db-0007-default"]}`)
			f.resize(2)
			f.expectMembers(f.settle(), "db-0000", "db-0001")
			_, isCopy := controller.InventoryOf(f.get())
			framework.Equal(t, "counts as a copy", isCopy, false)
		})
	}
}

func TestVBucketsWithoutACopyStopEverything(t *testing.T) {
	f := newFixture(t)
	f.create(durable(zones, 3))
	f.settle()
	admin := f.rest("db-0000")
	admin.createBucket(t, "scratch", "0")
	framework.Check(t, admin.FailOver(t.Context(), []string{f.otpNode("db-0002")}))
	f.site.Excuse("a hard failover lost")
	f.Kubectl("delete", "pod", "db-0002")
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonDataAtRisk, "scratch", "db-0002")
	f.awaitPods(3)
	f.Until("the member to return", func() bool { return membership.Serving(f.Pod("db-0002")) })
	f.AwaitIdle()
	framework.Equal(t, "recoveries and rebalances", fmt.Sprint(f.site.Calls(recoveries), f.site.Calls(rebalances)), "0 1")

	// The administrator gives the vBuckets up. The claim that has them is still not ours to delete.
	framework.Check(t, admin.Rebalance(t.Context(), []string{f.otpNode("db-0000"), f.otpNode("db-0001"), f.otpNode("db-0002")}, nil))
	f.site.Excuse("db-0002.db." + f.Namespace + ".svc was ejected")
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonClaimsRetained, "db-0002-default")
	f.Kubectl("delete", "pvc", "db-0002-default")
	f.expectMembers(f.settle(), "db-0000", "db-0001", "db-0003")
}
