package v1alpha1

// Caching adds to the VCL library's rules on which requests share a response.
type Caching struct {
	// IdentityHeaders names further request headers that identify a user. A request with one of
	// them is never cached or answered from the cache, as with Authorization. Case does not matter.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=64
	// +kubebuilder:validation:items:XValidation:rule="self.matches('^[a-zA-Z][-_a-zA-Z0-9]*$')",message="must be a header's name, such as X-Customer-Id: a letter, then letters, digits, dashes and underscores"
	IdentityHeaders []string `json:"identityHeaders,omitempty"`
	// IgnoredCookies names further cookies that do not prevent a hit. A request with no others
	// reaches the backend without them. Case matters, and a * at the end matches any rest.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=128
	// +kubebuilder:validation:items:XValidation:rule="self.matches('^[!#-)+-:<>-~]+[*]?$')",message="must be a cookie's name, or the start of one before a *, in ASCII without spaces, double quotes, semicolons or equals signs"
	IgnoredCookies []string `json:"ignoredCookies,omitempty"`
}
