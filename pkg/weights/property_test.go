package weights

import (
	"regexp"
	"testing"

	"pgregory.net/rapid"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

var zoneNames = []string{"", "a", "b", "c", "d", "e"}

// drawZones gives at least one pod, mostly a few in a zone and sometimes hundreds.
func drawZones(t *rapid.T, label string) zones {
	count := rapid.OneOf(rapid.IntRange(1, 4), rapid.IntRange(1, 800))
	return rapid.MapOfN(rapid.SampledFrom(zoneNames), count, 1, len(zoneNames)).Draw(t, label)
}

func drawTopology(t *rapid.T) Topology {
	return Topology{Varnishes: drawZones(t, "varnishes"), Backends: drawZones(t, "backends")}
}

func TestBalancedIsOptimal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		topology := drawTopology(t)
		// At equal load a zone's backends take a fixed share, and what it sends beyond that must leave.
		least := 0.0
		for zone, n := range topology.Varnishes {
			least += max(0, float64(n)/float64(Total(topology.Varnishes))-float64(topology.Backends[zone])/float64(Total(topology.Backends)))
		}
		// No weight is below Min, which lets up to 4000 * 0.001 / 1000 of a zone's traffic stray.
		if got := Predict(balancedMode, topology); got.CrossZone > least+0.005 || got.Hottest > 1.005 {
			t.Fatalf("%.4f crosses zones where %.4f must, and the hottest backend has %.4f times its share", got.CrossZone, least, got.Hottest)
		}
	})
}

func TestEveryWeightCompilesAndIsAboveZero(t *testing.T) {
	vclNumber := regexp.MustCompile(`^\d{1,12}(\.\d{1,3})?$`)
	rapid.Check(t, func(t *rapid.T) {
		level, weight := rapid.Int32Range(1, 100), rapid.Int32Min(1)
		custom := thresholds(level.Draw(t, "level"), weight.Draw(t, "local"), weight.Draw(t, "remote"), 100, 10, 1)
		topology, own := drawTopology(t), rapid.SampledFrom(zoneNames).Draw(t, "own zone")
		for _, balancing := range []v1alpha1.ZoneBalancing{{}, autoMode, balancedMode, custom} {
			w := For(balancing, topology, own)
			for _, zone := range zoneNames {
				if got := w.Of(zone); !vclNumber.MatchString(got.String()) || got <= 0 {
					t.Fatalf("%s gives zone %q the weight %s", balancing.Type, zone, got)
				}
			}
		}
	})
}
