package servergroups

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// annotationLabels lists the labels that came from a template, so that they can be taken away again.
const annotationLabels = "zonewise.io/template-labels"

// createChild creates a member's pod or claim. The name may be taken by an object that the cache
// does not show: one that is new, has lost its labels, or is not ours.
func createChild[T controller.Object](ctx context.Context, s *syncContext, kind *controller.Applier[T], desired T, owns func(*v1alpha1.CouchbaseCluster, T) bool) error {
	if err := s.confirmMembers(); err != nil {
		return err
	}
	if _, err := kind.Create(ctx, desired, "its member needs it"); !apierrors.IsAlreadyExists(err) {
		return err
	}
	switch live, err := kind.Get(ctx, desired.GetNamespace(), desired.GetName()); {
	case err != nil:
		return err
	case live == *new(T) || live.GetDeletionTimestamp() != nil:
		return controller.ErrStale
	case !owns(s.Cluster, live):
		return &controller.NotOwnedError{Kind: kind.Kind, Name: cache.MetaObjectToName(live)}
	case childSelector.Matches(labels.Set(live.GetLabels())):
		kind.Cache.Assume(live)
		return controller.ErrStale // a restore may have brought it, which the next decision must see
	default:
		return kind.PatchMetadata(ctx, s.owner, live, "it had lost its labels", func(meta *metav1.ObjectMeta) {
			meta.Labels = labels.Merge(meta.Labels, s.Cluster.Selector())
		})
	}
}

func deleteChild[T controller.Object](ctx context.Context, s *syncContext, kind *controller.Applier[T], live T, why string) error {
	if err := s.confirmMembers(); err != nil {
		return err
	}
	return rereadOnConflict(ctx, kind, live, kind.Delete(ctx, live, why))
}

// rereadOnConflict returns the error of a write to stale. Others change pods and claims often, and
// without a fresh copy the same write would fail for as long as the cache is behind.
func rereadOnConflict[T controller.Object](ctx context.Context, kind *controller.Applier[T], stale T, err error) error {
	if apierrors.IsConflict(err) {
		if live, _ := kind.Get(ctx, stale.GetNamespace(), stale.GetName()); live != *new(T) && childSelector.Matches(labels.Set(live.GetLabels())) {
			kind.Cache.Assume(live)
		}
	}
	return err
}

// syncMetadata gives live the labels, annotations and owner of desired, and keeps what others added.
func syncMetadata[T controller.Object](ctx context.Context, s *syncContext, kind *controller.Writer[T], live T, desired metav1.Object) error {
	return kind.PatchMetadata(ctx, s.owner, live, "its labels, annotations or owner differed", func(meta *metav1.ObjectMeta) {
		meta.Labels = labels.Merge(controller.WithoutListed(meta.Labels, meta.Annotations[annotationLabels]+","+v1alpha1.LabelEvictable), desired.GetLabels())
		meta.Annotations = controller.OverlayAnnotations(meta.Annotations, desired.GetAnnotations())
		if metav1.IsControlledBy(meta, s.Cluster) != metav1.IsControlledBy(desired, s.Cluster) {
			meta.OwnerReferences = slices.Concat(controller.WithoutOwner(meta.OwnerReferences, s.Cluster.UID), desired.GetOwnerReferences())
		}
	})
}
