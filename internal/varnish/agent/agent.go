// Package agent is the sidecar of a Varnish pod. It keeps one varnishd serving the user's VCL
// with the current backends, and needs no operator to do so.
package agent

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/internal/varnish/warm"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/pkg/weights"
)

// Config says which pod an agent serves, and where that pod keeps things.
type Config struct {
	Namespace, PodName, NodeName, ClusterName string

	API *rest.Config
	// ListenHost is the address of the agent's own ports.
	ListenHost     string
	VarnishAddress string
	SecretFile     string
	VCLDir         string
	// VarnishWorkdir is varnishd's -n. Empty means varnishstat's default.
	VarnishWorkdir string
	PurgeTokenFile string
	// SetLogging, if set, is told spec.logLevel and spec.logFormat.
	SetLogging func(level, format string)
	// MeterClock, if set, paces the measurement of traffic in place of the real one.
	MeterClock clock.Clock
}

// The traffic runner has one worker, which alone talks to varnishd. Whatever may wait for the
// API server is on the other runner, so that it cannot hold up traffic.
var (
	followKey = cache.ObjectName{Name: "follow"}
	checkKey  = cache.ObjectName{Name: "check"}

	reportKey = cache.ObjectName{Name: "report"}
	purgeKey  = cache.ObjectName{Name: "purge"}
)

type agent struct {
	config              Config
	traffic, background controller.Queue
	inputs              *inputs
	metrics             *metrics
	reporter            *reporter
	purger              *purger
	ejector             *ejector
	warm                *warm.Cache
	meter               *meter
	// status is what the HTTP handlers know of varnishd.
	status atomic.Pointer[status]

	// The rest belongs to the traffic runner's worker.
	varnishd *varnishd
	// latest is the ConfigMap's VCL, and good is the last one that loaded. Mostly they are one.
	latest, good *revision
	// active is nil while varnishd is not known to serve a VCL of ours.
	active *loaded
	// written lists the files in the VCL directory that are ours to remove.
	written []string
	// saved identifies what the state file holds.
	saved string
	pace  pace
	// weights are those of the active VCL, once it has been compared with the inputs.
	weights *weights.Weights
	// warmingSince is when probes started without a history to inherit. It is zero once they have one.
	warmingSince time.Time
	// cacheLost is true from a restart of varnishd's child until a warm start is prepared.
	cacheLost bool
}

// status is replaced, never changed.
type status struct {
	// unready says why the user's VCL is not served, and is "" while it is.
	unready string
	vcl     string
	version admin.Version
}

// Run runs an agent until ctx ends.
func Run(ctx context.Context, config Config) error {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()

	api, err := newClients(config.API)
	if err != nil {
		return fmt.Errorf("connect to the API server: %w", err)
	}
	a := &agent{config: config, metrics: newMetrics(), varnishd: &varnishd{config: config}}
	a.status.Store(&status{unready: "starting"})
	traffic := controller.NewRunner(controller.Config{Name: "traffic", Workers: 1, MaxBackoff: time.Second})
	background := controller.NewRunner(controller.Config{Name: "background", Workers: 2, MaxBackoff: 10 * time.Second})
	a.traffic, a.background = traffic.NewQueue("traffic", a.syncTraffic), background.NewQueue("background", a.syncBackground)
	a.inputs = newInputs(ctx, config, api, func(delay time.Duration) { a.traffic.AddAfter(followKey, delay) })
	a.reporter = newReporter(ctx, config, api, a.inputs, func(delay time.Duration) { a.background.AddAfter(reportKey, delay) })
	a.purger = newPurger(ctx, config, a.inputs, a.metrics, &running)
	a.ejector = newEjector(config, a.metrics, func() { a.traffic.Add(followKey) })
	a.warm = a.newWarmCache(ctx, &running)
	a.meter = newMeter(config, a.inputs, a.metrics.registry)
	a.varnishd.needed = a.meter.needs
	a.inputs.cluster.OnChange(ctx, func(_, vc *v1alpha1.VarnishCluster) {
		a.background.Add(purgeKey)
		if vc != nil && config.SetLogging != nil {
			config.SetLogging(vc.Spec.LogLevel, vc.Spec.LogFormat)
		}
	})
	if err := a.listen(ctx, &running); err != nil {
		return err
	}
	a.restore(ctx)

	// Neither runner waits for the caches: varnishd is looked after while the API server is away.
	a.inputs.start()
	a.traffic.Add(checkKey)
	running.Go(func() { background.Run(ctx) })
	running.Go(func() { a.ejector.run(ctx) })
	running.Go(func() { a.meter.run(ctx) })
	traffic.Run(ctx)
	a.varnishd.disconnect()
	return nil
}

func (a *agent) syncTraffic(ctx context.Context, key cache.ObjectName) error {
	if key == checkKey {
		a.check(ctx)
		return nil
	}
	return a.follow(ctx)
}

func (a *agent) syncBackground(ctx context.Context, key cache.ObjectName) error {
	if key == purgeKey {
		return a.purger.sync(ctx)
	}
	return a.reporter.sync(ctx)
}
