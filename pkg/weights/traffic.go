package weights

import (
	"maps"
	"slices"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

// Traffic is where a cluster's backend requests go.
type Traffic struct {
	// Measured is true if it rests on the pods' fetch rates, and false if each is taken to send equally many.
	Measured bool `json:"ratesMeasured,omitempty"`
	// Flows has a row for each zone with a Varnish pod, sorted by zone. It is empty if there
	// are no backends.
	Flows []Flow `json:"flows"`
	// CrossZone is the share of all requests, from 0 to 1, that leaves its zone.
	CrossZone float64 `json:"crossZone"`
	// Hottest is the load of the busiest backend, as a multiple of an equal share.
	Hottest float64 `json:"hottest"`
	// HottestZone is the zone of that backend.
	HottestZone string `json:"hottestZone"`
}

// Flow is the traffic of one zone's Varnish pods.
type Flow struct {
	From string `json:"from"`
	// To holds, for each zone with a backend, its share from 0 to 1. The shares add up to 1.
	To map[string]float64 `json:"to"`
	// Reason is the reason of the zone's weights.
	Reason string `json:"reason"`
}

// Predict returns the traffic that the weights of a mode, as rounded for VCL, give.
func Predict(balancing v1alpha1.ZoneBalancing, topology Topology) Traffic {
	var traffic Traffic
	backendZones := occupied(topology.Backends)
	if len(backendZones) == 0 {
		return traffic
	}
	sent, measured := topology.shares()
	traffic.Measured = measured
	received := map[string]float64{}
	for _, from := range occupied(topology.Varnishes) {
		w := For(balancing, topology, from)
		flow := Flow{From: from, To: w.Shares(topology.Backends), Reason: w.Reason}
		for _, to := range backendZones {
			ofAll := flow.To[to] * sent[from]
			received[to] += ofAll
			if to != from {
				traffic.CrossZone += ofAll
			}
		}
		traffic.Flows = append(traffic.Flows, flow)
	}
	for _, zone := range backendZones {
		if load := received[zone] * float64(Total(topology.Backends)) / float64(topology.Backends[zone]); load > traffic.Hottest {
			traffic.Hottest, traffic.HottestZone = load, zone
		}
	}
	return traffic
}

// ClientCrossZone returns the share of clients' requests, from 0 to 1, that a Service sends to
// another zone. Nothing tells where clients are, so it takes them to be spread evenly over zones.
func ClientCrossZone(trafficDistribution string, zones []string, varnishes map[string]int) float64 {
	crossing, prefersOwnZone := 0.0, trafficDistribution != v1alpha1.TrafficDistributionNone
	for _, zone := range zones {
		if all := Total(varnishes); all > 0 && (!prefersOwnZone || varnishes[zone] == 0) {
			crossing += float64(all-varnishes[zone]) / float64(all*len(zones))
		}
	}
	return crossing
}

// Shares returns the part of a Varnish pod's traffic, from 0 to 1, that each zone with backends gets.
func (w Weights) Shares(backends map[string]int) map[string]float64 {
	shares, sum := map[string]float64{}, 0.0
	for _, zone := range occupied(backends) {
		shares[zone] = float64(w.Of(zone)) * float64(backends[zone])
		sum += shares[zone]
	}
	for zone := range shares {
		shares[zone] /= sum
	}
	return shares
}

func occupied(counts map[string]int) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(counts)), func(zone string) bool { return counts[zone] == 0 })
}
