package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The types of a CouchbaseCluster's conditions.
const (
	// ConditionReady is true when the cluster is as the spec wants it, healthy and balanced.
	// Otherwise it says what the operator is doing or waiting for.
	ConditionReady = "Ready"
	// ConditionScheduled is true when every member's pod can have a node.
	ConditionScheduled = "Scheduled"
	// ConditionDurable is true when the data would outlive all the pods.
	ConditionDurable = "Durable"
	// ConditionSurvivesZoneLoss is true when Couchbase would fail any one zone over by itself.
	ConditionSurvivesZoneLoss = "SurvivesZoneLoss"
	// ConditionStalled is present while Kubernetes or Couchbase refuses what the operator asks.
	ConditionStalled = "Stalled"
)

// CouchbaseClusterStatus is the observed state of a Couchbase cluster.
type CouchbaseClusterStatus struct {
	// ObservedGeneration is the generation of the spec that this status describes.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// ClusterID is Couchbase's UUID of the cluster. Once it is set, no node is initialised again.
	ClusterID string `json:"clusterId,omitempty"`
	// Size is the number of members that the spec asks for.
	// +optional
	Size int32 `json:"size"`
	// ReadyMembers is the number of active, healthy members.
	// +optional
	ReadyMembers int32 `json:"readyMembers"`
	// Spread is each class's members by group, such as "3/2/2 1/1".
	Spread string `json:"spread,omitempty"`
	// Classes are the members by class and group.
	Classes []ClassStatus `json:"classes,omitempty"`
	// Members is the roster. The operator writes each decision here before it acts on it.
	Members []Member `json:"members,omitempty"`
	// NextIndex numbers the next member. Names are not used twice.
	// +kubebuilder:validation:Minimum=0
	NextIndex int32 `json:"nextIndex,omitempty"`
	// Rebalance is present from the start of a rebalance until one succeeds.
	Rebalance *RebalanceStatus `json:"rebalance,omitempty"`
	// LastRebalance is the last rebalance that succeeded.
	LastRebalance *FinishedRebalance `json:"lastRebalance,omitempty"`
	// RetainedClaims belong to no member, and are kept because they may hold data that the cluster lacks.
	RetainedClaims []string `json:"retainedClaims,omitempty"`
	// Redundancy is what Couchbase last said about copies and failover.
	Redundancy *Redundancy `json:"redundancy,omitempty"`
	// Conditions are Ready, Scheduled, Durable, SurvivesZoneLoss and Stalled.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// ClassStatus is one row of the class-by-group grid.
type ClassStatus struct {
	// Name is the class's name.
	Name string `json:"name"`
	// Groups are the class's groups, sorted by name.
	Groups []GroupStatus `json:"groups,omitempty"`
}

// GroupStatus is one cell of the class-by-group grid.
type GroupStatus struct {
	// Name is the group's name. It is empty in a cluster without groups.
	Name string `json:"name,omitempty"`
	// Members is the number of the class's members in the group.
	Members int32 `json:"members"`
	// Ready is how many of them are active and healthy.
	Ready int32 `json:"ready"`
}

// Member is one Couchbase node, with its pod and its claims.
type Member struct {
	MemberIdentity `json:",inline"`
	// Phase is Pending (never asked to join), Joining, Active (has taken part in a rebalance)
	// or Removed (out of the cluster; its pod is being deleted, and its claims if it is disposable).
	Phase MemberPhase `json:"phase"`
	// Health is Couchbase's last word on the member: Healthy, Added, WarmingUp, Down,
	// FailedOver or Recovering. It is absent while Couchbase does not list the member.
	Health MemberHealth `json:"health,omitempty"`
	// DownSince is when Couchbase was first seen unable to reach the member.
	DownSince *metav1.Time `json:"downSince,omitempty"`
	// Leaving marks a member that the next rebalance ejects.
	Leaving bool `json:"leaving,omitempty"`
	// Lost marks a member whose storage is gone.
	Lost bool `json:"lost,omitempty"`
	// Replaces names the member that leaves when this one has joined.
	Replaces string `json:"replaces,omitempty"`
	// Disposable marks a leaving member whose data the cluster has taken over, or that never had any.
	Disposable bool `json:"disposable,omitempty"`
	// Drain is present from when a member on a cordoned node gets its turn until it is taken back.
	Drain *MemberDrain `json:"drain,omitempty"`
	// Evictable marks a member on a cordoned node whose pod the disruption budget no longer protects.
	Evictable bool `json:"evictable,omitempty"`
	// Failovers is present once Couchbase or an administrator has failed the member over while it ran.
	Failovers *MemberFailovers `json:"failovers,omitempty"`
	// ResizedRevision is the class's revision, if the member matches it once its claims have grown.
	ResizedRevision string `json:"resizedRevision,omitempty"`
}

// MemberDrain is the handover of a member whose node is cordoned.
type MemberDrain struct {
	// Attempts counts the operator's requests for a failover. Each waits longer.
	Attempts int32 `json:"attempts,omitempty"`
	// Time is that of the last request, and then of the moment when the pod became evictable.
	Time metav1.Time `json:"time"`
}

// MemberFailovers counts the failovers of a running member that the operator did not ask for.
type MemberFailovers struct {
	// Count starts again after a day without one.
	Count int32 `json:"count"`
	// LastTime is when the last one was seen.
	LastTime metav1.Time `json:"lastTime"`
	// Held says that the operator is not taking the member back, for now or for good.
	Held bool `json:"held,omitempty"`
}

// MemberIdentity is what never changes about a member. Its pod and claims carry a copy.
type MemberIdentity struct {
	// Name is the name of the member's pod.
	Name string `json:"name"`
	// Class is the member's server class.
	Class string `json:"class,omitempty"`
	// Group is the member's server group, which is its zone.
	Group string `json:"group,omitempty"`
	// Services are the Couchbase services that the member runs.
	Services []Service `json:"services,omitempty"`
	// Image is the image that wrote the member's data, and that its pod always gets.
	Image string `json:"image,omitempty"`
	// Volumes name the member's claims, each after the member's name and a dash.
	Volumes []string `json:"volumes,omitempty"`
	// Revision is a digest of the parts of the spec that the member was made from.
	Revision string `json:"revision,omitempty"`
}

// MemberPhase is how far a member has come. It only moves forward.
type MemberPhase string

// The phases of a member.
const (
	MemberPending MemberPhase = "Pending"
	MemberJoining MemberPhase = "Joining"
	MemberActive  MemberPhase = "Active"
	MemberRemoved MemberPhase = "Removed"
)

// MemberHealth sums up a node's membership and status in Couchbase.
type MemberHealth string

// The states of a listed member.
const (
	HealthHealthy    MemberHealth = "Healthy"
	HealthAdded      MemberHealth = "Added"
	HealthWarmingUp  MemberHealth = "WarmingUp"
	HealthDown       MemberHealth = "Down"
	HealthFailedOver MemberHealth = "FailedOver"
	HealthRecovering MemberHealth = "Recovering"
)

// RebalanceStatus describes the rebalance that runs, or the last one if it did not succeed.
type RebalanceStatus struct {
	// Progress is the running rebalance's progress in percent.
	Progress *int32 `json:"progress,omitempty"`
	// Ejecting are the members that the operator last asked a rebalance to take out.
	Ejecting []string `json:"ejecting,omitempty"`
	// Attempts counts the operator's tries since the last success. Each waits longer.
	Attempts int32 `json:"attempts,omitempty"`
	// LastAttempt is when the operator last asked for a rebalance.
	LastAttempt *metav1.Time `json:"lastAttempt,omitempty"`
	// EarlierSuccesses is Couchbase's count of successful rebalances before this one.
	EarlierSuccesses int64 `json:"earlierSuccesses,omitempty"`
	// Topology is a digest of the nodes, groups and buckets that it is to balance.
	Topology string `json:"topology,omitempty"`
}

// FinishedRebalance describes a rebalance that succeeded.
type FinishedRebalance struct {
	// Time is when it was seen to have ended.
	Time metav1.Time `json:"time"`
	// Topology is a digest of the nodes, groups and buckets that it balanced.
	Topology string `json:"topology,omitempty"`
	// StillUnbalanced says that Couchbase has gone on asking for a rebalance. No other
	// follows until the topology changes.
	StillUnbalanced bool `json:"stillUnbalanced,omitempty"`
}

// Redundancy holds the facts that decide what a failure would cost.
type Redundancy struct {
	// AutoFailoversLeft is how many more members Couchbase would fail over by itself.
	AutoFailoversLeft int32 `json:"autoFailoversLeft"`
	// SoleCopiesByGroup counts, for each group, the vBuckets that have no live copy outside it.
	SoleCopiesByGroup map[string]int32 `json:"soleCopiesByGroup,omitempty"`
	// SoleCopiesByMember counts, for each member, the vBuckets of which it has the only live copy.
	SoleCopiesByMember map[string]int32 `json:"soleCopiesByMember,omitempty"`
	// UnreplicatedBuckets are the buckets that ask for no replica.
	UnreplicatedBuckets []string `json:"unreplicatedBuckets,omitempty"`
	// SoleIndexesByGroup names, for each group, up to five indexes that have no replica outside it.
	SoleIndexesByGroup map[string][]string `json:"soleIndexesByGroup,omitempty"`
	// SoleIndexesByMember names, for each member, up to five indexes of which it has the only
	// replica. Both keep what was last seen of a member that is out of service.
	SoleIndexesByMember map[string][]string `json:"soleIndexesByMember,omitempty"`
	// IndexesUnknown says that the index service gave no current list.
	IndexesUnknown bool `json:"indexesUnknown,omitempty"`
}
