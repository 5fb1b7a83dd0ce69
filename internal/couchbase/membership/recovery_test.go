package membership_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/zonewise/zonewise/internal/couchbase"
	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

func TestRunningMemberIsTakenBackLaterAndThenNoMore(t *testing.T) {
	s := readyScene(3)
	failOver := func() (seconds int) {
		s.failOver(name(1))
		for ; seconds < 3600 && s.node(name(1)).Membership == couchbase.FailedOver; seconds++ {
			s.play()
		}
		s.playUntilReady()
		return seconds - 1
	}
	expect(t, "first wait", failOver(), 60)
	s.Now = s.Now.Add(24 * time.Hour)
	expect(t, "waits a day later", fmt.Sprint(failOver(), failOver(), failOver()), "60 120 3599")
	expect(t, "state", s.condition(v1alpha1.ConditionReady).Reason, membership.ReasonRecoveryStopped)
	s.losePod(name(1))
	expect(t, "steps once its pod is deleted", s.playLong(), "Recoverdelta[1] Rebalance[]")
}

func TestLeaverWithAnIndex(t *testing.T) {
	for what, test := range map[string]struct {
		holders       []int
		disturb       func(s *scene)
		steps, reason string
		lost          string
	}{
		"a replica elsewhere": {[]int{0, 1}, func(s *scene) { s.down(name(0)); s.failOver(name(0)) }, "AddMembers[6 7 8] Rebalance[1 2 3 4 5]", "Ready", "[]"},
		"the only replica":    {[]int{0}, func(s *scene) { s.down(name(0)); s.failOver(name(0)) }, "AddMembers[6 7 8]", "IndexAtRisk", "[]"},
		"both replicas in its zone": {[]int{0, 3}, func(s *scene) {
			s.down(name(0))
			s.down(name(3))
			s.failOver(name(0))
			s.failOver(name(3))
		}, "AddMembers[6 7 8]", "IndexAtRisk", "[]"},
		"never seen": {nil, func(s *scene) { s.down(name(0)); s.failOver(name(0)); s.Cluster.Status.Redundancy = nil }, "AddMembers[6 7 8]", "IndexAtRisk", "[]"},
		"back in time": {[]int{0}, func(s *scene) { s.losePod(name(0)); s.failOver(name(0)) },
			"Recoverdelta[0] Rebalance[] AddMembers[6 7 8] Rebalance[0 1 2 3 4 5]", "Ready", "[]"},
		"storage lost": {[]int{0}, func(s *scene) { s.loseStorage(name(0)) }, "FailOver[0] AddMembers[6 7 8] Rebalance[1 2 3 4 5]", "Ready", "[orders.by_name]"},
	} {
		t.Run(what, func(t *testing.T) {
			s := newScene(class("data", 6, v1alpha1.ServiceData))
			s.Cluster.Spec.Servers[0].Services = append(s.Cluster.Spec.Servers[0].Services, v1alpha1.ServiceIndex)
			s.playUntilReady()
			for _, i := range test.holders {
				s.Server.Indexes.Replicas = append(s.Server.Indexes.Replicas, couchbase.IndexReplica{
					Name: "by_name", Bucket: "orders", Status: "Ready", Hosts: []string{s.Cluster.Host(name(i)) + ":8091"},
				})
			}
			s.decide()
			survives := s.condition(v1alpha1.ConditionSurvivesZoneLoss)
			expect(t, "the index is named in "+survives.Message, strings.Contains(survives.Message, "orders.by_name"), test.holders != nil && test.holders[len(test.holders)-1]%3 == 0)

			test.disturb(s)
			s.Cluster.Spec.Servers[0].Name, s.Cluster.Spec.Servers[0].Size = "renamed", 3
			expect(t, "steps", s.playLong(), test.steps)
			expect(t, "state", s.condition(v1alpha1.ConditionReady).Reason, test.reason)
			expect(t, "indexes reported lost", fmt.Sprint(lostIndexes(s.taken)), test.lost)
		})
	}
}

func lostIndexes(steps []membership.Step) (names []string) {
	for _, step := range steps {
		names = append(names, step.LostIndexes...)
	}
	return names
}

func TestStaleListOfIndexesProvesNothing(t *testing.T) {
	s := readyScene(3)
	s.Server.Indexes.Warnings = []string{"Cannot communicate with indexer process."}
	s.decide()
	expect(t, "survives a zone's loss", s.condition(v1alpha1.ConditionSurvivesZoneLoss).Reason, membership.ReasonNotFormed)
}
