package snapshot

import (
	"slices"

	"github.com/zonewise/zonewise/internal/vpa/sizing"
)

// Snapshot is the input of one decision.
type Snapshot struct {
	sizing.Input
	// Objects holds the cached object of each served VPA, whose version is a precondition for writing it.
	Objects map[*sizing.Autoscaler]*VPA
}

// Snapshot reads the caches for one workload, and keeps its membership of pools current.
func (v *View) Snapshot(key Key, defaults sizing.Defaults, pools *Pools) *Snapshot {
	s := &Snapshot{Objects: map[*sizing.Autoscaler]*VPA{}}
	s.Defaults, s.NamespaceName = defaults, key.Namespace
	s.Taken = func(name string) bool {
		_, taken := v.VPAs.Get(key.Namespace, name)
		return taken
	}
	v.findServed(s, key)
	if workloads := v.Workloads[key.Kind]; workloads != nil { // a marked VPA can name anything as its target
		if workload, exists := workloads.Get(key.Namespace, key.Name); exists {
			s.Workload = &workload.Value
		}
	}
	if s.Workload == nil {
		pools.release(key)
		return s
	}

	if namespace, exists := v.Namespaces.Get("", key.Namespace); exists {
		s.Namespace = new(sizing.MetadataOf(namespace))
	}
	if class, exists := v.RuntimeClasses.Get("", s.Workload.Pod.RuntimeClass); exists {
		s.Workload = new(s.Workload.WithRuntimeClass(sizing.FromRuntimeClass(class)))
	}
	s.Pool = pools.get(key, s.Workload.PoolKey())
	if clusters := v.VarnishClusters.Load(); clusters != nil && s.Workload.VarnishCluster != "" {
		if vc, exists := clusters.Get(key.Namespace, s.Workload.VarnishCluster); exists {
			s.VarnishCluster = new(sizing.MetadataOf(vc))
		}
	}
	if crd, exists := v.CRDs.Get("", VPAResource.GroupResource().String()); exists {
		s.Modes = acceptedModes(crd)
	}
	if len(s.Modes) == 0 {
		s.Modes = sizing.KnownModes
	}
	for _, limitRange := range v.LimitRanges.List(key.Namespace) {
		s.Limits = s.Limits.And(sizing.FromLimitRange(limitRange))
	}
	for _, alias := range s.Workload.Aliases() {
		target := Key{key.Namespace, alias}.String()
		for _, hpa := range v.HPAs.ByIndex(byRef, target) {
			s.HPAs = append(s.HPAs, sizing.FromHPA(hpa))
		}
		for _, vpa := range v.VPAs.ByIndex(byRef, target) {
			if vpa.Value.Serves == nil {
				s.Custom = append(s.Custom, &vpa.Value.Autoscaler)
			}
		}
	}
	return s
}

// findServed reads each VPA by name, since an index does not show what we have just written.
func (v *View) findServed(s *Snapshot, key Key) {
	var names []string
	for attempt := 0; attempt == 0 || s.Taken(names[attempt-1]); attempt++ {
		names = append(names, sizing.ServedName(key.Ref, attempt))
	}
	for _, vpa := range v.VPAs.ByIndex(byRef, key.String()) {
		if !slices.Contains(names, vpa.Name) {
			names = append(names, vpa.Name)
		}
	}
	for _, name := range names {
		if vpa, ok := v.VPAs.Get(key.Namespace, name); ok && vpa.Value.Serves != nil && *vpa.Value.Serves == key.Ref {
			s.Served = append(s.Served, &vpa.Value.Autoscaler)
			s.Objects[&vpa.Value.Autoscaler] = vpa
		}
	}
}
