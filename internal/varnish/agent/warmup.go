package agent

import (
	"context"
	"time"

	"github.com/zonewise/zonewise/internal/varnish/admin"
)

// maxWarmUp is how long a pod stays unready while no probe passes. After it, the VCL's own
// answers are better than none.
const maxWarmUp = 30 * time.Second

// warmUp keeps a pod unready while the probes of a new child call working backends sick. A backend
// is trusted from its first passed probe on, since reaching the threshold can take many intervals.
func (a *agent) warmUp(ctx context.Context) error {
	if a.warmingSince.IsZero() {
		return nil
	}
	l, healthy, sick := a.active, 0, 0
	for _, d := range l.Declared {
		if !l.Probes || l.marks[d.Name] == admin.Sick {
			continue
		}
		state, err := a.varnishd.Backend(ctx, l.Name, d.Name)
		switch {
		case ignoreUnknown(err) != nil:
			return err
		case !state.Probed:
		case !state.ProbeSick || state.Mark == admin.Healthy:
			healthy++
		default:
			if sick++; state.LastProbePassed {
				l.trusted[d.Name] = time.Now().Add(probeGracePeriod)
				a.traffic.Add(followKey)
			}
		}
	}
	if warmedUp(healthy, sick, time.Since(a.warmingSince)) {
		a.warmingSince = time.Time{}
	}
	return nil
}

// warmedUp does not let a backend that is really sick hold the pod back for long.
func warmedUp(healthy, sick int, waited time.Duration) bool {
	return sick == 0 || healthy > 0 && waited >= probeGracePeriod || waited >= maxWarmUp
}
