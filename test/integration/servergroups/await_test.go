package servergroups

import (
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/topology"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/kubelet"
)

// awaitCondition waits for a condition of the current spec, and checks what its message names.
func (f *fixture) awaitCondition(kind, reason string, mentions ...string) {
	f.Helper()
	framework.Eventually(f, func() error {
		current := f.get()
		return framework.HasCondition(current.Status.Conditions, current.Generation, kind, reason, mentions...)
	})
}

// settle waits until status, Kubernetes and the simulator all agree with the spec, and returns the members' names.
func (f *fixture) settle() []string {
	f.Helper()
	var members []string
	f.patiently(func() (err error) {
		members, err = f.settled()
		return err
	})
	return members
}

// patiently is for waits that span a whole rollout. It has twice the usual patience.
func (f *fixture) patiently(check func() error) {
	f.Helper()
	if framework.Await(f.Context(), check) != nil {
		framework.Eventually(f, check)
	}
}

func (f *fixture) settled() ([]string, error) {
	current := f.get()
	if ready := meta.FindStatusCondition(current.Status.Conditions, v1alpha1.ConditionReady); ready == nil || ready.Status != metav1.ConditionTrue || ready.ObservedGeneration != current.Generation {
		return nil, fmt.Errorf("not ready: %v", ready)
	}
	groups, err := f.site.Settled()
	if err != nil {
		return nil, err
	}
	pods, volumes := f.pods(), 0
	if len(pods) != len(groups) || len(pods) != int(current.Status.Size) || current.Status.ReadyMembers != current.Status.Size {
		return nil, fmt.Errorf("%d pods, %d nodes in Couchbase, status %d of %d", len(pods), len(groups), current.Status.ReadyMembers, current.Status.Size)
	}
	counts := map[[2]string]int{}
	for _, pod := range pods {
		group := pod.Labels[v1alpha1.LabelGroup]
		if !kubelet.IsReady(&pod) || groups[pod.Name] == "" || !isCurrent(current, &pod) {
			return nil, fmt.Errorf("pod %s is unready, outdated or no member", pod.Name)
		}
		node := framework.Must(c.Kube.CoreV1().Nodes().Get(f.Context(), pod.Spec.NodeName, metav1.GetOptions{}))(f)
		if node.Spec.Unschedulable {
			return nil, fmt.Errorf("pod %s is on a cordoned node", pod.Name)
		}
		if zone := zoneOf(node, current.Spec.ZoneLabel); group != "" && (zone != group || groups[pod.Name] != group) {
			return nil, fmt.Errorf("pod %s of group %s runs in %s and is in Couchbase's group %s", pod.Name, group, zone, groups[pod.Name])
		}
		counts[[2]string{pod.Labels[v1alpha1.LabelClass], group}]++
		volumes += len(slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim == nil }))
	}
	for _, class := range current.Spec.Servers {
		var sizes []int
		total := 0
		for _, group := range current.GroupsOf(&class) {
			sizes = append(sizes, counts[[2]string{class.Name, group}])
			total += sizes[len(sizes)-1]
		}
		if total != int(class.Size) || slices.Max(sizes)-slices.Min(sizes) > 1 {
			return nil, fmt.Errorf("class %s of size %d is spread %v", class.Name, class.Size, sizes)
		}
	}
	if claims := f.claims(); len(claims) != volumes {
		return nil, fmt.Errorf("%d claims for %d volumes", len(claims), volumes)
	}
	return slices.Sorted(maps.Keys(groups)), nil
}

func isCurrent(current *v1alpha1.CouchbaseCluster, pod *corev1.Pod) bool {
	class, server := current.Class(pod.Labels[v1alpha1.LabelClass]), pod.Spec.Containers[0]
	return class != nil && server.Image == current.Spec.Image && slices.Equal(server.Env, class.Env) &&
		slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir == nil }) == (class.VolumeMounts != nil)
}

func zoneOf(node *corev1.Node, label string) string {
	if label != "" {
		return node.Labels[label]
	}
	return topology.Zone(node.Labels)
}

// syncCounter counts one operator's syncs by the line that ends each. The metric is the whole process's.
type syncCounter struct {
	klog.LogSink
	count *atomic.Int32
}

func (syncCounter) Enabled(level int) bool { return level <= 4 }

func (s syncCounter) Info(level int, message string, pairs ...any) {
	if message == "Finished syncing" {
		s.count.Add(1)
	} else if s.LogSink.Enabled(level) {
		s.LogSink.Info(level, message, pairs...)
	}
}

func (s syncCounter) WithValues(pairs ...any) klog.LogSink {
	return syncCounter{s.LogSink.WithValues(pairs...), s.count}
}

func (s syncCounter) WithName(name string) klog.LogSink {
	return syncCounter{s.LogSink.WithName(name), s.count}
}

func (f *fixture) polls() int { return int(f.syncs.Load()) }

func (f *fixture) awaitPolls(n int) {
	f.Helper()
	f.AwaitMore("polls", f.polls, n)
}

// staleRetries is enough polls for an operator with a stale cache to back off to the poll interval.
const staleRetries = 8

// remove deletes the resource and waits for its pods to go.
func (f *fixture) remove() {
	f.Helper()
	framework.Check(f, f.clusters.Delete(f.Context(), f.name, metav1.DeleteOptions{}))
	f.awaitPods(0)
}

func (f *fixture) awaitPods(want int) {
	f.Helper()
	framework.Eventually(f, func() error {
		if pods := f.pods(); len(pods) != want {
			return fmt.Errorf("%d pods, want %d", len(pods), want)
		}
		return nil
	})
}

func (f *fixture) awaitHealth(member string, want v1alpha1.MemberHealth) {
	f.Helper()
	framework.Eventually(f, func() error {
		members := f.get().Status.Members
		if !slices.ContainsFunc(members, func(m v1alpha1.Member) bool { return m.Name == member && m.Health == want }) {
			return fmt.Errorf("%s is not %s in %v", member, want, members)
		}
		return nil
	})
}

const seriesPrefix = "zonewise_couchbase_"

// awaitWatches waits until the operator's caches are synced, and checks that it has no others.
func (f *fixture) awaitWatches() {
	f.Helper()
	f.AwaitWatches(caches...)
	framework.Equal(f, "watched resources", fmt.Sprint(f.Faults.Watched()), fmt.Sprint(caches))
}

// caches are the resources of all the loop's informers.
var caches = []string{"couchbaseclusters", "nodes", "persistentvolumeclaims", "poddisruptionbudgets", "pods", "services"}
