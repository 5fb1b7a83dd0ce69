// Package membership decides, without I/O, which members a CouchbaseCluster has, what
// Couchbase is asked to do next, and what the user is told.
//
// Decide is the operator's entry. Grid, Pending and WithoutZone explain a cluster from its
// Kubernetes objects alone, and are what status is written from.
package membership

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/zonewise/zonewise/internal/couchbase"
	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

// Objects is what Kubernetes holds about one cluster.
type Objects struct {
	Cluster *v1alpha1.CouchbaseCluster
	// Pods and Claims are the cluster's own, by name.
	Pods   map[string]*corev1.Pod
	Claims map[string]*corev1.PersistentVolumeClaim
	Nodes  []*corev1.Node
}

// NewObjects picks the cluster's own from pods and claims. The plugin may pass no claims.
func NewObjects(cluster *v1alpha1.CouchbaseCluster, pods []*corev1.Pod, claims []*corev1.PersistentVolumeClaim, nodes []*corev1.Node) Objects {
	o := Objects{Cluster: cluster, Pods: map[string]*corev1.Pod{}, Claims: map[string]*corev1.PersistentVolumeClaim{}, Nodes: nodes}
	for _, pod := range pods {
		if OwnsPod(cluster, pod) {
			o.Pods[pod.Name] = pod
		}
	}
	for _, claim := range claims {
		if OwnsClaim(cluster, claim) {
			o.Claims[claim.Name] = claim
		}
	}
	return o
}

// Snapshot is all that one decision rests on.
type Snapshot struct {
	Objects
	// Server is nil if no Couchbase node returned the cluster's whole status.
	Server *Server
	// Answers holds, by name, what the members that were asked said about themselves.
	Answers map[string]Answer
	// Expandable holds the storage classes that let a claim grow, among those of undersized claims.
	Expandable map[string]bool
	// Failure says why the last attempt to act on this spec failed, if it did.
	Failure *outcome.Outcome
	Now     time.Time
	// RetryDelay is the wait before a rebalance is tried a second time. Later waits double.
	RetryDelay time.Duration
}

// Answer is what a member says about itself.
type Answer struct {
	// UUID is the identity of its cluster. It is empty for a node that is not initialised.
	UUID string
	Err  error
}

// Server is the cluster as one member described it.
type Server struct {
	// Member is the one that answered. Requests about the whole cluster go to it.
	Member       string
	UUID         string
	Pool         couchbase.Pool
	Task         couchbase.Task
	Groups       couchbase.Groups
	Buckets      []couchbase.Bucket
	AutoFailover couchbase.AutoFailover
	// Indexes is read only if a node runs that service, and IndexSettings only if the spec has any.
	Indexes       couchbase.IndexStatus
	IndexSettings couchbase.IndexSettings
}

// Node returns the entry for a host, or nil if it has none or s is nil.
func (s *Server) Node(host string) *couchbase.Node {
	if s == nil {
		return nil
	}
	if i := slices.IndexFunc(s.Pool.Nodes, func(n couchbase.Node) bool { return n.Host() == host }); i >= 0 {
		return &s.Pool.Nodes[i]
	}
	return nil
}

func (s *Server) rebalancing() bool { return !s.Task.Idle() || s.Pool.RebalanceStatus != "none" }

func (s *Server) warmingUp() bool {
	return slices.ContainsFunc(s.Pool.Nodes, func(n couchbase.Node) bool { return n.Status == couchbase.WarmingUp })
}

// steady reports whether the node list is current, and will not change unless we change it.
func (s *Server) steady() bool { return s != nil && s.Pool.HasQuorum() && !s.rebalancing() }

// Serving reports whether a pod, which may be nil, has a server that listens and is here to stay.
func Serving(pod *corev1.Pod) bool {
	return alive(pod) && pod.Status.PodIP != "" && PodCondition(pod, corev1.ContainersReady).Status == corev1.ConditionTrue
}

// Ended reports whether a pod's containers will never run again.
func Ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
}

func alive(pod *corev1.Pod) bool { return pod != nil && pod.DeletionTimestamp == nil && !Ended(pod) }

// PodCondition returns one of a pod's conditions, or an empty one.
func PodCondition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.PodCondition{}
}
