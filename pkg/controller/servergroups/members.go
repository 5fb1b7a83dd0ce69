package servergroups

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

// inParallel makes requests of the API server, within the bound that all clusters share.
func (c *loop) inParallel(count int, do func(i int)) {
	var running sync.WaitGroup
	for i := range count {
		c.requests <- struct{}{}
		running.Go(func() {
			defer func() { <-c.requests }()
			do(i)
		})
	}
	running.Wait()
}

// forEachMember runs keep for all members side by side, and returns each one's result.
func (p *pass) forEachMember(ctx context.Context, keep func(context.Context, *v1alpha1.Member) error) []error {
	roster := p.Cluster.Status.Members
	results := make([]error, len(roster))
	p.inParallel(len(roster), func(i int) { results[i] = keep(ctx, &roster[i]) })
	return results
}

// keepClaims creates claims only for a member that has never joined: an empty volume must
// never stand in for one that held data.
func (p *pass) keepClaims(ctx context.Context, m *v1alpha1.Member) error {
	claims := dependent[*corev1.PersistentVolumeClaim]{p, "PersistentVolumeClaim", p.claims, p.Kube.CoreV1().PersistentVolumeClaims(p.Cluster.Namespace), membership.OwnsClaim}
	templates := membership.ClaimTemplates(p.Cluster, p.Cluster.Class(m.Class))
	for _, volume := range m.Volumes {
		var err error
		switch live, desired := p.Claims[m.Claim(volume)], newClaim(p.Cluster, m, volume, templates[volume]); {
		case live == nil && m.Phase == v1alpha1.MemberPending:
			err = claims.create(ctx, desired)
		case live == nil || live.DeletionTimestamp != nil:
		case m.Phase == v1alpha1.MemberRemoved:
			err = claims.delete(ctx, live, "its member is out of the cluster")
		default:
			err = claims.relabel(ctx, live, desired)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) keepPod(ctx context.Context, m *v1alpha1.Member) error {
	pods := dependent[*corev1.Pod]{p, "Pod", p.pods, p.Kube.CoreV1().Pods(p.Cluster.Namespace), membership.OwnsPod}
	live, class := p.Pods[m.Name], p.Cluster.Class(m.Class)
	switch {
	case live == nil && p.CanStart(m) && p.hasClaims(m):
		return pods.create(ctx, newPod(p.Cluster, class, m))
	case live == nil || live.DeletionTimestamp != nil:
		return nil
	case m.Phase == v1alpha1.MemberRemoved:
		return pods.delete(ctx, live, "its member is out of the cluster")
	case membership.Ended(live):
		return pods.delete(ctx, live, "it has ended")
	case live.Status.Phase == corev1.PodPending && p.CanStart(m) && live.Annotations[v1alpha1.AnnotationRevision] != membership.Revision(p.Cluster, class):
		return pods.delete(ctx, live, "it never started, and its template has changed")
	}
	if class != nil {
		desired := &corev1.Pod{ObjectMeta: podMeta(p.Cluster, class, m, live.Annotations[v1alpha1.AnnotationRevision])}
		if err := pods.relabel(ctx, live, desired); err != nil {
			return err
		}
	}
	return p.keepGate(ctx, m, live)
}

// hasClaims keeps a pod from mounting someone else's claim that has the name of ours.
func (p *pass) hasClaims(m *v1alpha1.Member) bool {
	for _, volume := range m.Volumes {
		claim, cached := p.claims.Get(p.Cluster.Namespace, m.Claim(volume))
		if p.Claims[m.Claim(volume)] == nil && (!cached || !membership.OwnsClaim(p.Cluster, claim)) {
			return false
		}
	}
	return true
}

// keepGate makes a pod's readiness mean "a healthy member". A member is active from the start
// of the rebalance that brings it in, but counts only from its end, when it has its data.
func (p *pass) keepGate(ctx context.Context, m *v1alpha1.Member, pod *corev1.Pod) error {
	open := membership.PodCondition(pod, v1alpha1.ReadinessGate).Status == corev1.ConditionTrue
	healthy := m.Health == v1alpha1.HealthHealthy
	if p.Server == nil || open == healthy || healthy && p.Cluster.Status.Rebalance != nil {
		return nil
	}
	status := corev1.ConditionFalse
	if healthy {
		status = corev1.ConditionTrue
	}
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"status":{"conditions":[{"type":%q,"status":%q,"lastTransitionTime":%q}]}}`,
		pod.UID, v1alpha1.ReadinessGate, status, p.Now.UTC().Format(metav1.RFC3339Micro))
	patched, err := p.Kube.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, patchOptions, "status")
	if err != nil {
		return staleIfGone(fmt.Errorf("set the readiness of pod %s: %w", pod.Name, err))
	}
	p.pods.Wrote(patched)
	klog.FromContext(ctx).V(2).Info("Set a pod's readiness gate", "pod", klog.KObj(pod), "ready", healthy, "health", m.Health)
	return nil
}
