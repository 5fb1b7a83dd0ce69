package membership_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/couchbase"
	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// summary leaves out the settings, which follow the members.
func summary(steps []membership.Step) string {
	var words []string
	for _, step := range steps {
		if step.Action != membership.SetAutoFailover {
			words = append(words, string(step.Action)+string(step.Recovery)+strings.ReplaceAll(fmt.Sprint(step.Members), "db-000", ""))
		}
	}
	return strings.Join(words, " ")
}

func TestCreation(t *testing.T) {
	s := newScene(class("one", 7, v1alpha1.ServiceData), class("two", 2, v1alpha1.ServiceQuery, "a", "b"))
	s.play()
	expect(t, "spread of the first decision", s.Cluster.Status.Spread, "3/2/2 1/1")
	expect(t, "state", s.condition(v1alpha1.ConditionReady).Reason, membership.ReasonCreating)
	expect(t, "becomes Ready", s.playUntilReady(), true)
	expect(t, "steps", summary(s.taken), "Initialize[0] CreateGroups[] Regroup[0] AddMembers[1 2 3 4 5 6 7 8] Rebalance[]")
	expect(t, "auto-failover count", s.Server.AutoFailover.MaxCount, 4)

	s = newScene(class("one", 1, v1alpha1.ServiceQuery), class("two", 1, v1alpha1.ServiceIndex), class("three", 1, v1alpha1.ServiceData))
	s.playUntilReady()
	expect(t, "three classes of size 1", s.members(), "0a 1b 2c")
	expect(t, "first step", summary(s.taken[:1]), "Initialize[2]")
}

// Each case disturbs a Ready cluster of three, and plays for longer than any wait.
func TestCourses(t *testing.T) {
	const all = "0a 1b 2c"
	resize := func(s *scene, size int32) { s.Cluster.Spec.Servers[0].Size = size }
	for _, test := range []struct {
		name                   string
		disturb                func(s *scene)
		steps, members, reason string
	}{
		{"nothing", func(*scene) {}, "", all, "Ready"},
		{"scale down", func(s *scene) { resize(s, 2) }, "Rebalance[2]", "0a 1b", "Ready"},
		{"scale below the replicas", func(s *scene) { resize(s, 1) }, "", "0a 1b:leaving 2c:leaving", "TooFewDataMembers"},
		{"scale down undone", func(s *scene) { resize(s, 2); s.decide(); resize(s, 3) }, "", all, "Ready"},
		{"scale up undone", func(s *scene) { resize(s, 5); s.play(); resize(s, 3) }, "", all, "Ready"},
		{"scale up undone after adding", func(s *scene) { resize(s, 4); s.play(); s.play(); resize(s, 3) }, "AddMembers[3] Eject[3]", all, "Ready"},
		{"new image", func(s *scene) { s.Cluster.Spec.Image = "new" },
			"AddMembers[3] Rebalance[0] AddMembers[4] Rebalance[1] AddMembers[5] Rebalance[2]", "3a 4b 5c", "Ready"},
		{"new labels", func(s *scene) { s.Cluster.Spec.Servers[0].Pod.Metadata.Labels = map[string]string{"a": "b"} }, "", all, "Ready"},
		{"claim being deleted", func(s *scene) { s.Claims["db-0001-default"].DeletionTimestamp = &metav1.Time{} }, "AddMembers[3] Rebalance[1]", "0a 2c 3b", "Ready"},
		{"moved to the wrong group", func(s *scene) { s.node(name(1)).ServerGroup = "a" }, "Regroup[1]", all, "Ready"},
		{"ejected by someone else", func(s *scene) { s.rebalance([]string{name(1)}) }, "AddMembers[3] Rebalance[]", "0a 2c 3b", "ClaimsRetained"},
		{"paused", func(s *scene) { s.Cluster.Spec.Paused = true; resize(s, 5); s.loseStorage(name(0)) }, "", all, "Paused"},

		{"pod lost", func(s *scene) { s.losePod(name(1)) }, "", all, "Ready"},
		{"pod lost and failed over", func(s *scene) { s.losePod(name(1)); s.failOver(name(1)) }, "Recoverdelta[1] Rebalance[]", all, "Ready"},
		{"storage lost", func(s *scene) { s.loseStorage(name(1)) }, "FailOver[1] AddMembers[3] Rebalance[]", "0a 2c 3b", "Ready"},
		{"storage wiped", func(s *scene) { s.down(name(1)); s.Answers[name(1)] = membership.Answer{} }, "FailOver[1] AddMembers[3] Rebalance[]", "0a 2c 3b", "Ready"},
		{"storage lost without replicas", func(s *scene) { s.withoutReplicas(); s.loseStorage(name(1)) }, "", "0a 1b:leaving 2c 3b:Pending", "DataAtRisk"},
		{"down", func(s *scene) { s.down(name(1)) }, "", all, "MembersDown"},
		{"down and scaled away", func(s *scene) { s.down(name(1)); resize(s, 2) }, "FailOver[1] Rebalance[]", "0a 2c", "Ready"},
		{"failed over with the only copy, and scaled away", func(s *scene) { s.withoutReplicas(); s.down(name(1)); s.failOver(name(1)); resize(s, 2) },
			"", "0a 1b:leaving 2c", "DataAtRisk"},
		{"failed over, so no rebalance", func(s *scene) { s.down(name(1)); s.failOver(name(1)); resize(s, 4) }, "", all + " 3a:Pending", "MembersDown"},
		{"back after a failover that lost vBuckets", func(s *scene) { s.withoutReplicas(); s.losePod(name(1)); s.failOver(name(1)) }, "", all, "DataAtRisk"},
		{"evicted while its successors have no node", func(s *scene) {
			s.Cluster.Spec.Servers[0] = class("moved", 2, v1alpha1.ServiceData, "x")
			s.losePod(name(1))
			s.failOver(name(1))
		}, "CreateGroups[] Recoverdelta[1] Rebalance[]", "0a:leaving 1b:leaving 2c:leaving 3x:Pending 4x:Pending", "NoUsableNode"},
		{"down while its successors have no node", func(s *scene) {
			s.Cluster.Spec.Servers[0] = class("moved", 2, v1alpha1.ServiceData, "x")
			s.down(name(1))
		},
			"CreateGroups[]", "0a:leaving 1b:leaving 2c:leaving 3x:Pending 4x:Pending", "MembersDown"},
		{"failed over, and scaled below the replicas", func(s *scene) { s.down(name(1)); s.failOver(name(1)); resize(s, 1) }, "", "0a 1b:leaving 2c:leaving", "MembersDown"},
		{"full restart, storage lost", func(s *scene) { s.warmUp(); s.loseStorage(name(1)) }, "FailOver[1] AddMembers[3] Rebalance[]", "0a 2c 3b", "Ready"},
		{"full restart, storage lost without replicas", func(s *scene) { s.withoutReplicas(); s.warmUp(); s.loseStorage(name(1)) }, "", "0a 1b:leaving 2c 3b:Pending", "DataAtRisk"},
		{"full restart, one stays down", func(s *scene) { s.warmUp(); s.down(name(1)) }, "FailOver[1]", all, "MembersDown"},
		{"never balanced", func(s *scene) { s.neverBalanced, s.Server.Pool.Balanced, s.Now = true, false, s.Now.Add(time.Hour) }, "Rebalance[]", all, "Unbalanced"},
		{"never balanced, new image", func(s *scene) { s.neverBalanced, s.Cluster.Spec.Image = true, "new" },
			"AddMembers[3] Rebalance[0] AddMembers[4] Rebalance[1] AddMembers[5] Rebalance[2]", "3a 4b 5c", "Unbalanced"},
		{"never balanced, then more replicas", func(s *scene) {
			s.neverBalanced, s.Server.Pool.Balanced, s.Now = true, false, s.Now.Add(time.Hour)
			s.playLong()
			s.replicas, s.Server.Buckets[0].Replicas = 2, 2
		}, "Rebalance[] Rebalance[]", all, "Unbalanced"},
		{"image too old", func(s *scene) { s.Cluster.Spec.Image = "couchbase:enterprise-7.1.6" }, "", all, "UnsupportedSpec"},
		{"server too old", func(s *scene) { s.node(name(0)).Version = "7.1.3-3479-enterprise" }, "", all, "UnsupportedSpec"},
		{"zone lost", func(s *scene) { s.down(name(1)); s.Nodes[1].Status.Conditions = nil }, "", all, "ZoneLost"},
		{"quorum lost", func(s *scene) { s.loseStorage(name(1)); s.down(name(2)) }, "", "0a 1b:leaving 2c 3b:Pending", "NoQuorum"},

		{"warming up", func(s *scene) { s.node(name(0)).Status = couchbase.WarmingUp; resize(s, 2) }, "", "0a:leaving 1b 2c", "Scaling"},
		{"stale task", func(s *scene) { s.Server.Task.Stale = true; resize(s, 2) }, "", "0a 1b 2c:leaving", "Rebalancing"},
		{"failed rebalance", func(s *scene) { s.Server.Task.Error = "failed" }, "Rebalance[]", all, "Ready"},
		{"a stranger is added", func(s *scene) { s.join("stranger", "a", couchbase.Added) }, "", all, "UnknownNode"},
		{"a new pod has a cluster of its own", func(s *scene) { resize(s, 4); s.play(); s.Answers[name(3)] = membership.Answer{UUID: "other"} },
			"", all + " 3a:Pending", "UnknownNode"},
		{"no answer", func(s *scene) { s.Server = nil; s.Answers[name(0)] = membership.Answer{Err: errors.New("timeout")} }, "", all, "Unreachable"},
		{"wrong password", func(s *scene) {
			s.Server = nil
			s.Answers[name(0)] = membership.Answer{Err: couchbase.ErrUnauthorized}
		}, "", all, "CredentialsRejected"},
		{"all blank", func(s *scene) {
			s.Server, s.Answers = nil, map[string]membership.Answer{name(0): {}, name(1): {}, name(2): {}}
		}, "", all, "DataLost"},
		{"all blank, and the status lost", func(s *scene) {
			s.Server, s.Answers = nil, map[string]membership.Answer{name(0): {}, name(1): {}, name(2): {}}
			s.Cluster.Status = v1alpha1.CouchbaseClusterStatus{}
			s.Cluster = s.Adopt()
		}, "", all, "DataLost"},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := readyScene(3)
			s.taken = nil
			test.disturb(s)
			expect(t, "steps", strings.TrimSpace(summary(s.taken)+" "+s.playLong()), test.steps)
			expect(t, "members", s.members(), test.members)
			expect(t, "state", s.condition(v1alpha1.ConditionReady).Reason, test.reason)
		})
	}
}

func TestStoppedRebalanceIsTriedAgainLessAndLessOften(t *testing.T) {
	s := readyScene(3)
	s.Cluster.Spec.Servers[0].Size = 2
	var seconds []int
	for second := range 700 {
		if summary(s.decide()) == "Rebalance[2]" {
			seconds = append(seconds, second)
		}
		s.Now = s.Now.Add(time.Second)
	}
	expect(t, "tries", fmt.Sprint(seconds), "[0 5 15 35 75 155 315 615]")
	expect(t, "state", s.condition(v1alpha1.ConditionReady).Reason, membership.ReasonRebalanceFailed)
}

// A rebalance left in status would keep the new members' pods unready.
func TestRebalanceThatHoldsItsLeaversBackCountsAsDone(t *testing.T) {
	s := readyScene(3)
	s.Cluster.Spec.Servers[0].Size = 1
	s.Cluster.Spec.Servers = append(s.Cluster.Spec.Servers, class("query", 1, v1alpha1.ServiceQuery))
	s.taken = nil
	s.playUntilReady()
	expect(t, "steps", summary(s.taken), "AddMembers[3] Rebalance[]")
	expect(t, "rebalance in status", s.Cluster.Status.Rebalance, nil)
}

func TestSurvivesZoneLoss(t *testing.T) {
	data, query := v1alpha1.ServiceData, v1alpha1.ServiceQuery
	for _, test := range []struct {
		classes         []v1alpha1.ServerClass
		change          func(*scene)
		reason, mention string
	}{
		{nil, func(*scene) {}, "Redundant", "any one zone"},
		{nil, func(s *scene) { s.replicas = 0 }, "LosesData", "without a, 1 vBuckets have no live copy (buckets without replicas: orders)"},
		{nil, func(s *scene) { s.Cluster.Spec.ServerGroups = nil }, "NoServerGroups", "one zone"},
		{nil, func(s *scene) { s.playUntilReady(); s.Server.AutoFailover.Count = 1 }, "TooFewAutoFailovers", "may take only 0"},
		{[]v1alpha1.ServerClass{class("data", 4, data, "a", "b")}, func(*scene) {}, "LosesQuorum", "without b, 2 of 4"},
		{[]v1alpha1.ServerClass{class("data", 6, data)}, func(s *scene) { s.Cluster.Spec.Cluster.AutoFailoverMaxCount = 1 }, "TooFewAutoFailovers", "2 members are down"},
		{[]v1alpha1.ServerClass{class("data", 6, data), class("query", 1, query)}, func(*scene) {}, "LosesService", "without a, no member runs the query service"},
	} {
		if test.classes == nil {
			test.classes = []v1alpha1.ServerClass{class("data", 3, data)}
		}
		s := newScene(test.classes...)
		test.change(s)
		s.playUntilReady()
		got := s.condition(v1alpha1.ConditionSurvivesZoneLoss)
		if got.Reason != test.reason || !strings.Contains(got.Message, test.mention) || (got.Status == metav1.ConditionTrue) != (test.reason == "Redundant") {
			t.Errorf("got %v, want %s mentioning %q", got, test.reason, test.mention)
		}
	}
}

func TestDurable(t *testing.T) {
	for _, test := range []struct {
		service v1alpha1.Service
		size    int32
		want    string
	}{{v1alpha1.ServiceQuery, 2, "OnVolumes"}, {v1alpha1.ServiceQuery, 3, "NoVolumes"}, {v1alpha1.ServiceIndex, 1, "NoVolumes"}} {
		s := newScene(class("data", 3, v1alpha1.ServiceData), class("bare", test.size, test.service))
		s.Cluster.Spec.Servers[1].VolumeMounts = nil
		s.decide()
		expect(t, fmt.Sprint(test.size, " bare of ", test.service), s.condition(v1alpha1.ConditionDurable).Reason, test.want)
	}
}

func TestWhoseClaim(t *testing.T) {
	type claim = corev1.PersistentVolumeClaim
	for what, test := range map[string]struct {
		change func(*claim)
		want   bool
	}{
		"as made":                 {func(*claim) {}, true},
		"without labels":          {func(c *claim) { c.Labels = nil }, true},
		"without annotations":     {func(c *claim) { c.Annotations = nil }, true},
		"without either":          {func(c *claim) { c.Labels, c.Annotations = nil, nil }, false},
		"a copy":                  {func(c *claim) { c.Name += "-backup" }, false},
		"in another namespace":    {func(c *claim) { c.Namespace = "other" }, false},
		"with another controller": {func(c *claim) { c.OwnerReferences = []metav1.OwnerReference{{UID: "other", Controller: new(true)}} }, false},
	} {
		s := readyScene(1)
		test.change(s.Claims["db-0000-default"])
		expect(t, what, membership.OwnsClaim(s.Cluster, s.Claims["db-0000-default"]), test.want)
	}
}

// A change here replaces every member of every cluster when the operator is upgraded.
func TestRevisionIsStable(t *testing.T) {
	s := newScene(class("data", 3, v1alpha1.ServiceData))
	expect(t, "revision", membership.Revision(s.Cluster, &s.Cluster.Spec.Servers[0]), "1190e6dad330874e")
}

func TestLargestCluster(t *testing.T) {
	s := readyScene(500)
	expect(t, "spread", s.Cluster.Status.Spread, "167/167/166")
	s.Cluster.Spec.Servers[0].Name = "renamed" // for a while the list of members is twice as long
	s.play()
	if status, _ := json.Marshal(s.Cluster.Status); len(status) > 500<<10 {
		t.Errorf("a status of %d bytes leaves etcd too little room for longer names and the spec", len(status))
	}
	expect(t, "becomes Ready", s.playUntilReady(), true)
}

func TestStatusClaimsOnlyWhatWasRead(t *testing.T) {
	t.Run("Couchbase does not answer", func(t *testing.T) {
		s := readyScene(3)
		s.Server, s.Answers[name(0)] = nil, membership.Answer{Err: errors.New("timeout")}
		s.decide()
		expect(t, "survives a zone's loss", s.condition(v1alpha1.ConditionSurvivesZoneLoss).Status, metav1.ConditionUnknown)
	})
	t.Run("every server comes up blank", func(t *testing.T) {
		s := readyScene(3)
		s.Server, s.Answers = nil, map[string]membership.Answer{name(0): {}, name(1): {}, name(2): {}}
		s.decide()
		expect(t, "ready members", s.Cluster.Status.ReadyMembers, 0)
	})
	t.Run("the status is lost before Couchbase is read", func(t *testing.T) {
		s := readyScene(3)
		s.Server, s.Cluster.Status = nil, v1alpha1.CouchbaseClusterStatus{}
		s.Cluster = s.Adopt()
		s.decide()
		expect(t, "message", s.condition(v1alpha1.ConditionReady).Message, "each of db-0000, db-0001, db-0002 waits for Couchbase to be read")
	})
	t.Run("created paused, so without members", func(t *testing.T) {
		s := newScene(class("data", 3, v1alpha1.ServiceData))
		s.Cluster.Spec.Paused = true
		s.decide()
		expect(t, "state", s.condition(v1alpha1.ConditionReady).Reason, membership.ReasonPaused)
		expect(t, "conditions", len(s.Cluster.Status.Conditions), 1)
	})
}
