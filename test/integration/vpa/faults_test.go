package vpa_test

import (
	"errors"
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
func (f *fixture) guard(injector *faults.Injector, users ...string) {
	injector.OnWrite(func(call faults.Call) {
		if call.Namespace != f.ns {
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
func (f *fixture) backlog(injector *faults.Injector) (check func()) {
	for _, name := range []string{"new", "blocked", "adopted", "replaced"} {
		f.deployment(name)
	}
	blocker, mine := f.custom("blocked-deployment", "batch/v1", "CronJob", "report"), f.custom("mine", "", "Deployment", "replaced")
	adopted := f.custom("adopted-deployment", "apps/v1", "Deployment", "adopted", marked)
	f.custom("adopted", "apps/v1", "Deployment", "adopted", marked)
	f.custom("replaced-deployment", "apps/v1", "Deployment", "replaced", marked)
	f.custom("gone-deployment", "apps/v1", "Deployment", "gone", marked)
	f.guard(injector, blocker.Name)
	return func() {
		f.Helper()
		f.expect("Deployment/new Off *=7200m,72Gi", "Deployment/blocked Off *=7200m,72Gi", "Deployment/adopted Off *=7200m,72Gi")
		f.get("new-deployment")
		f.expectUntouched(blocker)
		f.expectUntouched(mine)
		if f.get(adopted.Name).UID != adopted.UID {
			f.Error("the adopted VPA was created anew")
		}
		framework.Check(f, injector.AwaitQuiet(quiet))
	}
}

const backlogWrites = 6

func TestCrashAfterEachWrite(t *testing.T) {
	for k := 1; k <= backlogWrites; k++ {
		t.Run(fmt.Sprint(k), func(t *testing.T) {
			f, injector := newFixture(t), faults.New(0)
			check := f.backlog(injector)
			crashed := injector.CrashAfter(k)
			operator := f.start(injector, defaults)
			select {
			case <-crashed:
			case <-time.After(framework.Patience):
				t.Fatalf("only these writes came: %v", injector.Writes())
			}
			framework.Check(t, operator.Stop())
			injector.Heal()
			f.start(injector, defaults)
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
			f, injector := newFixture(t), faults.New(seed+round)
			check := f.backlog(injector)
			injector.FailWrites(0.5)
			f.start(injector, defaults)
			check()
		})
	}
}

// While its cache still shows them as served, the user takes both VPAs for their own.
func TestStaleCacheNeverCostsAUserTheirVPA(t *testing.T) {
	f, injector := newFixture(t), faults.New(0)
	names := []string{"unmarked-edit", "unmarked-delete", "recreated-edit", "recreated-delete"}
	var want []string
	for _, name := range names {
		f.deployment(name)
		want = append(want, "Deployment/"+name+" Off *=7200m,72Gi")
	}
	f.start(injector, defaults)
	f.expect(want...)
	framework.Check(t, injector.AwaitQuiet(quiet))

	release := injector.Hold("verticalpodautoscalers")
	var taken []*vpav1.VerticalPodAutoscaler
	for _, name := range names {
		if strings.HasPrefix(name, "unmarked") {
			f.annotate("vpas/"+name+"-deployment", "managedBy", "")
		} else {
			f.delete("vpas/" + name + "-deployment")
			f.custom(name+"-deployment", "apps/v1", "Deployment", name)
		}
		taken = append(taken, f.get(name+"-deployment"))
		if strings.HasSuffix(name, "edit") {
			f.annotate("deployments/"+name, mode, "Recreate")
		} else {
			f.delete("deployments/" + name)
		}
	}
	framework.Eventually(t, func() error {
		if tried := slices.Compact(slices.Sorted(slices.Values(f.writes(injector)))); len(tried) < 1+len(names) {
			return fmt.Errorf("the operator has tried only %q", tried)
		}
		return nil
	})
	release()
	framework.Check(t, injector.AwaitQuiet(quiet))
	for _, before := range taken {
		f.expectUntouched(before)
	}
}

func TestExpiredWatchesMissNothing(t *testing.T) {
	f, injector := newFixture(t), faults.New(0)
	for _, name := range []string{"web", "gone", "undone"} {
		f.deployment(name)
	}
	f.start(injector, defaults)
	const undone = "Deployment/undone Off *=7200m,72Gi"
	f.expect(web, undone, "Deployment/gone Off *=7200m,72Gi")
	history := f.get("web-deployment").UID

	injector.Hold("deployments")
	injector.Hold("verticalpodautoscalers")
	f.delete("deployments/gone")
	f.delete("deployments/web")
	successor := f.deployment("web")
	f.annotate("deployments/undone", mode, "Recreate")
	f.annotate("deployments/undone", mode, "")
	f.delete("vpas/undone-deployment")
	injector.ExpireWatches()
	injector.Heal()

	f.expect(web, undone)
	framework.Eventually(t, func() error {
		if got := f.get("web-deployment"); got.UID != history || len(got.OwnerReferences) != 1 || got.OwnerReferences[0].UID != successor.UID {
			return fmt.Errorf("the VPA has the UID %s and the owners %v", got.UID, got.OwnerReferences)
		}
		return nil
	})
}

func TestOwnWritesAreNotRepeatedWhileTheCacheLags(t *testing.T) {
	f, injector := newFixture(t), faults.New(0)
	f.deployment("witness")
	f.start(injector, defaults)
	const witness = "Deployment/witness Off *=7200m,72Gi"
	f.expect(witness)
	injector.Hold("verticalpodautoscalers")
	f.deployment("web")
	f.expect(witness, web)
	f.annotate("deployments/web", mode, "Initial")
	f.expect(witness, "Deployment/web Initial *=7200m,72Gi")
	injector.Heal()
	framework.Check(t, injector.AwaitQuiet(quiet))
	if writes := f.writes(injector); !slices.Equal(writes, []string{"create", "create", "patch web-deployment"}) {
		t.Errorf("writes were %q", writes)
	}
}

func TestVPAWhoseWholeLifeWasMissedReturns(t *testing.T) {
	f, injector := newFixture(t), faults.New(0)
	f.deployment("witness")
	f.start(injector, defaults)
	const witness = "Deployment/witness Off *=7200m,72Gi"
	f.expect(witness)
	framework.Eventually(t, func() error {
		if !slices.Contains(injector.Watched(), "verticalpodautoscalers") {
			return errors.New("VPAs are not watched yet")
		}
		return nil
	})

	injector.Hold("verticalpodautoscalers")
	f.deployment("web")
	f.expect(witness, web)
	framework.Check(t, injector.AwaitQuiet(quiet))
	f.delete(webVPA)
	injector.ExpireWatches()
	injector.Heal()
	f.expect(witness, web)
}
