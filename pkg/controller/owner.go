package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// InventoryAnnotation is on each cluster whose objects we have made. It travels with a backup,
// unlike the UID and the status, and so tells a restored cluster from a new one.
const InventoryAnnotation = "zonewise.io/inventory"

// Inventory is what a cluster has had, and so must never get afresh.
type Inventory struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
	// Claims hold the cluster's data.
	Claims []string `json:"claims,omitempty"`
	// DefaultVCL names the cluster's ConfigMap while that holds the default VCL, and so needs no backup.
	DefaultVCL string `json:"defaultVCL,omitempty"`
}

// InventoryOf returns what is recorded on obj, which is zero for a new one. It also reports whether
// obj is a copy of an earlier object of its name, whose other objects may still be on their way.
func InventoryOf(obj metav1.Object) (recorded Inventory, restored bool) {
	if json.Unmarshal([]byte(obj.GetAnnotations()[InventoryAnnotation]), &recorded) != nil || recorded.Name != obj.GetName() {
		return Inventory{}, false
	}
	return recorded, recorded.UID != obj.GetUID()
}

// NotOwnedError says that a child's name is taken by someone else's object.
type NotOwnedError struct {
	Kind string
	Name cache.ObjectName
}

func (e *NotOwnedError) Error() string {
	return fmt.Sprintf("%s %s exists and belongs to someone else: rename or delete one of the two", e.Kind, e.Name)
}

// Parent is an Owner of any kind.
type Parent interface {
	UID() types.UID
	Confirm(ctx context.Context) error
}

// OwnerClient is the typed client of a kind that has a status.
type OwnerClient[T Object] interface {
	Client[T]
	UpdateStatus(ctx context.Context, obj T, options metav1.UpdateOptions) (T, error)
}

// Owner is the object that one sync acts for.
type Owner[T Object] struct {
	// Object follows the sync's own writes.
	Object T
	Cache  *Cache[T]
	Client OwnerClient[T]
}

// UID returns the object's UID.
func (o *Owner[T]) UID() types.UID { return o.Object.GetUID() }

// Confirm fails unless the server has exactly the object that we act for. It guards what cannot
// be undone, and each adoption: after "kubectl delete --cascade=orphan" the caches may show the
// orphans before the deletion, and a reference to the owner would have them collected.
func (o *Owner[T]) Confirm(ctx context.Context) error {
	live, err := o.Client.Get(ctx, o.Object.GetName(), metav1.GetOptions{})
	switch {
	case err != nil:
		return staleIfNotFound(err, "read the "+o.Cache.Kind()+" again")
	case live.GetResourceVersion() != o.Object.GetResourceVersion():
		o.Cache.Assume(live)
		return ErrStale
	}
	return nil
}

// UpdateStatus writes the status of a copy of Object. It fails if Object is out of date.
func (o *Owner[T]) UpdateStatus(ctx context.Context, updated T) error {
	written, err := o.Client.UpdateStatus(ctx, updated, metav1.UpdateOptions{FieldManager: FieldManager})
	return o.follow(written, err, "write status")
}

// PatchMetadata writes what mutate changes, if anything. It fails if Object is out of date.
func (o *Owner[T]) PatchMetadata(ctx context.Context, mutate func(*metav1.ObjectMeta)) error {
	before, after := mutateMetadata(o.Object, mutate)
	patch := metadataPatch(before, after, o.Object.GetResourceVersion())
	if patch == nil {
		return nil
	}
	written, err := o.Client.Patch(ctx, o.Object.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: FieldManager})
	return o.follow(written, err, "write metadata")
}

// RecordInventory sets the InventoryAnnotation, which ends a restore.
func (o *Owner[T]) RecordInventory(ctx context.Context, inventory Inventory) error {
	inventory.Name, inventory.UID = o.Object.GetName(), o.UID()
	value := encode(inventory)
	return o.PatchMetadata(ctx, func(meta *metav1.ObjectMeta) { metav1.SetMetaDataAnnotation(meta, InventoryAnnotation, string(value)) })
}

func (o *Owner[T]) follow(written T, err error, action string) error {
	if err != nil {
		return staleIfNotFound(err, action)
	}
	o.Object = written
	if written.GetDeletionTimestamp() == nil { // or the write may have been its last
		o.Cache.Assume(written)
	}
	return nil
}

// staleIfNotFound is for a request about an object that a cache has shown.
func staleIfNotFound(err error, action string) error {
	if apierrors.IsNotFound(err) {
		err = ErrStale
	}
	return fmt.Errorf("%s: %w", action, err)
}

// WithOwner returns references with owner in place of any other reference to it.
func WithOwner(references []metav1.OwnerReference, owner metav1.OwnerReference) []metav1.OwnerReference {
	return append(WithoutOwner(references, owner.UID), owner)
}

// WithoutOwner returns a copy of references without those to the given owner.
func WithoutOwner(references []metav1.OwnerReference, owner types.UID) []metav1.OwnerReference {
	return slices.DeleteFunc(slices.Clone(references), func(ref metav1.OwnerReference) bool { return ref.UID == owner })
}

// HasOwner reports whether obj refers to the given owner, as its controller or not.
func HasOwner(obj metav1.Object, owner types.UID) bool {
	return slices.ContainsFunc(obj.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return ref.UID == owner })
}
