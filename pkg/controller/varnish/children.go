package varnish

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// ownerIndex finds children by the namespace and name of their cluster.
const ownerIndex = "owner"

var childSelector, _ = labels.Parse(v1alpha1.LabelOwner)

// children caches and writes one kind of child.
type children[T controller.Object] struct {
	*controller.Applier[T]
}

// newChildren indexes a cache by cluster, and syncs the clusters of each object that changes.
func newChildren[T controller.Object, C controller.Client[T]](
	ctx context.Context, queue controller.Queue, objects *controller.Cache[T], client func(namespace string) C, merge func(live, desired T),
) children[T] {
	objects.AddIndex(ownerIndex, func(obj T) (keys []string) {
		for _, owner := range ownersOf(obj) {
			keys = append(keys, owner.String())
		}
		return keys
	})
	objects.OnEach(ctx, func(obj T) {
		for _, owner := range ownersOf(obj) {
			queue.Add(owner)
		}
	})
	return children[T]{controller.NewApplier(ctx, objects, client, controller.Rules[T]{Selector: childSelector, Adoptable: adoptable, Merge: merge})}
}

// ownersOf names the clusters that an object serves. Only a VCL ConfigMap can have several.
func ownersOf(obj metav1.Object) []cache.ObjectName {
	owners := []cache.ObjectName{labelledOwner(obj)}
	for _, ref := range obj.GetOwnerReferences() {
		if owner := cache.NewObjectName(obj.GetNamespace(), ref.Name); isCluster(ref) && !slices.Contains(owners, owner) {
			owners = append(owners, owner)
		}
	}
	return owners
}

func isCluster(ref metav1.OwnerReference) bool {
	return ref.Kind == v1alpha1.VarnishClusterKind.Kind && ref.APIVersion == v1alpha1.SchemeGroupVersion.String()
}

func adoptable(live, desired metav1.Object) bool {
	same := func(label string) bool { return live.GetLabels()[label] == desired.GetLabels()[label] }
	return same(v1alpha1.LabelUID) || same(v1alpha1.LabelComponent) && labelledOwner(live) == labelledOwner(desired)
}

// change is a write to an object whose contents are partly the user's, and so cannot be applied.
// Live is nil if the object is to be created.
type change[T controller.Object] struct {
	live, desired T
	why           string
}

func (k children[T]) write(ctx context.Context, owner controller.Parent, c change[T]) (T, error) {
	if c.live == *new(T) {
		return k.Create(ctx, c.desired, c.why)
	}
	return k.Update(ctx, owner, c.live, c.desired, c.why)
}

// wantedFunc reports whether a cluster should have a component in a namespace.
type wantedFunc func(part component, namespace string) bool

// prune deletes the named cluster's children that are not wanted. Once the cluster is gone, and
// uid is empty, those are the ones that the garbage collector cannot reach.
func (k children[T]) prune(ctx context.Context, cluster cache.ObjectName, uid types.UID, wanted wantedFunc) error {
	var errs controller.Errors
	for _, obj := range k.Cache.ByIndex(ownerIndex, cluster.String()) {
		part := componentOf(obj)
		if obj.GetName() != part.nameFor(cluster) || obj.GetDeletionTimestamp() != nil {
			continue // named by the user, or a copy that someone made
		}
		owner := metav1.GetControllerOfNoCopy(obj)
		beside := owner != nil && owner.UID == uid
		elsewhere := owner == nil && obj.GetAnnotations()[annotationOwnerNamespace] != ""
		orphan := uid != "" && len(obj.GetOwnerReferences()) == 0
		if (beside || elsewhere || orphan) && !wanted(part, obj.GetNamespace()) {
			errs.Record(k.Delete(ctx, obj, "the cluster has no use for it"))
		}
	}
	return errs.Err()
}

func (c *varnishController) prune(ctx context.Context, cluster cache.ObjectName, uid types.UID, wanted wantedFunc) error {
	var errs controller.Errors
	for _, prune := range []func(context.Context, cache.ObjectName, types.UID, wantedFunc) error{
		c.clusterRoleBindings.prune, c.clusterRoles.prune, c.roleBindings.prune, c.roles.prune,
		c.services.prune, c.secrets.prune, c.budgets.prune, c.configMaps.prune,
	} {
		errs.Record(prune(ctx, cluster, uid, wanted))
	}
	if monitors, err := c.monitors.get(); err == nil {
		errs.Record(monitors.prune(ctx, cluster, uid, wanted))
	}
	return errs.Err()
}
