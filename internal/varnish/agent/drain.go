package agent

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/varnish/admin"
)

const (
	drainPoll = 200 * time.Millisecond
	// drainQuiet is how long varnishd must be unused before the pod may stop.
	drainQuiet = time.Second
)

// Drain returns when clients have left the pod's varnishd, which cuts every request when it is
// told to stop. It waits at least atLeast, for proxies to learn that the pod is going, and at most
// until ctx ends. Meanwhile the running agent makes each response close its connection.
func Drain(ctx context.Context, workdir string, atLeast time.Duration) {
	logger := klog.FromContext(ctx)
	start := time.Now()
	lastUse, accepted := start, uint64(0)
	for ctx.Err() == nil {
		var open, total uint64
		err := admin.ReadCounters(ctx, workdir, func(c admin.Counter) {
			if c.Name == "MAIN.sess_conn" {
				total = c.Value
			} else {
				open += c.Value
			}
		}, "MAIN.sess_conn", "MEMPOOL.sess*.live")
		// A varnishd whose counters cannot be read has stopped, and so has no clients.
		if err == nil && (open > 0 || total != accepted) {
			lastUse, accepted = time.Now(), total
		}
		if time.Since(start) >= atLeast && time.Since(lastUse) >= min(drainQuiet, atLeast) && open == 0 {
			logger.Info("Drained", "took", time.Since(start), "counterError", err)
			return
		}
		time.Sleep(drainPoll)
	}
	logger.Info("Clients are still connected at the deadline", "took", time.Since(start))
}
