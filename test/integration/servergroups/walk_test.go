package servergroups

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/couchbasesim"
	"github.com/zonewise/zonewise/test/framework/faults"
)

// addBystanders creates a pod and a claim that the operator caches, and must leave alone.
func (f *fixture) addBystanders() {
	meta := metav1.ObjectMeta{Name: bystander, Labels: map[string]string{v1alpha1.LabelCluster: f.name, v1alpha1.LabelManagedBy: v1alpha1.ManagedBy}}
	pod := &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: zones[0], Containers: []corev1.Container{{Name: "backup", Image: "backup"}}}}
	framework.Must(c.Kube.CoreV1().Pods(f.Namespace).Create(f.Context(), pod, metav1.CreateOptions{}))(f)
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: meta, Spec: durable(nil, 1).VolumeClaimTemplates[0].Spec}
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	framework.Must(c.Kube.CoreV1().PersistentVolumeClaims(f.Namespace).Create(f.Context(), claim, metav1.CreateOptions{}))(f)
}

// editAtRandom makes a valid edit, and waits until the operator has had a chance to begin on it.
func (f *fixture) editAtRandom(random *rand.Rand) {
	f.edit(func(s *spec) {
		data := &s.Servers[0]
		switch random.IntN(8) {
		case 0:
			s.Image = fmt.Sprint("couchbase/server:", random.IntN(2))
		case 1:
			data.Env = []corev1.EnvVar{{Name: "EDIT", Value: fmt.Sprint(random.IntN(2))}}
		case 2:
			data.Name = fmt.Sprint("data", random.IntN(2))
		case 3, 4:
			if len(s.Servers) == 1 {
				s.Servers = append(s.Servers, class("query", 1+random.Int32N(2), v1alpha1.ServiceQuery))
				s.Servers[1].ServerGroups = zones[random.IntN(3):]
			} else {
				s.Servers = s.Servers[:1]
			}
		default:
			data.Size = 2 + random.Int32N(3)
		}
	})
	time.Sleep(time.Duration(random.Int64N(int64(pollInterval))))
}

// disturbCouchbase adds one of the server's own faults to a settled cluster.
func (f *fixture) disturbCouchbase(random *rand.Rand) {
	members := slices.DeleteFunc(f.get().Status.Members, func(m v1alpha1.Member) bool { return !m.Runs(v1alpha1.ServiceData) })
	victim := members[random.IntN(len(members))]
	f.site.Inject(func(faults *couchbasesim.Faults) {
		// An edit may make a failed-over member leave.
		*faults = couchbasesim.Faults{MayAbandon: true, FailDeltaRecovery: random.IntN(2) == 0, BalancedLag: time.Duration(random.IntN(2)) * pollInterval}
	})
	switch fault := random.IntN(3); {
	case fault == 0 && victim.Failovers == nil:
		framework.Check(f, f.rest(victim.Name).FailOver(f.Context(), []string{f.otpNode(victim.Name)}))
	case fault == 1:
		f.rest(victim.Name).createBucket(f, fmt.Sprint("bucket", random.Int()), "1")
	}
}

// Each round disturbs Couchbase, holds one cache back, fails a share of all writes and edits the spec in the middle
// of changes. Soaking, it runs alone and also checks that nothing grows.
func TestWalkEndsWhereAFreshCreateWould(t *testing.T) {
	seed, soak := faults.Seed(t), faults.SoakTime(t)
	rounds := 2
	if soak == 0 {
		t.Parallel()
	} else {
		rounds = len(caches)
	}
	f, random := idleFixture(t), rand.New(rand.NewPCG(seed, 1))
	f.addBystanders()
	f.start()
	f.Faults.FailWrites(0.2)
	f.create(durable(zones, 3))
	f.awaitHealth("db-0000", v1alpha1.HealthHealthy)
	f.Faults.Heal()
	f.settle()

	var first faults.Footprint
	for round, start := 0, time.Now(); round < rounds || time.Since(start) < soak; round++ {
		f.Faults.FailWrites(0.2)
		f.disturbCouchbase(random)
		release := f.Faults.Hold(caches[(round+2)%len(caches)])
		for range 3 {
			f.editAtRandom(random)
		}
		if random.IntN(2) == 0 {
			f.Faults.ExpireWatches()
		}
		release()
		f.editAtRandom(random)
		f.Faults.Heal()
		f.settle()
		f.AwaitField("pdb/db-pdb", "{.spec.minAvailable}", fmt.Sprint(f.get().Status.Size))
		if round == rounds-1 {
			first = faults.Measure()
		}
	}
	f.ExpectNoWrites(func() {})
	framework.Equal(t, "initialisations", f.site.Calls(inits), 1)
	if created, names := f.podsCreated.Load(), f.get().Status.NextIndex; created > names {
		t.Errorf("%d pods were created for %d names", created, names)
	}

	if last, writes := faults.Measure(), len(f.Writes()); soak > 0 {
		t.Logf("after %d writes and %d members, %+v became %+v", writes, f.get().Status.NextIndex, first, last)
		if last.Goroutines > first.Goroutines+50 || last.Heap > first.HeapAllowedAfter(writes) {
			t.Error("goroutines or memory grew")
		}
	}
	f.remove()
	f.AwaitSeries(seriesPrefix, 0)
}

// Each cache stands still while a member joins and leaves again.
func TestEachStaleCache(t *testing.T) {
	t.Parallel()
	for _, held := range [][]string{{"pods"}, {"persistentvolumeclaims"}, {"couchbaseclusters", "nodes", "poddisruptionbudgets", "services"}} {
		t.Run(held[0], func(t *testing.T) {
			f := newFixture(t)
			f.awaitWatches()
			hold := func() {
				for _, resource := range held {
					f.Faults.Hold(resource)
				}
			}
			f.create(durable(zones, 2))
			f.awaitPods(2)
			for _, size := range []int32{2, 3, 2} {
				f.resize(size)
				hold()
				f.awaitPolls(2 * staleRetries) // never idle: it retries for as long as it is behind
				f.Faults.Heal()
				f.settle()
			}
			f.expectMembers(f.settle(), "db-0000", "db-0001")
			framework.Equal(t, "pods created", f.podsCreated.Load(), 3)
			framework.Equal(t, "rebalances", f.site.Calls(rebalances), 3)
		})
	}
}

// Binding changes each claim behind the cache's back, so the first patch of it meets a conflict.
func TestStaleClaimIsReadAgainAfterAConflict(t *testing.T) {
	f := newFixture(t)
	f.awaitWatches()
	f.Faults.Hold("persistentvolumeclaims")
	f.create(durable(zones, 2))
	f.settle()
	f.ExpectNoWrites(func() {})
}

func TestMissedEvents(t *testing.T) {
	f := newFixture(t)
	s := durable(zones, 3)
	f.create(s)
	members := f.settle()

	// A change and its undoing are seen as nothing.
	f.ExpectNoWrites(func() {
		f.Faults.Hold("services")
		f.Kubectl("label", "service", "db", "passing=true")
		f.Kubectl("label", "service", "db", "passing-")
		f.Faults.ExpireWatches()
		f.Faults.Heal()
	})

	// The resource is replaced under its name while the operator still acts for the old one.
	f.awaitWatches()
	id := f.get().Status.ClusterID
	for _, resource := range caches {
		f.Faults.Hold(resource)
	}
	f.remove()
	f.create(s)
	f.awaitPolls(staleRetries)
	f.Faults.ExpireWatches() // what was deleted arrives as tombstones
	f.Faults.Heal()
	f.expectMembers(f.settle(), members...)
	f.AwaitField("service/db", "{.metadata.ownerReferences[0].uid}", string(f.get().UID))
	framework.Equal(t, "cluster", f.get().Status.ClusterID, id)
	framework.Equal(t, "pods created", f.podsCreated.Load(), 6)
}

// To take an orphan back for a cluster that is gone would hand it to the garbage collector.
func TestOrphansSurviveAStaleCache(t *testing.T) {
	f := newFixture(t)
	s := durable(zones, 1)
	s.DeletionPolicy = v1alpha1.Delete
	f.create(s)
	f.settle()
	uids := func() string {
		return f.Kubectl("get", "pods,pvc,services,pdb,secrets", "-o", "jsonpath={.items[*].metadata.uid}{.items[*].metadata.deletionTimestamp}")
	}
	f.AwaitIdle()
	before := uids()

	f.Faults.Hold("couchbaseclusters")
	checks := func() int { return f.Faults.Gets("couchbaseclusters") }
	earlier := checks()
	f.Kubectl("delete", "couchbasecluster", "db", "--cascade=orphan")
	f.AwaitCount("checks of the cluster", checks, earlier+1)
	for range 2 { // the first sync to end may have begun earlier
		polls := f.polls()
		f.Annotate("services/db", "wake", fmt.Sprint(polls))
		f.AwaitCount("polls", f.polls, polls+1)
	}
	framework.Equal(t, "objects", uids(), before)
	framework.Equal(t, "their owners", f.Kubectl("get", "pods,pvc,services,pdb,secrets", "-o", "jsonpath={.items[*].metadata.ownerReferences}"), "")
}
