package servergroups

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// forEachMember syncs all members side by side, and returns each one's result.
func (s *syncContext) forEachMember(ctx context.Context, syncMember func(context.Context, *v1alpha1.Member) error) controller.Errors {
	members := s.Cluster.Status.Members
	results := make(controller.Errors, len(members))
	controller.Parallelize(parallelRequests, len(members), func(i int) { results[i] = syncMember(ctx, &members[i]) })
	return results
}

// syncClaims creates claims only for a member that has never joined: an empty volume must
// never stand in for one that held data.
func (s *syncContext) syncClaims(ctx context.Context, m *v1alpha1.Member) error {
	for _, volume := range m.Volumes {
		var err error
		switch live := s.Claims[m.Claim(volume)]; {
		case live == nil && m.Phase == v1alpha1.MemberPending:
			err = createChild(ctx, s, s.claims, newClaim(s.Objects, m, volume), membership.OwnsClaim)
		case live == nil || live.DeletionTimestamp != nil:
		case s.MayDelete(m, live):
			err = deleteChild(ctx, s, s.claims, live, "its member is out of the cluster, which has all its data")
		case m.Phase != v1alpha1.MemberRemoved && (s.AccountedFor(live) || s.Vouches(m)):
			err = rereadOnConflict(ctx, s.claims, live, syncMetadata(ctx, s, s.claims.Writer, live, newClaim(s.Objects, m, volume)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// releaseRetainedClaims takes the owner off the claims of former members once deletionPolicy no longer says Delete.
func (s *syncContext) releaseRetainedClaims(ctx context.Context) (errs controller.Errors) {
	for _, name := range s.Cluster.Status.RetainedClaims {
		if live := s.Claims[name]; live != nil && dataOwner(s.Cluster) == nil {
			errs.Record(rereadOnConflict(ctx, s.claims, live, s.claims.PatchMetadata(ctx, s.owner, live, "it is to outlive the cluster", func(meta *metav1.ObjectMeta) {
				if metav1.IsControlledBy(meta, s.Cluster) {
					meta.OwnerReferences = controller.WithoutOwner(meta.OwnerReferences, s.Cluster.UID)
				}
			})))
		}
	}
	return errs
}

// growClaims asks for the templates' sizes. A claim must first record the size that it had.
func (s *syncContext) growClaims(ctx context.Context, m *v1alpha1.Member) error {
	if m.ResizedRevision == "" || m.Leaving || m.Phase == v1alpha1.MemberRemoved {
		return nil
	}
	for claim, size := range s.Undersized(m) {
		if claim.Annotations[v1alpha1.AnnotationInitialSize] == "" {
			continue
		}
		patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"spec":{"resources":{"requests":{"storage":%q}}}}`, claim.UID, &size)
		if _, err := s.claims.Patch(ctx, claim, types.MergePatchType, patch, "its template has grown"); err != nil {
			return err
		}
	}
	return nil
}

func (s *syncContext) syncPod(ctx context.Context, m *v1alpha1.Member) error {
	live := s.Pods[m.Name]
	switch {
	case live == nil && s.CanStart(m) && s.hasClaims(m):
		return createChild(ctx, s, s.pods, newPod(s.Objects, m), membership.OwnsPod)
	case live == nil || live.DeletionTimestamp != nil:
		return nil
	case m.Phase == v1alpha1.MemberRemoved:
		return deleteChild(ctx, s, s.pods, live, "its member is out of the cluster")
	case membership.Ended(live):
		return deleteChild(ctx, s, s.pods, live, "it has ended")
	case live.Status.Phase == corev1.PodPending && s.CanStart(m) && live.Annotations[v1alpha1.AnnotationRevision] != s.PodRevision(m):
		return deleteChild(ctx, s, s.pods, live, "it never started, and its template has changed")
	}
	if err := s.syncPodMetadata(ctx, m, live); err != nil {
		return rereadOnConflict(ctx, s.pods, live, err)
	}
	return s.syncReadinessGate(ctx, m, live)
}

func (s *syncContext) syncPodMetadata(ctx context.Context, m *v1alpha1.Member, live *corev1.Pod) error {
	if class := s.Cluster.Class(m.Class); class != nil {
		return syncMetadata(ctx, s, s.pods.Writer, live, new(podMeta(s.Cluster, class, m, live.Annotations[v1alpha1.AnnotationRevision])))
	}
	// The pod keeps what its class gave it.
	return s.pods.PatchMetadata(ctx, s.owner, live, "whether it may be evicted has changed", func(meta *metav1.ObjectMeta) {
		if delete(meta.Labels, v1alpha1.LabelEvictable); m.Evictable {
			metav1.SetMetaDataLabel(meta, v1alpha1.LabelEvictable, "true")
		}
	})
}

// hasClaims keeps a pod from mounting someone else's claim that has the name of ours.
func (s *syncContext) hasClaims(m *v1alpha1.Member) bool {
	for _, volume := range m.Volumes {
		claim, cached := s.claims.Cache.Get(s.Cluster.Namespace, m.Claim(volume))
		if s.Claims[m.Claim(volume)] == nil && (!cached || !membership.OwnsClaim(s.Cluster, claim)) {
			return false
		}
	}
	return true
}

// syncReadinessGate makes a pod's readiness mean "a healthy member". A member is active from the start
// of the rebalance that brings it in, but counts only from its end, when it has its data.
// Warming up closes no gate: one new bucket puts every data node in that state, while the others serve.
func (s *syncContext) syncReadinessGate(ctx context.Context, m *v1alpha1.Member, pod *corev1.Pod) error {
	open := membership.PodCondition(pod, v1alpha1.ReadinessGate).Status == corev1.ConditionTrue
	healthy := m.Health == v1alpha1.HealthHealthy || open && m.Health == v1alpha1.HealthWarmingUp
	if s.Server == nil || open == healthy || healthy && s.Cluster.Status.Rebalance != nil {
		return nil
	}
	status := corev1.ConditionFalse
	if healthy {
		status = corev1.ConditionTrue
	}
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"status":{"conditions":[{"type":%q,"status":%q,"lastTransitionTime":%q}]}}`,
		pod.UID, v1alpha1.ReadinessGate, status, s.Now.UTC().Format(metav1.RFC3339Micro))
	_, err := s.pods.Patch(ctx, pod, types.StrategicMergePatchType, patch, fmt.Sprintf("its member's health is %q", m.Health), "status")
	return err
}
