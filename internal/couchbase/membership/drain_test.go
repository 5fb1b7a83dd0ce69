package membership_test

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/zonewise/zonewise/internal/couchbase"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

func (s *scene) evictable() (names []string) {
	for _, m := range s.Cluster.Status.Members {
		if m.Evictable {
			names = append(names, m.Name)
		}
	}
	return names
}

// drain evicts a zone's pods as they are let go, and reports whether it came to the end.
func (s *scene) drain(t *rapid.T, zone string) bool {
	s.zone(zone).Spec.Unschedulable = true
	for range 200 {
		s.playChecked(t)
		s.Now = s.Now.Add(time.Minute)
		remaining := 0
		for _, m := range s.Cluster.Status.Members {
			if pod := s.Pods[m.Name]; pod == nil || pod.Spec.NodeName != zone {
				continue
			}
			if remaining++; !m.Evictable {
				continue
			}
			if node := s.node(m.Name); node == nil {
				delete(s.Pods, m.Name)
				delete(s.Answers, m.Name)
			} else if s.losePod(m.Name); slices.ContainsFunc(s.Server.Buckets[0].VBuckets, func(hosts []string) bool { return hosts[0] == node.Host() }) {
				t.Fatalf("%s may be evicted with active vBuckets", m.Name)
			}
		}
		if remaining == 0 {
			return true
		}
	}
	return false
}

func TestDrainsFinishWithEveryVBucketActive(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// Sizes at which the scene's neighbours, who share a vBucket, are in different zones.
		data := class("data", rapid.SampledFrom([]int32{3, 5, 6}).Draw(t, "size"), v1alpha1.ServiceData)
		query := class("query", rapid.SampledFrom([]int32{1, 3}).Draw(t, "query members"), v1alpha1.ServiceQuery)
		if rapid.Bool().Draw(t, "query without volumes") {
			query.VolumeMounts = nil
		}
		s := newScene(data, query)
		s.playUntilReady()
		order := rapid.Permutation([]string{"a", "b", "c"}).Draw(t, "order")
		if rapid.Bool().Draw(t, "all are cordoned first") {
			for _, node := range s.Nodes {
				node.Spec.Unschedulable = true
			}
		}
		for _, zone := range order {
			if !s.drain(t, zone) {
				t.Fatalf("the drain of %s hangs at %s: %v", zone, s.members(), s.condition(v1alpha1.ConditionReady))
			}
			s.zone(zone).Spec.Unschedulable = false
		}
		if !s.playUntilReady() || len(s.evictable()) > 0 {
			t.Fatalf("stuck at %s: %v", s.members(), s.condition(v1alpha1.ConditionReady))
		}
	})
}

func TestCordon(t *testing.T) {
	for what, test := range map[string]struct {
		prepare   func(s *scene)
		steps     string
		evictable bool
	}{
		"with replicas":    {func(*scene) {}, "GracefulFailOver[0]", true},
		"without replicas": {func(s *scene) { s.withoutReplicas() }, "", true},
		"by an autoscaler": {func(s *scene) {
			s.zone("a").Spec = corev1.NodeSpec{Taints: []corev1.Taint{{Key: "ToBeDeletedByClusterAutoscaler", Effect: corev1.TaintEffectNoSchedule}}}
		}, "GracefulFailOver[0]", true},
		"while another member is down": {func(s *scene) { s.down(name(1)) }, "", false},
		"while a bucket warms up":      {func(s *scene) { s.node(name(1)).Status = couchbase.WarmingUp }, "", false},
		"while paused":                 {func(s *scene) { s.Cluster.Spec.Paused = true }, "", false},
	} {
		t.Run(what, func(t *testing.T) {
			s := readyScene(3)
			s.zone("a").Spec.Unschedulable = true
			test.prepare(s)
			expect(t, "steps", s.playLong(), test.steps)
			expect(t, "evictable", slices.Equal(s.evictable(), []string{name(0)}), test.evictable)
		})
	}
}

// The members 0 and 3 share the cordoned node, and the first has nowhere to land.
func TestSecondMemberOfANode(t *testing.T) {
	for what, test := range map[string]struct {
		loseFirst func(s *scene)
		steps     string
	}{
		"while Couchbase calls the evicted one healthy": {func(s *scene) { s.playLong(); delete(s.Pods, name(0)) }, "GracefulFailOver[3]"},
		"after the first went without a handover":       {func(s *scene) { s.losePod(name(0)); s.failOver(name(0)) }, "GracefulFailOver[3]"},
		"until that one is failed over":                 {func(s *scene) { s.losePod(name(0)) }, ""},
	} {
		t.Run(what, func(t *testing.T) {
			s := readyScene(6)
			s.zone("a").Spec.Unschedulable = true
			test.loseFirst(s)
			expect(t, "steps", s.playLong(), test.steps)
			expect(t, "evictable", slices.Contains(s.evictable(), name(3)), test.steps != "")
		})
	}
}

func TestOnlyCopyWithoutAVolumeMovesBeforeADrain(t *testing.T) {
	s := newScene(class("data", 3, v1alpha1.ServiceData))
	s.Cluster.Spec.Servers[0].VolumeMounts, s.replicas = nil, 0
	s.playUntilReady()
	s.zone("a").Spec.Unschedulable = true
	expect(t, "steps without a spare node", s.playLong(), "")
	expect(t, "members", s.members(), "0a 1b 2c 3a:Pending")
	expect(t, "evictable", len(s.evictable()), 0)
	s.zone("a").Spec.Unschedulable = false
	expect(t, "steps after an uncordon", s.playLong(), "")
	expect(t, "members", s.members(), "0a 1b 2c")

	s.Nodes = append(s.Nodes, &corev1.Node{Spec: corev1.NodeSpec{Unschedulable: true}})
	s.Nodes[3].Name, s.Pods[name(0)].Spec.NodeName = "old", "old"
	expect(t, "steps with a spare node", s.playLong(), "AddMembers[4] Rebalance[0]")
}
