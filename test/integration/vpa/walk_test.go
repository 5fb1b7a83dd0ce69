package vpa_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/clients"
	"github.com/zonewise/zonewise/internal/vpa/sizing"
	"github.com/zonewise/zonewise/internal/vpa/snapshot"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/faults"
)

// walker makes random edits, good and bad, to everything that a VPA depends on.
type walker struct {
	*fixture
	random       *rand.Rand
	exists       map[string]bool
	varnishOwner metav1.OwnerReference
}

func pick(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }

// toggle deletes an object that exists and creates one that does not.
func (w *walker) toggle(object string, create func()) {
	if w.exists[object] = !w.exists[object]; w.exists[object] {
		create()
	} else {
		w.Delete(object)
	}
}

func (w *walker) step() {
	name := pick(w.random, "a", "b", "c")
	deployment := "deployments/" + name
	switch choice := w.random.IntN(13); {
	case choice == 0:
		w.toggle("/api/v1/nodes/"+w.node(name), func() { w.addNode(name, pick(w.random, "1", "20"), pick(w.random, "1Gi", "200Gi")) })
	case choice == 1:
		w.toggle("vpas/mine-"+name, func() { w.custom("mine-"+name, "v1", "Deployment", name) })
	case choice == 2:
		w.toggle("horizontalpodautoscalers/"+name, func() {
			w.Create("horizontalpodautoscalers", fmt.Sprintf("{metadata: {name: %s}, spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: %[1]s}, maxReplicas: 5}}", name))
		})
	case choice == 3:
		w.toggle("limitranges/small", func() {
			w.Create("limitranges", "{metadata: {name: small}, spec: {limits: [{type: Container, max: {cpu: 2}}]}}")
		})
	case choice == 4:
		w.Annotate("/api/v1/namespaces/"+w.Namespace, mode, pick(w.random, "", "Initial", "Recreate"))
	case choice == 5:
		w.toggle("daemonsets/"+name, func() { w.daemonSet(name) })
	case choice == 6:
		w.toggle("statefulsets/cache-varnish", func() { w.statefulSet("cache-varnish", w.varnishOwner) })
	case choice == 7:
		w.Annotate("varnishclusters/cache", mode, pick(w.random, "", "Recreate", "typo"))
	case choice == 8:
		w.toggle(runtimeClasses+"/"+w.Namespace, func() {
			w.Create(runtimeClasses, "{metadata: {name: "+w.Namespace+"}, handler: kata, overhead: {podFixed: {cpu: 200m}}}")
		})
	case choice == 9 || !w.exists[deployment]:
		w.toggle(deployment, func() { w.deployment(name) })
	case choice == 10:
		w.Patch(deployment, pick(w.random, "spec: {replicas: 1}", "spec: {replicas: 3}", "spec: {template: {spec: {runtimeClassName: "+w.Namespace+"}}}",
			"spec: {template: {spec: {containers: [{name: app, image: app}]}}}",
			"spec: {template: {spec: {containers: [{name: app, image: app}, {name: proxy, image: proxy}]}}}"))
	default:
		key, value, _ := strings.Cut(pick(w.random, mode+"=Recreate", mode+"=typo", sizing.AnnotationMainContainer+"=proxy",
			sizing.AnnotationExcludedContainers+"=app", sizing.AnnotationControlledResources+"=cpu", sizing.AnnotationEnabled+"=false"), "=")
		w.Annotate(deployment, key, pick(w.random, value, ""))
	}
}

// state is all that the loop owns in the namespace's served VPAs.
func (f *fixture) state() map[string]string {
	state := map[string]string{}
	for _, v := range framework.Must(f.vpas.List(f.Context(), metav1.ListOptions{}))(f).Items {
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
	f := newFixture(t)
	w := &walker{fixture: f, random: rand.New(rand.NewPCG(seed, 1)), exists: map[string]bool{}, varnishOwner: f.varnishCluster()}
	f.guard()
	f.deployment("web")
	f.start()
	f.expect(web)

	caches := []string{
		"deployments", "daemonsets", "statefulsets", "verticalpodautoscalers", "nodes", "namespaces",
		"horizontalpodautoscalers", "limitranges", "runtimeclasses", "varnishclusters",
	}
	var first faults.Footprint
	for round, start := 0, time.Now(); round < len(caches) || time.Since(start) < soak; round++ {
		f.Faults.FailWrites(0.2)
		f.Faults.Hold(caches[round%len(caches)])
		for range 25 {
			w.step()
		}
		if soak > 0 && w.random.IntN(20) == 0 {
			f.Faults.ExpireWatches()
		}
		f.Faults.Heal()

		want := f.plannedAfresh()
		framework.Eventually(t, func() error {
			f.AwaitIdle()
			if diff := cmp.Diff(want, f.state()); diff != "" {
				return fmt.Errorf("round %d ends elsewhere (-fresh +got):\n%s", round, diff)
			}
			return nil
		})
		if round == len(caches)-1 {
			first = faults.Measure()
		}
	}

	framework.Eventually(t, func() error {
		names := slices.Collect(maps.Keys(f.state()))
		for _, series := range f.series() {
			if !slices.Contains(names, strings.Fields(series)[4]) {
				return fmt.Errorf("the series %q has no VPA", series)
			}
		}
		return nil
	})
	if last := faults.Measure(); soak > 0 {
		t.Logf("after %d writes, %+v became %+v", len(f.Faults.Writes()), first, last)
		if last.Goroutines > first.Goroutines+20 || last.Heap > first.HeapAllowedAfter(len(f.Faults.Writes())) {
			t.Error("goroutines or memory grew")
		}
	}
}

// plannedAfresh is the state that an operator with no history would write, read without any cache.
func (f *fixture) plannedAfresh() map[string]string {
	state := map[string]string{}
	survey := framework.Must(snapshot.NewSurvey(f.Context(), framework.Must(clients.New(c.Config))(f), f.Namespace, ""))(f)
	var nodes []*corev1.Node
	for _, node := range framework.Must(c.Kube.CoreV1().Nodes().List(f.Context(), metav1.ListOptions{LabelSelector: "pool=" + f.Namespace}))(f).Items {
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
