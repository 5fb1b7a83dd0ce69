// Package backends decides which pods a Varnish cluster sends traffic to, and on which port.
package backends

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/zonewise/zonewise/internal/topology"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/weights"
)

// Endpoint identifies a pod at an address.
type Endpoint struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	IP        string `json:"ip"`
	Port      int32  `json:"port"`
}

// Backend is a pod that Varnish can connect to.
type Backend struct {
	Endpoint
	Zone       string            `json:"zone"`
	NodeLabels map[string]string `json:"-"`
	// Serving is false for a pod that gets no traffic now, but may at any moment.
	Serving bool `json:"serving"`
	// Ejected, if set, says why this Varnish pod sends no traffic to a pod that is Serving.
	Ejected string `json:"-"`
	// Terminating is true for one of Peers that is being deleted.
	Terminating bool `json:"-"`
	// FetchRate is what one of Peers says of itself in v1alpha1.AnnotationFetchRate.
	FetchRate string `json:"-"`
}

// Reason says why a selected pod is not a backend.
type Reason string

// The reasons to leave a pod out. Only NoPort needs a person's attention.
const (
	Terminating Reason = "Terminating"
	Finished    Reason = "Finished"
	NoAddress   Reason = "NoAddress"
	NoPort      Reason = "NoPort"
)

// Skipped is a selected pod that is not a backend.
type Skipped struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Reason    Reason `json:"reason"`
	// Message completes a sentence that starts with the pod's name.
	Message string `json:"message"`
}

// Selection is the outcome for every pod that a cluster selects.
type Selection struct {
	// Backends is sorted by IP as text.
	Backends []Backend
	// Skipped is sorted by namespace and name.
	Skipped []Skipped
}

// NodeLabels returns the labels of the named node, or nil if the node is unknown.
type NodeLabels func(node string) map[string]string

// Select picks the cluster's backends from pods, which may hold unrelated pods too.
func Select(vc *v1alpha1.VarnishCluster, pods []*corev1.Pod, nodeLabels NodeLabels) Selection {
	var selection Selection
	onlyReady := vc.Spec.Backend.OnlyReady == nil || *vc.Spec.Backend.OnlyReady
	for _, pod := range selected(vc, pods) {
		skip := func(reason Reason, message string) {
			selection.Skipped = append(selection.Skipped, Skipped{pod.Namespace, pod.Name, reason, message})
		}
		switch port, err := portOf(pod, vc.Spec.Backend.Port); {
		case finished(pod):
			skip(Finished, "has finished")
		case pod.DeletionTimestamp != nil:
			skip(Terminating, "is terminating")
		case err != nil:
			skip(NoPort, err.Error())
		case !addressable(pod):
			skip(NoAddress, "has no node or IP address yet")
		default:
			selection.Backends = append(selection.Backends, newBackend(pod, port.ContainerPort, nodeLabels, Ready(pod) || !onlyReady))
		}
	}
	slices.SortFunc(selection.Backends, byIP)
	slices.SortFunc(selection.Skipped, func(a, b Skipped) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return selection
}

// Problem describes the pods that are left out until a person acts, or is "" if there are none.
func (s Selection) Problem() string {
	stuck := slices.DeleteFunc(slices.Clone(s.Skipped), func(pod Skipped) bool { return pod.Reason != NoPort })
	if len(stuck) == 0 {
		return ""
	}
	problem := fmt.Sprintf("pod %s/%s %s", stuck[0].Namespace, stuck[0].Name, stuck[0].Message)
	if len(stuck) > 1 {
		problem += fmt.Sprintf(" (%d pods have no usable port)", len(stuck))
	}
	return problem
}

// Peers picks from pods the cluster's own Varnish pods that may hold a cache, sorted by IP as
// text. Those that are ready and not terminating are Serving.
func Peers(vc *v1alpha1.VarnishCluster, pods []*corev1.Pod, nodeLabels NodeLabels) []Backend {
	var peers []Backend
	for _, pod := range pods {
		if isPeer(vc, pod) && addressable(pod) && !finished(pod) {
			peer := newBackend(pod, v1alpha1.VarnishPort, nodeLabels, Ready(pod) && pod.DeletionTimestamp == nil)
			peer.Terminating, peer.FetchRate = pod.DeletionTimestamp != nil, pod.Annotations[v1alpha1.AnnotationFetchRate]
			peers = append(peers, peer)
		}
	}
	slices.SortFunc(peers, byIP)
	return peers
}

// HasAddress reports whether a pod that the cluster selects, ready or not, is at an address. One that
// has finished is not, since another pod may have its address by now.
func HasAddress(vc *v1alpha1.VarnishCluster, pods []*corev1.Pod, address netip.Addr) bool {
	return slices.ContainsFunc(selected(vc, pods), func(pod *corev1.Pod) bool {
		ip, err := netip.ParseAddr(pod.Status.PodIP)
		return err == nil && ip == address && !finished(pod)
	})
}

// PeerLabels returns the labels of the named cluster's Varnish pods in its namespace.
func PeerLabels(cluster string) labels.Set {
	return labels.Set{v1alpha1.LabelOwner: cluster, v1alpha1.LabelComponent: v1alpha1.ComponentVarnish}
}

// Topology sums up the serving pods of each zone.
func Topology(peers, backends []Backend) weights.Topology {
	t := weights.Topology{Varnishes: CountByZone(peers), Backends: CountByZone(backends), FetchRates: map[string][]float64{}}
	for _, peer := range peers {
		if rate, ok := weights.ParseRate(peer.FetchRate); ok && peer.Serving {
			t.FetchRates[peer.Zone] = append(t.FetchRates[peer.Zone], rate)
		}
	}
	return t
}

// CountByZone counts the pods of each zone that get traffic.
func CountByZone(pods []Backend) map[string]int {
	counts := map[string]int{}
	for _, pod := range pods {
		if pod.Serving && pod.Ejected == "" {
			counts[pod.Zone]++
		}
	}
	return counts
}

// Ready reports whether the pod's Ready condition is true.
func Ready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// selected never includes the cluster's own pods: a wide selector would make a request loop.
func selected(vc *v1alpha1.VarnishCluster, pods []*corev1.Pod) []*corev1.Pod {
	namespaces, selector := vc.BackendNamespaces(), labels.SelectorFromValidatedSet(vc.Spec.Backend.Selector)
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		return !slices.Contains(namespaces, pod.Namespace) || !selector.Matches(labels.Set(pod.Labels)) || isPeer(vc, pod)
	})
}

func isPeer(vc *v1alpha1.VarnishCluster, pod *corev1.Pod) bool {
	return pod.Namespace == vc.Namespace && pod.Labels[v1alpha1.LabelOwner] == vc.Name &&
		pod.Labels[v1alpha1.LabelComponent] == v1alpha1.ComponentVarnish
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func addressable(pod *corev1.Pod) bool {
	_, err := netip.ParseAddr(pod.Status.PodIP)
	return err == nil && pod.Spec.NodeName != ""
}

func newBackend(pod *corev1.Pod, port int32, nodeLabels NodeLabels, serving bool) Backend {
	node := nodeLabels(pod.Spec.NodeName)
	return Backend{
		Endpoint: Endpoint{Namespace: pod.Namespace, Name: pod.Name, IP: pod.Status.PodIP, Port: port},
		Zone:     topology.Zone(node), NodeLabels: node, Serving: serving,
	}
}

func byIP(a, b Backend) int {
	return cmp.Or(cmp.Compare(a.IP, b.IP), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}
