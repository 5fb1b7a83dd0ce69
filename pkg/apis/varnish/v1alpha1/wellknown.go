package v1alpha1

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Labels on every dependent of a VarnishCluster.
const (
	LabelOwner     = "varnish-owner"
	LabelUID       = "varnish-uid"
	LabelComponent = "varnish-component"

	// ComponentVarnish is the component of the StatefulSet and its pods.
	ComponentVarnish = "varnish"
)

// Annotations through which each agent reports on its own pod.
const (
	// AnnotationConfigMapVersion is the resourceVersion of the ConfigMap whose VCL is served.
	AnnotationConfigMapVersion = "configMapVersion"
	// AnnotationVCLVersion is the user's own version, copied from the served ConfigMap.
	AnnotationVCLVersion = "VCLVersion"
	// AnnotationActiveVCL is varnishd's name for the active VCL.
	AnnotationActiveVCL = "activeVCLConfigName"
	// AnnotationLocalWeight is the weight of a backend in the pod's own zone.
	AnnotationLocalWeight = "localBackendsWeight"
	// AnnotationRemoteWeight is the weight of a backend elsewhere.
	AnnotationRemoteWeight = "remoteBackendsWeight"
	// AnnotationBackends is the number of backends that receive traffic.
	AnnotationBackends = "zonewise.io/backends"
	// AnnotationFetchRate is the smoothed number of requests that the pod sends to backends in a
	// second. Only balanced needs it, and it is absent until it has been measured.
	AnnotationFetchRate = "zonewise.io/fetch-rate"
	// AnnotationBackendProblem says why selected pods were left out. It is absent when none were.
	AnnotationBackendProblem = "zonewise.io/backend-problem"
	// AnnotationVCLError says why the current VCL cannot be served. It is absent when it is served.
	AnnotationVCLError = "zonewise.io/vcl-error"
)

// Ports of a Varnish pod.
const (
	VarnishPort      = 6081
	AdminPort        = 6082
	AgentHealthPort  = 8234
	AgentMetricsPort = 8235
	PurgePort        = 8236
	ExporterPort     = 9131
)

// PodLabels returns the labels that select the cluster's Varnish pods, and never change.
func (vc *VarnishCluster) PodLabels() map[string]string {
	return map[string]string{LabelOwner: vc.Name, LabelUID: string(vc.UID), LabelComponent: ComponentVarnish}
}

// BackendNamespaces returns the namespaces to search for backends, sorted, each once.
func (vc *VarnishCluster) BackendNamespaces() []string {
	if len(vc.Spec.Backend.Namespaces) == 0 {
		return []string{vc.Namespace}
	}
	return slices.Compact(slices.Sorted(slices.Values(vc.Spec.Backend.Namespaces)))
}

// TrafficDistributionNone spreads clients over all Varnish pods, as a Service does by default.
const TrafficDistributionNone = "None"

// TrafficDistribution returns service.trafficDistribution, with the default filled in.
func (vc *VarnishCluster) TrafficDistribution() string {
	if vc.Spec.Backend.ZoneBalancing.Type == ZoneBalancingBalanced {
		return cmp.Or(vc.Spec.Service.TrafficDistribution, corev1.ServiceTrafficDistributionPreferSameZone)
	}
	return cmp.Or(vc.Spec.Service.TrafficDistribution, TrafficDistributionNone)
}

// AdminSecret returns the name of the management port's Secret, and the key in it.
func (vc *VarnishCluster) AdminSecret() (name, key string) {
	auth := cmp.Or(vc.Spec.Varnish.AdmAuth, &AdmAuth{})
	return cmp.Or(auth.SecretName, vc.Name+"-varnish-secret"), cmp.Or(auth.Key, "secret")
}
