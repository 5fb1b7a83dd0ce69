package vpa_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"

	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/faults"
)

// guard checks after each write that no custom VPA was its object, and that no served VPA
// may act without caps. The user's VPAs are those named *mine* and the others given.
func (f *fixture) guard(users ...string) {
	f.Faults.OnWrite(func(call faults.Call) {
		if call.Namespace != f.Namespace {
			return
		}
		if strings.Contains(call.Name, "mine") || slices.Contains(users, call.Name) {
			f.Errorf("the operator wrote to a user's VPA: %s", call)
		}
		list, err := f.vpas.List(f.Context(), metav1.ListOptions{})
		if err != nil {
			return // the test has ended
		}
		for _, v := range list.Items {
			if line := describe(&v); strings.Contains(line, "=0") && !strings.Contains(line, " Off ") {
				f.Errorf("after %s, a VPA is active and uncapped: %s", call, line)
			}
		}
	})
}

// backlog needs backlogWrites writes, some of each kind. It returns a check of the end state.
func (f *fixture) backlog() (check func()) {
	for _, name := range []string{"new", "blocked", "adopted", "replaced"} {
		f.deployment(name)
	}
	blocker, mine := f.custom("blocked-deployment", "batch/v1", "CronJob", "report"), f.custom("mine", "", "Deployment", "replaced")
	adopted := f.custom("adopted-deployment", "apps/v1", "Deployment", "adopted", marked)
	f.custom("adopted", "apps/v1", "Deployment", "adopted", marked)
	f.custom("replaced-deployment", "apps/v1", "Deployment", "replaced", marked)
	f.custom("gone-deployment", "apps/v1", "Deployment", "gone", marked)
	f.guard(blocker.Name)
	return func() {
		f.Helper()
		f.expect("Deployment/new Off *=7200m,72Gi", "Deployment/blocked Off *=7200m,72Gi", "Deployment/adopted Off *=7200m,72Gi")
		f.AwaitIdle()
		f.get("new-deployment")
		f.expectUntouched(blocker)
		f.expectUntouched(mine)
		if f.get(adopted.Name).UID != adopted.UID {
			f.Error("the adopted VPA was created anew")
		}
	}
}

const backlogWrites = 6

func TestCrashAfterEachWrite(t *testing.T) {
	for k := 1; k <= backlogWrites; k++ {
		t.Run(fmt.Sprint(k), func(t *testing.T) {
			f := newFixture(t)
			check := f.backlog()
			crashed := f.Faults.CrashAfter(k)
			f.start()
			select {
			case <-crashed:
			case <-time.After(framework.Patience):
				t.Fatalf("only these writes came: %v", f.Faults.Writes())
			}
			f.Stop()
			f.Faults.Heal()
			f.start()
			check()
		})
	}
}

func TestFailedWritesAndLostReplies(t *testing.T) {
	seed, rounds := faults.Seed(t), uint64(2)
	if faults.SoakTime(t) > 0 {
		rounds = 50
	}
	for round := range rounds {
		t.Run(fmt.Sprint(round), func(t *testing.T) {
			f := newFixture(t)
			f.Faults = faults.New(seed + round)
			check := f.backlog()
			f.Faults.FailWrites(0.5)
			f.start()
			check()
		})
	}
}

// While its cache still shows them as served, the user takes both VPAs for their own.
func TestStaleCacheNeverCostsAUserTheirVPA(t *testing.T) {
	f := newFixture(t)
	names := []string{"unmarked-edit", "unmarked-delete", "recreated-edit", "recreated-delete"}
	var want []string
	for _, name := range names {
		f.deployment(name)
		want = append(want, "Deployment/"+name+" Off *=7200m,72Gi")
	}
	f.start()
	f.expect(want...)
	f.AwaitIdle()

	release := f.Faults.Hold("verticalpodautoscalers")
	var taken []*vpav1.VerticalPodAutoscaler
	for _, name := range names {
		if strings.HasPrefix(name, "unmarked") {
			f.Annotate("vpas/"+name+"-deployment", "managedBy", "")
		} else {
			f.Delete("vpas/" + name + "-deployment")
			f.custom(name+"-deployment", "apps/v1", "Deployment", name)
		}
		taken = append(taken, f.get(name+"-deployment"))
		if strings.HasSuffix(name, "edit") {
			f.Annotate("deployments/"+name, mode, "Recreate")
		} else {
			f.Delete("deployments/" + name)
		}
	}
	framework.Eventually(t, func() error {
		if tried := slices.Compact(slices.Sorted(slices.Values(f.writes()))); len(tried) < 1+len(names) {
			return fmt.Errorf("the operator has tried only %q", tried)
		}
		return nil
	})
	release()
	f.AwaitIdle()
	for _, before := range taken {
		f.expectUntouched(before)
	}
}

func TestExpiredWatchesMissNothing(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"web", "gone", "undone"} {
		f.deployment(name)
	}
	f.start()
	const undone = "Deployment/undone Off *=7200m,72Gi"
	f.expect(web, undone, "Deployment/gone Off *=7200m,72Gi")
	history := f.get("web-deployment").UID

	f.Faults.Hold("deployments")
	f.Faults.Hold("verticalpodautoscalers")
	f.Delete("deployments/gone")
	f.Delete("deployments/web")
	successor := f.deployment("web")
	f.Annotate("deployments/undone", mode, "Recreate")
	f.Annotate("deployments/undone", mode, "")
	f.Delete("vpas/undone-deployment")
	f.Faults.ExpireWatches()
	f.Faults.Heal()

	f.expect(web, undone)
	framework.Eventually(t, func() error {
		if got := f.get("web-deployment"); got.UID != history || len(got.OwnerReferences) != 1 || got.OwnerReferences[0].UID != successor.UID {
			return fmt.Errorf("the VPA has the UID %s and the owners %v", got.UID, got.OwnerReferences)
		}
		return nil
	})
}

func TestOwnWritesAreNotRepeatedWhileTheCacheLags(t *testing.T) {
	f := newFixture(t)
	f.deployment("witness")
	f.start()
	const witness = "Deployment/witness Off *=7200m,72Gi"
	f.expect(witness)
	f.Faults.Hold("verticalpodautoscalers")
	f.deployment("web")
	f.expect(witness, web)
	f.Annotate("deployments/web", mode, "Initial")
	f.expect(witness, "Deployment/web Initial *=7200m,72Gi")
	f.Faults.Heal()
	f.expectWrites("create", "create", "patch web-deployment")
}

func TestVPAWhoseWholeLifeWasMissedReturns(t *testing.T) {
	f := newFixture(t)
	f.deployment("witness")
	f.start()
	const witness = "Deployment/witness Off *=7200m,72Gi"
	f.expect(witness)
	f.AwaitWatches("verticalpodautoscalers")

	f.Faults.Hold("verticalpodautoscalers")
	f.deployment("web")
	f.expect(witness, web)
	f.Annotate("deployments/web", mode, "Initial") // its second sync shows that the first has ended
	const initial = "Deployment/web Initial *=7200m,72Gi"
	f.expect(witness, initial)
	f.Delete(webVPA)
	f.Faults.ExpireWatches()
	f.Faults.Heal()
	f.expect(witness, initial)
}
