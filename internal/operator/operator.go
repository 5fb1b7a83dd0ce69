// Package operator is the process around the loops: clients, leader election, health and metrics.
package operator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/transport"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/clients"
	"github.com/zonewise/zonewise/internal/topology"
	"github.com/zonewise/zonewise/internal/version"
	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/pkg/controller/loop"
	"github.com/zonewise/zonewise/pkg/generated/clientset/versioned/scheme"
)

// Options configures an operator.
type Options struct {
	Config *rest.Config
	Loops  []loop.Loop
	// Election is nil for an operator that runs alone.
	Election *Election
	Metrics  prometheus.Registerer
	// WrapOutbound, if set, wraps the transport of calls that do not go to the API server.
	WrapOutbound func(http.RoundTripper) http.RoundTripper
}

// Operator runs each of its loops for as long as it leads that loop.
type Operator struct {
	options Options
	health  health
	writes  *writeLimiter
}

// New returns an operator that has not started.
func New(options Options) *Operator {
	options.Config = rest.CopyConfig(options.Config)
	options.Config.UserAgent = controller.FieldManager + "/" + version.Version
	options.Config.DisableCompression = true
	options.Config.WarningHandlerWithContext = warningLogger{}
	o := &Operator{options: options, health: health{}, writes: newWriteLimiter()}
	for _, l := range options.Loops {
		o.health[l.Name] = loop.NewHealth()
	}
	return o
}

// Run works until ctx ends. It returns an error if a loop cannot start or a Lease is lost.
func (o *Operator) Run(parent context.Context) error {
	readers, err := clients.New(o.options.Config)
	if err != nil {
		return err
	}
	if err := o.options.Metrics.Register(o.health); err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(parent)
	defer fail(nil)

	// A replica that only stands by reads nothing.
	shared := sync.OnceValue(func() loop.Env {
		nodes := controller.NewPagedCache(readers.Kube.CoreV1().Nodes(), metav1.ListOptions{},
			controller.CacheOptions[*corev1.Node]{Trim: topology.Trim, Same: topology.Same})
		nodes.StartWithContext(ctx)
		return loop.Env{Nodes: nodes, Discovery: loop.StartDiscovery(ctx, readers.Kube.Discovery(), o.options.Loops), Metrics: o.options.Metrics}
	})
	leases := &leases{election: o.options.Election, config: o.options.Config, lost: fail, byName: map[string]*lease{}}
	var running sync.WaitGroup
	for _, l := range o.options.Loops {
		running.Go(func() {
			ctx := klog.NewContext(ctx, klog.FromContext(ctx).WithValues("loop", l.Name))
			fence, err := leases.acquire(ctx, l.Name, func() { o.health[l.Name].Set(ctx, loop.StandingBy) })
			if err == nil {
				err = o.lead(ctx, l, shared(), fence)
			}
			if err != nil {
				fail(fmt.Errorf("%s loop: %w", l.Name, err))
			}
		})
	}
	running.Wait()
	leases.release()
	if cause := context.Cause(ctx); !errors.Is(cause, context.Cause(parent)) {
		return cause
	}
	return nil
}

// lead runs a loop whenever its CRD is installed, until ctx ends or the loop cannot start.
func (o *Operator) lead(ctx context.Context, l loop.Loop, env loop.Env, fence fence) (err error) {
	config := rest.CopyConfig(o.options.Config)
	config.Wrap(fence.wrap)
	config.Wrap(o.writes.wrap) // outermost, so that the fence is checked after the wait
	if env.Set, err = clients.New(config); err != nil {
		return err
	}
	env.Fence, env.Health = transport.Wrappers(o.options.WrapOutbound, fence.wrap), o.health[l.Name]
	// One change can warn thousands of workloads, which must not push out another loop's Events.
	events := record.NewBroadcaster(record.WithContext(ctx))
	events.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: env.Kube.CoreV1().Events("")})
	env.Recorder = events.NewRecorder(scheme.Scheme, corev1.EventSource{Component: controller.FieldManager})

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	env.Discovery.Follow(ctx, l.Resource, func(ctx context.Context, served bool) {
		if !served {
			env.Health.Set(klog.NewContext(ctx, klog.FromContext(ctx).WithValues("crd", l.Resource.GroupResource())), loop.WaitingForCRD)
			return
		}
		env.Health.Set(ctx, loop.Starting)
		if !env.Health.WaitForSync(ctx, env.Nodes) {
			return
		}
		if err := l.Run(ctx, env); err != nil && ctx.Err() == nil {
			fail(err)
		}
	})
	return context.Cause(ctx)
}

// warningLogger leaves out the API server's warning about the older zone label, which is in the
// affinity of every Couchbase pod and which nobody can act on.
type warningLogger struct{ rest.WarningLogger }

func (l warningLogger) HandleWarningHeaderWithContext(ctx context.Context, code int, agent, message string) {
	if !strings.Contains(message, corev1.LabelFailureDomainBetaZone) {
		l.WarningLogger.HandleWarningHeaderWithContext(ctx, code, agent, message)
	}
}
