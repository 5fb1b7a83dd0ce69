// Package v1alpha1 is the CouchbaseCluster API. Its fields have the names that they have in
// Couchbase's own operator, in an API group of ours.
//
// +k8s:deepcopy-gen=package
// +groupName=couchbase.zonewise.io
// +groupGoName=Couchbase
package v1alpha1
