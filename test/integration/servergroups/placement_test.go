package servergroups

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
)

func (f *fixture) nodesOfPods() (names []string) {
	for _, pod := range f.pods() {
		names = append(names, pod.Spec.NodeName)
	}
	return names
}

func TestRacksWithTheUsersOwnConstraints(t *testing.T) {
	f := newFixture(t)
	rack := "example.com/" + f.Namespace
	addNode := func(name, group, pool, disk string) string {
		name = f.Namespace + "-" + name
		framework.Check(t, c.AddNodes(t.Context(), framework.Node{Name: name, Labels: map[string]string{rack: group, "pool": pool, "disk": disk}}))
		return name
	}
	first := addNode("first", "r1", "db", "ssd")
	second := addNode("second", "r2", "db", "ssd")
	addNode("web", "r3", "web", "ssd")
	addNode("slow", "r3", "db", "hdd")

	s := ephemeral([]string{"r1", "r2", "r3"}, 3)
	s.ZoneLabel, s.AntiAffinity = rack, true
	s.Servers[0].Pod.Spec = v1alpha1.PodSpec{
		NodeSelector: map[string]string{"pool": "db"},
		Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "disk", Operator: corev1.NodeSelectorOpIn, Values: []string{"ssd"}}}}},
		}}},
	}
	f.create(s)
	f.awaitCondition(v1alpha1.ConditionScheduled, membership.ReasonNoUsableNode, "db-0002", "r3 has no usable node", "pool=db")
	f.awaitHealth("db-0001", v1alpha1.HealthHealthy)
	f.expectMembers(f.nodesOfPods(), first, second, "")

	third := addNode("third", "r3", "db", "ssd")
	members := f.settle()
	f.expectMembers(f.nodesOfPods(), first, second, third)

	// Anti-affinity leaves a fourth no node. It never joined, so it goes without a rebalance.
	before := f.site.Calls(rebalances)
	f.resize(4)
	f.awaitCondition(v1alpha1.ConditionScheduled, membership.ReasonUnschedulable, "db-0003 fits no node of r1", "anti-affinity")
	f.resize(3)
	f.expectMembers(f.settle(), members...)
	framework.Equal(t, "rebalances", f.site.Calls(rebalances), before)
}

func TestWithoutGroupsPodsAreNotPinned(t *testing.T) {
	f := newFixture(t)
	s := ephemeral(nil, 2)
	s.Servers[0].Pod.Spec.NodeSelector = map[string]string{"shared": "true"}
	s.Servers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Gi")}
	f.create(s)
	f.settle()
	f.awaitCondition(v1alpha1.ConditionSurvivesZoneLoss, membership.ReasonNoServerGroups)
	pod := f.pods()[0]
	_, grouped := pod.Labels[v1alpha1.LabelGroup]
	framework.Equal(t, "pinned", grouped || pod.Spec.Affinity != nil, false)
	framework.Equal(t, "memory", pod.Spec.Containers[0].Resources.Limits.Memory().String(), "1Gi")
	framework.Equal(t, "groups made", f.site.Calls("POST /pools/default/serverGroups"), 0)
}

func TestAllPodsAreCreatedAtOnceAndOnlyOnce(t *testing.T) {
	f := newFixture(t)
	f.awaitWatches()
	// With no word from its caches, the operator cannot be waiting for one pod before it makes the next.
	release := f.Faults.Hold("pods")
	f.create(ephemeral([]string{"nowhere", "elsewhere"}, 6))
	f.awaitPods(6)
	f.resize(4)
	f.awaitPods(4)
	f.resize(5)
	f.awaitPods(5)
	f.ExpectNoWrites(release)
	framework.Equal(t, "pods created", f.podsCreated.Load(), 7)
	framework.Equal(t, "spread", f.get().Status.Spread, "3/2")
	framework.Equal(t, "a pod has a node", slices.Max(f.nodesOfPods()), "")

	// Nor does it bring back the pods of a resource that only its cache still shows.
	f.Faults.Hold("couchbaseclusters")
	f.remove()
	f.awaitPolls(staleRetries)
	framework.Equal(t, "pods created", f.podsCreated.Load(), 7)
}
