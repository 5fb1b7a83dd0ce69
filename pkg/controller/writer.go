package controller

import (
	"context"
	"fmt"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/digest"
)

// FieldManager is the name under which the operator writes.
const FieldManager = "zonewise"

// Client is the part of a typed client that writes children.
type Client[T Object] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
	Create(ctx context.Context, obj T, options metav1.CreateOptions) (T, error)
	Update(ctx context.Context, obj T, options metav1.UpdateOptions) (T, error)
	Patch(ctx context.Context, name string, patchType types.PatchType, patch []byte, options metav1.PatchOptions, subresources ...string) (T, error)
	Delete(ctx context.Context, name string, options metav1.DeleteOptions) error
}

// Writer makes every write to children of one kind. Each is logged with its cause, and each but
// a create applies only to the version that we saw.
type Writer[T Object] struct {
	Kind        string
	Client      func(namespace string) Client[T]
	LastApplied LastApplied
	assume      func(T)
}

// NewWriter returns a writer that gives each result to assume.
func NewWriter[T Object, C Client[T]](kind string, client func(namespace string) C, assume func(T)) *Writer[T] {
	return &Writer[T]{Kind: kind, Client: func(namespace string) Client[T] { return client(namespace) }, assume: assume}
}

// Get reads an object from the server. It returns nil if there is none.
func (w *Writer[T]) Get(ctx context.Context, namespace, name string) (none T, _ error) {
	switch live, err := w.Client(namespace).Get(ctx, name, metav1.GetOptions{}); {
	case err == nil:
		return live, nil
	case apierrors.IsNotFound(err):
		return none, nil
	default:
		return none, fmt.Errorf("get %s %s: %w", w.Kind, cache.NewObjectName(namespace, name), err)
	}
}

// Create creates an object.
func (w *Writer[T]) Create(ctx context.Context, desired T, why string) (T, error) {
	created, err := w.Client(desired.GetNamespace()).Create(ctx, desired, metav1.CreateOptions{FieldManager: FieldManager})
	return w.record(ctx, "create", why, desired, created, err)
}

// Update replaces live by a changed copy of it.
func (w *Writer[T]) Update(ctx context.Context, parent Parent, live, updated T, why string) (none T, _ error) {
	if err := confirmAdoption(ctx, parent, live, updated); err != nil {
		return none, err
	}
	updated.SetManagedFields(nil) // the cached ones are trimmed; nil leaves the server's alone
	written, err := w.Client(live.GetNamespace()).Update(ctx, updated, metav1.UpdateOptions{FieldManager: FieldManager})
	return w.record(ctx, "update", why, live, written, err)
}

// Patch patches an object. The patch must name its UID or its resourceVersion.
func (w *Writer[T]) Patch(ctx context.Context, live metav1.Object, patchType types.PatchType, patch []byte, why string, subresources ...string) (T, error) {
	patched, err := w.Client(live.GetNamespace()).Patch(ctx, live.GetName(), patchType, patch, metav1.PatchOptions{FieldManager: FieldManager}, subresources...)
	if apierrors.IsNotFound(err) {
		err = ErrStale
	}
	return w.record(ctx, "patch", why, live, patched, err)
}

// PatchMetadata writes what mutate changes in the labels, annotations and owners of live, unless
// a webhook is known to undo it.
func (w *Writer[T]) PatchMetadata(ctx context.Context, parent Parent, live T, why string, mutate func(*metav1.ObjectMeta)) error {
	before, after := mutateMetadata(live, mutate)
	patch := metadataPatch(before, after, live.GetResourceVersion())
	if patch == nil {
		return nil
	}
	if _, revertedByWebhook := w.LastApplied.Compare(live, digest.Of(after), func() string { return digest.Of(before) }); revertedByWebhook {
		return nil
	}
	if err := confirmAdoption(ctx, parent, before, after); err != nil {
		return err
	}
	patched, err := w.Patch(ctx, live, types.MergePatchType, patch, why)
	if err != nil {
		return err
	}
	if stored, desired := mutateMetadata(patched, mutate); !equality.Semantic.DeepEqual(stored, desired) {
		w.LastApplied.Record(patched, digest.Of(desired), digest.Of(stored))
	}
	return nil
}

// Delete deletes an object.
func (w *Writer[T]) Delete(ctx context.Context, live metav1.Object, why string) error {
	preconditions := &metav1.Preconditions{UID: new(live.GetUID()), ResourceVersion: new(live.GetResourceVersion())}
	switch err := w.Client(live.GetNamespace()).Delete(ctx, live.GetName(), metav1.DeleteOptions{Preconditions: preconditions}); {
	case err == nil:
		klog.FromContext(ctx).V(2).Info("Deleted child", "kind", w.Kind, "child", klog.KObj(live), "reason", why)
	case !apierrors.IsNotFound(err):
		return fmt.Errorf("delete %s %s: %w", w.Kind, cache.MetaObjectToName(live), err)
	}
	return nil
}

func (w *Writer[T]) record(ctx context.Context, verb, why string, sent metav1.Object, written T, err error) (none T, _ error) {
	if err != nil {
		return none, fmt.Errorf("%s %s %s: %w", verb, w.Kind, cache.MetaObjectToName(sent), err)
	}
	klog.FromContext(ctx).V(2).Info("Wrote child", "verb", verb, "kind", w.Kind, "child", klog.KObj(written), "reason", why)
	w.assume(written)
	return written, nil
}

func confirmAdoption(ctx context.Context, parent Parent, before, after metav1.Object) error {
	if HasOwner(after, parent.UID()) && !HasOwner(before, parent.UID()) {
		return parent.Confirm(ctx)
	}
	return nil
}

// mutateMetadata returns the parts of obj's metadata that we write, and what mutate makes of a copy.
func mutateMetadata(obj metav1.Object, mutate func(*metav1.ObjectMeta)) (before, after *metav1.ObjectMeta) {
	before = &metav1.ObjectMeta{Labels: obj.GetLabels(), Annotations: obj.GetAnnotations(), OwnerReferences: obj.GetOwnerReferences(), Finalizers: obj.GetFinalizers()}
	after = before.DeepCopy()
	mutate(after)
	return before, after
}

// metadataPatch returns a merge patch for one version of an object, or nil if nothing differs.
func metadataPatch(before, after *metav1.ObjectMeta, resourceVersion string) []byte {
	if equality.Semantic.DeepEqual(before, after) {
		return nil
	}
	to := metav1.PartialObjectMetadata{ObjectMeta: *after}
	to.ResourceVersion = resourceVersion
	patch, err := jsonpatch.CreateMergePatch(encode(metav1.PartialObjectMetadata{ObjectMeta: *before}), encode(to))
	utilruntime.Must(err) // both are JSON objects
	return patch
}
