package weights

import (
	"math"
	"slices"
)

const (
	// minTotalRate is the fewest fetches in a second whose split says anything, or loads any backend.
	minTotalRate = 1
	// evenTolerance is how far a zone may be from its pods' share and still count as at it, so that
	// even traffic has the same weights however much of it there is.
	evenTolerance = 0.03
	// shareUnits is the number of parts that measured traffic is split into.
	shareUnits = 1_000_000
)

// shares returns each zone's part, from 0 to 1, of all fetches, and whether that is measured.
// A pod without a rate is taken to be like the others in its zone, or else like all others.
func (t Topology) shares() (shares map[string]float64, measured bool) {
	zones := occupied(t.Varnishes)
	var all []float64
	for _, zone := range zones {
		all = append(all, t.FetchRates[zone]...)
	}
	measured = sum(all) >= minTotalRate

	shares, total := map[string]float64{}, 0.0
	for _, zone := range zones {
		shares[zone] = float64(t.Varnishes[zone])
		if rates := t.FetchRates[zone]; measured && len(rates) > 0 {
			shares[zone] *= mean(rates)
		} else if measured {
			shares[zone] *= mean(all)
		}
		total += shares[zone]
	}
	for zone := range shares {
		shares[zone] /= total
	}
	return shares, measured
}

// fetches returns how much each zone sends: in shareUnits if that is measured to be uneven, and else in pods.
func (t Topology) fetches() (sent map[string]int, uneven bool) {
	shares, _ := t.shares()
	if !slices.ContainsFunc(occupied(t.Varnishes), func(zone string) bool {
		return math.Abs(shares[zone]*float64(Total(t.Varnishes))/float64(t.Varnishes[zone])-1) > evenTolerance
	}) {
		return t.Varnishes, false
	}
	sent = map[string]int{}
	for zone, share := range shares {
		sent[zone] = int(math.Round(share * shareUnits))
	}
	return sent, true
}

func sum(values []float64) (total float64) {
	for _, value := range values {
		total += value
	}
	return total
}

func mean(values []float64) float64 { return sum(values) / float64(len(values)) }
