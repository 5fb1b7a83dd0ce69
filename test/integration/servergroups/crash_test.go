package servergroups

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/couchbasesim"
	"github.com/zonewise/zonewise/test/framework/faults"
)

// stages are a cluster's life. Each ends with the members of an undisturbed run.
var stages = []struct {
	name    string
	begin   func(*fixture)
	members []string
}{
	{"create", func(f *fixture) { f.create(durable(f.ownZones(), 2)) }, []string{"db-0000", "db-0001"}},
	{"scale up", func(f *fixture) { f.resize(3) }, []string{"db-0000", "db-0001", "db-0002"}},
	{"drain, with a delta recovery that fails", func(f *fixture) {
		f.site.Inject(func(faults *couchbasesim.Faults) { faults.FailDeltaRecovery = true })
		node := f.Pod("db-0000").Spec.NodeName
		framework.Check(f, c.AddNodes(f.Context(), framework.Node{Name: node + "-spare", Zone: node}))
		f.Kubectl("cordon", node)
	}, []string{"db-0000", "db-0001", "db-0002"}},
	{"scale down", func(f *fixture) { f.resize(2) }, []string{"db-0000", "db-0001"}},
	{"rollout", func(f *fixture) { f.edit(func(s *spec) { s.Image = "couchbase/server:next" }) }, []string{"db-0003", "db-0004"}},
	{"restore", func(f *fixture) {
		s := f.get().Spec
		f.restoreInAnyOrder(f.disaster(), s, rand.New(rand.NewPCG(faults.Seed(f), 3)), func() {})
	}, []string{"db-0003", "db-0004"}},
	{"delete and create again", func(f *fixture) {
		s := f.get().Spec
		f.remove()
		s.DeletionPolicy = v1alpha1.Delete
		f.create(s)
	}, []string{"db-0003", "db-0004"}},
}

// live goes through the stages. At each stage's start and after each crash, schedule says
// after how many writes the operator crashes next. It returns the number of crashes.
func (f *fixture) live(schedule func(stageStarts bool) int) (crashes int) {
	f.addBystanders()
	f.start()
	for _, stage := range stages {
		crashed := f.Faults.CrashAfter(schedule(true))
		stage.begin(f)
		for settled := false; !settled; {
			f.patiently(func() error {
				select {
				case <-crashed:
					return nil
				default:
				}
				for _, pod := range f.Pods(v1alpha1.LabelEvictable) {
					if pod.DeletionTimestamp == nil {
						f.evict(&pod, nil)
					}
				}
				members, err := f.settled()
				if err != nil {
					return fmt.Errorf("%s, after %d crashes: %w", stage.name, crashes, err)
				}
				f.AwaitIdle()
				f.expectMembers(members, stage.members...)
				settled = true
				return nil
			})
			select {
			case <-crashed:
				f.Stop()
				crashes, settled = crashes+1, false
				crashed = f.Faults.CrashAfter(schedule(false))
				f.start()
			default:
			}
		}
	}
	f.Faults.Heal()
	framework.Equal(f, "initialisations", f.site.Calls(inits), 1)
	framework.Equal(f, "rebalances", f.site.Calls(rebalances), 7)
	framework.Equal(f, "graceful failovers", f.site.Calls(gracefulFailovers), 1)
	framework.Equal(f, "pods created", f.podsCreated.Load(), 5+1+2+2)
	f.rest("db-0003").expectDocuments(f)
	f.ExpectNoWrites(func() {})
	f.remove()
	f.AwaitField("pvc,secrets", "{.items[*].metadata.name}", bystander)
	return crashes
}

// Each operator gets one write in, to Kubernetes or to Couchbase, and never hears the reply.
func TestCrashAfterEveryWrite(t *testing.T) {
	t.Parallel()
	f := idleFixture(t)
	crashes := f.live(func(bool) int {
		writes := f.Writes()
		if len(writes) == 0 {
			return 1
		}
		last := writes[len(writes)-1]
		switch {
		case last.Path == "/nodeInit": // it is repeated before the request that follows it
			return 2
		case last.Resource == "couchbaseclusters/status" && f.hasAttemptPending(): // it is reported failed, stored again, and made
			return 3
		}
		return 1
	})
	t.Logf("%d crashes in %d writes", crashes, len(f.Writes()))
	framework.Equal(t, "more than 50 crashes", crashes > 50, true)
}

func (f *fixture) hasAttemptPending() bool {
	current, err := f.clusters.Get(f.Context(), f.name, metav1.GetOptions{})
	if err != nil || current.Status.Rebalance != nil {
		return err == nil && current.Status.Rebalance.Progress == nil
	}
	return slices.ContainsFunc(current.Status.Members, func(m v1alpha1.Member) bool { return m.Drain != nil && m.Health == v1alpha1.HealthHealthy })
}

// Here the operator runs undisturbed up to the k-th write of each stage, with all that it has in flight.
func TestCrashAfterWriteK(t *testing.T) {
	t.Parallel()
	const longestStage = 45
	first, last := 6, 6
	if faults.SoakTime(t) > 0 {
		first, last = 1, longestStage
	}
	for k := first; k <= last; k++ {
		t.Run(fmt.Sprint(k), func(t *testing.T) {
			t.Parallel()
			crashes := idleFixture(t).live(func(stageStarts bool) int {
				if stageStarts {
					return k
				}
				return math.MaxInt
			})
			if k == longestStage && crashes > 0 {
				t.Error("a stage has more writes than this test covers")
			}
		})
	}
}
