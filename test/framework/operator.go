package framework

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/zonewise/zonewise/internal/operator"
	"github.com/zonewise/zonewise/test/framework/faults"
)

// OperatorKubeconfig writes a kubeconfig with the operator's shipped permissions.
func (c *Cluster) OperatorKubeconfig(ctx context.Context) (string, error) {
	return c.KubeconfigFor(ctx, "zonewise-system", "zonewise")
}

// Operator is the operator, running in this process under its shipped RBAC.
type Operator struct {
	Metrics *prometheus.Registry
	// Stop ends it and returns why it ended. It may be called more than once.
	Stop func() error
}

// StartOperator runs loops until ctx ends or Stop is called. All their calls, to the API
// server and elsewhere, pass through injector, which may be nil. It logs to ctx's logger.
func (c *Cluster) StartOperator(ctx context.Context, injector *faults.Injector, loops ...operator.Loop) (*Operator, error) {
	kubeconfig, err := c.OperatorKubeconfig(ctx)
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	config.Wrap(c.requests.wrap)
	metrics := prometheus.NewRegistry()
	options := operator.Options{Config: config, Loops: loops, Metrics: metrics}
	if injector != nil {
		config.Wrap(injector.Wrap)
		options.WrapOutbound = injector.Wrap
	}

	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() { ended <- operator.New(options).Run(ctx) }()
	return &Operator{Metrics: metrics, Stop: sync.OnceValue(func() error {
		cancel()
		return <-ended
	})}, nil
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
