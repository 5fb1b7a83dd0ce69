package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var (
	// SchemeGroupVersion is the group and version of this API.
	SchemeGroupVersion = schema.GroupVersion{Group: "couchbase.zonewise.io", Version: "v1alpha1"}
	// CouchbaseClusterKind is the kind of a CouchbaseCluster.
	CouchbaseClusterKind = SchemeGroupVersion.WithKind("CouchbaseCluster")
	// CouchbaseClusterResource is the resource that serves CouchbaseClusters.
	CouchbaseClusterResource = SchemeGroupVersion.WithResource("couchbaseclusters")
)

// AddToScheme registers this API's types.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(SchemeGroupVersion, &CouchbaseCluster{}, &CouchbaseClusterList{})
	metav1.AddToGroupVersion(scheme, SchemeGroupVersion)
	return nil
}

// Resource qualifies a resource name with this API's group.
func Resource(resource string) schema.GroupResource {
	return SchemeGroupVersion.WithResource(resource).GroupResource()
}
