package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
)

// ServerClass is a set of like servers. A change to its resources, environment, pod spec or
// volumes replaces its members one at a time.
//
// +kubebuilder:validation:XValidation:rule="has(self.serverGroups) && has(oldSelf.serverGroups) ? self.serverGroups == oldSelf.serverGroups : self.?serverGroups.orValue([]).size() + oldSelf.?serverGroups.orValue([]).size() == 0",fieldPath=".serverGroups",message="server groups are immutable: turning them on or off takes a new cluster, and one that has them moves by adding a class with other groups and removing the old class"
type ServerClass struct {
	// Name identifies the class. Renaming a class replaces all its members.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$`
	Name string `json:"name"`
	// Size is the number of members.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=500
	Size int32 `json:"size"`
	// Services are the Couchbase services that each member runs. They are immutable.
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=6
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="services are immutable: add a class with other services and remove this one"
	Services []Service `json:"services"`
	// ServerGroups replace spec.serverGroups for this class. They are immutable.
	// +listType=set
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=63
	// +kubebuilder:validation:items:Pattern=`^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$`
	ServerGroups []string `json:"serverGroups,omitempty"`
	// Resources are the server container's.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
	// Env is the server container's environment.
	Env []corev1.EnvVar `json:"env,omitempty"`
	// EnvFrom adds to the server container's environment.
	EnvFrom []corev1.EnvFromSource `json:"envFrom,omitempty"`
	// Pod is the template of the members' pods.
	// +optional
	Pod PodTemplate `json:"pod,omitzero"`
	// VolumeMounts give each member claims of its own. Without them, a member's data goes with its pod.
	VolumeMounts *VolumeMounts `json:"volumeMounts,omitempty"`
}

// Service is a Couchbase service.
//
// +kubebuilder:validation:Enum=data;index;query;search;eventing;analytics
type Service string

// The Couchbase services.
const (
	ServiceData      Service = "data"
	ServiceIndex     Service = "index"
	ServiceQuery     Service = "query"
	ServiceSearch    Service = "search"
	ServiceEventing  Service = "eventing"
	ServiceAnalytics Service = "analytics"
)

// PodTemplate is what you may set on a member's pod.
type PodTemplate struct {
	// Metadata is applied to running pods in place.
	// +optional
	Metadata Metadata `json:"metadata,omitzero"`
	// Spec is the part of a pod's spec that gives no access to the node.
	// +optional
	Spec PodSpec `json:"spec,omitzero"`
}

// Metadata is the labels and annotations of a pod or a claim.
type Metadata struct {
	// Labels are added to the object. The operator's own labels win.
	Labels map[string]string `json:"labels,omitempty"`
	// Annotations are added to the object.
	Annotations map[string]string `json:"annotations,omitempty"`
}

// PodSpec holds fields of a pod's spec, with their usual meaning.
type PodSpec struct {
	// NodeSelector restricts the pods further, within their zones.
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	// Affinity holds together with the pin to a zone.
	Affinity *corev1.Affinity `json:"affinity,omitempty"`
	// Tolerations are the pods' tolerations.
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`
	// TopologySpreadConstraints spread the pods within their zones.
	TopologySpreadConstraints []corev1.TopologySpreadConstraint `json:"topologySpreadConstraints,omitempty"`
	// PriorityClassName is the pods' priority class.
	PriorityClassName string `json:"priorityClassName,omitempty"`
	// SchedulerName is the pods' scheduler.
	SchedulerName string `json:"schedulerName,omitempty"`
	// RuntimeClassName is the pods' runtime class.
	RuntimeClassName *string `json:"runtimeClassName,omitempty"`
	// ServiceAccountName is the pods' service account.
	ServiceAccountName string `json:"serviceAccountName,omitempty"`
	// AutomountServiceAccountToken mounts that account's token. The default is false.
	AutomountServiceAccountToken bool `json:"automountServiceAccountToken,omitempty"`
	// ImagePullSecrets name the Secrets for pulling the image.
	ImagePullSecrets []corev1.LocalObjectReference `json:"imagePullSecrets,omitempty"`
	// DNSConfig adds to the pods' DNS settings.
	DNSConfig *corev1.PodDNSConfig `json:"dnsConfig,omitempty"`
}

// VolumeMounts name a claim template for each of a member's volumes.
//
// +kubebuilder:validation:XValidation:rule="has(self.default) != has(self.logs)",message="set either default or logs: the default volume holds the logs too"
// +kubebuilder:validation:XValidation:rule="has(self.default) || !has(self.data) && !has(self.index) && !has(self.analytics)",message="data, index and analytics need default, without which a member does not outlive its pod"
type VolumeMounts struct {
	// Default holds the member's identity and logs, and all data that has no volume of its own.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Default string `json:"default,omitempty"`
	// Data holds the buckets.
	// +kubebuilder:validation:MaxLength=63
	Data string `json:"data,omitempty"`
	// Index holds the index and search services' indexes.
	// +kubebuilder:validation:MaxLength=63
	Index string `json:"index,omitempty"`
	// Analytics holds the analytics service's data, striped over these volumes.
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=63
	Analytics []string `json:"analytics,omitempty"`
	// Logs holds only the logs, in a class without other volumes. The member goes with its pod,
	// and the claim with the member.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Logs string `json:"logs,omitempty"`
}

// ClaimTemplate describes a claim that members get.
type ClaimTemplate struct {
	// Metadata is the template's name, and the labels and annotations of its claims.
	Metadata ClaimMetadata `json:"metadata"`
	// Spec is the claims' spec. The default access mode is ReadWriteOnce. The storage class
	// must bind with WaitForFirstConsumer, so that each volume is made in its member's zone.
	// +kubebuilder:validation:XValidation:rule="has(self.resources) && has(self.resources.requests) && 'storage' in self.resources.requests",message="resources.requests.storage is required"
	Spec corev1.PersistentVolumeClaimSpec `json:"spec"`
}

// ClaimMetadata is the metadata of a claim template.
type ClaimMetadata struct {
	// Name is the name by which volumeMounts refer to the template.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$`
	Name     string `json:"name"`
	Metadata `json:",inline"`
}
