package framework

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/zonewise/zonewise/internal/operator"
	"github.com/zonewise/zonewise/pkg/controller/loop"
	"github.com/zonewise/zonewise/test/framework/faults"
)

// OperatorKubeconfig writes a kubeconfig with the operator's shipped permissions.
func (c *Cluster) OperatorKubeconfig(ctx context.Context) (string, error) {
	return c.KubeconfigFor(ctx, "zonewise-system", "zonewise")
}

// Operator is the operator, running in this process under its shipped RBAC.
type Operator struct {
	Metrics *prometheus.Registry
	// Wait returns why it ended, once it has. Stop ends it first. Both may be called more than once.
	Wait, Stop func() error
}

// Middleware wraps a transport.
type Middleware = func(http.RoundTripper) http.RoundTripper

// StartOperator runs loops until ctx ends or Stop is called. All their calls, to the API
// server and elsewhere, pass through injector, which may be nil. It logs to ctx's logger.
func (c *Cluster) StartOperator(ctx context.Context, injector *faults.Injector, loops ...loop.Loop) (*Operator, error) {
	options := operator.Options{Loops: loops}
	if injector != nil {
		options.WrapOutbound = injector.Wrap
	}
	return c.runOperator(ctx, options)
}

// runOperator fills in the rest of options, and applies WrapOutbound to the API server's calls too.
func (c *Cluster) runOperator(ctx context.Context, options operator.Options) (*Operator, error) {
	kubeconfig, err := c.OperatorKubeconfig(ctx)
	if err != nil {
		return nil, err
	}
	if options.Config, err = clientcmd.BuildConfigFromFlags("", kubeconfig); err != nil {
		return nil, err
	}
	if options.Election == nil { // one that campaigns may run other suites' loops
		options.Config.Wrap(c.requests.wrap)
	}
	options.Config.Wrap(options.WrapOutbound)
	metrics := prometheus.NewRegistry()
	options.Metrics = metrics

	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() { ended <- operator.New(options).Run(ctx) }()
	wait := sync.OnceValue(func() error { return <-ended })
	return &Operator{Metrics: metrics, Wait: wait, Stop: func() error {
		cancel()
		return wait()
	}}, nil
}

// Start stops the fixture's operator if it has one, and runs loops until Stop or the test's end.
func (f *Fixture) Start(loops ...loop.Loop) {
	f.Helper()
	f.Stop()
	f.Operator = Must(f.cluster.StartOperator(f.LogContext(), f.Faults, loops...))(f)
	f.Cleanup(f.Stop)
}

// Stop ends the fixture's operator if it has one, and fails the test if that ended with an error.
func (f *Fixture) Stop() {
	f.Helper()
	if running := f.Operator; running != nil {
		f.Operator = nil
		Check(f, running.Stop())
	}
}

// Kill is Stop for an operator that Faults has crashed, which may end with the injected error.
func (f *Fixture) Kill() {
	_ = f.Operator.Stop()
	f.Operator = nil
}

// StartCandidate runs one more operator until the test ends, which competes for the Lease in
// zonewise-system that is named as the namespace. Its calls pass through Faults and then through wrap.
func (f *Fixture) StartCandidate(leaseDuration time.Duration, wrap Middleware, loops ...loop.Loop) *Operator {
	f.Helper()
	candidate := Must(f.cluster.runOperator(f.LogContext(), operator.Options{
		Loops: loops, Election: &operator.Election{Namespace: "zonewise-system", Name: f.Namespace, LeaseDuration: leaseDuration},
		WrapOutbound: func(next http.RoundTripper) http.RoundTripper { return f.Faults.Wrap(wrap(next)) },
	}))(f)
	f.Cleanup(func() { _ = candidate.Stop() }) // a test that cares why it ended asks
	return candidate
}

// requestLog is the set of "verb resource" pairs that operators have asked for.
type requestLog struct{ seen sync.Map }

func (l *requestLog) wrap(next http.RoundTripper) http.RoundTripper {
	return faults.TransportFunc(func(request *http.Request) (*http.Response, error) {
		call := faults.Describe(request)
		l.seen.Store(call.Verb+" "+call.Resource, true)
		if request.URL.Query().Has("sendInitialEvents") {
			l.seen.Store("list "+call.Resource, true) // which takes its place on a server that cannot stream
		}
		return next.RoundTrip(request)
	})
}

// CheckRoleIsUsed fails if a ClusterRole grants something that no operator started by
// StartOperator has used. Indirect lists, as "verb resource", what is needed without a
// request, such as a permission that the operator must hold to grant it.
func (c *Cluster) CheckRoleIsUsed(ctx context.Context, name string, indirect ...string) error {
	role, err := c.Kube.RbacV1().ClusterRoles().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	var unused []string
	for _, rule := range role.Rules {
		for _, resource := range rule.Resources {
			for _, verb := range rule.Verbs {
				permission := verb + " " + resource
				if _, used := c.requests.seen.Load(permission); !used && !slices.Contains(indirect, permission) {
					unused = append(unused, permission)
				}
			}
		}
	}
	if len(unused) > 0 {
		return fmt.Errorf("ClusterRole %s grants what no test needed: %s", name, strings.Join(unused, ", "))
	}
	return nil
}
