package servergroups

import (
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/couchbasesim"
	"github.com/zonewise/zonewise/test/framework/kubelet"
)

func TestMemberOfARemovedClassComesBack(t *testing.T) {
	f := newFixture(t)
	s := durable(zones, 3)
	s.Servers[0].Env = []corev1.EnvVar{{Name: "OLD", Value: "class"}}
	f.create(s)
	members := f.settle()
	f.edit(func(s *spec) {
		s.Servers[0].Name, s.Servers[0].ServerGroups, s.Servers[0].Env = "moved", []string{"typo"}, nil
	})
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonNoUsableNode)

	f.Stop()
	f.Kubectl("delete", "pod", "db-0001")
	f.Until("Couchbase to fail it over", func() bool {
		return !framework.Must(f.rest("db-0000").Pool(t.Context()))(t).Balanced
	})
	f.start()
	f.AwaitCount("recoveries", func() int { return f.site.Calls(recoveries) }, 1)
	f.awaitHealth("db-0001", v1alpha1.HealthHealthy)
	framework.Equal(t, "its environment", f.Pod("db-0001").Spec.Containers[0].Env[0].Name, "OLD")
	f.edit(func(edited *spec) { *edited = s })
	f.expectMembers(f.settle(), members...)
}

func TestFullRestartWithOneClaimLost(t *testing.T) {
	f := newFixture(t)
	f.create(durable(zones, 3))
	f.rest(f.settle()[0]).writeDocuments(t)
	f.Stop()
	f.site.Inject(func(faults *couchbasesim.Faults) { faults.HoldWarmUp = true })
	f.rest("db-0000").createBucket(t, "other", "1") // so that no failover comes between the deletions
	f.loseStorage("db-0002")
	framework.Check(t, c.Kube.CoreV1().Pods(f.Namespace).DeleteCollection(t.Context(), metav1.DeleteOptions{}, f.selector()))
	f.awaitPods(0)
	f.site.Inject(func(faults *couchbasesim.Faults) { faults.HoldWarmUp = false })
	f.start()
	f.awaitHealth("db-0003", v1alpha1.HealthHealthy)
	f.expectMembers(f.settle(), "db-0000", "db-0001", "db-0003")
	f.rest("db-0003").expectDocuments(t)
	framework.Equal(t, "failovers", f.site.Calls(failovers), 1)
}

func TestPodsStayReadyWhileABucketWarmsUp(t *testing.T) {
	f := newFixture(t)
	f.create(ephemeral(zones, 2))
	admin := f.rest(f.settle()[0])
	for _, warmUp := range []func(){
		func() { admin.createBucket(t, "new", "1") },
		func() { admin.call(t, http.MethodPost, "/pools/default/buckets/new/controller/doFlush", nil) },
	} {
		f.site.Inject(func(faults *couchbasesim.Faults) { faults.HoldWarmUp = true })
		warmUp()
		f.awaitHealth("db-0001", v1alpha1.HealthWarmingUp)
		f.AwaitIdle()
		for _, pod := range f.pods() {
			framework.Equal(t, pod.Name+" is ready", kubelet.IsReady(&pod) && membership.PodCondition(&pod, v1alpha1.ReadinessGate).Status == corev1.ConditionTrue, true)
		}
		f.site.Inject(func(faults *couchbasesim.Faults) { faults.HoldWarmUp = false })
		f.settle()
	}
}

func TestBadDiskIsNotRecoveredForEver(t *testing.T) {
	f := newFixture(t)
	s := durable(zones, 3)
	s.Cluster.AutoFailoverOnDataDiskIssues, s.Cluster.AutoFailoverOnDataDiskIssuesTimePeriod = true, &metav1.Duration{Duration: 5 * time.Second}
	f.create(s)
	f.settle()
	f.site.BreakDisk("db-0001")
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonRecoveryStopped, "db-0001")
	f.ExpectNoWrites(func() {})
	framework.Equal(t, "recoveries", f.site.Calls(recoveries), 2)

	f.loseStorage("db-0001") // as the message advises
	f.awaitHealth("db-0003", v1alpha1.HealthHealthy)
	f.expectMembers(f.settle(), "db-0000", "db-0002", "db-0003")
}

func TestFailedDeltaRecoveryIsFollowedByAFullOne(t *testing.T) {
	f := newFixture(t)
	own := f.ownZones()
	f.create(durable(own, 3))
	members := f.settle()
	f.site.Inject(func(faults *couchbasesim.Faults) { faults.FailDeltaRecovery = true })
	f.power(false, own[1])
	f.awaitHealth("db-0001", v1alpha1.HealthFailedOver)
	f.power(true, own[1])
	f.expectMembers(f.settle(), members...)
	framework.Equal(t, "rebalances", f.site.Calls(rebalances), 1+2)
}

func TestStayingUnbalancedHoldsNothingUp(t *testing.T) {
	f := newFixture(t)
	f.site.Inject(func(faults *couchbasesim.Faults) { faults.BalancedLag = 3 * pollInterval })
	f.create(ephemeral(zones, 2))
	f.settle()
	framework.Equal(t, "rebalances while balanced lags", f.site.Calls(rebalances), 1)

	f.site.Inject(func(faults *couchbasesim.Faults) { faults.SearchUnbalanced = true })
	f.edit(func(s *spec) { s.Image = "couchbase/server:next" })
	f.awaitHealth("db-0003", v1alpha1.HealthHealthy)
	f.Until("the new pod to be ready", func() bool { return kubelet.IsReady(f.Pod("db-0003")) })
	f.awaitPods(2)
	f.site.Inject(func(faults *couchbasesim.Faults) { faults.SearchUnbalanced = false })
	f.expectMembers(f.settle(), "db-0002", "db-0003")
	framework.Equal(t, "rebalances", f.site.Calls(rebalances), 1+2)
}
