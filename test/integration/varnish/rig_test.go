package varnish

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/kubelet"
)

// TestFaults runs, one after the other on a second cluster, the tests that stop the operator or
// break its calls. It is not parallel, so that every sync in this process is its operator's.
func TestFaults(t *testing.T) {
	own := framework.StartCluster(t, framework.Options{Controllers: true})
	framework.Check(t, startNodes(t.Context(), own, kubelet.Varnish(own, framework.Must(c.Binary("./cmd/varnish-agent"))(t))))

	for _, test := range []struct {
		name string
		run  func(*rig)
	}{
		{"takeover", takesOverFromIBM},
		{"restart", restartWritesNothing},
		{"vcl", usersVCLIsNeverReplaced},
		{"default", defaultVCLComesBackWithoutABackup},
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
			r := &rig{fixture: fixture{own.NewFixture(t)}, cluster: own}
			r.AwaitSync = func() { r.SyncThrough("varnishclusters/web") }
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
	cluster *framework.Cluster
}

func (r *rig) start(agentImage string) {
	r.Helper()
	r.Stop()
	r.Faults.Heal()
	r.Start(newLoop(agentImage))
	r.AwaitWatches(append(dependentResources(), "nodes", "pods", "varnishclusters")...)
}

func (r *rig) startReplica(args ...string) framework.Replica {
	r.Helper()
	return r.StartReplica(append(args, "--controllers=varnish", "--varnish-image=varnish:1", "-v=2")...)
}

// ownerChecks counts how often the operator has asked the server for a cluster, past its cache.
func (r *rig) ownerChecks() int { return r.Faults.Gets("varnishclusters") }

// reset deletes web, and waits until nothing is left of it.
func (r *rig) reset() {
	r.Helper()
	r.Faults.Heal()
	r.Faults.OnWrite(nil)
	r.Kubectl("delete", "vc/web", "--ignore-not-found")
	r.awaitState(map[string]string{})
}

var kinds = []string{
	"api/v1/services", "api/v1/configmaps", "api/v1/secrets", "api/v1/serviceaccounts", "apis/apps/v1/statefulsets",
	"apis/policy/v1/poddisruptionbudgets", "apis/rbac.authorization.k8s.io/v1/roles", "apis/rbac.authorization.k8s.io/v1/rolebindings",
	"apis/rbac.authorization.k8s.io/v1/clusterroles", "apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
}

func dependentResources() (resources []string) {
	for _, kind := range kinds {
		resources = append(resources, path.Base(kind))
	}
	return resources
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

// settle waits until web is ready and current and the operator idle, and returns the state.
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
	r.AwaitIdle()
	return framework.Must(r.state())(r)
}
