package vcl

import (
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/zonewise/zonewise/internal/varnish/backends"
)

var (
	identifier = regexp.MustCompile(`^[a-zA-Z][-_a-zA-Z0-9]*$`)
	// reserved lists the words of VCL that are also legal pod names.
	reserved = strings.Fields(`acl backend ban bereq beresp call client default else elif elseif elsif false if import include
		local new none now obj probe regsub regsuball remote req resp return server sess set storage sub synthetic true unset vcl`)
)

// Declared is a backend that a VCL declares.
type Declared struct {
	Name string
	// Pod is the pod at the backend's address, or zero if there is none.
	Pod backends.Endpoint
	// Switchable is true if the VCL reaches the pod only through directors, which pass over a
	// backend that is marked sick. Marking any other backend would turn its traffic into errors.
	Switchable bool
	// Directors names those that the backend is added to, and Port is where it connects to the pod.
	Directors string
	Port      int32
}

// bind finds the pod behind each declaration. It returns one entry for each.
func bind(o outline, data Data) []Declared {
	byIP := map[string][]*PodInfo{}
	for _, pods := range [][]PodInfo{data.Backends, data.VarnishNodes} {
		for i := range pods {
			byIP[pods[i].IP] = append(byIP[pods[i].IP], &pods[i])
		}
	}
	declared, usesDefault := make([]Declared, len(o.declarations)), o.usesDefaultBackend()
	for i, d := range o.declarations {
		declared[i].Name = d.name
		ip, port := d.address()
		// Pods on the host's network share an address, so a name or a port has to tell them apart.
		pods := byIP[ip]
		match := slices.IndexFunc(pods, func(pod *PodInfo) bool { return len(pods) == 1 || d.name == pod.ID || d.name == pod.PodName })
		if match < 0 {
			match = slices.IndexFunc(pods, func(pod *PodInfo) bool { return port == strconv.Itoa(int(pod.Port)) })
		}
		if match >= 0 {
			declared[i].Pod = pods[match].endpoint
			declared[i].Directors, declared[i].Port = strings.Join(o.directors[d.name], " "), pods[match].Port
			// ownPorts puts the pod's port in the place of TargetPort.
			if other, err := strconv.ParseUint(port, 10, 16); err == nil && int32(other) != data.TargetPort {
				declared[i].Port = int32(other)
			}
			declared[i].Switchable = o.passed[d.name] && !o.chosen[d.name] && (!usesDefault || d.name != o.defaultBackend)
		}
	}
	return declared
}

func (d declaration) address() (ip, port string) {
	host := strings.TrimSpace(d.host)
	if ip, port, err := net.SplitHostPort(host); err == nil {
		return ip, port
	}
	if ip, port, found := strings.Cut(host, " "); found {
		return ip, port
	}
	return strings.Trim(host, "[]"), d.port
}

// renameUnusable gives a pod its ID as PodName if the VCL names a backend after it and that name
// cannot compile. It reports whether it changed any.
func renameUnusable(o outline, data Data) bool {
	var unusable []string
	for _, d := range o.declarations {
		if !identifier.MatchString(d.name) || slices.Contains(reserved, d.name) || o.symbols[d.name] > 1 {
			unusable = append(unusable, d.name)
		}
	}
	renamed := false
	for i := range data.Backends {
		pod := &data.Backends[i]
		if slices.ContainsFunc(unusable, func(name string) bool { return strings.Contains(name, pod.PodName) }) {
			pod.PodName, renamed = pod.ID, true
		}
	}
	return renamed
}

// ownPorts returns edits that replace TargetPort with a pod's own port, where that is another.
func ownPorts(o outline, declared []Declared, data Data) []edit {
	var edits []edit
	shared := strconv.Itoa(int(data.TargetPort))
	for i, d := range o.declarations {
		pod := declared[i].Pod
		if d.port != shared || pod.Port == data.TargetPort || !slices.ContainsFunc(data.Backends, func(b PodInfo) bool { return b.endpoint == pod }) {
			continue
		}
		start := strings.LastIndex(d.portAt.file.text[:d.portAt.end], shared)
		edits = append(edits, edit{d.portAt.file, start, len(shared), strconv.Itoa(int(pod.Port))})
	}
	return edits
}
