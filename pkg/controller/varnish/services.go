package varnish

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

// The names of the pod's ports, which the Services and the ServiceMonitor share.
const (
	varnishPortName      = "varnish"
	exporterPortName     = "metrics"
	agentMetricsPortName = "ctrl-metrics"
)

func newServices(s *snapshot) []*corev1.Service {
	vc, spec := s.vc, s.vc.Spec.Service
	cached := newService(s, cacheService,
		servicePort(varnishPortName, spec.Port, intstr.FromString(varnishPortName)),
		servicePort(exporterPortName, cmp.Or(spec.MetricsPort, v1alpha1.ExporterPort), intstr.FromString(exporterPortName)),
		servicePort(agentMetricsPortName, v1alpha1.AgentMetricsPort, intstr.FromString(agentMetricsPortName)),
	)
	cached.Annotations = spec.Annotations
	if distribution := vc.TrafficDistribution(); distribution != v1alpha1.TrafficDistributionNone {
		cached.Spec.TrafficDistribution = &distribution
	}
	if cached.Spec.Type = cmp.Or(spec.Type, corev1.ServiceTypeClusterIP); cached.Spec.Type != corev1.ServiceTypeClusterIP {
		for i, nodePort := range []int32{spec.NodePort, spec.MetricsNodePort, spec.ControllerMetricsNodePort} {
			cached.Spec.Ports[i].NodePort = nodePort
		}
	}

	direct := newService(s, noCacheService, servicePort("backend", spec.Port, s.backendPort))
	direct.Spec.Selector = vc.Spec.Backend.Selector

	headless := newService(s, headlessService, servicePort(varnishPortName, v1alpha1.VarnishPort, intstr.FromInt32(v1alpha1.VarnishPort)))
	headless.Spec.ClusterIP = corev1.ClusterIPNone

	services := []*corev1.Service{cached, direct, headless}
	if vc.Spec.Purge.Enabled {
		// A Service of its own, so that it stays inside whatever type the cache Service has.
		target := intstr.FromInt32(v1alpha1.PurgePort)
		ports := []corev1.ServicePort{servicePort("purge", v1alpha1.PurgePort, target)}
		if vc.Spec.Purge.FromBackends {
			ports = append(ports, servicePort("http", 80, target)) // not every application can be told a port
		}
		services = append(services, newService(s, purgeService, ports...))
	}
	return services
}

func newService(s *snapshot, part component, ports ...corev1.ServicePort) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: part.meta(s.vc),
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeClusterIP, Selector: s.podLabels, Ports: ports},
	}
}

func servicePort(name string, port int32, target intstr.IntOrString) corev1.ServicePort {
	return corev1.ServicePort{Name: name, Protocol: corev1.ProtocolTCP, Port: port, TargetPort: target}
}

// mergeService keeps what Kubernetes allocated.
func mergeService(live, desired *corev1.Service) {
	before := live.Spec
	live.Spec = *desired.Spec.DeepCopy()
	if before.ClusterIP != "" {
		live.Spec.ClusterIP, live.Spec.ClusterIPs = before.ClusterIP, before.ClusterIPs
		live.Spec.IPFamilies, live.Spec.IPFamilyPolicy = before.IPFamilies, before.IPFamilyPolicy
	}
	if live.Spec.Type == corev1.ServiceTypeLoadBalancer && before.LoadBalancerClass != nil {
		live.Spec.LoadBalancerClass = before.LoadBalancerClass // a cloud's webhook sets it, and it cannot change
	}
	if live.Spec.Type == corev1.ServiceTypeClusterIP {
		return
	}
	for i := range live.Spec.Ports {
		for _, allocated := range before.Ports {
			if port := &live.Spec.Ports[i]; port.Name == allocated.Name && port.NodePort == 0 {
				port.NodePort = allocated.NodePort
			}
		}
	}
}

func isHeadless(service *corev1.Service) bool { return service.Spec.ClusterIP == corev1.ClusterIPNone }
