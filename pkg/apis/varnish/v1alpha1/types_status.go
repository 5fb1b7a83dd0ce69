package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The types of a VarnishCluster's conditions.
const (
	// ConditionReady sums up the others, and is true when every pod is ready.
	ConditionReady = "Ready"
	// ConditionReconciled is true when every dependent object is as the spec wants it.
	ConditionReconciled = "Reconciled"
	// ConditionVCLCurrent is true when every pod serves the ConfigMap's VCL.
	ConditionVCLCurrent = "VCLCurrent"
	// ConditionBackendsFound is true when the selector finds backends with a usable port.
	ConditionBackendsFound = "BackendsFound"
	// ConditionPodsUpdated is true when every pod has the current pod template.
	ConditionPodsUpdated = "PodsUpdated"
	// ConditionPodsIsolated is false when inherited labels put the pods behind a Service of yours.
	ConditionPodsIsolated = "PodsIsolated"
	// ConditionMonitored is present while spec.monitoring asks for an object.
	ConditionMonitored = "Monitored"
)

// VarnishClusterStatus is the observed state of a Varnish cluster.
type VarnishClusterStatus struct {
	// ObservedGeneration is the generation of the spec that this status describes.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Replicas is the number of Varnish pods.
	// +optional
	Replicas int32 `json:"replicas"`
	// ReadyReplicas is the number of Varnish pods that serve traffic.
	// +optional
	ReadyReplicas int32 `json:"readyReplicas"`
	// Backends is the number of backends that receive traffic.
	// +optional
	Backends int32 `json:"backends"`
	// ZoneBalancing is the balancing type in force.
	ZoneBalancing ZoneBalancingType `json:"zoneBalancing,omitempty"`
	// VarnishArgs are varnishd's arguments, joined by spaces.
	VarnishArgs string `json:"varnishArgs,omitempty"`
	// VarnishPodsSelector is the label selector of the Varnish pods.
	VarnishPodsSelector string `json:"varnishPodsSelector,omitempty"`
	// VCL says which VCL the pods serve.
	// +optional
	VCL VCLStatus `json:"vcl,omitzero"`
	// WarmStarts lists the pods whose warm start is not Done.
	// +listType=map
	// +listMapKey=pod
	WarmStarts []WarmStartStatus `json:"warmStarts,omitempty"`
	// Conditions are Ready, Reconciled, VCLCurrent, BackendsFound, PodsUpdated, PodsIsolated and Monitored.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// VCLStatus says which VCL the pods serve.
type VCLStatus struct {
	// ConfigMapVersion is the ConfigMap's resourceVersion.
	ConfigMapVersion string `json:"configMapVersion,omitempty"`
	// Version is the ConfigMap's VCLVersion annotation.
	Version string `json:"version,omitempty"`
	// Availability reads "<a> latest / <b> outdated", and counts the pods that have loaded a VCL.
	Availability string `json:"availability,omitempty"`
	// CurrentReplicas is the number of pods that serve the ConfigMap's current VCL.
	// +optional
	CurrentReplicas int32 `json:"currentReplicas"`
}
