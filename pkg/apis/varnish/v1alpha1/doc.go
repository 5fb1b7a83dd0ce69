// Package v1alpha1 is the VarnishCluster API. It reads every object that IBM's
// varnish-operator stored.
//
// +k8s:deepcopy-gen=package
// +groupName=caching.ibm.com
// +groupGoName=Varnish
package v1alpha1
