package membership_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/zonewise/zonewise/internal/couchbase"
	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

// edit makes a change that the API server would accept.
func (s *scene) edit(t *rapid.T) {
	spec := &s.Cluster.Spec
	switch rapid.IntRange(0, 3).Draw(t, "edit") {
	case 0:
		spec.Servers[0].Size = rapid.Int32Range(2, 7).Draw(t, "size")
	case 1:
		spec.Image = rapid.SampledFrom([]string{"old", "new"}).Draw(t, "image")
	case 2:
		spec.Servers[0].Name = rapid.SampledFrom([]string{"data", "renamed"}).Draw(t, "name")
	case 3:
		if len(spec.Servers) > 1 {
			spec.Servers = spec.Servers[:1]
			return
		}
		groups := rapid.SliceOfNDistinct(rapid.SampledFrom(spec.ServerGroups), 0, 2, rapid.ID).Draw(t, "groups")
		spec.Servers = append(spec.Servers, class("query", rapid.Int32Range(1, 4).Draw(t, "size"), v1alpha1.ServiceQuery, groups...))
	}
}

// anyListed returns a member that Couchbase lists, or "".
func (s *scene) anyListed(t *rapid.T) string {
	listed := []string{""}
	for _, m := range s.Cluster.Status.Members {
		if s.node(m.Name) != nil {
			listed = append(listed, m.Name)
		}
	}
	return rapid.SampledFrom(listed).Draw(t, "member")
}

// playSafely is playChecked after a sync that was cut off before it could act.
func (s *scene) playSafely(t *rapid.T) {
	s.decide()
	s.playChecked(t)
}

// playChecked is play, with the rules that keep data checked against the decision first.
func (s *scene) playChecked(t *rapid.T) {
	before := s.Cluster.DeepCopy()
	plan := membership.Decide(s.Snapshot)
	if !equality.Semantic.DeepEqual(before, s.Cluster) {
		t.Fatal("Decide changed its input")
	}
	s.Cluster.Status = plan.Status
	for _, m := range plan.Status.Members {
		if m.Phase == v1alpha1.MemberRemoved && s.node(m.Name) != nil {
			t.Fatalf("%s is to be deleted while Couchbase lists it", m.Name)
		}
	}
	for _, step := range plan.Steps {
		if err := s.checkStep(step); err != nil {
			t.Fatalf("%s, with %s: %v", step, s.members(), err)
		}
	}
	s.carryOut(plan.Steps)
}

func (s *scene) checkStep(step membership.Step) error {
	switch {
	case step.Action == membership.Initialize && s.Server == nil:
		return nil
	case step.Action == membership.Initialize || !s.Server.Pool.HasQuorum() || !s.Server.Task.Idle():
		return errors.New("the cluster is in no state for it")
	}
	holes := slices.ContainsFunc(s.Server.Buckets, func(b couchbase.Bucket) bool {
		return slices.ContainsFunc(b.VBuckets, func(hosts []string) bool { return hosts[0] == "" })
	})
	for _, m := range s.Cluster.Status.Members {
		node, named := s.node(m.Name), slices.Contains(step.Members, m.Name)
		answer, asked := s.Answers[m.Name]
		mayHoldTheOnlyCopy := holes && s.Claims[m.Claim("default")] != nil && m.Phase == v1alpha1.MemberActive
		switch {
		case step.Action == membership.AddMembers && named && (!asked || answer != membership.Answer{} || m.Phase == v1alpha1.MemberActive):
			return fmt.Errorf("%s is not known to be new and blank", m.Name)
		case holes && (step.Action == membership.Recover || step.Action == membership.Rebalance):
			return errors.New("some vBuckets have no active copy")
		case (step.Action == membership.FailOver || step.Action == membership.GracefulFailOver) && named && !s.hasLiveCopiesOf(node.Host()):
			return fmt.Errorf("%s has the last copy of a vBucket", m.Name)
		case step.Action == membership.Eject && named && (!m.Leaving || mayHoldTheOnlyCopy):
			return fmt.Errorf("%s is needed", m.Name)
		case step.Action != membership.Rebalance || node == nil:
		case node.Membership == couchbase.FailedOver && (!m.Leaving || mayHoldTheOnlyCopy):
			return fmt.Errorf("%s would be ejected, and is needed", m.Name)
		case node.Membership != couchbase.FailedOver && (node.Status != couchbase.Healthy || node.ServerGroup != m.Group):
			return fmt.Errorf("%s is %s in the group %s", m.Name, node.Status, node.ServerGroup)
		}
	}
	return nil
}

func (s *scene) hasLiveCopiesOf(host string) bool {
	live := func(other string) bool {
		return other != "" && other != host && s.Server.Node(other).Status != couchbase.Unhealthy
	}
	return !slices.ContainsFunc(s.Server.Buckets[0].VBuckets, func(hosts []string) bool {
		return slices.Contains(hosts, host) && !slices.ContainsFunc(hosts, live)
	})
}

func TestEditsAndPodLossesEndEvenlySpread(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := readyScene(3)
		for range rapid.IntRange(1, 12).Draw(t, "changes") {
			if member := s.anyListed(t); rapid.Bool().Draw(t, "loss") && member != "" {
				s.losePod(member)
			} else {
				s.edit(t)
			}
			for range rapid.IntRange(1, 6).Draw(t, "syncs") {
				s.playSafely(t)
			}
		}
		if !s.playUntilReady() {
			t.Fatalf("stuck at %s: %v", s.members(), s.condition(v1alpha1.ConditionReady))
		}

		expected := 0
		for _, class := range s.Cluster.Spec.Servers {
			groups := s.Cluster.GroupsOf(&class)
			sizes := make([]int, len(groups))
			for _, m := range s.Cluster.Status.Members {
				if m.Class == class.Name && m.Image == s.Cluster.Spec.Image && s.node(m.Name).ServerGroup == m.Group {
					sizes[slices.Index(groups, m.Group)]++
				}
			}
			slices.Sort(sizes)
			for i, size := range sizes {
				if size != (int(class.Size)+i)/len(groups) {
					t.Fatalf("class %s of size %d is spread %v", class.Name, class.Size, sizes)
				}
			}
			expected += int(class.Size)
		}
		if len(s.Pods) != expected || len(s.Claims) != expected || len(s.Server.Pool.Nodes) != expected {
			t.Fatalf("%d pods, %d claims and %d nodes for %d members", len(s.Pods), len(s.Claims), len(s.Server.Pool.Nodes), expected)
		}
	})
}

// Here anything may happen, so the cluster need not recover. It must only never be harmed by a step.
func TestNoDisasterLeadsToAnUnsafeStep(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newScene(class("data", rapid.Int32Range(3, 7).Draw(t, "size"), v1alpha1.ServiceData))
		s.replicas = rapid.IntRange(0, 1).Draw(t, "replicas")
		s.playUntilReady()
		var strays []string
		for range 25 {
			switch member, event := s.anyListed(t), rapid.IntRange(0, 13).Draw(t, "event"); {
			case member == "" || event == 0:
				s.edit(t)
			case event == 1:
				s.loseStorage(member)
			case event == 2:
				s.losePod(member)
			case event == 3:
				s.down(member)
			case event == 4 && s.node(member).Membership == couchbase.Active:
				s.failOver(member)
			case event == 5:
				s.node(member).ServerGroup = "a"
			case event == 6:
				s.Server.Task.Stale = rapid.IntRange(0, 3).Draw(t, "stale") == 3
			case event == 7:
				node := rapid.SampledFrom(s.Nodes).Draw(t, "node")
				node.Spec.Unschedulable = !node.Spec.Unschedulable
			case event == 8 && s.node(member).Status == couchbase.Healthy:
				s.node(member).Status = couchbase.WarmingUp
			case event == 9:
				strays = append(strays, s.restoreClaim(int(s.Cluster.Status.NextIndex)+rapid.IntRange(0, 2).Draw(t, "index"), "a"))
			case membership.Serving(s.Pods[member]):
				s.node(member).Status = couchbase.Healthy
				s.Now = s.Now.Add(10 * time.Minute)
			}
			for range rapid.IntRange(0, 3).Draw(t, "syncs") {
				s.playSafely(t)
			}
		}
		for _, claim := range strays {
			if s.Claims[claim] == nil {
				t.Fatalf("%s came from another cluster, and was deleted", claim)
			}
		}
	})
}

// Whatever a claim's annotations say, it is adopted as one of our names or not at all, and
// nothing is initialised over a claim that may hold data.
func FuzzAdoption(f *testing.F) {
	f.Add(`{"name":"db-0002","class":"data","group":"a","services":["data"],"volumes":["default"]}`, "Active")
	f.Add(`{"name":"db-0002","class":"gone","volumes":["default","default"]}`, "")
	f.Add(`{"name":"db-0002","class":"data","volumes":["default"]}`, "Pending")
	f.Add(`{"name":"db-2","volumes":["default"]}`, "Removed")
	f.Add(`{"name":"db-99999999999"}`, "Joining")
	f.Fuzz(func(t *testing.T, identity, phase string) {
		s := newScene(class("data", 3, v1alpha1.ServiceData))
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: "db-0002-default", Annotations: map[string]string{v1alpha1.AnnotationMember: identity, v1alpha1.AnnotationPhase: phase},
		}}
		s.Objects = membership.NewObjects(s.Cluster, nil, []*corev1.PersistentVolumeClaim{claim}, s.Nodes)
		s.Cluster = s.Adopt()
		adopted := s.member(name(2)) != nil
		expect(t, "members adopted", len(s.Cluster.Status.Members), len(s.Claims))
		expect(t, "adopted under the claim's name", adopted, len(s.Claims) == 1)
		for range 3 {
			s.play()
		}
		if adopted && phase != "Pending" && phase != "Joining" {
			expect(t, "steps", summary(s.taken), "")
			expect(t, "claim kept", s.Claims[claim.Name] != nil, true)
		}
	})
}
