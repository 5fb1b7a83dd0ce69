package v1alpha1

import (
	"cmp"
	"slices"
)

// Labels on the dependents of a CouchbaseCluster.
const (
	LabelCluster = "couchbase_cluster"
	LabelClass   = "couchbase_node_conf"
	LabelMember  = "couchbase_node"
	LabelGroup   = "zonewise.io/server-group"
	// LabelClusterUID is the UID of the CouchbaseCluster. A claim gets it when that resource
	// creates it, or sees its server among its own. No other claim that has held data is deleted.
	LabelClusterUID = "zonewise.io/cluster-uid"
	// LabelEvictable takes a pod out of the disruption budget.
	LabelEvictable = "zonewise.io/evictable"
	// LabelServicePrefix, followed by a service, has the value "enabled" on pods that run it.
	LabelServicePrefix = "couchbase_service_"
	// LabelManagedBy tells our objects from those of Couchbase's own operator.
	LabelManagedBy = "app.kubernetes.io/managed-by"
	ManagedBy      = "zonewise"
)

// Annotations on members' pods and claims.
const (
	// AnnotationMember is the member's identity as JSON. A lost roster is rebuilt from it.
	AnnotationMember = "zonewise.io/member"
	// AnnotationPhase is the phase of a claim's member. Past Pending, the claim may hold data.
	AnnotationPhase = "zonewise.io/member-phase"
	// AnnotationRevision is the revision of the class from which a pod was made.
	AnnotationRevision = "zonewise.io/revision"
	// AnnotationClass is the member's class as JSON, on its default claim. It lets the member
	// start again while its class is no longer in the spec.
	AnnotationClass = "zonewise.io/class"
	// AnnotationInitialSize is the size that a claim's template had in its member's revision.
	AnnotationInitialSize = "zonewise.io/initial-size"
)

const (
	// ReadinessGate is the pod condition that is true for an active, healthy member.
	ReadinessGate = "zonewise.io/healthy-member"
	// ContainerName is the name of the server's container.
	ContainerName = "couchbase-server"
)

// Selector returns the labels that all of the cluster's pods and claims have.
func (c *CouchbaseCluster) Selector() map[string]string {
	return map[string]string{LabelCluster: c.Name, LabelManagedBy: ManagedBy}
}

// Class returns the named class, or nil if the spec has none.
func (c *CouchbaseCluster) Class(name string) *ServerClass {
	if i := slices.IndexFunc(c.Spec.Servers, func(class ServerClass) bool { return class.Name == name }); i >= 0 {
		return &c.Spec.Servers[i]
	}
	return nil
}

// GroupsOf returns a class's groups, sorted. Without groups it returns one, with an empty name.
func (c *CouchbaseCluster) GroupsOf(class *ServerClass) []string {
	for _, groups := range [][]string{class.ServerGroups, c.Spec.ServerGroups} {
		if len(groups) > 0 {
			return slices.Sorted(slices.Values(groups))
		}
	}
	return []string{""}
}

// AdminSecret returns the name of the Secret with the administrator's credentials.
func (c *CouchbaseCluster) AdminSecret() string {
	return cmp.Or(c.Spec.Security.AdminSecret, c.Name+"-admin")
}

// IndexStorageMode returns where indexes are kept.
func (s *ClusterSettings) IndexStorageMode() string {
	return cmp.Or(s.Indexer.StorageMode, s.IndexStorageSetting, "memory_optimized")
}

// Host returns a member's DNS name, which is also its name in Couchbase.
func (c *CouchbaseCluster) Host(member string) string {
	return member + "." + c.Name + "." + c.Namespace + ".svc"
}

// Runs reports whether the member runs a service.
func (m *MemberIdentity) Runs(service Service) bool { return slices.Contains(m.Services, service) }

// Claim returns the name of the claim for one of the member's volumes.
func (m *MemberIdentity) Claim(volume string) string { return m.Name + "-" + volume }
