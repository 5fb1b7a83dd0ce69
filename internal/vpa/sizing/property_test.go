package sizing_test

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"pgregory.net/rapid"

	"github.com/zonewise/zonewise/internal/vpa/sizing"
)

// rapid's default of 100 worlds can lack a DaemonSet on nodes of very different sizes.
func TestMain(m *testing.M) {
	utilruntime.Must(flag.Set("rapid.checks", "500"))
	m.Run()
}

// drawAmounts covers every order of magnitude up to the given cores and GiB, zero included.
func drawAmounts(t *rapid.T, cores, gibibytes int64) sizing.Amounts {
	return sizing.Amounts{rapid.Int64Range(0, cores*1000).Draw(t, "cpu"), rapid.Int64Range(0, gibibytes<<10).Draw(t, "memory") * (1<<20 - 1)}
}

func drawNode(t *rapid.T, name string) *corev1.Node {
	n := node(name, "4", "16Gi") // equal nodes must be common
	switch rapid.IntRange(0, 2).Draw(t, "kind of size") {
	case 1:
		n.Status.Allocatable = drawAmounts(t, 64, 256).List()
	case 2: // most sizes drawn freely are too small for any pod
		n.Status.Allocatable = sizing.Amounts{1000 << rapid.IntRange(0, 6).Draw(t, "cores"), 1 << rapid.IntRange(31, 38).Draw(t, "bytes")}.List()
	}
	n.Labels = map[string]string{"pool": rapid.SampledFrom([]string{"a", "a", "b"}).Draw(t, "pool")}
	n.Spec.Unschedulable = rapid.IntRange(0, 4).Draw(t, "cordon") == 4
	return n
}

func drawWorld(t *rapid.T) *world {
	w := newWorld(rapid.IntRange(1, 25).Draw(t, "containers"))
	w.daemon, w.nodes = rapid.Bool().Draw(t, "daemon"), nil
	for i := range rapid.IntRange(0, 6).Draw(t, "nodes") {
		w.nodes = append(w.nodes, drawNode(t, fmt.Sprint("n", i)))
	}
	w.Defaults = sizing.Defaults{
		Mode: vpav1.UpdateModeRecreate, Percent: rapid.Int64Range(1, 100).Draw(t, "percent"), MinAllowed: drawAmounts(t, 1, 1),
		Values: rapid.SampledFrom([]vpav1.ContainerControlledValues{"RequestsOnly", "RequestsAndLimits"}).Draw(t, "values"),
	}
	spec := &w.template.Spec
	spec.NodeSelector, spec.Overhead = map[string]string{"pool": "a"}, drawAmounts(t, 1, 1).List()
	for i := range spec.Containers {
		spec.Containers[i].Resources.Requests = drawAmounts(t, 1, 2).List()
	}
	for i := range rapid.IntRange(0, 3).Draw(t, "init containers") {
		if w.addSidecar(drawAmounts(t, 2, 8).List()); rapid.Bool().Draw(t, "runs once") {
			spec.InitContainers[i].RestartPolicy = nil
		}
	}
	for _, annotation := range [][2]string{
		{sizing.AnnotationMainContainer, "c0"}, {sizing.AnnotationControlledResources, "memory"},
		{sizing.AnnotationExcludedContainers, spec.Containers[len(spec.Containers)-1].Name},
	} {
		if rapid.Bool().Draw(t, annotation[0]) {
			w.annotations[annotation[0]] = annotation[1]
		}
	}
	if rapid.Bool().Draw(t, "hpa") {
		w.HPAs = []sizing.HPA{{Name: "hpa", Resources: map[string]sizing.ResourceSet{"c0": {true, false}}}}
	}
	if rapid.Bool().Draw(t, "LimitRange") {
		w.Limits = sizing.Limits{Max: drawAmounts(t, 8, 32), PodMax: drawAmounts(t, 16, 64)}
	}
	return w
}

// grown is what the scheduler counts for the pod once VPA has raised every request to its cap.
func grown(w *world, policy sizing.Policy, to func(sizing.ContainerPolicy, sizing.Resource) int64) sizing.Amounts {
	pod := &corev1.Pod{Spec: *w.template.Spec.DeepCopy()}
	for _, c := range pod.Spec.Containers {
		for _, r := range sizing.Resources {
			if entry := policy.For(c.Name); entry.Mode != vpav1.ContainerScalingModeOff && entry.Resources[r] {
				c.Resources.Requests[r.Name()] = *r.Quantity(to(entry, r))
			}
		}
	}
	return sizing.AmountsOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}))
}

func TestPodAtItsCapsFitsItsNodes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		plan := w.decide()
		atCaps := grown(w, plan.Policy, func(c sizing.ContainerPolicy, r sizing.Resource) int64 { return c.Max[r] })
		atLeast := grown(w, plan.Policy, func(sizing.ContainerPolicy, sizing.Resource) int64 { return 1 })

		possible, fitting := 0, 0
		for _, n := range w.nodes {
			room := sizing.AmountsOf(n.Status.Allocatable)
			if n.Labels["pool"] == "a" && (w.daemon || !n.Spec.Unschedulable) && room.Holds(sizing.Amounts{1, 1}) && room.Holds(atLeast) {
				possible++
				if room.Holds(atCaps) {
					fitting++
				}
			}
		}
		if possible == 0 {
			if plan.Policy.Mode != vpav1.UpdateModeOff {
				t.Fatalf("the mode is %s with no node to run on", plan.Policy.Mode)
			}
			return
		}
		if fitting == 0 || w.daemon && fitting < possible {
			t.Fatalf("at its caps the pod asks for %s and fits %d of %d nodes", atCaps, fitting, possible)
		}

		for _, entry := range plan.Policy.Containers {
			for _, r := range sizing.Resources {
				switch limit := w.Limits.Max[r]; {
				case !entry.Resources[r]:
				case entry.Max[r] < max(1, entry.Min[r]):
					t.Fatalf("%s of %+v is capped at zero or below its minimum", r, entry)
				case limit > 0 && entry.Max[r] > limit:
					t.Fatalf("%s of %+v is capped above the LimitRange's %d", r, entry, limit)
				case entry.Min[r] < w.Defaults.MinAllowed[r] && !slices.Contains(reasons(plan), sizing.ReasonMinimumLowered):
					t.Fatalf("%s of %+v has a lowered minimum, and no warning says so", r, entry)
				}
			}
		}
	})
}

func TestDecisionsAreStable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		first := w.serve()
		w.nodes = rapid.Permutation(w.nodes).Draw(t, "order")
		second := w.decide()
		if change := second.Change(); change != "" || !slices.Equal(first.Warnings, second.Warnings) {
			t.Fatalf("a second decision differs (%s):\n%+v\n%+v", change, first, second)
		}
	})
}

// The loop goes by ChangedBy and SameCaps to wake no workload, so they must never miss a change.
func TestUnchangedPoolGivesTheSameCaps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		nodes := map[string]*corev1.Node{}
		for _, n := range w.nodes {
			nodes[n.Name] = n
		}
		for range 10 {
			before := w.decide()
			name := fmt.Sprint("n", rapid.IntRange(0, 6).Draw(t, "node"))
			if nodes[name] = drawNode(t, name); rapid.Bool().Draw(t, "delete") {
				delete(nodes, name)
			}
			pool := w.Pool
			w.nodes = slices.Collect(maps.Values(nodes))
			after := w.decide()
			differs := after.Policy.Differs(before.Policy) != ""
			if differs && pool.SameCaps(w.Pool) || !pool.ChangedBy(name, nodes[name]) && (differs || after.Budgets[0].Node != before.Budgets[0].Node) {
				t.Fatalf("the change to %s went unnoticed:\n%+v\n%+v", name, before, after)
			}
		}
	})
}

func FuzzAnnotations(f *testing.F) {
	for _, key := range []string{
		sizing.AnnotationUpdateMode, sizing.AnnotationControlledValues, sizing.AnnotationMainContainer, sizing.AnnotationEnabled,
		sizing.AnnotationControlledResources, sizing.AnnotationExcludedContainers, "vpa.zonewise.io/update-mode",
	} {
		for _, value := range []string{"", "Recreate\r\n", "\ufeffOff", "*", "c0, c1", "é"} {
			f.Add(key, value)
		}
	}
	f.Fuzz(func(t *testing.T, key, value string) {
		w := newWorld(2)
		w.annotations[key] = value
		plan := w.decide()
		if plan.Unserved != "" {
			return
		}
		if mode := plan.Policy.Mode; mode != vpav1.UpdateModeOff && (key != sizing.AnnotationUpdateMode || value != string(mode)) {
			t.Errorf("the mode became %s", mode)
		}
		names := map[string]bool{"": true}
		for _, entry := range plan.Policy.Containers {
			if names[entry.Name] {
				t.Errorf("an entry is unnamed or repeated: %+v", plan.Policy.Containers)
			}
			names[entry.Name] = true
		}
	})
}
