package backends

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

// conventionalPort is the name that decides among several ports.
const conventionalPort = "http"

// ErrNoPods is Port's answer while there is no pod to take the port from.
var ErrNoPods = errors.New("backend.port is not set, and no pod matches backend.selector yet")

// Port returns the one target port that reaches all the cluster's backends: backend.port if it
// is set, else the number or name that the selected pods agree on. The error says why there is none.
func Port(vc *v1alpha1.VarnishCluster, pods []*corev1.Pod) (intstr.IntOrString, error) {
	if vc.Spec.Backend.Port != nil {
		return *vc.Spec.Backend.Port, nil
	}
	pods = slices.DeleteFunc(selected(vc, pods), func(pod *corev1.Pod) bool { return finished(pod) || pod.DeletionTimestamp != nil })
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})

	var ports []corev1.ContainerPort
	var unusable error
	for _, pod := range pods {
		if port, err := portOf(pod, nil); err == nil {
			ports = append(ports, port)
		} else if unusable == nil {
			unusable = fmt.Errorf("pod %s/%s %w", pod.Namespace, pod.Name, err)
		}
	}
	if len(ports) == 0 {
		return intstr.IntOrString{}, cmp.Or(unusable, ErrNoPods)
	}
	first := ports[0]
	other := slices.IndexFunc(ports, func(port corev1.ContainerPort) bool { return port.ContainerPort != first.ContainerPort })
	if other < 0 {
		return intstr.FromInt32(first.ContainerPort), nil
	}
	if first.Name != "" && !slices.ContainsFunc(ports, func(port corev1.ContainerPort) bool { return port.Name != first.Name }) {
		return intstr.FromString(first.Name), nil
	}
	return intstr.IntOrString{}, fmt.Errorf("the selected pods declare different ports (%s): set backend.port", describe(first, ports[other]))
}

// portOf returns the wanted port of a pod. If none is wanted, it returns the only one, or the one named http.
func portOf(pod *corev1.Pod, wanted *intstr.IntOrString) (corev1.ContainerPort, error) {
	ports := tcpPorts(pod)
	if wanted == nil && len(ports) > 0 && !slices.ContainsFunc(ports, func(port corev1.ContainerPort) bool { return port.ContainerPort != ports[0].ContainerPort }) {
		return ports[0], nil
	}
	match := intstr.FromString(conventionalPort)
	if wanted != nil {
		match = *wanted
	}
	for _, port := range ports {
		if match == intstr.FromInt32(port.ContainerPort) || match == intstr.FromString(port.Name) {
			return port, nil
		}
	}
	switch {
	case len(ports) == 0:
		return corev1.ContainerPort{}, errors.New("declares no TCP port: add one to its container's ports")
	case wanted == nil:
		return corev1.ContainerPort{}, fmt.Errorf("declares several ports (%s) and none is named %s: set backend.port", describe(ports...), conventionalPort)
	default:
		return corev1.ContainerPort{}, fmt.Errorf("does not declare backend.port %s, only %s", wanted, describe(ports...))
	}
}

// tcpPorts includes the ports of init containers that keep running as sidecars.
func tcpPorts(pod *corev1.Pod) []corev1.ContainerPort {
	var ports []corev1.ContainerPort
	for i := range pod.Spec.Containers {
		ports = append(ports, pod.Spec.Containers[i].Ports...)
	}
	for i := range pod.Spec.InitContainers {
		if policy := pod.Spec.InitContainers[i].RestartPolicy; policy != nil && *policy == corev1.ContainerRestartPolicyAlways {
			ports = append(ports, pod.Spec.InitContainers[i].Ports...)
		}
	}
	return slices.DeleteFunc(ports, func(port corev1.ContainerPort) bool {
		return cmp.Or(port.Protocol, corev1.ProtocolTCP) != corev1.ProtocolTCP
	})
}

func describe(ports ...corev1.ContainerPort) string {
	names := make([]string, len(ports))
	for i, port := range ports {
		names[i] = strings.TrimPrefix(port.Name+"="+strconv.Itoa(int(port.ContainerPort)), "=")
	}
	return strings.Join(names, ", ")
}
