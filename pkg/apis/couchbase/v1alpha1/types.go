package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// CouchbaseCluster runs Couchbase Server with each class of servers spread evenly over zones.
//
// +genclient
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=zcb
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Size",type=integer,JSONPath=.status.size
// +kubebuilder:printcolumn:name="Ready",type=integer,JSONPath=.status.readyMembers
// +kubebuilder:printcolumn:name="Spread",type=string,JSONPath=.status.spread
// +kubebuilder:printcolumn:name="Survives-Zone-Loss",type=string,JSONPath=`.status.conditions[?(@.type=="SurvivesZoneLoss")].status`
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Rebalance",type=integer,JSONPath=.status.rebalance.progress,priority=1
// +kubebuilder:printcolumn:name="Image",type=string,JSONPath=.spec.image,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=.metadata.creationTimestamp
// +kubebuilder:validation:XValidation:optionalOldSelf=true,rule="oldSelf.hasValue() || self.metadata.name.size() <= 52 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",message="metadata.name also names a Service: use at most 52 lower-case letters, digits and dashes, starting with a letter"
// +kubebuilder:validation:XValidation:optionalOldSelf=true,rule="has(self.spec) || oldSelf.hasValue() && !has(oldSelf.value().spec)",fieldPath=".spec",reason=FieldValueRequired,message="spec is required"
type CouchbaseCluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the cluster that you want, and is required. The operator never changes it.
	// +optional
	Spec CouchbaseClusterSpec `json:"spec"`
	// Status is the cluster as the operator last saw it.
	// +optional
	Status CouchbaseClusterStatus `json:"status,omitzero"`
}

// CouchbaseClusterList is a list of CouchbaseClusters.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
type CouchbaseClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []CouchbaseCluster `json:"items"`
}

// CouchbaseClusterSpec describes a Couchbase cluster.
//
// +kubebuilder:validation:XValidation:rule="has(self.serverGroups) && has(oldSelf.serverGroups) ? self.serverGroups == oldSelf.serverGroups : self.?serverGroups.orValue([]).size() + oldSelf.?serverGroups.orValue([]).size() == 0",fieldPath=".serverGroups",message="server groups are immutable: turning them on or off takes a new cluster, and one that has them moves by adding a class with other groups and removing the old class"
// +kubebuilder:validation:XValidation:rule="self.?serverGroups.orValue([]).size() > 0 || self.servers.all(s, s.?serverGroups.orValue([]).size() > 0) || self.servers.all(s, s.?serverGroups.orValue([]).size() == 0)",fieldPath=".servers",message="once any class has serverGroups, every class needs its own or spec.serverGroups"
// +kubebuilder:validation:XValidation:rule="self.?serverGroups.orValue([]).size() > 0 || !has(self.servers) || !has(oldSelf.servers) || self.servers.exists(s, s.?serverGroups.orValue([]).size() > 0) == oldSelf.servers.exists(s, s.?serverGroups.orValue([]).size() > 0)",fieldPath=".servers",message="server groups are immutable: turning them on or off takes a new cluster"
// +kubebuilder:validation:XValidation:rule="has(self.zoneLabel) ? has(oldSelf.zoneLabel) && self.zoneLabel == oldSelf.zoneLabel : !has(oldSelf.zoneLabel)",fieldPath=".zoneLabel",message="zoneLabel is immutable"
// +kubebuilder:validation:XValidation:rule=`self.servers.all(s, !has(s.volumeMounts) || [s.volumeMounts.?default.orValue(""), s.volumeMounts.?data.orValue(""), s.volumeMounts.?index.orValue(""), s.volumeMounts.?logs.orValue("")].all(n, n == "" || has(self.volumeClaimTemplates) && self.volumeClaimTemplates.exists(t, t.metadata.name == n)))`,fieldPath=".servers",message="volumeMounts must name entries of spec.volumeClaimTemplates"
// +kubebuilder:validation:XValidation:rule="self.servers.all(s, !has(s.volumeMounts) || !has(s.volumeMounts.analytics) || s.volumeMounts.analytics.all(n, has(self.volumeClaimTemplates) && self.volumeClaimTemplates.exists(t, t.metadata.name == n)))",fieldPath=".servers",message="volumeMounts.analytics must name entries of spec.volumeClaimTemplates"
// +kubebuilder:validation:XValidation:rule="self.?security.?podSecurityContext.?runAsUser.orValue(1000) == 1000 || !self.image.matches('^(docker[.]io/)?(library/)?couchbase(/server)?([:@]|$)')",fieldPath=".security.podSecurityContext.runAsUser",message="Couchbase's image starts only as user 1000 in a pod without capabilities: leave runAsUser out"
type CouchbaseClusterSpec struct {
	// Image is Couchbase Server Enterprise Edition, 7.2 or later. A change replaces the members
	// one at a time.
	// +kubebuilder:default="couchbase/server:enterprise-8.0.0"
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:XValidation:rule=`self.matches('^\\S+$')`,message="must be an image name without spaces"
	Image string `json:"image,omitempty"`
	// Paused stops the operator from changing anything. Pods keep running and status stays current.
	Paused bool `json:"paused,omitempty"`
	// AntiAffinity keeps the cluster's pods on different nodes. Replacing a member then needs
	// a spare node in its zone. A change replaces the members one at a time.
	AntiAffinity bool `json:"antiAffinity,omitempty"`
	// ServerGroups are the zones of every class that names none of its own. They are immutable.
	// With no groups anywhere, pods are not pinned.
	// +listType=set
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=63
	// +kubebuilder:validation:items:Pattern=`^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$`
	ServerGroups []string `json:"serverGroups,omitempty"`
	// ZoneLabel is the node label whose value is the server group, such as a rack label. The
	// default is topology.kubernetes.io/zone, else failure-domain.beta.kubernetes.io/zone.
	// It is immutable.
	// +kubebuilder:validation:MaxLength=317
	// +kubebuilder:validation:XValidation:rule="!format.qualifiedName().validate(self).hasValue()",message="must be a label key"
	ZoneLabel string `json:"zoneLabel,omitempty"`
	// Servers are the classes of servers. Each is spread over its groups on its own.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:XValidation:rule="self.exists(s, 'data' in s.services)",message="at least one class must run the data service"
	// +kubebuilder:validation:XValidation:rule="self.map(s, s.size).sum() <= 500",message="a cluster has at most 500 members"
	Servers []ServerClass `json:"servers"`
	// VolumeClaimTemplates are the claims that the classes' volumeMounts name. A larger size grows
	// the claims in place if their storage class allows it. Any other change to the spec of one
	// replaces the members that use it, one at a time.
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, a.metadata.name == b.metadata.name))",message="names must be unique"
	VolumeClaimTemplates []ClaimTemplate `json:"volumeClaimTemplates,omitempty"`
	// DeletionPolicy says what deleting this resource does to its claims and its generated
	// credentials. After Retain, creating the resource again picks the data up.
	// +kubebuilder:default=Retain
	DeletionPolicy DeletionPolicy `json:"deletionPolicy,omitempty"`
	// Security holds the administrator's credentials and the pods' security context.
	// +optional
	Security Security `json:"security,omitzero"`
	// Cluster holds Couchbase's cluster-wide settings. The operator reverts other changes to them.
	// +optional
	// +kubebuilder:default={}
	Cluster ClusterSettings `json:"cluster,omitzero"`
}

// DeletionPolicy says whether data outlives its CouchbaseCluster.
//
// +kubebuilder:validation:Enum=Retain;Delete
type DeletionPolicy string

// The deletion policies.
const (
	Retain DeletionPolicy = "Retain"
	Delete DeletionPolicy = "Delete"
)

// Security holds credentials and the security context.
type Security struct {
	// AdminSecret names a Secret with the keys username and password. Without it, the Secret
	// <name>-admin is generated. The operator never changes the password in Couchbase.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	AdminSecret string `json:"adminSecret,omitempty"`
	// PodSecurityContext is laid over the default, which runs as user and group 1000 and passes the
	// restricted Pod Security level. With another runAsUser, or Red Hat's image, it replaces the
	// default. A change replaces the members one at a time.
	PodSecurityContext *corev1.PodSecurityContext `json:"podSecurityContext,omitempty"`
}

// ClusterSettings are Couchbase's cluster-wide settings. Changing them restarts nothing.
// Quotas are sent in whole MiB, rounded down.
//
// +kubebuilder:validation:XValidation:rule="!has(self.dataServiceMemoryQuota) || !quantity(string(self.dataServiceMemoryQuota)).isLessThan(quantity('256Mi'))",fieldPath=".dataServiceMemoryQuota",message="must be at least 256Mi; a number without a unit counts bytes"
// +kubebuilder:validation:XValidation:rule="!has(self.indexServiceMemoryQuota) || !quantity(string(self.indexServiceMemoryQuota)).isLessThan(quantity('256Mi'))",fieldPath=".indexServiceMemoryQuota",message="must be at least 256Mi; a number without a unit counts bytes"
// +kubebuilder:validation:XValidation:rule="!has(self.searchServiceMemoryQuota) || !quantity(string(self.searchServiceMemoryQuota)).isLessThan(quantity('256Mi'))",fieldPath=".searchServiceMemoryQuota",message="must be at least 256Mi; a number without a unit counts bytes"
// +kubebuilder:validation:XValidation:rule="!has(self.eventingServiceMemoryQuota) || !quantity(string(self.eventingServiceMemoryQuota)).isLessThan(quantity('256Mi'))",fieldPath=".eventingServiceMemoryQuota",message="must be at least 256Mi; a number without a unit counts bytes"
// +kubebuilder:validation:XValidation:rule="!has(self.analyticsServiceMemoryQuota) || !quantity(string(self.analyticsServiceMemoryQuota)).isLessThan(quantity('1Gi'))",fieldPath=".analyticsServiceMemoryQuota",message="must be at least 1Gi; a number without a unit counts bytes"
// +kubebuilder:validation:XValidation:rule=`(self.?indexer.?storageMode.or(self.?indexStorageSetting).orValue("") == "plasma") == (oldSelf.?indexer.?storageMode.or(oldSelf.?indexStorageSetting).orValue("") == "plasma")`,fieldPath=".indexer.storageMode",message="storageMode is immutable, also under its older name indexStorageSetting"
type ClusterSettings struct {
	// ClusterName is the name that Couchbase's console shows. The default is the resource's name.
	// +kubebuilder:validation:MaxLength=256
	ClusterName string `json:"clusterName,omitempty"`
	// DataServiceMemoryQuota is the data service's memory on each pod that runs it.
	// +kubebuilder:default="256Mi"
	DataServiceMemoryQuota *resource.Quantity `json:"dataServiceMemoryQuota,omitempty"`
	// IndexServiceMemoryQuota is the index service's memory on each pod that runs it.
	// +kubebuilder:default="256Mi"
	IndexServiceMemoryQuota *resource.Quantity `json:"indexServiceMemoryQuota,omitempty"`
	// SearchServiceMemoryQuota is the search service's memory on each pod that runs it.
	// +kubebuilder:default="256Mi"
	SearchServiceMemoryQuota *resource.Quantity `json:"searchServiceMemoryQuota,omitempty"`
	// EventingServiceMemoryQuota is the eventing service's memory on each pod that runs it.
	// +kubebuilder:default="256Mi"
	EventingServiceMemoryQuota *resource.Quantity `json:"eventingServiceMemoryQuota,omitempty"`
	// AnalyticsServiceMemoryQuota is the analytics service's memory on each pod that runs it.
	// +kubebuilder:default="1Gi"
	AnalyticsServiceMemoryQuota *resource.Quantity `json:"analyticsServiceMemoryQuota,omitempty"`
	// QueryServiceMemoryQuota is the query service's memory on each pod that runs it. Servers
	// before 7.6 have no such setting.
	QueryServiceMemoryQuota *resource.Quantity `json:"queryServiceMemoryQuota,omitempty"`
	// IndexStorageSetting is the older name of indexer.storageMode, which wins if both are set.
	// +kubebuilder:validation:Enum=memory_optimized;plasma
	IndexStorageSetting string `json:"indexStorageSetting,omitempty"`
	// Indexer configures the index service.
	// +optional
	// +kubebuilder:default={}
	Indexer Indexer `json:"indexer,omitzero"`
	// AutoFailoverTimeout is how long a member is down before Couchbase fails it over.
	// +kubebuilder:default="120s"
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,4}[hms]){1,3}$') && duration(self) >= duration('5s') && duration(self) <= duration('1h')",message="must be a duration from 5s to 1h, such as 120s or 2m"
	AutoFailoverTimeout *metav1.Duration `json:"autoFailoverTimeout,omitempty"`
	// AutoFailoverMaxCount is how many members Couchbase may fail over between two rebalances.
	// The default is the size of the largest server group, so that a whole zone can fail over.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	AutoFailoverMaxCount int32 `json:"autoFailoverMaxCount,omitempty"`
	// AutoFailoverOnDataDiskIssues also fails over a member whose disk keeps failing.
	AutoFailoverOnDataDiskIssues bool `json:"autoFailoverOnDataDiskIssues,omitempty"`
	// AutoFailoverOnDataDiskIssuesTimePeriod is how long the disk must fail first.
	// +kubebuilder:default="120s"
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,4}[hms]){1,3}$') && duration(self) >= duration('5s') && duration(self) <= duration('1h')",message="must be a duration from 5s to 1h, such as 120s or 2m"
	AutoFailoverOnDataDiskIssuesTimePeriod *metav1.Duration `json:"autoFailoverOnDataDiskIssuesTimePeriod,omitempty"`
}

// Indexer configures the index service.
type Indexer struct {
	// StorageMode says where indexes are kept. The default is memory_optimized. It is immutable.
	// +kubebuilder:validation:Enum=memory_optimized;plasma
	StorageMode string `json:"storageMode,omitempty"`
	// NumReplica is how many replicas an index gets if its definition does not say. It applies to
	// indexes created later. Unset, Couchbase's own setting stands, which starts at 0.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=16
	NumReplica *int32 `json:"numReplica,omitempty"`
}
