package weights

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

type zones = map[string]int

var (
	autoMode     = v1alpha1.ZoneBalancing{Type: v1alpha1.ZoneBalancingAuto}
	balancedMode = v1alpha1.ZoneBalancing{Type: v1alpha1.ZoneBalancingBalanced}
)

// thresholds takes threshold, local and remote for each entry.
func thresholds(values ...int32) v1alpha1.ZoneBalancing {
	balancing := v1alpha1.ZoneBalancing{Type: v1alpha1.ZoneBalancingThresholds}
	for entry := range slices.Chunk(values, 3) {
		balancing.Thresholds = append(balancing.Thresholds, v1alpha1.Threshold{Threshold: entry[0], Local: entry[1], Remote: entry[2]})
	}
	return balancing
}

func TestLocalAndRemoteWeights(t *testing.T) {
	documented := thresholds(100, 10, 1, 50, 1, 1)
	steps := thresholds(33, 2, 3, 100, 9, 1, 66, 5, 1)
	for _, test := range []struct {
		name      string
		balancing v1alpha1.ZoneBalancing
		zone      string
		backends  zones
		want      string
	}{
		{"disabled by default", v1alpha1.ZoneBalancing{}, "a", zones{"a": 1, "b": 2}, "1:1"},

		{"auto: equal zones", autoMode, "a", zones{"a": 2, "b": 2}, "10:1"},
		{"auto: the zone that lost a backend", autoMode, "a", zones{"a": 1, "b": 2}, "5:1"},
		{"auto: the healthy zone", autoMode, "b", zones{"a": 1, "b": 2}, "20:1"},
		{"auto: three decimals", autoMode, "a", zones{"a": 2, "b": 3, "c": 3}, "6.667:1"},
		{"auto: never zero", autoMode, "a", zones{"a": 1, "b": 100000}, "0.001:1"},
		{"auto: an empty zone is not averaged in", autoMode, "a", zones{"a": 2, "b": 2, "c": 0}, "10:1"},
		{"auto: backends without a zone are not averaged in", autoMode, "a", zones{"a": 2, "b": 2, "": 9}, "10:1"},
		{"auto: no local backend", autoMode, "a", zones{"b": 2}, "1:1"},
		{"auto: one zone", autoMode, "a", zones{"a": 2}, "1:1"},
		{"auto: Varnish has no zone", autoMode, "", zones{"": 2, "b": 2}, "1:1"},
		{"auto: no backends", autoMode, "a", nil, "1:1"},

		{"thresholds: 100 percent", documented, "a", zones{"a": 2, "b": 2}, "10:1"},
		{"thresholds: 50 percent", documented, "a", zones{"a": 1, "b": 2}, "1:1"},
		{"thresholds: just above 50", documented, "a", zones{"a": 51, "b": 100}, "10:1"},
		{"thresholds: above all", documented, "b", zones{"a": 1, "b": 2}, "10:1"},
		{"thresholds: a lone one applies above it", thresholds(50, 7, 2), "a", zones{"a": 3, "b": 1}, "7:2"},
		{"thresholds: a lone one applies below it", thresholds(50, 7, 2), "a", zones{"a": 1, "b": 9}, "7:2"},
		{"thresholds: 66 stands for two thirds", steps, "a", zones{"a": 2, "b": 3, "c": 3}, "5:1"},
		{"thresholds: 29 percent is not 28", thresholds(28, 1, 1, 100, 4, 1), "a", zones{"a": 29, "b": 100}, "4:1"},
		{"thresholds: the first of two equal ones", thresholds(50, 2, 1, 50, 3, 1, 100, 4, 1), "a", zones{"a": 1, "b": 2}, "2:1"},
		{"thresholds: no local backend", steps, "a", zones{"b": 1}, "2:3"},
		{"thresholds: one zone", steps, "a", zones{"a": 1}, "9:1"},
		{"thresholds: Varnish has no zone", steps, "", zones{"a": 1}, "1:1"},
		{"thresholds: none set", thresholds(), "a", zones{"a": 1, "b": 1}, "1:1"},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := For(test.balancing, Topology{Backends: test.backends}, test.zone)
			if got := fmt.Sprintf("%v:%v", w.Of(test.zone), w.Of("elsewhere")); got != test.want || w.Reason == "" {
				t.Errorf("local:remote is %s because %q, want %s", got, w.Reason, test.want)
			}
		})
	}
}

func near(got, want float64) bool { return math.Abs(got-want) < 0.001 }

func TestSharesFollowTheRandomDirector(t *testing.T) {
	shares := Weights{Local: 10, Remote: 5, own: "c"}.Shares(zones{"a": 1, "b": 1, "c": 1})
	if shares["a"] != 0.25 || shares["b"] != 0.25 || shares["c"] != 0.5 {
		t.Errorf("weights 5, 5 and 10 give %v", shares)
	}
}

func TestPredict(t *testing.T) {
	even := zones{"a": 3, "b": 3, "c": 3}
	oneEach := Topology{Varnishes: zones{"a": 1, "b": 1, "c": 1}, Backends: even}
	single := Topology{Varnishes: zones{"a": 1}, Backends: even}
	for _, test := range []struct {
		name               string
		balancing          v1alpha1.ZoneBalancing
		topology           Topology
		crossZone, hottest float64
	}{
		{"disabled", v1alpha1.ZoneBalancing{}, oneEach, 2.0 / 3, 1},
		{"auto, a Varnish in each zone", autoMode, oneEach, 1.0 / 6, 1},
		{"balanced, a Varnish in each zone", balancedMode, oneEach, 0, 1},
		{"auto, one Varnish", autoMode, single, 1.0 / 6, 2.5},
		{"balanced, one Varnish", balancedMode, single, 2.0 / 3, 1},
		{"balanced, a zone lost", balancedMode, oneEach.Without("c"), 0, 1},
		{"balanced, no node has a zone", balancedMode, Topology{Varnishes: zones{"": 2}, Backends: zones{"": 3}}, 0, 1},
		{"no backends", balancedMode, single.Without("a").Without("b").Without("c"), 0, 0},
	} {
		if got := Predict(test.balancing, test.topology); !near(got.CrossZone, test.crossZone) || !near(got.Hottest, test.hottest) {
			t.Errorf("%s: want %.3f across zones and a hottest backend of %.2f, have %+v", test.name, test.crossZone, test.hottest, got)
		}
	}
}

func TestBalancedOverflowGoesBySpareCapacity(t *testing.T) {
	// Each zone sends 4 twelfths. Zone a can keep 1, and b and c have room for 1 and 2 more.
	topology := Topology{Varnishes: zones{"a": 1, "b": 1, "c": 1}, Backends: zones{"a": 1, "b": 5, "c": 6}}
	shares := For(balancedMode, topology, "a").Shares(topology.Backends)
	if !near(shares["a"], 0.25) || !near(shares["b"], 0.25) || !near(shares["c"], 0.5) {
		t.Errorf("zone a sends %v", shares)
	}
}

func TestPrintfCannotBreakAWeight(t *testing.T) {
	for _, test := range []struct {
		format string
		weight Weight
		want   string
	}{
		{"%v", 6.667, "6.667"}, {"%v", 2e9, "2000000000"}, {"%g", 2e9, "2000000000"}, {"%f", 10, "10"},
		{"%.1f", 10, "10.0"}, {"%.2f", 6.667, "6.67"}, {"%.6f", 6.667, "6.667"}, {"%.1f", Min, "0.001"},
	} {
		if got := fmt.Sprintf(test.format, test.weight); got != test.want {
			t.Errorf("%s gives %s, want %s", test.format, got, test.want)
		}
	}
}
