// Package weights decides how a Varnish pod splits its traffic over the backends' zones.
package weights

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

const (
	// autoLocal is auto's local weight while all zones have equally many backends.
	autoLocal = 10
	// balancedTop is the largest weight of balanced. It is a million times Min, so the backends
	// that should get nothing get next to nothing.
	balancedTop = 1000
)

// Topology counts the pods that serve traffic in each zone. The zone "" holds the pods whose
// node has none.
type Topology struct {
	Varnishes map[string]int
	Backends  map[string]int
	// FetchRates has, for each of a zone's Varnishes that is measured, its backend requests in a second.
	FetchRates map[string][]float64
}

// Without returns the topology that is left when a zone is lost.
func (t Topology) Without(zone string) Topology {
	left := Topology{Varnishes: maps.Clone(t.Varnishes), Backends: maps.Clone(t.Backends), FetchRates: maps.Clone(t.FetchRates)}
	delete(left.FetchRates, zone)
	delete(left.Varnishes, zone)
	delete(left.Backends, zone)
	return left
}

// Weights is what one Varnish pod gives its backends.
type Weights struct {
	// Local is the weight of each backend in the pod's own zone.
	Local Weight
	// Remote is the weight of each other backend. Where that differs by zone, it is the largest.
	Remote Weight
	// Reason says in one sentence how the weights came about.
	Reason string

	own    string
	byZone map[string]Weight
}

// Of returns the weight of a backend in zone, also if the zone has none yet.
func (w Weights) Of(zone string) Weight {
	if zone == w.own {
		return w.Local
	}
	return cmp.Or(w.byZone[zone], w.Remote)
}

// For returns the weights of a Varnish pod in zone.
func For(balancing v1alpha1.ZoneBalancing, topology Topology, zone string) Weights {
	var w Weights
	switch {
	case Mode(balancing) == v1alpha1.ZoneBalancingDisabled:
		w = equal("zone balancing is disabled")
	case Total(topology.Backends) == 0:
		w = equal("there are no backends")
	case balancing.Type == v1alpha1.ZoneBalancingBalanced:
		w = balanced(topology, zone)
	case zone == "":
		w = equal("the Varnish pod's node has no zone")
	case balancing.Type == v1alpha1.ZoneBalancingAuto:
		w = auto(count(topology.Backends, zone))
	default:
		w = byThreshold(balancing.Thresholds, count(topology.Backends, zone))
	}
	w.own = zone
	return w
}

// Mode returns the type in force, with the default filled in.
func Mode(balancing v1alpha1.ZoneBalancing) v1alpha1.ZoneBalancingType {
	return cmp.Or(balancing.Type, v1alpha1.ZoneBalancingDisabled)
}

func equal(reason string) Weights { return Weights{Local: 1, Remote: 1, Reason: reason} }

// backendCounts counts backends as seen from one zone. It leaves out those that have no zone.
type backendCounts struct{ local, remote, remoteZones int }

func count(backends map[string]int, own string) backendCounts {
	c := backendCounts{local: backends[own]}
	for zone, n := range backends {
		if zone != own && zone != "" && n > 0 {
			c.remote += n
			c.remoteZones++
		}
	}
	return c
}

func (c backendCounts) String() string {
	if c.remote == 0 {
		return "no other zone has a backend"
	}
	return fmt.Sprintf("this zone has %d of the backends and the others average %.3g", c.local, float64(c.remote)/float64(c.remoteZones))
}

func auto(c backendCounts) Weights {
	if c.remote == 0 || c.local == 0 {
		return equal(c.String())
	}
	return Weights{Local: round(float64(autoLocal*c.local*c.remoteZones) / float64(c.remote)), Remote: 1, Reason: c.String()}
}

func byThreshold(thresholds []v1alpha1.Threshold, c backendCounts) Weights {
	if len(thresholds) == 0 {
		return equal("no thresholds are set")
	}
	byLevel := func(a, b v1alpha1.Threshold) int { return cmp.Compare(a.Threshold, b.Threshold) }
	entry := slices.MaxFunc(thresholds, byLevel)
	if c.remote > 0 {
		// Rounding down lets the thresholds 33 and 66 stand for one and two thirds.
		percent := 100 * c.local * c.remoteZones / c.remote
		for _, candidate := range thresholds {
			if int(candidate.Threshold) >= percent && candidate.Threshold < entry.Threshold {
				entry = candidate
			}
		}
	}
	return Weights{
		Local: round(float64(entry.Local)), Remote: round(float64(entry.Remote)),
		Reason: fmt.Sprintf("%s, so threshold %d applies", c, entry.Threshold),
	}
}

// balanced gives each backend the same load. A zone keeps as much of its traffic as its backends
// may take, and sends the rest to the zones with room to spare.
func balanced(topology Topology, own string) Weights {
	sent, measured := topology.fetches()
	// A pod that is idle, or not ready, still needs weights for what reaches it.
	ownSent := max(sent[own], 1)
	allSent := Total(sent) - sent[own] + ownSent
	backends := Total(topology.Backends)

	// In units of 1/(allSent*backends) of all traffic, every amount is a whole number.
	demand := ownSent * backends
	kept := min(demand, topology.Backends[own]*allSent)
	spare := map[string]int{}
	for zone, n := range topology.Backends {
		if zone != own && n > 0 {
			spare[zone] = max(0, n*allSent-sent[zone]*backends)
		}
	}

	perBackend := map[string]float64{}
	for zone, room := range spare {
		perBackend[zone] = float64(demand-kept) * float64(room) / float64(max(Total(spare), 1)*topology.Backends[zone])
	}
	if kept > 0 {
		perBackend[own] = float64(kept) / float64(topology.Backends[own])
	}
	top := slices.Max(slices.Collect(maps.Values(perBackend)))

	source := fmt.Sprintf("%d of %d Varnish pods", ownSent, allSent)
	if measured {
		source = fmt.Sprintf("%.1f%% of the measured fetches", 100*float64(ownSent)/float64(allSent))
	}
	w := Weights{
		Local: balancedTop, Remote: Min, byZone: map[string]Weight{},
		Reason: fmt.Sprintf("this zone has %s and %d of %d backends, so it keeps %.3g%% of its traffic",
			source, topology.Backends[own], backends, 100*float64(kept)/float64(demand)),
	}
	// No backend takes more from this zone than a local one does, so Local is always the top.
	for zone := range spare {
		w.byZone[zone] = round(balancedTop * perBackend[zone] / top)
		w.Remote = max(w.Remote, w.byZone[zone])
	}
	return w
}

// Total adds up the counts of all zones.
func Total(counts map[string]int) int {
	sum := 0
	for _, n := range counts {
		sum += n
	}
	return sum
}
