package controller

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/lru"

	"github.com/zonewise/zonewise/internal/digest"
)

const (
	// FieldManager is the name under which the operator writes.
	FieldManager = "zonewise"

	// appliedHashAnnotation tells a restarted operator what a child was last asked to be.
	appliedHashAnnotation = "zonewise.io/applied-hash"

	rememberedClashes = 1000
)

// Client is the part of a typed client that the applier calls.
type Client[T Object] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
	Create(ctx context.Context, obj T, options metav1.CreateOptions) (T, error)
	Update(ctx context.Context, obj T, options metav1.UpdateOptions) (T, error)
	Delete(ctx context.Context, name string, options metav1.DeleteOptions) error
}

// Kind tells the applier how to write one kind of child.
type Kind[T Object] struct {
	Name string
	// Empty is an object with no field set.
	Empty  T
	Cache  *Cache[T]
	Client func(namespace string) Client[T]
	// OwnerLabel names a label that holds the owner's UID. It marks children that cannot
	// have an owner reference, and those that lost theirs.
	OwnerLabel string
	// ConfirmOwner is asked before a child gets its owner reference back.
	ConfirmOwner OwnerCheck
	// Merge copies all that we own, apart from metadata, from desired into live, and leaves
	// what must survive, such as allocated addresses. It must not change desired.
	Merge func(live, desired T)
	// Immutable reports that live can become desired only by being created again. It may be nil.
	Immutable func(live, desired T) bool
}

// NotOwnedError says that a child's name is taken by someone else's object.
type NotOwnedError struct {
	Kind string
	Name cache.ObjectName
}

func (e *NotOwnedError) Error() string {
	return fmt.Sprintf("%s %s exists and belongs to someone else: rename or delete one of the two", e.Kind, e.Name)
}

// Applier keeps children of one kind as their owners want them.
type Applier[T Object] struct {
	Kind[T]

	// clashes holds the names that were someone else's when last tried. No event says when
	// such a name stops to matter, so the oldest are dropped.
	clashes *lru.Cache

	mu sync.Mutex
	// settled remembers, for each child, a state known to need no write.
	settled map[cache.ObjectName]settlement
}

// settlement pairs what we asked for with what the server made of it. Defaults and mutating
// webhooks make the two differ, and that difference must not look like drift.
type settlement struct {
	desired, live   string
	resourceVersion string
}

// NewApplier returns an applier, which tracks kind's cache until ctx ends.
func NewApplier[T Object](ctx context.Context, kind Kind[T]) *Applier[T] {
	a := &Applier[T]{Kind: kind, clashes: lru.New(rememberedClashes), settled: map[cache.ObjectName]settlement{}}
	kind.Cache.OnChange(ctx, func(before, after T) {
		var none T
		if after == none {
			a.mu.Lock()
			defer a.mu.Unlock()
			delete(a.settled, cache.MetaObjectToName(before))
		}
	})
	return a
}

// Apply creates desired, or puts its live counterpart right, and returns the child as it
// then stands. Labels become exactly the desired ones; annotations that others added stay.
// Apply takes over desired.
func (a *Applier[T]) Apply(ctx context.Context, desired T) (T, error) {
	var none T
	key := cache.MetaObjectToName(desired)
	a.stamp(desired)

	live, found := a.Cache.Get(key.Namespace, key.Name)
	if !found {
		// The cache holds only labelled objects, so the name may be taken after all: by a child
		// that lost its label, or by someone else. A known clash is not tried with a write again.
		_, clashed := a.clashes.Get(key)
		if a.clashes.Remove(key); !clashed {
			if created, err := a.create(ctx, desired, "it was missing"); !apierrors.IsAlreadyExists(err) {
				return created, err
			}
		}
		var err error
		if live, err = a.Client(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			return a.create(ctx, desired, "its name became free")
		} else if err != nil {
			return none, fmt.Errorf("get %s %s: %w", a.Name, key, err)
		}
	}
	if !a.Owned(live, desired) {
		a.clashes.Add(key, true)
		return none, &NotOwnedError{Kind: a.Name, Name: key}
	}
	if a.Immutable != nil && a.Immutable(live, desired) {
		if err := a.Delete(ctx, live); err != nil {
			return none, err
		}
		return a.create(ctx, desired, "an immutable field differed")
	}

	merged, why := a.drift(live, desired)
	if why == "" {
		return live, nil
	}
	if owner := metav1.GetControllerOfNoCopy(desired); owner != nil && metav1.GetControllerOfNoCopy(live) == nil {
		if err := a.ConfirmOwner(ctx, key.Namespace, owner); err != nil {
			return none, err
		}
	}
	merged.SetManagedFields(nil) // the cached ones are trimmed; nil leaves the server's alone
	updated, err := a.Client(key.Namespace).Update(ctx, merged, metav1.UpdateOptions{FieldManager: FieldManager})
	return a.record(ctx, "update", why, desired, updated, err)
}

// Delete deletes exactly the given object, never a successor of the same name.
func (a *Applier[T]) Delete(ctx context.Context, live T) error {
	err := a.Client(live.GetNamespace()).Delete(ctx, live.GetName(), *metav1.NewPreconditionDeleteOptions(string(live.GetUID())))
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("delete %s %s: %w", a.Name, cache.MetaObjectToName(live), err)
	}
	klog.FromContext(ctx).V(2).Info("Deleted child", "kind", a.Name, "child", klog.KObj(live))
	return nil
}

// Owned reports whether live belongs to the owner of desired.
func (a *Applier[T]) Owned(live, desired T) bool {
	owner := desired.GetLabels()[a.OwnerLabel]
	if controller := metav1.GetControllerOfNoCopy(live); controller != nil {
		return string(controller.UID) == owner
	}
	if owner != "" && live.GetLabels()[a.OwnerLabel] == owner {
		return true
	}
	// With its labels stripped too, our hash of the wanted state, UID included, still tells.
	return WasApplied(live) && live.GetAnnotations()[appliedHashAnnotation] == desired.GetAnnotations()[appliedHashAnnotation]
}

// WasApplied reports whether an applier has ever written obj.
func WasApplied(obj metav1.Object) bool { return obj.GetAnnotations()[appliedHashAnnotation] != "" }

// drift returns live with desired laid over it, and why that must be written, if it must.
func (a *Applier[T]) drift(live, desired T) (merged T, why string) {
	key, wanted := cache.MetaObjectToName(live), desired.GetAnnotations()[appliedHashAnnotation]
	a.mu.Lock()
	last, known := a.settled[key]
	a.mu.Unlock()
	known = known && last.desired == wanted
	if known && last.resourceVersion == live.GetResourceVersion() {
		return live, ""
	}

	merged = live.DeepCopyObject().(T)
	a.overlay(merged, desired)
	switch {
	case known && last.live == a.fingerprint(live):
	case live.GetAnnotations()[appliedHashAnnotation] != wanted:
		return merged, "the wanted state changed"
	case equality.Semantic.DeepEqual(merged, live):
	case !known && onlyDefaulted(merged, live):
	default:
		return merged, "someone else edited it"
	}
	a.settle(desired, live)
	return live, ""
}

// onlyDefaulted spares a restarted operator a write to each child: if all our values stand
// and nobody else has written, what live has in addition came from the server.
func onlyDefaulted[T Object](merged, live T) bool {
	managers := live.GetManagedFields()
	foreign := slices.ContainsFunc(managers, func(m metav1.ManagedFieldsEntry) bool {
		return m.Manager != FieldManager && m.Subresource != "status"
	})
	return len(managers) > 0 && !foreign && equality.Semantic.DeepDerivative(merged, live)
}

// overlay makes live what desired says, in place.
func (a *Applier[T]) overlay(live, desired T) {
	a.Merge(live, desired)
	live.SetLabels(desired.GetLabels())

	annotations := OverlayAnnotations(live.GetAnnotations(), desired.GetAnnotations())
	annotations[appliedHashAnnotation] = desired.GetAnnotations()[appliedHashAnnotation]
	live.SetAnnotations(annotations)

	if owner := metav1.GetControllerOf(desired); owner != nil && metav1.GetControllerOfNoCopy(live) == nil {
		others := slices.DeleteFunc(live.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return ref.UID == owner.UID })
		live.SetOwnerReferences(append(others, *owner))
	}
}

// stamp records in desired which annotations are ours, and a hash of the whole.
func (a *Applier[T]) stamp(desired T) {
	annotations := MarkAnnotations(desired.GetAnnotations())
	desired.SetAnnotations(annotations)
	annotations[appliedHashAnnotation] = a.fingerprint(desired)
}

// fingerprint hashes the parts of obj that we own.
func (a *Applier[T]) fingerprint(obj T) string {
	owned := a.Empty.DeepCopyObject().(T)
	a.Merge(owned, obj)
	owned.SetLabels(obj.GetLabels())
	owned.SetOwnerReferences(obj.GetOwnerReferences())
	owned.SetAnnotations(OverlayAnnotations(nil, obj.GetAnnotations()))
	return digest.Of(owned)
}

func (a *Applier[T]) create(ctx context.Context, desired T, why string) (T, error) {
	created, err := a.Client(desired.GetNamespace()).Create(ctx, desired, metav1.CreateOptions{FieldManager: FieldManager})
	return a.record(ctx, "create", why, desired, created, err)
}

func (a *Applier[T]) record(ctx context.Context, verb, why string, desired, written T, err error) (T, error) {
	if err != nil {
		var none T
		return none, fmt.Errorf("%s %s %s: %w", verb, a.Name, cache.MetaObjectToName(desired), err)
	}
	klog.FromContext(ctx).V(2).Info("Wrote child", "verb", verb, "kind", a.Name, "child", klog.KObj(written), "reason", why)
	a.Cache.Wrote(written)
	a.settle(desired, written)
	return written, nil
}

func (a *Applier[T]) settle(desired, live T) {
	state := settlement{
		desired:         desired.GetAnnotations()[appliedHashAnnotation],
		live:            a.fingerprint(live),
		resourceVersion: live.GetResourceVersion(),
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.settled[cache.MetaObjectToName(live)] = state
}
