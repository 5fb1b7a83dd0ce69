package varnish

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// dependents caches and writes one kind of dependent.
type dependents[T controller.Object] struct {
	*controller.Applier[T]
}

func newDependents[T controller.Object, C controller.Client[T]](
	ctx context.Context, c *loop, empty T, group cache.Getter, client func(namespace string) C, merge func(live, desired T),
) dependents[T] {
	kind := reflect.TypeOf(empty).Elem().Name()
	objects := controller.NewCache(empty, controller.Source[T]{Client: group, Resource: strings.ToLower(kind) + "s", LabelSelector: v1alpha1.LabelOwner})
	watchOwners(ctx, c.runner, objects)
	return dependents[T]{controller.NewApplier(ctx, controller.Kind[T]{
		Name: kind, Empty: empty, Cache: objects, OwnerLabel: v1alpha1.LabelUID, Merge: merge,
		ConfirmOwner: controller.NewOwnerCheck(c.Zonewise.VarnishV1alpha1().VarnishClusters),
		Client:       func(namespace string) controller.Client[T] { return client(namespace) },
	})}
}

func clusterScoped[C any](client C) func(namespace string) C {
	return func(string) C { return client }
}

// find looks in the cache first, and then on the server, for an object that may be the user's.
func (d dependents[T]) find(ctx context.Context, namespace, name string) (T, error) {
	if obj, cached := d.Cache.Get(namespace, name); cached {
		return obj, nil
	}
	return d.Client(namespace).Get(ctx, name, metav1.GetOptions{})
}

// pruner is dependents of any kind.
type pruner interface {
	prune(ctx context.Context, cluster cache.ObjectName, uid types.UID, wanted func(component, string) bool) error
}

// prune deletes the named cluster's dependents that are not wanted in their namespace. It also
// deletes what an earlier cluster of that name left where the garbage collector cannot follow.
// The uid is empty if there is no such cluster now.
func (d dependents[T]) prune(ctx context.Context, cluster cache.ObjectName, uid types.UID, wanted func(component, string) bool) error {
	var errs []error
	for _, obj := range d.Cache.ByIndex(ownerIndex, cluster.String()) {
		part := component(obj.GetLabels()[v1alpha1.LabelComponent])
		if obj.GetName() != part.nameFor(cluster) || obj.GetDeletionTimestamp() != nil {
			continue // named by the user, or a copy that someone made
		}
		owner := metav1.GetControllerOfNoCopy(obj)
		beside := owner != nil && owner.UID == uid
		elsewhere := owner == nil && obj.GetAnnotations()[annotationOwnerNamespace] != ""
		leftover := elsewhere && obj.GetLabels()[v1alpha1.LabelUID] != string(uid)
		if leftover || (beside || elsewhere) && !wanted(part, obj.GetNamespace()) {
			errs = append(errs, d.Delete(ctx, obj))
		}
	}
	return errors.Join(errs...)
}

// write creates or updates an object whose contents are partly the user's, and so cannot be applied.
func (d dependents[T]) write(ctx context.Context, obj T, why string) (written T, err error) {
	obj.SetManagedFields(nil)
	if obj.GetUID() == "" {
		written, err = d.Client(obj.GetNamespace()).Create(ctx, obj, metav1.CreateOptions{})
	} else {
		written, err = d.Client(obj.GetNamespace()).Update(ctx, obj, metav1.UpdateOptions{})
	}
	if err != nil {
		var none T
		return none, fmt.Errorf("write %s %s: %w", d.Name, cache.MetaObjectToName(obj), err)
	}
	klog.FromContext(ctx).V(2).Info("Wrote child", "kind", d.Name, "child", klog.KObj(obj), "reason", why)
	if _, labelled := written.GetLabels()[v1alpha1.LabelOwner]; labelled {
		d.Cache.Wrote(written)
	}
	return written, nil
}
