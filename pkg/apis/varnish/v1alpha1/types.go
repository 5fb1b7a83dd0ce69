package v1alpha1

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// VarnishCluster runs Varnish in front of selected pods, and weights those pods by zone.
//
// +genclient
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=vc
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.replicas,statuspath=.status.replicas,selectorpath=.status.varnishPodsSelector
// +kubebuilder:printcolumn:name="Desired",type=integer,JSONPath=.spec.replicas
// +kubebuilder:printcolumn:name="Ready",type=integer,JSONPath=.status.readyReplicas
// +kubebuilder:printcolumn:name="Current-VCL",type=integer,JSONPath=.status.vcl.currentReplicas
// +kubebuilder:printcolumn:name="Backends",type=integer,JSONPath=.status.backends
// +kubebuilder:printcolumn:name="Balancing",type=string,JSONPath=.status.zoneBalancing
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=.metadata.creationTimestamp
// +kubebuilder:validation:XValidation:optionalOldSelf=true,rule="oldSelf.hasValue() || self.metadata.name.size() <= 40 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",message="metadata.name also names a Service: use at most 40 lower-case letters, digits and dashes, starting with a letter"
// +kubebuilder:validation:XValidation:optionalOldSelf=true,rule="has(self.spec) || oldSelf.hasValue() && !has(oldSelf.value().spec)",fieldPath=".spec",reason=FieldValueRequired,message="spec is required"
type VarnishCluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the cluster that you want, and is required. The operator never changes it.
	// +optional
	Spec VarnishClusterSpec `json:"spec"`
	// Status is the cluster as the operator last saw it.
	// +optional
	Status VarnishClusterStatus `json:"status,omitzero"`
}

// VarnishClusterList is a list of VarnishClusters.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
type VarnishClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []VarnishCluster `json:"items"`
}

// VarnishClusterSpec describes a Varnish cluster. Fields that change the pod reach running
// pods as updateStrategy allows.
type VarnishClusterSpec struct {
	// Replicas is the number of Varnish pods.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000
	Replicas *int32 `json:"replicas,omitempty"`
	// VCL says where the VCL files are.
	VCL VCL `json:"vcl"`
	// Backend selects and weights the pods behind the cache. Changes restart nothing.
	Backend Backend `json:"backend"`
	// Caching adjusts what is cached. It needs a VCL that includes the library, and restarts nothing.
	// +optional
	Caching Caching `json:"caching,omitzero"`
	// WarmStart lets a new or restarted pod take over what its peers have cached. It needs a VCL
	// that includes the library, and restarts nothing.
	// +optional
	WarmStart WarmStart `json:"warmStart,omitzero"`
	// Service configures the Services in front of Varnish and of the backends.
	Service Service `json:"service"`
	// Varnish configures the pod's containers.
	// +optional
	Varnish Varnish `json:"varnish,omitzero"`
	// UpdateStrategy says when pods restart after a change.
	// +optional
	UpdateStrategy UpdateStrategy `json:"updateStrategy,omitzero"`
	// PodDisruptionBudget, if set, creates a budget for the Varnish pods. Its selector is ignored.
	// +kubebuilder:validation:XValidation:rule="!(has(self.minAvailable) && has(self.maxUnavailable))",message="set minAvailable or maxUnavailable, not both"
	PodDisruptionBudget *policyv1.PodDisruptionBudgetSpec `json:"podDisruptionBudget,omitempty"`
	// NodeSelector restricts the Varnish pods to nodes with these labels.
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	// Affinity is the Varnish pods' affinity. Setting pod affinity or anti-affinity turns the
	// default spread over zones off.
	Affinity *corev1.Affinity `json:"affinity,omitempty"`
	// Tolerations are the Varnish pods' tolerations.
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`
	// TopologySpreadConstraints replace the default, which prefers an even spread over zones.
	// A constraint without a labelSelector counts this cluster's Varnish pods.
	TopologySpreadConstraints []corev1.TopologySpreadConstraint `json:"topologySpreadConstraints,omitempty"`
	// PriorityClassName is the Varnish pods' priority class.
	PriorityClassName string `json:"priorityClassName,omitempty"`
	// PodAnnotations are added to the Varnish pods.
	PodAnnotations map[string]string `json:"podAnnotations,omitempty"`
	// Monitoring creates objects for Prometheus and Grafana.
	// +optional
	Monitoring Monitoring `json:"monitoring,omitzero"`
	// Purge configures the endpoint through which applications invalidate cached objects.
	// +optional
	Purge Purge `json:"purge,omitzero"`
	// LogLevel is how much the agent logs. The default is info; warn and above log only errors.
	// +kubebuilder:validation:Enum=debug;info;warn;error;dpanic;panic;fatal
	LogLevel string `json:"logLevel,omitempty"`
	// LogFormat is how the agent logs. The default is json.
	// +kubebuilder:validation:Enum=json;console
	LogFormat string `json:"logFormat,omitempty"`
}

// VCL locates the VCL files.
type VCL struct {
	// ConfigMapName names the ConfigMap with the VCL files, which a new cluster gets with a default VCL
	// if it is missing. A deleted one comes back as it was. An existing one is adopted, and is deleted with the last cluster that uses it.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	ConfigMapName string `json:"configMapName"`
	// EntrypointFileName is the file that Varnish loads. Name a template without its .tmpl suffix.
	// +kubebuilder:validation:MaxLength=248
	// +kubebuilder:validation:Pattern=`^[-._a-zA-Z0-9]+\.vcl$`
	EntrypointFileName string `json:"entrypointFileName"`
}

// Backend selects the pods behind the cache.
//
// +kubebuilder:validation:XValidation:rule="!has(self.port) || (type(self.port) == int ? self.port >= 1 && self.port <= 65535 : self.port.size() <= 15 && self.port.matches('^[-a-z0-9]*[a-z][-a-z0-9]*$'))",fieldPath=".port",message="must be a number from 1 to 65535, without quotes, or a container port's name"
type Backend struct {
	// Selector matches the backend pods' labels. An empty selector matches every pod.
	// +kubebuilder:validation:MaxProperties=64
	// +kubebuilder:validation:XValidation:rule="self.all(k, !format.qualifiedName().validate(k).hasValue())",message="every key must be a valid label key"
	Selector map[string]LabelValue `json:"selector"`
	// Port is the number or name of the backends' container port. Without it, the port that
	// the pods declare is used, and status says so if that is ambiguous.
	Port *intstr.IntOrString `json:"port,omitempty"`
	// Namespaces lists where to look for backends, instead of the cluster's own namespace.
	// Whoever adds a namespace must be allowed to list its pods.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=63
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Namespaces []string `json:"namespaces,omitempty"`
	// OnlyReady, when false, sends traffic to unready pods too. The default is true.
	OnlyReady *bool `json:"onlyReady,omitempty"`
	// ZoneBalancing weights the backends by zone.
	// +optional
	ZoneBalancing ZoneBalancing `json:"zoneBalancing,omitzero"`
	// OutlierDetection leaves out backends that are ready but do not work. It is on by default.
	// +optional
	OutlierDetection OutlierDetection `json:"outlierDetection,omitzero"`
}

// LabelValue is the value of a label.
//
// +kubebuilder:validation:MaxLength=63
// +kubebuilder:validation:Pattern=`^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$`
type LabelValue = string

// ZoneBalancingType names a way to weight backends.
//
// +kubebuilder:validation:Enum=disabled;auto;thresholds;balanced
type ZoneBalancingType string

// The ways to weight backends.
const (
	ZoneBalancingDisabled   ZoneBalancingType = "disabled"
	ZoneBalancingAuto       ZoneBalancingType = "auto"
	ZoneBalancingThresholds ZoneBalancingType = "thresholds"
	ZoneBalancingBalanced   ZoneBalancingType = "balanced"
)

// ZoneBalancing weights backends by their zone.
//
// +kubebuilder:validation:XValidation:rule="!has(self.type) || self.type != 'thresholds' || (has(self.thresholds) && self.thresholds.size() > 0)",message="type thresholds needs at least one entry in thresholds"
type ZoneBalancing struct {
	// Type is disabled (the default: equal weights), auto (prefer the own zone tenfold),
	// thresholds (your own weights), or balanced (the least cross-zone traffic at equal load).
	Type ZoneBalancingType `json:"type,omitempty"`
	// Thresholds are the weights for type thresholds, in any order.
	// +kubebuilder:validation:MaxItems=100
	Thresholds []Threshold `json:"thresholds,omitempty"`
}

// Threshold gives the weights that apply while the own zone is at or below a level.
type Threshold struct {
	// Threshold is the number of local backends, as a percentage of the other zones' average.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	Threshold int32 `json:"threshold"`
	// Local is the weight of each backend in the Varnish pod's own zone.
	// +kubebuilder:validation:Minimum=1
	Local int32 `json:"local"`
	// Remote is the weight of each other backend.
	// +kubebuilder:validation:Minimum=1
	Remote int32 `json:"remote"`
}

// Service configures the cache and no-cache Services.
//
// +kubebuilder:validation:XValidation:rule="self.port != 8235 && self.port != (has(self.metricsPort) && self.metricsPort != 0 ? self.metricsPort : 9131) && (!has(self.metricsPort) || self.metricsPort != 8235)",message="port, metricsPort (9131 by default) and the agent's port 8235 must all differ"
type Service struct {
	// Port is the port of the cache Service and of the no-cache Service.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port"`
	// MetricsPort is the Service port for Varnish's counters. The default is 9131.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=65535
	MetricsPort int32 `json:"metricsPort,omitempty"`
	// Type is the cache Service's type. The default is ClusterIP.
	// +kubebuilder:validation:Enum=ClusterIP;LoadBalancer;NodePort
	Type corev1.ServiceType `json:"type,omitempty"`
	// NodePort fixes the node port of the cache. 0 keeps what Kubernetes allocates.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=65535
	NodePort int32 `json:"nodePort,omitempty"`
	// MetricsNodePort fixes the node port of Varnish's counters. 0 keeps what Kubernetes allocates.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=65535
	MetricsNodePort int32 `json:"metricsNodePort,omitempty"`
	// ControllerMetricsNodePort fixes the node port of the agent's metrics. 0 keeps what Kubernetes allocates.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=65535
	ControllerMetricsNodePort int32 `json:"controllerMetricsNodePort,omitempty"`
	// Annotations are added to the cache Service.
	Annotations map[string]string `json:"annotations,omitempty"`
	// TrafficDistribution says which Varnish pods the cache Service prefers for a client: PreferSameZone
	// (or its older name, PreferClose), PreferSameNode, or None. The default is PreferSameZone while
	// backend.zoneBalancing.type is balanced, and otherwise None.
	// +kubebuilder:validation:Enum=PreferSameZone;PreferClose;PreferSameNode;None
	TrafficDistribution string `json:"trafficDistribution,omitempty"`
}

// UpdateStrategyType names a way to restart pods.
//
// +kubebuilder:validation:Enum=OnDelete;RollingUpdate;DelayedRollingUpdate
type UpdateStrategyType string

// The ways to restart pods.
const (
	OnDelete             UpdateStrategyType = "OnDelete"
	RollingUpdate        UpdateStrategyType = "RollingUpdate"
	DelayedRollingUpdate UpdateStrategyType = "DelayedRollingUpdate"
)

// UpdateStrategy says when pods restart.
type UpdateStrategy struct {
	// Type is OnDelete (the default: only when you delete a pod), RollingUpdate, or
	// DelayedRollingUpdate (one pod at a time, with a pause for its cache to warm).
	Type UpdateStrategyType `json:"type,omitempty"`
	// RollingUpdate is passed to the StatefulSet for type RollingUpdate.
	RollingUpdate *appsv1.RollingUpdateStatefulSetStrategy `json:"rollingUpdate,omitempty"`
	// DelayedRollingUpdate sets the pause for type DelayedRollingUpdate.
	DelayedRollingUpdate *Delay `json:"delayedRollingUpdate,omitempty"`
}

// Delay is the pause between pod restarts.
type Delay struct {
	// DelaySeconds counts from the creation of the last updated pod. The default is 60.
	// +kubebuilder:validation:Minimum=1
	DelaySeconds int32 `json:"delaySeconds,omitempty"`
}

// Monitoring configures the objects for Prometheus and Grafana.
type Monitoring struct {
	// PrometheusServiceMonitor creates a ServiceMonitor for Varnish's and the agent's metrics.
	PrometheusServiceMonitor *ServiceMonitor `json:"prometheusServiceMonitor,omitempty"`
	// GrafanaDashboard creates a ConfigMap that holds a dashboard.
	GrafanaDashboard *GrafanaDashboard `json:"grafanaDashboard,omitempty"`
}

// MonitoringObject is what both monitoring objects have in common.
type MonitoringObject struct {
	// Enabled creates the object. Turning it off deletes the object.
	// +optional
	Enabled bool `json:"enabled"`
	// Namespace is where the object goes, if not beside the cluster. Whoever sets it must be
	// allowed to create such an object there.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$`
	Namespace string `json:"namespace,omitempty"`
	// Labels are added to the object. On the dashboard they replace grafana_dashboard: "1".
	Labels map[string]LabelValue `json:"labels,omitempty"`
}

// ServiceMonitor configures the Prometheus operator's ServiceMonitor.
type ServiceMonitor struct {
	MonitoringObject `json:",inline"`
	// ScrapeInterval is a duration such as 1m. The default, also for anything else, is 30s.
	ScrapeInterval string `json:"scrapeInterval,omitempty"`
}

// GrafanaDashboard configures the dashboard.
type GrafanaDashboard struct {
	MonitoringObject `json:",inline"`
	// Title is the dashboard's title. The default is "Varnish (<namespace>/<name>)".
	Title string `json:"title,omitempty"`
	// DatasourceName names Grafana's Prometheus data source. Without it, Grafana's default is used.
	DatasourceName string `json:"datasourceName,omitempty"`
}

// Purge configures the purge endpoint.
// +kubebuilder:validation:XValidation:rule="!has(self.fromBackends) || !self.fromBackends || has(self.enabled) && self.enabled",message="fromBackends needs enabled: true"
type Purge struct {
	// Enabled creates the ClusterIP Service <name>-purge and the Secret <name>-varnish-purge,
	// whose key "token" is the bearer token. It restarts nothing.
	Enabled bool `json:"enabled,omitempty"`
	// FromBackends lets the Service take the PURGE and BAN requests that Drupal, Magento, WordPress and
	// FOSHttpCache send, also on port 80. They need no token, and must come from a pod that backend selects.
	FromBackends bool `json:"fromBackends,omitempty"`
}
