package vpa_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"

	"github.com/zonewise/zonewise/pkg/controller/vpa"
	"github.com/zonewise/zonewise/pkg/sizing"
	"github.com/zonewise/zonewise/test/cluster"
	"github.com/zonewise/zonewise/test/faults"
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
		cluster.Check(f, injector.AwaitQuiet(quiet))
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
			case <-time.After(cluster.Patience):
				t.Fatalf("only these writes came: %v", injector.Writes())
			}
			cluster.Check(t, operator.Stop())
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
	cluster.Check(t, injector.AwaitQuiet(quiet))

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
	cluster.Eventually(t, func() error {
		if tried := slices.Compact(slices.Sorted(slices.Values(f.writes(injector)))); len(tried) < 1+len(names) {
			return fmt.Errorf("the operator has tried only %q", tried)
		}
		return nil
	})
	release()
	cluster.Check(t, injector.AwaitQuiet(quiet))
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
	cluster.Eventually(t, func() error {
		if got := f.get("web-deployment"); got.UID != history || len(got.OwnerReferences) != 1 || got.OwnerReferences[0].UID != successor.UID {
			return fmt.Errorf("the VPA has the UID %s and the owners %v", got.UID, got.OwnerReferences)
		}
		return nil
	})
}

// walker makes random edits, good and bad, to everything that a VPA depends on.
type walker struct {
	*fixture
	random *rand.Rand
	exists map[string]bool
}

func pick(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }

// toggle deletes an object that exists and creates one that does not.
func (w *walker) toggle(object string, create func()) {
	if w.exists[object] = !w.exists[object]; w.exists[object] {
		create()
	} else {
		w.delete(object)
	}
}

func (w *walker) step() {
	name := pick(w.random, "a", "b", "c")
	deployment := "deployments/" + name
	switch choice := w.random.IntN(10); {
	case choice == 0:
		w.toggle("/api/v1/nodes/"+w.node(name), func() { w.addNode(name, pick(w.random, "1", "20"), pick(w.random, "1Gi", "200Gi")) })
	case choice == 1:
		w.toggle("vpas/mine-"+name, func() { w.custom("mine-"+name, "v1", "Deployment", name) })
	case choice == 2:
		w.toggle("horizontalpodautoscalers/"+name, func() {
			w.create("horizontalpodautoscalers", fmt.Sprintf("{metadata: {name: %s}, spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: %[1]s}, maxReplicas: 5}}", name))
		})
	case choice == 3:
		w.toggle("limitranges/small", func() {
			w.create("limitranges", "{metadata: {name: small}, spec: {limits: [{type: Container, max: {cpu: 2}}]}}")
		})
	case choice == 4:
		w.annotate("/api/v1/namespaces/"+w.ns, mode, pick(w.random, "", "Initial", "Recreate"))
	case choice == 5:
		w.toggle("daemonsets/"+name, func() { w.daemonSet(name) })
	case choice == 6 || !w.exists[deployment]:
		w.toggle(deployment, func() { w.deployment(name) })
	case choice == 7:
		w.patch(deployment, pick(w.random, "spec: {replicas: 1}", "spec: {replicas: 3}",
			"spec: {template: {spec: {containers: [{name: app, image: app}]}}}",
			"spec: {template: {spec: {containers: [{name: app, image: app}, {name: proxy, image: proxy}]}}}"))
	default:
		key, value, _ := strings.Cut(pick(w.random, mode+"=Recreate", mode+"=typo", sizing.AnnotationMainContainer+"=proxy",
			sizing.AnnotationExcludedContainers+"=app", sizing.AnnotationControlledResources+"=cpu", sizing.AnnotationEnabled+"=false"), "=")
		w.annotate(deployment, key, pick(w.random, value, ""))
	}
}

// state is all that the loop owns in the namespace's served VPAs.
func (f *fixture) state() map[string]string {
	state := map[string]string{}
	for _, v := range cluster.Must(f.vpas.List(f.Context(), metav1.ListOptions{}))(f).Items {
		if autoscaler := sizing.FromVPA(&v); autoscaler.Serves != nil {
			state[v.Name] = fmt.Sprintf("%+v %v", autoscaler.Policy, autoscaler.Owners)
		}
	}
	return state
}

// Each round holds one cache back in turn, fails writes and edits at random. It must end where
// an operator that saw none of it ends. Soaking, it also checks that nothing grows.
func TestWalkEndsWhereAFreshStartWould(t *testing.T) {
	seed, soak := faults.Seed(t), faults.SoakTime(t)
	f, injector := newFixture(t), faults.New(seed)
	w := &walker{fixture: f, random: rand.New(rand.NewPCG(seed, 1)), exists: map[string]bool{}}
	f.guard(injector)
	f.deployment("web")
	operator := f.start(injector, defaults)
	f.expect(web)

	caches := []string{"deployments", "daemonsets", "verticalpodautoscalers", "nodes", "namespaces", "horizontalpodautoscalers", "limitranges"}
	var first footprint
	for round, start := 0, time.Now(); round < len(caches) || time.Since(start) < soak; round++ {
		injector.FailWrites(0.2)
		injector.Hold(caches[round%len(caches)])
		for range 25 {
			w.step()
		}
		if soak > 0 && w.random.IntN(20) == 0 {
			injector.ExpireWatches()
		}
		injector.Heal()

		want := f.plannedAfresh()
		cluster.Eventually(t, func() error {
			cluster.Check(t, injector.AwaitQuiet(quiet/3))
			if diff := cmp.Diff(want, f.state()); diff != "" {
				return fmt.Errorf("round %d ends elsewhere (-fresh +got):\n%s", round, diff)
			}
			return nil
		})
		if round == len(caches)-1 {
			first = measure()
		}
	}

	cluster.Eventually(t, func() error {
		names := slices.Collect(maps.Keys(f.state()))
		for _, series := range f.series(operator) {
			if !slices.Contains(names, strings.Fields(series)[4]) {
				return fmt.Errorf("the series %q has no VPA", series)
			}
		}
		return nil
	})
	if last := measure(); soak > 0 {
		t.Logf("after %d writes, %+v became %+v", len(injector.Writes()), first, last)
		const recordedWrite = 400 // bytes that the injector itself keeps
		if last.goroutines > first.goroutines+20 || last.heap > first.heap*3/2+uint64(len(injector.Writes()))*recordedWrite {
			t.Error("goroutines or memory grew")
		}
	}
}

type footprint struct {
	goroutines int
	heap       uint64
}

func measure() footprint {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return footprint{goroutines: runtime.NumGoroutine(), heap: stats.HeapAlloc}
}

// plannedAfresh is the state that an operator with no history would write, read without any cache.
func (f *fixture) plannedAfresh() map[string]string {
	state := map[string]string{}
	survey := cluster.Must(vpa.NewSurvey(f.Context(), c.Config, c.Kube, f.ns, ""))(f)
	var nodes []*corev1.Node
	for _, node := range cluster.Must(c.Kube.CoreV1().Nodes().List(f.Context(), metav1.ListOptions{LabelSelector: "pool=" + f.ns}))(f).Items {
		nodes = append(nodes, &node)
	}
	for _, in := range survey.Inputs(nodes) {
		in.Served, in.Taken = nil, func(string) bool { return false }
		if plan := sizing.Decide(in); plan.Unserved == "" {
			state[plan.Name] = fmt.Sprintf("%+v %v", plan.Policy, plan.Owners)
		}
	}
	return state
}
