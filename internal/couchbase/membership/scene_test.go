package membership_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/couchbase"
	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

const clusterID = "the-uuid"

// scene is a snapshot that a test arranges. Its play method stands in for the controller and
// for a Couchbase that does at once whatever it is asked.
type scene struct {
	membership.Snapshot
	replicas      int
	neverBalanced bool
	// taken holds the steps of every play.
	taken []membership.Step
}

func class(name string, size int32, service v1alpha1.Service, groups ...string) v1alpha1.ServerClass {
	return v1alpha1.ServerClass{
		Name: name, Size: size, Services: []v1alpha1.Service{service}, ServerGroups: groups,
		VolumeMounts: &v1alpha1.VolumeMounts{Default: "disk"},
	}
}

// newScene has a cluster named db that nobody has acted on, and a node in each of the zones a, b and c.
func newScene(classes ...v1alpha1.ServerClass) *scene {
	quota := new(resource.MustParse("1Gi"))
	cluster := &v1alpha1.CouchbaseCluster{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db", UID: "uid"},
		Spec: v1alpha1.CouchbaseClusterSpec{
			Image: "old", ServerGroups: []string{"a", "b", "c"}, Servers: classes,
			VolumeClaimTemplates: []v1alpha1.ClaimTemplate{{Metadata: v1alpha1.ClaimMetadata{Name: "disk"}}},
			Cluster: v1alpha1.ClusterSettings{
				DataServiceMemoryQuota: quota, IndexServiceMemoryQuota: quota, SearchServiceMemoryQuota: quota,
				EventingServiceMemoryQuota: quota, AnalyticsServiceMemoryQuota: quota, AutoFailoverTimeout: &metav1.Duration{Duration: time.Minute},
			},
		},
	}
	s := &scene{replicas: 1, Snapshot: membership.Snapshot{
		Objects: membership.NewObjects(cluster, nil, nil, nil), Answers: map[string]membership.Answer{},
		Now: time.Unix(1e9, 0), RetryDelay: 5 * time.Second,
	}}
	for _, zone := range cluster.Spec.ServerGroups {
		s.Nodes = append(s.Nodes, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: zone, Labels: map[string]string{corev1.LabelTopologyZone: zone}},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		})
	}
	return s
}

// readyScene has a Ready cluster of data members. The member i is in the zone a, b or c in
// turn, and shares a vBucket with the next.
func readyScene(size int32) *scene {
	s := newScene(class("data", size, v1alpha1.ServiceData))
	s.playUntilReady()
	return s
}

func name(i int) string { return fmt.Sprintf("db-%04d", i) }

func (s *scene) node(member string) *couchbase.Node { return s.Server.Node(s.Cluster.Host(member)) }

func (s *scene) member(name string) *v1alpha1.Member {
	members := s.Cluster.Status.Members
	if i := slices.IndexFunc(members, func(m v1alpha1.Member) bool { return m.Name == name }); i >= 0 {
		return &members[i]
	}
	return nil
}

// zone returns the one node of a zone, or nil.
func (s *scene) zone(name string) *corev1.Node {
	if i := slices.IndexFunc(s.Nodes, func(node *corev1.Node) bool { return node.Name == name }); i >= 0 {
		return s.Nodes[i]
	}
	return nil
}

func (s *scene) condition(kind string) metav1.Condition {
	return *meta.FindStatusCondition(s.Cluster.Status.Conditions, kind)
}

// decide stores a decision and returns its steps.
func (s *scene) decide() []membership.Step {
	if s.Server != nil {
		nodes := s.Server.Pool.Nodes
		for i := range nodes {
			nodes[i].ThisNode = nodes[i].Membership == couchbase.Active && nodes[i].Status != couchbase.Unhealthy
		}
	}
	s.Cluster = s.Adopt()
	plan := membership.Decide(s.Snapshot)
	s.Cluster.Status = plan.Status
	return plan.Steps
}

// playUntilReady plays until the cluster is Ready, and reports whether it came to that.
func (s *scene) playUntilReady() bool {
	for range 400 {
		if s.play(); s.condition(v1alpha1.ConditionReady).Status == metav1.ConditionTrue {
			return true
		}
	}
	return false
}

// playLong plays for longer than any wait, and returns the steps that it took.
func (s *scene) playLong() string {
	s.taken = nil
	for range 400 {
		s.play()
	}
	return summary(s.taken)
}

func (s *scene) play() { s.carryOut(s.decide()) }

func (s *scene) carryOut(steps []membership.Step) {
	s.Now = s.Now.Add(time.Second)
	for _, m := range s.Cluster.Status.Members {
		switch {
		case m.Phase == v1alpha1.MemberRemoved:
			delete(s.Pods, m.Name)
			if claim := s.Claims[m.Claim("default")]; claim != nil && s.MayDelete(&m, claim) {
				delete(s.Claims, claim.Name)
			}
			delete(s.Answers, m.Name)
		case !membership.Serving(s.Pods[m.Name]) && s.CanStart(&m):
			s.start(&m)
		}
	}
	for _, step := range steps {
		s.take(step)
	}
}

func (s *scene) start(m *v1alpha1.Member) {
	identity, _ := json.Marshal(m.MemberIdentity)
	for _, volume := range m.Volumes {
		if s.Claims[m.Claim(volume)] != nil {
			continue
		}
		s.Claims[m.Claim(volume)] = &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: m.Claim(volume), Labels: map[string]string{v1alpha1.LabelMember: m.Name, v1alpha1.LabelClusterUID: string(s.Cluster.UID)},
			Annotations: map[string]string{v1alpha1.AnnotationMember: string(identity)},
		}}
	}
	s.Pods[m.Name] = &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: m.Name, CreationTimestamp: metav1.NewTime(s.Now), Annotations: map[string]string{
			v1alpha1.AnnotationRevision: s.PodRevision(m),
		}},
		Spec:   corev1.PodSpec{NodeName: m.Group},
		Status: corev1.PodStatus{PodIP: "ip", Conditions: []corev1.PodCondition{{Type: corev1.ContainersReady, Status: corev1.ConditionTrue}}},
	}
	if node := s.zone(m.Group); m.Group != "" && (node == nil || node.Spec.Unschedulable) {
		s.Pods[m.Name].Spec, s.Pods[m.Name].Status = corev1.PodSpec{}, corev1.PodStatus{Phase: corev1.PodPending}
		return
	}
	if node := s.node(m.Name); node != nil {
		node.Status = couchbase.Healthy
	} else {
		s.Answers[m.Name] = membership.Answer{}
	}
}

func (s *scene) take(step membership.Step) {
	s.taken = append(s.taken, step)
	switch step.Action {
	case membership.Initialize:
		s.Server = &membership.Server{
			UUID: clusterID, Task: couchbase.Task{Status: "notRunning"}, AutoFailover: couchbase.AutoFailover{MaxCount: 1},
			Pool: couchbase.Pool{Settings: step.Settings, RebalanceStatus: "none", Balanced: true},
		}
		s.join(step.Members[0], "Group 1", couchbase.Active)
		return
	case membership.Configure:
		s.Server.Pool.Settings = step.Settings
	case membership.SetAutoFailover:
		s.Server.AutoFailover = step.AutoFailover
	case membership.Rebalance:
		s.rebalance(step.Members)
	}
	for _, group := range step.Groups {
		s.Server.Groups.Groups = append(s.Server.Groups.Groups, couchbase.Group{Name: group})
	}
	for _, member := range step.Members {
		switch step.Action {
		case membership.Regroup:
			s.node(member).ServerGroup = s.member(member).Group
		case membership.AddMembers:
			s.join(member, s.member(member).Group, couchbase.Added)
		case membership.FailOver, membership.GracefulFailOver:
			s.failOver(member)
		case membership.Recover:
			s.node(member).Membership, s.node(member).Recovery = couchbase.Added, step.Recovery
		case membership.Eject:
			s.eject(member)
		}
	}
}

func (s *scene) join(member, group string, standing couchbase.Membership) {
	delete(s.Answers, member)
	s.Server.Pool.Nodes = append(s.Server.Pool.Nodes, couchbase.Node{
		OTPNode: couchbase.OTPNode(s.Cluster.Host(member)), Membership: standing, Status: couchbase.Healthy, ServerGroup: group,
	})
}

func (s *scene) eject(member string) {
	s.Server.Pool.Nodes = slices.DeleteFunc(s.Server.Pool.Nodes, func(n couchbase.Node) bool { return n.Host() == s.Cluster.Host(member) })
	if s.Pods[member] != nil {
		s.Answers[member] = membership.Answer{}
	}
}

func (s *scene) rebalance(eject []string) {
	var data []string
	for _, m := range s.Cluster.Status.Members {
		switch node := s.node(m.Name); {
		case node == nil:
		case node.Membership == couchbase.FailedOver || slices.Contains(eject, m.Name):
			s.eject(m.Name)
		default:
			node.Membership, node.Recovery = couchbase.Active, ""
			if m.Runs(v1alpha1.ServiceData) {
				data = append(data, node.Host())
			}
		}
	}
	bucket := couchbase.Bucket{Name: "orders", Replicas: s.replicas}
	for i := range data {
		bucket.VBuckets = append(bucket.VBuckets, slices.Concat(data[i:], data[:i], make([]string, s.replicas))[:s.replicas+1])
	}
	s.Server.Buckets, s.Server.Pool.Balanced, s.Server.Task.Error = []couchbase.Bucket{bucket}, !s.neverBalanced, ""
	s.Server.Pool.Counters.RebalanceSuccesses++
}

func (s *scene) failOver(member string) {
	s.node(member).Membership, s.Server.Pool.Balanced = couchbase.FailedOver, false
	for i, node := range s.Server.Pool.Nodes {
		if node.Status == couchbase.WarmingUp {
			s.Server.Pool.Nodes[i].Status = couchbase.Healthy
		}
	}
	s.Server.Indexes.Replicas = slices.DeleteFunc(s.Server.Indexes.Replicas, func(r couchbase.IndexReplica) bool { return r.Hosts[0] == s.Cluster.Host(member)+":8091" })
	for _, bucket := range s.Server.Buckets {
		for _, hosts := range bucket.VBuckets {
			// Deleting in place moves the replicas up, and leaves "" at the end.
			_ = slices.DeleteFunc(hosts, func(host string) bool { return host == s.Cluster.Host(member) })
		}
	}
}

// down leaves the member's pod in place.
func (s *scene) down(member string) { s.node(member).Status = couchbase.Unhealthy }

// warmUp lasts until a member is failed over.
func (s *scene) warmUp() {
	for i := range s.Server.Pool.Nodes {
		s.Server.Pool.Nodes[i].Status = couchbase.WarmingUp
	}
}

func (s *scene) losePod(member string) {
	s.down(member)
	delete(s.Pods, member)
}

func (s *scene) loseStorage(member string) {
	s.losePod(member)
	delete(s.Claims, member+"-default")
}

// restoreClaim brings the claim of an earlier cluster's member, and returns its name.
func (s *scene) restoreClaim(index int, group string) string {
	member := v1alpha1.MemberIdentity{Name: name(index), Class: "data", Group: group, Services: []v1alpha1.Service{v1alpha1.ServiceData}, Volumes: []string{"default"}}
	identity, _ := json.Marshal(member)
	s.Claims[member.Claim("default")] = &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: member.Claim("default"),
		Annotations: map[string]string{v1alpha1.AnnotationMember: string(identity), v1alpha1.AnnotationPhase: string(v1alpha1.MemberActive)},
	}}
	return member.Claim("default")
}

func (s *scene) withoutReplicas() {
	s.replicas = 0
	s.rebalance(nil)
}

// members sums the members up, with their zones, as in "0a 1b:leaving 2c:Pending".
func (s *scene) members() string {
	var words []string
	for _, m := range s.Cluster.Status.Members {
		word := m.Name[len(m.Name)-1:] + m.Group
		if m.Phase != v1alpha1.MemberActive {
			word += ":" + string(m.Phase)
		} else if m.Leaving {
			word += ":leaving"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}
