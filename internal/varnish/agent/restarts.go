package agent

import (
	"context"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/internal/varnish/admin"
)

// noticeRestart reports a new child of varnishd. Kubernetes does not see one come, though it
// has lost the cache, the marks and the probes' history.
func (a *agent) noticeRestart(ctx context.Context) error {
	v := a.varnishd
	now, err := v.PIDs(ctx)
	if admin.Refused(err) {
		return nil // the first releases of Varnish 6 lack the command
	}
	before := v.pids
	if err != nil || now.Child == 0 || now == before {
		return err
	}
	if v.pids = now; before.Child == 0 {
		return nil
	}

	cause := "its container restarted, and the pod's status says why"
	if now.Manager == before.Manager {
		cause = v.whyChildEnded(ctx)
	}
	restart := outcome.New(reasonChildRestarted, "varnishd's child restarted and lost its cache: %s", cause)
	klog.FromContext(ctx).Error(restart, "varnishd restarted", "pid", now.Child)
	a.metrics.childRestarts.Inc()
	a.reporter.warnOnce(restart)
	if a.active != nil {
		a.active.marks, a.warmingSince = nil, time.Now()
		a.cacheLost = true
		a.traffic.Add(followKey)
	}
	return nil
}

func (v *varnishd) whyChildEnded(ctx context.Context) string {
	// The last panic stays on show, and is left there for whoever looks into it.
	text, err := v.Do(ctx, "panic.show")
	if err != nil || text == v.lastPanic {
		return "it was stopped or killed, as at the container's memory limit"
	}
	v.lastPanic = text
	lines := strings.SplitN(text, "\n", 4)
	return "it panicked, and varnishadm panic.show has the rest: " + strings.Join(lines[:min(len(lines), 3)], " ")
}
