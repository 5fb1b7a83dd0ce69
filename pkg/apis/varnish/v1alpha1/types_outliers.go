package v1alpha1

// DefaultMaxEjectionPercent covers the loss of one zone of two.
const DefaultMaxEjectionPercent = 50

// AnnotationEjected is where an agent lists the ready pods that it sends no traffic to, as
// "NAMESPACE/NAME=REASON" with commas between. A long list ends in "+" and the number of the rest.
// It is absent when there are none.
const AnnotationEjected = "zonewise.io/ejected"

// OutlierDetection stops traffic to ready backends that cannot be reached or keep failing, until
// they recover. Each Varnish pod decides for itself. A change restarts no pod.
type OutlierDetection struct {
	// MaxEjectionPercent is how many of the backends may be left out at one time, rounded down.
	// One always stays. The default is 50, and 0 turns the detection off.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	MaxEjectionPercent *int32 `json:"maxEjectionPercent,omitempty"`
}
