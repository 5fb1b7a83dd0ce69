package weights

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// outcome is what traffic of the true shares does under the weights that a topology gives.
func outcome(topology Topology, truth map[string]float64) (aboveOptimum, hottest float64) {
	received, backends := map[string]float64{}, float64(Total(topology.Backends))
	for from, share := range truth {
		aboveOptimum -= max(0, share-float64(topology.Backends[from])/backends)
		for to, part := range For(balancedMode, topology, from).Shares(topology.Backends) {
			if received[to] += share * part; to != from {
				aboveOptimum += share * part
			}
		}
	}
	for zone, share := range received {
		hottest = max(hottest, share*backends/float64(topology.Backends[zone]))
	}
	return aboveOptimum, hottest
}

func TestBalancedIsOptimalAtAnyMeasuredRates(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		topology, truth, total := drawTopology(t), map[string]float64{}, 0.0
		topology.FetchRates = map[string][]float64{}
		for i, zone := range occupied(topology.Varnishes) {
			rate := rapid.Float64Range(0, 1e5).Draw(t, "rate in "+zone)
			if i == 0 {
				rate += minTotalRate
			}
			topology.FetchRates[zone], truth[zone] = []float64{rate}, rate*float64(topology.Varnishes[zone])
			total += truth[zone]
		}
		for zone := range truth {
			truth[zone] /= total
		}
		if above, hottest := outcome(topology, truth); above > 0.02 || hottest > 1.035 {
			t.Fatalf("%.4f more than necessary crosses zones, and the hottest backend has %.4f times its share", above, hottest)
		} else if predicted := Predict(balancedMode, topology); !near(predicted.Hottest, hottest) || !predicted.Measured {
			t.Fatalf("the hottest backend has %.4f times its share, but the prediction is %+v", hottest, predicted)
		}
	})
}

func TestPodsWithoutARate(t *testing.T) {
	for name, test := range map[string]struct {
		rates map[string][]float64
		// kept is the part of zone a's traffic that stays there. It has 2 of 4 pods and a third of the backends.
		kept float64
	}{
		"none is measured":            {nil, 2.0 / 3},
		"all are idle":                {map[string][]float64{"a": {0, 0}, "b": {0}, "c": {0}}, 2.0 / 3},
		"too few fetches to tell":     {map[string][]float64{"a": {0.3, 0.3}, "b": {0}, "c": {0}}, 2.0 / 3},
		"nearly even":                 {map[string][]float64{"a": {101, 102}, "b": {99}, "c": {100}}, 2.0 / 3},
		"one is like its zone's":      {map[string][]float64{"a": {40}, "b": {10}, "c": {10}}, 1 / 2.4},
		"a zone is like the others":   {map[string][]float64{"a": {40, 40}, "b": {10}}, 0.5},
		"an idle zone keeps its own":  {map[string][]float64{"a": {0, 0}, "b": {10}, "c": {10}}, 1},
		"a lost zone's does not stay": {map[string][]float64{"lost": {1000}}, 2.0 / 3},
	} {
		topology := Topology{Varnishes: zones{"a": 2, "b": 1, "c": 1}, Backends: zones{"a": 2, "b": 2, "c": 2}, FetchRates: test.rates}
		if w := For(balancedMode, topology, "a"); !near(w.Shares(topology.Backends)["a"], test.kept) {
			t.Errorf("%s: want %.3f kept, but %s", name, test.kept, w.Reason)
		}
	}
}

func TestWhatIsNoRate(t *testing.T) {
	for _, text := range []string{"", "NaN", "Inf", "-1", "1e300", "fast"} {
		if rate, ok := ParseRate(text); ok {
			t.Errorf("%q was taken for %g", text, rate)
		}
	}
}

// site is a Varnish pod in each of three zones, whose fetches come at random.
type site struct {
	random  *rand.Rand
	rates   [3]Rate
	changes int
}

// run lets so many fetches a second arrive, in bursts of a size, and returns what the pods then publish.
func (s *site) run(d time.Duration, total float64, split [3]float64, burst float64) (Topology, map[string]float64) {
	topology := Topology{Varnishes: zones{}, Backends: zones{}, FetchRates: map[string][]float64{}}
	truth := map[string]float64{}
	for i, zone := range []string{"a", "b", "c"} {
		for range d / SampleInterval {
			count, before := 0.0, s.rates[i].String()
			for left := total * split[i] * SampleInterval.Seconds() / burst; ; count += burst {
				if left -= s.random.ExpFloat64(); left < 0 {
					break
				}
			}
			if s.rates[i].Add(count / SampleInterval.Seconds()); s.rates[i].String() != before {
				s.changes++
			}
		}
		topology.Varnishes[zone], topology.Backends[zone], truth[zone] = 1, 2, split[i]
		if rate, ok := ParseRate(s.rates[i].String()); ok {
			topology.FetchRates[zone] = []float64{rate}
		}
	}
	return topology, truth
}

var skewed = [3]float64{0.7, 0.2, 0.1}

func TestSmoothedRatesFollowAShiftOfClients(t *testing.T) {
	for seed := range uint64(50) {
		s := &site{random: rand.New(rand.NewPCG(seed, 0))}
		total := 100 + 900*s.random.Float64()
		for _, split := range [][3]float64{skewed, {0.1, 0.2, 0.7}, {1.0 / 3, 1.0 / 3, 1.0 / 3}, {0, 0.5, 0.5}, skewed} {
			if above, hottest := outcome(s.run(90*time.Second, total, split, 1)); above > 0.02 || hottest > 1.1 {
				t.Errorf("seed %d, %.0f a second split %v: %.3f more than necessary crosses zones, and the hottest backend has %.3f times its share",
					seed, total, split, above, hottest)
			}
		}
	}
}

func TestSteadyTrafficLeavesTheRatesAlone(t *testing.T) {
	const seeds = 10
	for _, total := range []float64{0, 0.5, 5, 50, 200} {
		for _, burst := range []float64{1, 10} {
			t.Run(fmt.Sprint(total, " a second in bursts of ", burst), func(t *testing.T) {
				changes := 0
				for seed := range uint64(seeds) {
					s := &site{random: rand.New(rand.NewPCG(seed, 1))}
					s.run(10*time.Minute, total, skewed, burst)
					s.changes = 0
					s.run(time.Hour, total, skewed, burst)
					changes += s.changes
				}
				// A pod takes 1,200 samples in an hour, and chance fools any test now and then.
				if perHour := float64(changes) / seeds / 3; perHour > 1 {
					t.Errorf("each pod's rate changed %.1f times an hour", perHour)
				}
			})
		}
	}
}

func TestClientCrossZone(t *testing.T) {
	for _, test := range []struct {
		distribution string
		varnishes    zones
		want         float64
	}{
		{"None", zones{"a": 1, "b": 1, "c": 1}, 2.0 / 3}, {"PreferSameZone", zones{"a": 1, "b": 1, "c": 1}, 0},
		{"PreferSameZone", zones{"a": 5, "b": 1}, 1.0 / 3}, {"PreferSameZone", zones{"a": 1}, 2.0 / 3}, {"None", nil, 0},
	} {
		if got := ClientCrossZone(test.distribution, []string{"a", "b", "c"}, test.varnishes); !near(got, test.want) {
			t.Errorf("%+v: got %.3f", test, got)
		}
	}
}
