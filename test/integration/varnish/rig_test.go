package varnish

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/faults"
)

// quiet is how long the operator must write nothing to count as settled.
const quiet = 400 * time.Millisecond

// TestFaults runs, one after the other on a second cluster, the tests that
// stop the operator or break its calls.
func TestFaults(t *testing.T) {
	t.Parallel()
	own := framework.Must(framework.Start(t.Context(), framework.Options{Controllers: true}))(t)
	t.Cleanup(own.Stop)
	framework.Check(t, startNodes(t.Context(), own, nil))

	for _, test := range []struct {
		name string
		run  func(*rig)
	}{
		{"takeover", takesOverFromIBM},
		{"restart", restartWritesNothing},
		{"delay", delaySurvivesRestarts},
		{"crash", crashesAfterEachWrite},
		{"stale", staleCachesDoNoHarm},
		{"orphans", orphansSurviveAStaleCache},
		{"missed", missedEventsAreMadeUp},
		{"walk", specWalksEndWhereAFreshCreateWould},
		{"neighbours", neighboursCauseNoHotLoop},
		{"churn", churnLeavesNothingBehind},
		{"leaders", leadersRestartEachPodOnce},
	} {
		passed := t.Run(test.name, func(t *testing.T) {
			seed := faults.Seed(t)
			r := &rig{fixture: fixtureOn(t, own), seed: seed, faults: faults.New(seed), stop: func() {}}
			t.Cleanup(func() { r.stop() })
			test.run(r)
			r.reset()
		})
		if !passed {
			return // its leftovers would fail the rest
		}
	}
}

// rig is a fixture with an operator that the test starts, stops and disturbs.
type rig struct {
	fixture
	seed   uint64
	faults *faults.Injector
	stop   func()
}

func (r *rig) start(agentImage string) {
	r.Helper()
	r.stop()
	r.faults.Heal()
	framework.Check(r, r.launch(agentImage))
	framework.Eventually(r, func() error {
		if watched := r.faults.Watched(); len(watched) < len(kinds)+3 { // and nodes, pods and the clusters
			return fmt.Errorf("the operator watches only %v", watched)
		}
		return nil
	})
}

func (r *rig) launch(agentImage string) error {
	// Injected failures would fill the log.
	operator, err := r.StartOperator(klog.NewContext(context.Background(), klog.Logger{}), r.faults, newLoop(agentImage))
	if err == nil {
		r.stop = func() { _ = operator.Stop() } // a crashed operator may end with the injected error
	}
	return err
}

// startProcess runs the operator's binary, for the tests that signal or measure it.
func (r *rig) startProcess(args ...string) *framework.Process {
	r.Helper()
	binary := framework.Must(framework.Build(r.Context(), r.Dir, "./cmd/zonewise"))(r)
	kubeconfig := framework.Must(r.OperatorKubeconfig(r.Context()))(r)
	args = append(args, "--kubeconfig="+kubeconfig, "--controllers=varnish", "--health-bind-address=0", "--varnish-image=varnish:1", "-v=2")
	process := framework.Must(framework.StartProcess(filepath.Join(r.TempDir(), "log"), nil, binary, args...))(r)
	r.Cleanup(process.Kill)
	return process
}

// reset deletes web, and waits until nothing is left of it.
func (r *rig) reset() {
	r.Helper()
	r.faults.Heal()
	r.faults.OnWrite(nil)
	r.kubectl("delete", "vc/web", "--ignore-not-found")
	r.awaitState(map[string]string{})
}

var kinds = []string{
	"api/v1/services", "api/v1/configmaps", "api/v1/secrets", "api/v1/serviceaccounts", "apis/apps/v1/statefulsets",
	"apis/policy/v1/poddisruptionbudgets", "apis/rbac.authorization.k8s.io/v1/roles", "apis/rbac.authorization.k8s.io/v1/rolebindings",
	"apis/rbac.authorization.k8s.io/v1/clusterroles", "apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
}

// volatile matches what differs between two equal clusters: UIDs, hashes of them, and allocations.
var volatile = regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f-]{27}|"[0-9a-f]{16}"|10\.96\.[0-9.]+|"nodePort":\d+|"(secret|token)":"[^"]+"`)

// state returns every dependent and pod on the cluster, without what is volatile.
func (r *rig) state() (map[string]string, error) {
	state := map[string]string{}
	for _, kind := range append(slices.Clone(kinds), "api/v1/pods") {
		body, err := r.Kube.Discovery().RESTClient().Get().AbsPath(kind).Param("labelSelector", "varnish-owner=web").DoRaw(r.Context())
		if err != nil {
			return nil, err
		}
		var list struct {
			Items []struct {
				Metadata                    metav1.ObjectMeta
				Spec, Data, Rules, Subjects json.RawMessage
			}
		}
		if err := json.Unmarshal(body, &list); err != nil {
			return nil, err
		}
		for _, item := range list.Items {
			text := fmt.Sprintf("%v %d\n%s%s%s%s", item.Metadata.Labels, len(item.Metadata.OwnerReferences), item.Spec, item.Data, item.Rules, item.Subjects)
			if strings.HasSuffix(kind, "/pods") {
				text = fmt.Sprint(item.Metadata.Labels["team"], item.Metadata.DeletionTimestamp != nil)
			}
			state[path.Base(kind)+"/"+item.Metadata.Namespace+"/"+item.Metadata.Name] = volatile.ReplaceAllString(text, "_")
		}
	}
	return state, nil
}

// awaitState waits until the cluster has exactly these objects.
func (r *rig) awaitState(want map[string]string) {
	r.Helper()
	framework.Eventually(r, func() error {
		got, err := r.state()
		if err == nil && !maps.Equal(got, want) {
			err = fmt.Errorf("objects differ from an undisturbed run's (-want +got):\n%s", cmp.Diff(want, got))
		}
		return err
	})
}

// settle waits until web is ready and current and the operator quiet, and returns the state.
func (r *rig) settle() map[string]string {
	r.Helper()
	vc := r.awaitReason("Reconciled", "Reconciled")
	framework.Eventually(r, func() error {
		if pods := r.varnishPods(); len(pods) != int(*vc.Spec.Replicas) {
			return fmt.Errorf("there are %d pods, want %d", len(pods), *vc.Spec.Replicas)
		}
		return nil
	})
	if vc.Spec.UpdateStrategy.Type != "" {
		r.awaitReason("PodsUpdated", "PodsUpdated")
	}
	r.awaitReason("Ready", "Ready")
	framework.Check(r, r.faults.AwaitQuiet(quiet))
	return framework.Must(r.state())(r)
}

// writesSince returns the writes that came after the first n.
func (r *rig) writesSince(n int) []faults.Call { return r.faults.Writes()[n:] }
