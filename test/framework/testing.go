package framework

import (
	"context"
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Patience is how long a test waits for anything. It is generous, for the sake of busy machines.
const Patience = 90 * time.Second

// Suite describes the cluster that the tests of one package share.
type Suite struct {
	Options
	// SetUp runs before the tests. Its context ends after them.
	SetUp func(ctx context.Context, c *Cluster) error
	// AfterAll, if set, runs after a successful run of every test in the package.
	AfterAll func(ctx context.Context) error
}

// Main is the body of a TestMain.
func (s Suite) Main(m *testing.M) {
	flag.Parse()
	if err := s.run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func (s Suite) run(m *testing.M) error {
	if err := enableMutationDetector(); err != nil {
		return err
	}
	c, err := Start(context.Background(), s.Options)
	if err != nil {
		return err
	}
	defer c.Stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if err := s.SetUp(ctx, c); err != nil {
		return err
	}
	if code := m.Run(); code != 0 {
		return fmt.Errorf("tests ended with status %d", code)
	}
	if s.AfterAll == nil || flag.Lookup("test.run").Value.String() != "" {
		return nil
	}
	return s.AfterAll(ctx)
}

// Await calls check until it returns nil, and returns its last error after Patience.
func Await(ctx context.Context, check func() error) error {
	deadline := time.Now().Add(Patience)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		err := check()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}

// Eventually fails the test unless check comes to return nil.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	if err := Await(t.Context(), check); err != nil {
		t.Fatalf("gave up waiting: %v", err)
	}
}

// Check fails the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Must unwraps a result, as in Must(pods.Get(ctx, name, options))(t).
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Check(t, err)
		return value
	}
}

// Namespace creates a namespace for one test. The caller deletes what must not outlive the test.
func (c *Clients) Namespace(t testing.TB) string {
	t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	return Must(c.Kube.CoreV1().Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{}))(t).Name
}
