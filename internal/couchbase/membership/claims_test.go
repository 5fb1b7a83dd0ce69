package membership_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

func TestClaimsThatTheClusterDidNotTakeOverAreKept(t *testing.T) {
	for what, test := range map[string]struct {
		disturb  func(s *scene)
		retained string
	}{
		"of higher numbers": {func(s *scene) { s.restoreClaim(3, "a"); s.restoreClaim(7, "b") }, "[db-0003-default db-0007-default]"},
		"of a number that is free again": {func(s *scene) {
			s.Cluster.Spec.Servers[0].Size = 2
			s.playLong()
			s.restoreClaim(2, "c")
		}, "[db-0002-default]"},
		"under the name of a new member": {func(s *scene) {
			s.Cluster.Spec.Servers[0].Size = 4
			s.decide()
			s.restoreClaim(3, "a")
		}, "[db-0003-default]"},
		"in place of a lost member's": {func(s *scene) {
			s.loseStorage(name(1))
			s.play()
			s.play()
			s.play()
			s.restoreClaim(1, "b")
		}, "[db-0001-default]"},
		"whose new volume turns out to hold a cluster": {func(s *scene) {
			s.Cluster.Spec.Servers[0].Size = 4
			s.play()
			s.Answers[name(3)], s.Cluster.Spec.Servers[0].Size = membership.Answer{UUID: "other"}, 3
		}, "[db-0003-default]"},
		"of a leaver that someone else ejected with the last copy": {func(s *scene) {
			s.withoutReplicas()
			s.Cluster.Spec.Servers[0].Size = 2
			s.decide() // our rebalance is asked for, and does not start
			s.failOver(name(2))
			s.decide()
			s.rebalance(nil)
		}, "[db-0002-default]"},
	} {
		t.Run(what, func(t *testing.T) {
			s := readyScene(3)
			test.disturb(s)
			s.playLong()
			expect(t, "retained", fmt.Sprint(s.Cluster.Status.RetainedClaims), test.retained)
			ready := s.condition(v1alpha1.ConditionReady)
			expect(t, "state", ready.Reason, membership.ReasonClaimsRetained)
			for _, claim := range s.Cluster.Status.RetainedClaims {
				expect(t, "the message names "+claim, strings.Contains(ready.Message, claim), true)
				delete(s.Claims, claim)
			}
			expect(t, "Ready without them", s.playUntilReady(), true)
		})
	}
}

func TestNoNewMemberTakesANameDuringARestore(t *testing.T) {
	s := newScene(class("data", 3, v1alpha1.ServiceData))
	s.restoreClaim(1, "b")
	s.decide()
	s.restoreClaim(0, "a")
	s.decide()
	expect(t, "members", s.members(), "1b 0a")
}
