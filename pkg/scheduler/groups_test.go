package scheduler_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"pgregory.net/rapid"

	"github.com/zonewise/zonewise/pkg/scheduler"
)

// layoutOf reads placements of the form class@group, with one $ for each unit of cost. Each is
// named after its position.
func layoutOf(text string) (layout scheduler.Layout) {
	for i, word := range strings.Fields(text) {
		class, group, _ := strings.Cut(strings.TrimRight(word, "$"), "@")
		layout = append(layout, scheduler.Placement{Name: fmt.Sprint(i), Class: class, Group: group, Cost: strings.Count(word, "$")})
	}
	return layout
}

func TestEmptiest(t *testing.T) {
	for _, test := range []struct{ why, layout, want string }{
		{"the first name breaks a full tie", "", "a"},
		{"the class's own count comes first", "x@a x@b y@c y@c y@c", "c"},
		{"then that of the whole cluster", "y@a z@b", "c"},
		{"a group outside the list does not count", "x@a x@elsewhere", "b"},
	} {
		if got := layoutOf(test.layout).Emptiest("x", []string{"c", "a", "b"}); got != test.want {
			t.Errorf("%s: got %s, want %s", test.why, got, test.want)
		}
	}
}

func TestSurplus(t *testing.T) {
	for _, test := range []struct{ why, layout, want string }{
		{"the last group breaks a full tie", "x@b x@a", "0"},
		{"the last name within a group", "x@a x@a x@b", "1"},
		{"the fullest group, whatever it costs", "x@a$ x@a$$ x@b", "0"},
		{"then the cheapest", "x@a x@b$ y@b", "0"},
		{"then the fullest group of the whole cluster", "x@a x@b y@a", "0"},
	} {
		if got := layoutOf(test.layout).Surplus("x").Name; got != test.want {
			t.Errorf("%s: got %s, want %s", test.why, got, test.want)
		}
	}
}

// serverWalk resizes classes and loses servers at random.
type serverWalk struct {
	layout scheduler.Layout
	added  int
}

func (w *serverWalk) remove(name string) {
	w.layout = slices.DeleteFunc(w.layout, func(p scheduler.Placement) bool { return p.Name == name })
}

func (w *serverWalk) resize(t *rapid.T, class string, groups []string, size int) {
	// Caches list in no order, so the order must make no difference.
	shuffled := func() scheduler.Layout {
		layout := slices.Clone(w.layout)
		rand.New(rand.NewPCG(uint64(w.added), 0)).Shuffle(len(layout), func(i, j int) { layout[i], layout[j] = layout[j], layout[i] })
		return layout
	}
	for len(w.layout.Of(class)) > size {
		surplus := w.layout.Surplus(class)
		if other := shuffled().Surplus(class); other != surplus {
			t.Fatalf("removes %v or %v, depending on the order", surplus, other)
		}
		w.remove(surplus.Name)
	}
	for len(w.layout.Of(class)) < size {
		group := w.layout.Emptiest(class, groups)
		if other := shuffled().Emptiest(class, slices.Sorted(slices.Values(groups))); other != group {
			t.Fatalf("adds to %s or %s, depending on the order", group, other)
		}
		w.added++
		w.layout = append(w.layout, scheduler.Placement{Name: fmt.Sprint(w.added), Class: class, Group: group, Cost: rapid.IntRange(0, 2).Draw(t, "cost")})
	}
}

func skewOf(layout scheduler.Layout, groups []string) int {
	sizes := make([]int, len(groups))
	for _, p := range layout {
		sizes[slices.Index(groups, p.Group)]++
	}
	return slices.Max(sizes) - slices.Min(sizes)
}

var someGroups = rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"a", "b", "c", "d", "e"}), 1, 5, rapid.ID)

func TestResizesAndLossesKeepEachClassEven(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var w serverWalk
		groupsOf := rapid.SliceOfN(someGroups, 1, 3).Draw(t, "groups")
		sizes := make([]int, len(groupsOf))
		for range 30 {
			if len(w.layout) > 0 && rapid.Bool().Draw(t, "loss") {
				for _, lost := range rapid.SliceOfN(rapid.SampledFrom(slices.Clone(w.layout)), 1, 4).Draw(t, "lost") {
					w.remove(lost.Name)
				}
			} else {
				sizes[rapid.IntRange(0, len(sizes)-1).Draw(t, "class")] = rapid.IntRange(0, 12).Draw(t, "size")
			}
			for i, groups := range groupsOf {
				class := fmt.Sprint(i)
				w.resize(t, class, groups, sizes[i])
				if skew := skewOf(w.layout.Of(class), groups); skew > 1 || skew != w.layout.Skew(class, groups) {
					t.Fatalf("class %s has a skew of %d, reported as %d, in %v", class, skew, w.layout.Skew(class, groups), w.layout)
				}
			}
		}
	})
}

func TestClassesThatShareGroupsFillThemEvenly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var w serverWalk
		groups := someGroups.Draw(t, "groups")
		for i, size := range rapid.SliceOfN(rapid.IntRange(1, 9), 1, 6).Draw(t, "sizes") {
			w.resize(t, fmt.Sprint(i), groups, size)
		}
		if skew := skewOf(w.layout, groups); skew > 1 {
			t.Fatalf("the cluster has a skew of %d: %v", skew, w.layout)
		}
	})
}

// The judge is the scheduler's own matching code.
func TestPinAllowsExactlyTheUsersNodesInTheGroup(t *testing.T) {
	const rack = "example.com/rack"
	keys := []string{corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone, rack, "pool"}
	values := rapid.SampledFrom([]string{"a", "b"})
	requirement := rapid.Custom(func(t *rapid.T) corev1.NodeSelectorRequirement {
		return corev1.NodeSelectorRequirement{
			Key: rapid.SampledFrom(keys).Draw(t, "key"), Values: []string{values.Draw(t, "value")},
			Operator: rapid.SampledFrom([]corev1.NodeSelectorOperator{corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn}).Draw(t, "operator"),
		}
	})
	term := rapid.Map(rapid.SliceOfN(requirement, 0, 2), func(all []corev1.NodeSelectorRequirement) corev1.NodeSelectorTerm {
		return corev1.NodeSelectorTerm{MatchExpressions: all}
	})
	rapid.Check(t, func(t *rapid.T) {
		var theirs *corev1.Affinity
		if terms := rapid.SliceOfN(term, 0, 3).Draw(t, "terms"); len(terms) > 0 {
			theirs = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: terms}}}
		}
		label, before := rapid.SampledFrom([]string{"", rack}).Draw(t, "label"), theirs.DeepCopy()
		pinned := scheduler.Pin(theirs, label, "a")
		if !equality.Semantic.DeepEqual(theirs, before) {
			t.Fatal("the user's affinity was changed")
		}

		for _, labels := range rapid.SliceOfN(rapid.MapOf(rapid.SampledFrom(keys), values), 8, 8).Draw(t, "nodes") {
			allows := func(affinity *corev1.Affinity) bool {
				match, err := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: corev1.PodSpec{Affinity: affinity}}).Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels}})
				return match && err == nil
			}
			key := label
			if key == "" {
				if key = corev1.LabelTopologyZone; labels[key] == "" {
					key = corev1.LabelFailureDomainBetaZone
				}
			}
			if want := allows(theirs) && labels[key] == "a"; allows(pinned) != want {
				t.Fatalf("a node with %v should be allowed: %t", labels, want)
			}
		}
	})
}
