package controller

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/lru"

	"github.com/zonewise/zonewise/internal/digest"
)

const (
	// appliedHashAnnotation tells a restarted operator what a child was last asked to be.
	appliedHashAnnotation = "zonewise.io/applied-hash"

	rememberedClashes = 1000
)

// Rules tell the applier how to treat one kind of child.
type Rules[T Object] struct {
	// Selector is that of the cache's informer.
	Selector labels.Selector
	// Adoptable reports whether live, which has no controller, was made for desired's owner or
	// for an earlier one of that name. A restore and "delete --cascade=orphan" leave such objects.
	Adoptable func(live, desired metav1.Object) bool
	// Merge copies all that we own, apart from metadata, from desired into live, and leaves
	// what must survive, such as allocated addresses. It must not change desired.
	Merge func(live, desired T)
	// Immutable reports that live can become desired only by being created again. It may be nil.
	Immutable func(live, desired T) bool
}

// Applier keeps cached children of one kind as their owners want them.
type Applier[T Object] struct {
	*Writer[T]
	Rules[T]
	Cache *Cache[T]
	// clashes holds the names that were someone else's when last tried. No event says when
	// such a name stops to matter, so the oldest are dropped.
	clashes *lru.Cache
}

// NewApplier returns an applier, which follows the cache until ctx ends.
func NewApplier[T Object, C Client[T]](ctx context.Context, children *Cache[T], client func(namespace string) C, rules Rules[T]) *Applier[T] {
	writer := NewWriter(children.Kind(), client, func(written T) {
		if rules.Selector.Matches(labels.Set(written.GetLabels())) {
			children.Assume(written)
		}
	})
	children.OnChange(ctx, func(before, after T) {
		if after == *new(T) {
			writer.LastApplied.Forget(before)
		}
	})
	return &Applier[T]{Writer: writer, Rules: rules, Cache: children, clashes: lru.New(rememberedClashes)}
}

// Find looks in the cache and then on the server, where the user's objects are, and those of
// ours that lost their labels. It returns nil if there is no such object.
func (a *Applier[T]) Find(ctx context.Context, namespace, name string) (T, error) {
	if obj, cached := a.Cache.Get(namespace, name); cached {
		return obj, nil
	}
	return a.Get(ctx, namespace, name)
}

// Apply creates desired, or adopts and corrects its live counterpart, and returns the child as
// it then stands. Labels become exactly the desired ones; annotations and owners that others
// added stay. Apply takes over desired.
func (a *Applier[T]) Apply(ctx context.Context, parent Parent, desired T) (none T, err error) {
	key := cache.MetaObjectToName(desired)
	wanted := a.stamp(desired)
	remember := func(child T, err error) (T, error) {
		if err == nil {
			a.LastApplied.Record(child, wanted, a.fingerprint(child))
		}
		return child, err
	}

	live, cached := a.Cache.Get(key.Namespace, key.Name)
	if !cached {
		// The name may be taken all the same. A known clash is not tried with a write again.
		if _, clashed := a.clashes.Get(key); !clashed {
			if created, err := a.Create(ctx, desired, "it was missing"); !apierrors.IsAlreadyExists(err) {
				return remember(created, err)
			}
		}
		if live, err = a.Get(ctx, key.Namespace, key.Name); err != nil {
			return none, err
		}
		if a.clashes.Remove(key); live == none {
			return remember(a.Create(ctx, desired, "its name became free"))
		}
	}
	if !a.Owns(parent, live, desired) {
		a.clashes.Add(key, true)
		return none, &NotOwnedError{Kind: a.Kind, Name: key}
	}
	if a.Immutable != nil && a.Immutable(live, desired) {
		const why = "an immutable field differed"
		if err := a.Delete(ctx, live, why); err != nil {
			return none, err
		}
		return remember(a.Create(ctx, desired, why))
	}

	asked, unchanged := a.LastApplied.Compare(live, wanted, func() string { return a.fingerprint(live) })
	if unchanged {
		return live, nil
	}
	switch merged := a.overlay(live, desired); {
	case appliedHash(live) != wanted:
		return remember(a.Update(ctx, parent, live, merged, "the wanted state changed"))
	case equality.Semantic.DeepEqual(merged, live), !asked && onlyDefaulted(merged, live):
		return remember(live, nil)
	default:
		return remember(a.Update(ctx, parent, live, merged, "someone else edited it"))
	}
}

// Owns reports whether live is parent's, or may become so.
func (a *Applier[T]) Owns(parent Parent, live, desired metav1.Object) bool {
	if controller := metav1.GetControllerOfNoCopy(live); controller != nil {
		return controller.UID == parent.UID()
	}
	// With its labels stripped too, our hash of the wanted state, UID included, still tells.
	return a.Adoptable(live, desired) || WasApplied(live) && appliedHash(live) == appliedHash(desired)
}

// WasApplied reports whether an applier has ever written obj.
func WasApplied(obj metav1.Object) bool { return appliedHash(obj) != "" }

func appliedHash(obj metav1.Object) string { return obj.GetAnnotations()[appliedHashAnnotation] }

// onlyDefaulted spares a restarted operator a write to each child: if all our values stand
// and nobody else has written, what live has in addition came from the server.
func onlyDefaulted[T Object](merged, live T) bool {
	managers := live.GetManagedFields()
	foreign := slices.ContainsFunc(managers, func(m metav1.ManagedFieldsEntry) bool {
		return m.Manager != FieldManager && m.Subresource != "status"
	})
	return len(managers) > 0 && !foreign && equality.Semantic.DeepDerivative(merged, live)
}

// overlay returns a copy of live that says what desired says.
func (a *Applier[T]) overlay(live, desired T) T {
	merged := live.DeepCopyObject().(T)
	a.Merge(merged, desired)
	merged.SetLabels(desired.GetLabels())
	merged.SetAnnotations(labels.Merge(OverlayAnnotations(live.GetAnnotations(), desired.GetAnnotations()), labels.Set{appliedHashAnnotation: appliedHash(desired)}))
	if owner := metav1.GetControllerOf(desired); owner != nil && metav1.GetControllerOfNoCopy(live) == nil {
		merged.SetOwnerReferences(WithOwner(live.GetOwnerReferences(), *owner))
	}
	return merged
}

// stamp records in desired which annotations are ours, and a hash of the whole, which it returns.
func (a *Applier[T]) stamp(desired T) string {
	desired.SetAnnotations(MarkAnnotations(desired.GetAnnotations()))
	hash := a.fingerprint(desired)
	desired.SetAnnotations(labels.Merge(desired.GetAnnotations(), labels.Set{appliedHashAnnotation: hash}))
	return hash
}

// fingerprint hashes the parts of obj that we own.
func (a *Applier[T]) fingerprint(obj T) string {
	owned := NewObject[T]()
	owned.SetLabels(obj.GetLabels())
	owned.SetOwnerReferences(obj.GetOwnerReferences())
	owned.SetAnnotations(OverlayAnnotations(nil, obj.GetAnnotations()))
	a.Merge(owned, obj)
	return digest.Of(owned)
}
