package servergroups

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/couchbasesim"
)

const gracefulFailovers = "POST /controller/startGracefulFailover"

// mustServe has the simulator object, until the test ends, whenever a vBucket has no active copy that runs.
func (f *fixture) mustServe() {
	f.site.Inject(func(faults *couchbasesim.Faults) { faults.MustServe = true })
	f.Cleanup(func() { f.site.Inject(func(faults *couchbasesim.Faults) { faults.MustServe = false }) })
}

// drain leaves the pods of other tests alone.
func (f *fixture) drain(node string) {
	f.Helper()
	f.Kubectl("drain", node, "--delete-emptydir-data", "--timeout=3m", "--pod-selector="+v1alpha1.LabelCluster+"="+f.name)
}

// evict reports whether the API server lets the pod go.
func (f *fixture) evict(pod *corev1.Pod, dryRun []string) bool {
	f.Helper()
	eviction := &policyv1.Eviction{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, DeleteOptions: &metav1.DeleteOptions{DryRun: dryRun, Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
	}
	err := c.Kube.CoreV1().RESTClient().Post().Namespace(f.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		Body(eviction).MaxRetries(0).Do(f.Context()).Error()
	if !apierrors.IsTooManyRequests(err) {
		framework.Check(f, err)
	}
	return err == nil
}

func (f *fixture) mayEvict(pod string) bool { return f.evict(f.Pod(pod), dryRun) }

// Each zone has one node, so an evicted member can land only when that is uncordoned.
func TestDrainOfEveryNodeInTurn(t *testing.T) {
	f := newFixture(t)
	own := f.ownZones()
	s := durable(own, 4)
	s.Servers = append(s.Servers, class("query", 1, v1alpha1.ServiceQuery))
	f.create(s)
	f.rest(f.settle()[0]).writeDocuments(t)
	f.mustServe()
	for _, node := range own {
		f.drain(node)
		f.Kubectl("uncordon", node)
	}
	f.expectMembers(f.settle()[:4], "db-0000", "db-0001", "db-0002", "db-0003")
	f.rest("db-0000").expectDocuments(t)
	framework.Equal(t, "graceful failovers", f.site.Calls(gracefulFailovers), 4)
}

func TestCordonsAreServedOneAtATimeAndUndone(t *testing.T) {
	f := newFixture(t)
	own := f.ownZones()
	f.create(durable(own, 3))
	members := f.settle()
	pod := f.Pod("db-0000").UID
	f.mustServe()

	f.site.Inject(func(faults *couchbasesim.Faults) { faults.HoldRebalance = true })
	f.Kubectl("cordon", own[0], own[1])
	f.AwaitCount("graceful failovers", func() int { return f.site.Calls(gracefulFailovers) }, 1)
	f.awaitPolls(2)
	framework.Equal(t, "evictable before the handover ends", f.mayEvict("db-0000"), false)
	f.site.Inject(func(faults *couchbasesim.Faults) { faults.HoldRebalance = false })
	f.Until("the first pod to be evictable", func() bool { return f.mayEvict("db-0000") })
	f.ExpectNoWrites(func() {})
	framework.Equal(t, "the second is evictable too", f.mayEvict("db-0001"), false)

	f.Kubectl("uncordon", own[1], own[0])
	f.expectMembers(f.settle(), members...)
	framework.Equal(t, "pod", f.Pod("db-0000").UID, pod)
	framework.Equal(t, "evictable afterwards", f.mayEvict("db-0000"), false)
	framework.Equal(t, "graceful failovers", f.site.Calls(gracefulFailovers), 1)
}

func TestDrainedMemberIsRecoveredWhereItLands(t *testing.T) {
	f := newFixture(t)
	own := f.ownZones()
	f.create(durable(own, 3))
	members := f.settle()
	spare := own[0] + "-spare"
	framework.Check(t, c.AddNodes(t.Context(), framework.Node{Name: spare, Zone: own[0]}))
	f.mustServe()
	f.drain(own[0])
	f.expectMembers(f.settle(), members...)
	framework.Equal(t, "node", f.Pod("db-0000").Spec.NodeName, spare)
	framework.Equal(t, "recoveries", f.site.Calls(recoveries), 1)
}
