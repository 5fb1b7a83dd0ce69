package agent

import (
	"testing"
	"time"
)

func TestPaceLeavesVarnishdFreeForHealthMarks(t *testing.T) {
	now := time.Now()
	for _, test := range []struct {
		name              string
		priority          priority
		took, since, want time.Duration
	}{
		{"an outage waits for nothing", highPriority, time.Second, 0, 0},
		{"a new pod waits as long as the last compile took", normalPriority, time.Second, 0, time.Second},
		{"after a pause it does not wait", normalPriority, time.Second, time.Second, 0},
		{"low priority gathers changes", lowPriority, time.Millisecond, time.Hour, lowPriorityDelay},
		{"low priority takes a quarter of the time at most", lowPriority, time.Second, 0, 3 * time.Second},
	} {
		p := pace{finished: now.Add(-test.since), took: test.took}
		if got := p.wait(test.priority, now); got != test.want {
			t.Errorf("%s: waits %s, want %s", test.name, got, test.want)
		}
		if got := p.wait(test.priority, now.Add(test.want)); got > 0 {
			t.Errorf("%s: a later change puts the compile off by another %s", test.name, got)
		}
	}
}
