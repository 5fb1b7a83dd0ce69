package framework

import (
	"errors"
	"fmt"
	"testing"

	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/test/framework/faults"
)

// Fixture is one test with a namespace of its own. Its methods act in that namespace, and fail
// the test on an error. A suite embeds it and adds what is particular to its loop.
type Fixture struct {
	*testing.T
	*Clients
	Namespace string
	// Faults sees every call of the operators that Start runs.
	Faults *faults.Injector
	// Operator is the one that Start ran last.
	Operator *Operator
	// Verbosity is the level at which operators log.
	Verbosity int

	// AwaitSync returns once the controller under test has acted on all that happened before the
	// call. Checks that nothing happens wait for it, so a suite that has such checks must set it.
	AwaitSync func()
	// IgnoreWrite, if set, picks the writes that are not this test's, such as a sentinel's.
	IgnoreWrite func(faults.Call) bool

	cluster *Cluster
	logFile string
	logger  klog.Logger
}

// NewFixture returns a fixture that cannot start operators, for a cluster that has its own.
func (c *Clients) NewFixture(t *testing.T) *Fixture {
	t.Helper()
	return &Fixture{T: t, Clients: c, Namespace: c.Namespace(t), Faults: faults.New(faults.Seed(t)), Verbosity: 2}
}

// NewFixture returns a fixture in which no operator runs yet.
func (c *Cluster) NewFixture(t *testing.T) *Fixture {
	t.Helper()
	f := c.Clients.NewFixture(t)
	f.cluster = c
	return f
}

// StartCluster starts a control plane for one test.
func StartCluster(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := Must(Start(t.Context(), options))(t)
	t.Cleanup(c.Stop)
	return c
}

// For returns a fixture in the same namespace with an injector of its own, for a subtest or
// for a second controller.
func (f *Fixture) For(t *testing.T) *Fixture {
	return &Fixture{T: t, Clients: f.Clients, Namespace: f.Namespace, Faults: faults.New(faults.Seed(t)), Verbosity: f.Verbosity, cluster: f.cluster}
}

// Until waits until done reports true.
func (f *Fixture) Until(what string, done func() bool) {
	f.Helper()
	Eventually(f, func() error {
		if !done() {
			return errors.New("still waiting for " + what)
		}
		return nil
	})
}

// AwaitCount waits until a counter has reached least.
func (f *Fixture) AwaitCount(what string, count func() int, least int) {
	f.Helper()
	Eventually(f, func() error {
		if got := count(); got < least {
			return fmt.Errorf("%d %s, want at least %d", got, what, least)
		}
		return nil
	})
}

// AwaitMore waits until a counter has grown by n.
func (f *Fixture) AwaitMore(what string, count func() int, n int) {
	f.Helper()
	f.AwaitCount(what, count, count()+n)
}
