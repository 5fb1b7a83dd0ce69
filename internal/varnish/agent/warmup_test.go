package agent

import (
	"testing"
	"time"
)

func TestSickBackendsHoldANewPodBackOnlyForAWhile(t *testing.T) {
	for _, test := range []struct {
		healthy, sick int
		waited        time.Duration
		want          bool
	}{
		{0, 0, 0, true}, {2, 0, 0, true},
		{1, 1, 0, false}, {1, 1, probeGracePeriod, true},
		{0, 2, probeGracePeriod, false}, {0, 2, maxWarmUp, true},
	} {
		if got := warmedUp(test.healthy, test.sick, test.waited); got != test.want {
			t.Errorf("%+v gives %t", test, got)
		}
	}
}
