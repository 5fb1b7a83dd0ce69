package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
)

// Varnish configures the containers of a Varnish pod.
type Varnish struct {
	// Image is any image with varnishd, varnishstat, varnishncsa and a C compiler on its PATH. The default
	// is the operator's --varnish-image.
	Image string `json:"image,omitempty"`
	// ImagePullPolicy applies to the Varnish image. The default is Kubernetes' own.
	// +kubebuilder:validation:Enum=Always;Never;IfNotPresent
	ImagePullPolicy corev1.PullPolicy `json:"imagePullPolicy,omitempty"`
	// ImagePullSecret names a Secret for pulling the Varnish image and the operator's.
	ImagePullSecret string `json:"imagePullSecret,omitempty"`
	// Resources are varnishd's. Unless args has -s, the cache is sized from the memory limit.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
	// Args are further varnishd arguments, kept in their order. The operator sets -b, -f, -F,
	// -n and -S, and drops a -T.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=4096
	// +kubebuilder:validation:XValidation:rule="!self.exists(a, a.matches('^ *-[bfFnS]'))",message="the operator sets -b, -f, -F, -n and -S itself"
	// +kubebuilder:validation:XValidation:rule="self.size() == 0 || self[0].matches('^ *-')",message="must start with a flag, such as -p"
	Args []string `json:"args,omitempty"`
	// AdmAuth names the Secret that guards the management port. The default is <name>-varnish-secret.
	AdmAuth *AdmAuth `json:"admAuth,omitempty"`
	// EnvFrom sets varnishd's environment, which VCL reads with std.getenv.
	EnvFrom []corev1.EnvFromSource `json:"envFrom,omitempty"`
	// ExtraInitContainers run before Varnish starts.
	ExtraInitContainers []corev1.Container `json:"extraInitContainers,omitempty"`
	// ExtraVolumes are added to the pod.
	ExtraVolumes []corev1.Volume `json:"extraVolumes,omitempty"`
	// ExtraVolumeMounts are added to the Varnish container.
	ExtraVolumeMounts []corev1.VolumeMount `json:"extraVolumeMounts,omitempty"`
	// ExtraVolumeClaimTemplates give each pod its own claims. Kubernetes does not let them
	// change on a StatefulSet, so a change is reported in status and otherwise waits.
	ExtraVolumeClaimTemplates []ClaimTemplate `json:"extraVolumeClaimTemplates,omitempty"`
	// Controller configures the agent's container.
	// +optional
	Controller Sidecar `json:"controller,omitzero"`
	// MetricsExporter is accepted and ignored: the agent serves the metrics.
	// +optional
	MetricsExporter Sidecar `json:"metricsExporter,omitzero"`
}

// Sidecar configures a container beside varnishd.
type Sidecar struct {
	// Image is accepted and ignored: the agent always comes from the operator's own image.
	Image string `json:"image,omitempty"`
	// ImagePullPolicy applies to the operator's image. The default is Kubernetes' own.
	// +kubebuilder:validation:Enum=Always;Never;IfNotPresent
	ImagePullPolicy corev1.PullPolicy `json:"imagePullPolicy,omitempty"`
	// Resources are the container's. The default requests 10m of CPU and 32Mi of memory.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
}

// AdmAuth locates the secret of the management port.
type AdmAuth struct {
	// SecretName names the Secret. A missing one is created. An existing one stays yours:
	// only a missing or empty key is filled in.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9.-]+$`
	SecretName string `json:"secretName"`
	// Key is the key in that Secret. The default is "secret".
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-zA-Z0-9._-]+$`
	Key string `json:"key,omitempty"`
}

// ClaimTemplate describes a claim that each pod gets.
type ClaimTemplate struct {
	// Metadata is the claim's name, labels and annotations.
	// +optional
	Metadata ClaimMetadata `json:"metadata,omitzero"`
	// Spec is the claim's spec.
	Spec corev1.PersistentVolumeClaimSpec `json:"spec"`
}

// ClaimMetadata is the metadata of a claim.
type ClaimMetadata struct {
	// Name is the name by which extraVolumeMounts refer to the claim.
	Name string `json:"name,omitempty"`
	// Labels are the claim's labels.
	Labels map[string]string `json:"labels,omitempty"`
	// Annotations are the claim's annotations.
	Annotations map[string]string `json:"annotations,omitempty"`
}
