package servergroups

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/couchbasesim"
	"github.com/zonewise/zonewise/test/framework/faults"
)

func (f *fixture) power(on bool, nodes ...string) {
	f.Helper()
	for _, node := range nodes {
		framework.Check(f, kubelets.SetPower(f.Context(), node, on))
	}
}

// loseStorage takes a member's disk, claim and pod.
func (f *fixture) loseStorage(member string) {
	f.Helper()
	f.site.Destroy(member)
	f.Kubectl("delete", "--wait=false", "pvc/"+member+"-default", "pod/"+member)
}

func TestLostPodReturnsToItsVolume(t *testing.T) {
	f := newFixture(t)
	f.create(durable(zones, 3))
	members, claim := f.settle(), f.claims()[1].UID

	// The claim is still the member's, although a tool has stripped it.
	f.Stop()
	f.Kubectl("annotate", "pvc", "db-0001-default", v1alpha1.AnnotationMember+"-")
	f.Delete("pods/db-0001")
	f.awaitPods(2)
	f.start()
	f.expectMembers(f.settle(), members...)
	framework.Equal(t, "claim", f.claims()[1].UID, claim)

	evicted := f.Pod("db-0002").UID
	f.Kubectl("patch", "pod", "db-0002", "--subresource=status", "-p", `{"status":{"phase":"Failed","reason":"Evicted"}}`)
	f.Until("the evicted pod to go", func() bool {
		return !slices.ContainsFunc(f.pods(), func(pod corev1.Pod) bool { return pod.UID == evicted })
	})
	f.expectMembers(f.settle(), members...)
	framework.Equal(t, "failovers by the operator", f.site.Calls(failovers), 0)
}

func TestLostStorageIsReplacedUnlessDataWouldGo(t *testing.T) {
	f := newFixture(t)
	s := durable(zones, 3)
	s.Cluster.AutoFailoverTimeout = nil // so that a failover is the operator's
	f.create(s)
	f.settle()
	f.loseStorage("db-0000")
	f.awaitHealth("db-0003", v1alpha1.HealthHealthy)
	f.expectMembers(f.settle(), "db-0001", "db-0002", "db-0003")
	framework.Equal(t, "failovers", f.site.Calls(failovers), 1)

	f.rest("db-0001").createBucket(t, "scratch", "0")
	f.awaitCondition(v1alpha1.ConditionSurvivesZoneLoss, membership.ReasonLosesData, "scratch")
	f.loseStorage("db-0002")
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonDataAtRisk, "db-0002", "vBuckets")
	f.awaitPods(3)
	f.AwaitIdle()
	framework.Equal(t, "failovers", f.site.Calls(failovers), 1)
}

func TestPodsWithoutVolumes(t *testing.T) {
	f := newFixture(t)
	f.create(ephemeral(zones, 3))
	f.settle()

	// While its cache is behind, the operator cannot store the decision to replace a member, so it must not act on it.
	release := f.Faults.Hold("couchbaseclusters")
	f.Kubectl("annotate", "couchbasecluster", "db", "edited=true")
	f.Delete("pods/db-0001")
	f.awaitPods(2)
	f.awaitPolls(staleRetries)
	framework.Equal(t, "pods created", f.podsCreated.Load(), 3)
	release()
	f.awaitHealth("db-0003", v1alpha1.HealthHealthy)
	f.expectMembers(f.settle(), "db-0000", "db-0002", "db-0003")

	f.Stop()
	framework.Check(t, c.Kube.CoreV1().Pods(f.Namespace).DeleteCollection(t.Context(), metav1.DeleteOptions{}, f.selector()))
	f.start()
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonDataLost)
	framework.Equal(t, "initialisations", f.site.Calls(inits), 1)
}

func TestZoneIsLostAndReturns(t *testing.T) {
	f := newFixture(t)
	own := f.ownZones()
	s := durable(own, 3)
	s.Servers = append(s.Servers, class("query", 3, v1alpha1.ServiceQuery))
	f.create(s)
	members := f.settle()

	f.power(false, own[0])
	f.awaitHealth("db-0000", v1alpha1.HealthFailedOver)
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonZoneLost, "db-0000", "db-0003", own[0])
	f.AwaitField("pod/db-0000", `{.status.conditions[?(@.type=="`+v1alpha1.ReadinessGate+`")].status}`, "False")
	f.AwaitField("events", `{.items[?(@.reason=="ZoneLost")].type}`, "Warning")
	f.power(true, own[0])
	f.expectMembers(f.settle(), members...)
	framework.Equal(t, "recoveries", f.site.Calls(recoveries), 2)
	framework.Equal(t, "rebalances", f.site.Calls(rebalances), 2)

	f.site.Inject(func(faults *couchbasesim.Faults) { faults.NoDeltaRecovery = true })
	f.power(false, own[1])
	f.awaitHealth("db-0001", v1alpha1.HealthFailedOver)
	f.power(false, own[2])
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonNoQuorum, own[2])
	f.power(true, own[1], own[2])
	f.expectMembers(f.settle(), members...)
	framework.Equal(t, "failovers by the operator", f.site.Calls(failovers), 0)
}

func TestLeavingAZoneThatIsGoneForGood(t *testing.T) {
	f := newFixture(t)
	own := f.ownZones()
	f.create(durable(own, 3))
	f.settle()
	f.site.Inject(func(faults *couchbasesim.Faults) { faults.MayAbandon = true })
	f.power(false, own[2])
	f.awaitHealth("db-0002", v1alpha1.HealthFailedOver)

	f.edit(func(s *spec) { s.Servers[0].Name, s.Servers[0].ServerGroups = "moved", []string{own[0], own[1], "c"} })
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonScaling, "db-0002 is out of the cluster")
	f.Kubectl("delete", "pod", "db-0002", "--force", "--wait=false", "--ignore-not-found") // as deleting its node would
	f.expectMembers(f.settle(), "db-0003", "db-0004", "db-0005")
}

func TestCouchbaseMisbehaves(t *testing.T) {
	f := newFixture(t)
	f.site.Inject(func(faults *couchbasesim.Faults) {
		*faults = couchbasesim.Faults{DNSMisses: 4, ConflictingMoves: 1, FailRebalances: 1, StaleTasks: 2}
	})
	f.create(durable(zones, 4))
	f.settle()
	framework.Equal(t, "rebalances", f.site.Calls(rebalances), 2)

	f.site.Inject(func(faults *couchbasesim.Faults) {
		*faults = couchbasesim.Faults{StopRebalances: 1, FailRebalances: 1, StaleTasks: 100}
	})
	f.resize(3)
	f.expectMembers(f.settle(), "db-0000", "db-0001", "db-0002")
	framework.Equal(t, "rebalances", f.site.Calls(rebalances), 5)
}

func TestNewPodIsReadyOnlyOnceItHasItsData(t *testing.T) {
	f := newFixture(t)
	f.create(ephemeral(zones, 2))
	f.settle()
	f.site.Inject(func(faults *couchbasesim.Faults) { faults.FailRebalances = 1000 })
	f.resize(3)
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonRebalanceFailed, "attempt", "See logs")
	f.awaitHealth("db-0002", v1alpha1.HealthHealthy)
	framework.Equal(t, "gate", membership.PodCondition(f.Pod("db-0002"), v1alpha1.ReadinessGate).Status, "")
	f.site.Inject(func(faults *couchbasesim.Faults) { faults.FailRebalances = 0 })
	f.settle()
}

func TestHungCouchbaseHoldsUpNoOtherCluster(t *testing.T) {
	t.Parallel()
	f := idleFixture(t)
	// No call is ever answered or given up on, so a worker that waits for one is gone for good.
	const moreThanTheWorkers = 9
	hung, end := make(chan struct{}, moreThanTheWorkers), make(chan struct{})
	f.wrapCouchbase = func(http.RoundTripper) http.RoundTripper {
		return faults.TransportFunc(func(*http.Request) (*http.Response, error) {
			select {
			case hung <- struct{}{}:
			case <-end:
			}
			<-end
			return nil, context.Canceled
		})
	}
	defer close(end)
	f.start()
	for i := range moreThanTheWorkers {
		f.named(fmt.Sprint("hung", i)).create(ephemeral(zones, 1))
	}
	f.AwaitCount("clusters reached", func() int { return len(hung) }, moreThanTheWorkers)
	f.create(ephemeral(zones, 2))
	f.awaitPods(2)
}

func TestCredentialsGoToNoFormerAddress(t *testing.T) {
	t.Parallel()
	f := idleFixture(t)
	var calls atomic.Int32
	f.wrapCouchbase = func(next http.RoundTripper) http.RoundTripper {
		return faults.TransportFunc(func(request *http.Request) (*http.Response, error) {
			calls.Add(1)
			return next.RoundTrip(request)
		})
	}
	f.start()
	f.create(ephemeral(zones, 1))
	f.settle()

	// The cache goes on showing the pod at an address that another may have by now.
	f.Faults.Hold("pods")
	f.Delete("pods/db-0000")
	f.awaitPods(0)
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonUnreachable, "not found")
	before := calls.Load()
	f.ExpectNoWrites(func() {})
	framework.Equal(t, "calls", calls.Load(), before)
	framework.Equal(t, "calls before", before > 0, true)
}
