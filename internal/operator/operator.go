// Package operator is the process around the loops: clients, leader election, health and metrics.
package operator

import (
	"context"
	"fmt"
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes"
	kubescheme "k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/topology"
	"github.com/zonewise/zonewise/internal/version"
	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/pkg/generated/clientset/versioned"
	zonewisescheme "github.com/zonewise/zonewise/pkg/generated/clientset/versioned/scheme"
)

// Loop is one of the operator's controllers.
type Loop struct {
	// Name is the loop's name in --controllers.
	Name string
	// Resource is the custom resource that the loop cannot run without.
	Resource schema.GroupVersionResource
	// Run runs the loop until ctx ends, and calls ready when its caches are full. It is called
	// again if Resource goes and returns, so it must leave no handler or metric behind.
	Run func(ctx context.Context, env Env, ready func()) error
}

// Env is what the process gives each loop.
type Env struct {
	// Config is for further clients. They are not throttled: loops bound their workers instead.
	Config   *rest.Config
	Kube     kubernetes.Interface
	Zonewise versioned.Interface
	// Nodes is full and running before any loop starts.
	Nodes    *controller.Cache[*corev1.Node]
	Recorder record.EventRecorder
	Metrics  prometheus.Registerer
	// Fence wraps a transport so that it sends no write once the lease may have passed to
	// another replica. The API clients above are already fenced.
	Fence func(http.RoundTripper) http.RoundTripper
}

// Options configures an operator.
type Options struct {
	Config *rest.Config
	Loops  []Loop
	// Election is nil for an operator that runs alone.
	Election *Election
	Metrics  prometheus.Registerer
	// WrapOutbound, if set, wraps the transport of calls that do not go to the API server.
	WrapOutbound func(http.RoundTripper) http.RoundTripper
}

// Operator runs loops for as long as it leads.
type Operator struct {
	options Options
	fence   fence
	health  *health
}

// New returns an operator that has not started.
func New(options Options) *Operator {
	return &Operator{options: options, health: newHealth(options.Loops)}
}

// Run works until ctx ends. It returns an error if a loop cannot start or the lease is lost.
func (o *Operator) Run(ctx context.Context) error {
	config := rest.CopyConfig(o.options.Config)
	config.UserAgent = controller.FieldManager + "/" + version.Version
	// The API server's own priority and fairness paces us, and client-go honours its 429s.
	config.QPS = -1
	config.DisableCompression = true

	if err := o.options.Metrics.Register(o.health.loopUp); err != nil {
		return err
	}
	if o.options.Election == nil {
		return o.lead(ctx, config)
	}
	return o.campaign(ctx, config)
}

func (o *Operator) lead(ctx context.Context, config *rest.Config) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	o.health.lead()
	env, err := o.newEnv(ctx, config)
	if err != nil {
		return err
	}

	var running sync.WaitGroup
	running.Go(func() { env.Nodes.Run(ctx) })
	failures := make(chan error, 1)
	if env.Nodes.WaitForSync(ctx) {
		for _, loop := range o.options.Loops {
			running.Go(func() {
				o.supervise(ctx, env, loop, func(err error) {
					select {
					case failures <- fmt.Errorf("%s loop: %w", loop.Name, err):
					default:
					}
					cancel(err)
				})
			})
		}
	}
	running.Wait()
	close(failures)
	return <-failures
}

// supervise runs a loop whenever its CRD is installed.
func (o *Operator) supervise(ctx context.Context, env Env, loop Loop, fail func(error)) {
	logger := klog.FromContext(ctx).WithValues("loop", loop.Name)
	run := func(ctx context.Context) {
		o.health.set(loop.Name, starting)
		err := loop.Run(ctx, env, func() {
			logger.Info("Loop is running")
			o.health.set(loop.Name, running)
		})
		if err != nil && ctx.Err() == nil {
			fail(err)
		}
	}
	controller.WhileServed(ctx, env.Kube.Discovery().RESTClient(), loop.Resource, run, func() {
		logger.Info("Loop waits until its CRD is installed", "crd", loop.Resource.GroupResource())
		o.health.set(loop.Name, waitingForCRD)
	})
}

func (o *Operator) newEnv(ctx context.Context, config *rest.Config) (Env, error) {
	config = rest.CopyConfig(config)
	config.Wrap(o.fence.wrap)
	zonewise, err := versioned.NewForConfig(config)
	if err != nil {
		return Env{}, err
	}
	builtIn := rest.CopyConfig(config)
	builtIn.ContentType = runtime.ContentTypeProtobuf
	kube, err := kubernetes.NewForConfig(builtIn)
	if err != nil {
		return Env{}, err
	}

	scheme := runtime.NewScheme()
	utilruntime.Must(kubescheme.AddToScheme(scheme))
	utilruntime.Must(zonewisescheme.AddToScheme(scheme))
	events := record.NewBroadcaster(record.WithContext(ctx))
	events.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: kube.CoreV1().Events("")})

	return Env{
		Config:   config,
		Kube:     kube,
		Zonewise: zonewise,
		Nodes:    controller.NewCache(&corev1.Node{}, controller.Source[*corev1.Node]{Client: kube.CoreV1().RESTClient(), Resource: "nodes", Trim: topology.Trim, Same: topology.Same}),
		Recorder: events.NewRecorder(scheme, corev1.EventSource{Component: controller.FieldManager}),
		Metrics:  o.options.Metrics,
		Fence: func(next http.RoundTripper) http.RoundTripper {
			if o.options.WrapOutbound != nil {
				next = o.options.WrapOutbound(next)
			}
			return o.fence.wrap(next)
		},
	}, nil
}
