package vcl

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/weights"
)

// maxID is the longest backend name that every Varnish version takes.
const maxID = 64

// View is the cluster as one Varnish pod sees it.
type View struct {
	// Self and Zone are that pod's name and zone.
	Self, Zone string
	Balancing  v1alpha1.ZoneBalancing
	Backends   []backends.Backend
	Peers      []backends.Backend
	// Only the library reads these.
	Caching  v1alpha1.Caching
	Varnishd Varnishd
}

// Weights returns the pod's weights. It counts as ready from the start, so that they do not
// change when it becomes so.
func (v View) Weights() weights.Weights {
	self := backends.Backend{Zone: v.Zone, Serving: true}
	var others []backends.Backend
	for _, peer := range v.Peers {
		if peer.Name == v.Self {
			self.FetchRate = peer.FetchRate
		} else {
			others = append(others, peer)
		}
	}
	return weights.For(v.Balancing, backends.Topology(append(others, self), v.Backends), v.Zone)
}

// Serving returns the endpoints that should get traffic.
func (v View) Serving() map[backends.Endpoint]bool {
	serving := make(map[backends.Endpoint]bool, len(v.Backends)+len(v.Peers))
	for _, backend := range v.Backends {
		if backend.Serving {
			serving[backend.Endpoint] = true
		}
	}
	for _, peer := range v.Peers {
		if peer.Serving || peer.Name == v.Self {
			serving[peer.Endpoint] = true
		}
	}
	return serving
}

// Data is what a template sees. Nothing in it tells of readiness, which must not cost a compile.
type Data struct {
	Backends     []PodInfo
	TargetPort   int32
	VarnishNodes []PodInfo
	VarnishPort  int32

	caching  v1alpha1.Caching
	varnishd Varnishd
}

// PodInfo is a pod as a template sees it.
type PodInfo struct {
	IP         string
	PodName    string
	NodeLabels map[string]string
	Weight     weights.Weight

	// ID is a legal and unique VCL identifier, whatever the pod's name.
	ID        string
	Namespace string
	Port      int32
	Zone      string
	// Self is true for the Varnish pod that the VCL is rendered for.
	Self bool

	endpoint backends.Endpoint
}

func (v View) data(withUnready bool) Data {
	data := Data{VarnishPort: v1alpha1.VarnishPort, caching: v.Caching, varnishd: v.Varnishd}
	w := v.Weights()
	for _, backend := range v.Backends {
		if backend.Serving || withUnready {
			data.Backends = append(data.Backends, podInfo(backend, w.Of(backend.Zone)))
			data.TargetPort = backend.Port
		}
	}
	for _, peer := range v.Peers {
		info := podInfo(peer, 1)
		info.Self = peer.Name == v.Self
		data.VarnishNodes = append(data.VarnishNodes, info)
	}
	return data
}

func podInfo(pod backends.Backend, weight weights.Weight) PodInfo {
	return PodInfo{
		IP: pod.IP, PodName: pod.Name, NodeLabels: pod.NodeLabels, Weight: weight,
		ID: id(pod.Namespace, pod.Name), Namespace: pod.Namespace, Port: pod.Port, Zone: pod.Zone,
		endpoint: pod.Endpoint,
	}
}

// id is unique because no Kubernetes name holds an underscore, and no namespace a dot.
func id(namespace, name string) string {
	whole := "pod_" + namespace + "_" + strings.ReplaceAll(name, ".", "_")
	if len(whole) <= maxID {
		return whole
	}
	sum := sha256.Sum256([]byte(whole))
	suffix := fmt.Sprintf("__%x", sum[:8])
	return whole[:maxID-len(suffix)] + suffix
}
