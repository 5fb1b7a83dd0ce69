package agent

import (
	"testing"
	"time"
)

func TestPaceLeavesVarnishdFreeForHealthMarks(t *testing.T) {
	now := time.Now()
	for _, test := range []struct {
		name              string
		urgency           urgency
		took, since, want time.Duration
	}{
		{"an outage waits for nothing", vital, time.Second, 0, 0},
		{"a new pod waits as long as the last compile took", needed, time.Second, 0, time.Second},
		{"after a rest it does not wait", needed, time.Second, time.Second, 0},
		{"tidying gathers changes", tidying, time.Millisecond, time.Hour, tidyDelay},
		{"tidying takes a quarter of the time at most", tidying, time.Second, 0, 3 * time.Second},
	} {
		p := pace{finished: now.Add(-test.since), took: test.took}
		if got := p.wait(test.urgency, now); got != test.want {
			t.Errorf("%s: waits %s, want %s", test.name, got, test.want)
		}
		if got := p.wait(test.urgency, now.Add(test.want)); got > 0 {
			t.Errorf("%s: a later change puts the compile off by another %s", test.name, got)
		}
	}
}
