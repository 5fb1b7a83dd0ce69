package v1alpha1

// AnnotationWarmStart holds a pod's WarmStartStatus as JSON. It is absent if the pod had no peer to copy from.
const AnnotationWarmStart = "zonewise.io/warm-start"

// WarmStart says how a new or restarted pod takes over what its peers have cached.
type WarmStart struct {
	// Enabled turns warm starts on or off. If it is not set they are on, unless the VCL purges or
	// bans by itself, since a copy could undo that.
	Enabled *bool `json:"enabled,omitempty"`
	// TimeoutSeconds is how long a pod copies at most, and so how long it stays unready for that. The default is 60.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=3600
	TimeoutSeconds *int32 `json:"timeoutSeconds,omitempty"`
	// MaxObjects is how many objects a pod offers and copies at most, the most used first. The default is 200000.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000000
	MaxObjects *int32 `json:"maxObjects,omitempty"`
	// AskPeerSeconds is how long after copying a miss still goes to a peer before a backend. The default is 60.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=3600
	AskPeerSeconds *int32 `json:"askPeerSeconds,omitempty"`
}

// WarmStartPhase is how far a warm start has come.
type WarmStartPhase string

// The phases, in their order.
const (
	WarmStartCopying WarmStartPhase = "Copying"
	WarmStartAsking  WarmStartPhase = "Asking"
	WarmStartDone    WarmStartPhase = "Done"
)

// WarmStartStatus is the progress of one pod's warm start.
type WarmStartStatus struct {
	// Pod is the pod's name.
	Pod string `json:"pod"`
	// Phase is Copying, then Asking while misses go to a peer first, and then Done.
	Phase WarmStartPhase `json:"phase"`
	// Offered is the number of objects that the peer with the most has offered so far.
	// +optional
	Offered int32 `json:"offered"`
	// Copied is the number of objects that the pod has taken over.
	// +optional
	Copied int32 `json:"copied"`
	// Message says why the pod is colder than it could be.
	Message string `json:"message,omitempty"`
}
