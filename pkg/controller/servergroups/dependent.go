package servergroups

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// annotationLabels lists the labels that came from a template, so that they can be taken away again.
const annotationLabels = "zonewise.io/template-labels"

var (
	createOptions = metav1.CreateOptions{FieldManager: controller.FieldManager}
	patchOptions  = metav1.PatchOptions{FieldManager: controller.FieldManager}
)

type client[T controller.Object] interface {
	controller.Client[T]
	Patch(ctx context.Context, name string, kind types.PatchType, patch []byte, options metav1.PatchOptions, subresources ...string) (T, error)
}

// dependent writes pods or claims. The applier does not fit them: their specs cannot change,
// others label them too, and only the roster may say when one is created or deleted.
type dependent[T controller.Object] struct {
	pass   *pass
	kind   string
	cache  *controller.Cache[T]
	client client[T]
	owns   func(*v1alpha1.CouchbaseCluster, T) bool
}

func (d dependent[T]) create(ctx context.Context, desired T) error {
	if err := d.pass.confirm(); err != nil {
		return err
	}
	// The API server warns of the older zone label in every pod's pin, which nobody can act on.
	quietly := klog.NewContext(ctx, klog.FromContext(ctx).V(4))
	created, err := d.client.Create(quietly, desired, createOptions)
	if apierrors.IsAlreadyExists(err) {
		return d.reclaim(ctx, desired)
	}
	if err != nil {
		return fmt.Errorf("create %s %s: %w", d.kind, desired.GetName(), err)
	}
	d.cache.Wrote(created)
	klog.FromContext(ctx).V(2).Info("Created child", "kind", d.kind, "child", klog.KObj(desired), "group", desired.GetLabels()[v1alpha1.LabelGroup])
	return nil
}

// reclaim handles an object that the cache does not show: it is new, has lost its labels, or is not ours.
func (d dependent[T]) reclaim(ctx context.Context, desired T) error {
	live, err := d.client.Get(ctx, desired.GetName(), metav1.GetOptions{})
	switch {
	case err != nil:
		return staleIfGone(fmt.Errorf("get %s %s: %w", d.kind, desired.GetName(), err))
	case live.GetDeletionTimestamp() != nil:
		return errStale
	case !d.owns(d.pass.Cluster, live):
		return &controller.NotOwnedError{Kind: d.kind, Name: cache.MetaObjectToName(live)}
	case labels.SelectorFromSet(d.pass.Cluster.Selector()).Matches(labels.Set(live.GetLabels())):
		d.cache.Wrote(live)
		return nil
	}
	return d.relabel(ctx, live, desired)
}

func (d dependent[T]) delete(ctx context.Context, live T, why string) error {
	if err := d.pass.confirm(); err != nil {
		return err
	}
	// The version is named too: a pod that has started since we looked is no longer one to delete.
	options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: new(live.GetUID()), ResourceVersion: new(live.GetResourceVersion())}}
	if err := d.client.Delete(ctx, live.GetName(), options); err != nil {
		return staleIfGone(fmt.Errorf("delete %s %s: %w", d.kind, live.GetName(), err))
	}
	klog.FromContext(ctx).V(2).Info("Deleted child", "kind", d.kind, "child", klog.KObj(live), "reason", why)
	return nil
}

func (d dependent[T]) relabel(ctx context.Context, live, desired T) error {
	patched, changed, err := patchMetadata(ctx, d.pass, d.client, live, desired)
	if changed {
		d.cache.Wrote(patched)
	}
	return err
}

// attempt is one patch for one object.
type attempt struct {
	uid   types.UID
	patch string
}

// patchMetadata gives live the labels, annotations and owner of desired, and keeps what others added.
func patchMetadata[T controller.Object](ctx context.Context, p *pass, client client[T], live, desired T) (patched T, changed bool, err error) {
	patch := metadataPatch(p.Cluster, live, desired)
	if patch == nil {
		return live, false, nil
	}
	if _, futile := p.overruled.Get(attempt{live.GetUID(), string(patch)}); futile {
		return live, false, nil
	}
	// An owner that is gone, or that no longer wants its data deleted, would have live collected.
	if metav1.IsControlledBy(desired, p.Cluster) && !metav1.IsControlledBy(live, p.Cluster) {
		if err := p.confirm(); err != nil {
			return live, false, err
		}
	}
	if patched, err = client.Patch(ctx, live.GetName(), types.StrategicMergePatchType, patch, patchOptions); err != nil {
		return live, false, staleIfGone(fmt.Errorf("update the metadata of %s: %w", live.GetName(), err))
	}
	if rest := metadataPatch(p.Cluster, patched, desired); rest != nil {
		p.overruled.Add(attempt{patched.GetUID(), string(rest)}, nil)
	}
	klog.FromContext(ctx).V(2).Info("Updated a child's labels, annotations or owner", "child", klog.KObj(live))
	return patched, true, nil
}

// metadataPatch returns nil if nothing differs. The patch applies only to this version of live.
func metadataPatch(cluster *v1alpha1.CouchbaseCluster, live, desired metav1.Object) []byte {
	before := metav1.ObjectMeta{Labels: live.GetLabels(), Annotations: live.GetAnnotations(), OwnerReferences: live.GetOwnerReferences()}
	kept := maps.Clone(before.Labels)
	for key := range strings.SplitSeq(before.Annotations[annotationLabels], ",") {
		delete(kept, key)
	}
	after := metav1.ObjectMeta{
		Labels:          labels.Merge(kept, desired.GetLabels()),
		Annotations:     controller.OverlayAnnotations(before.Annotations, desired.GetAnnotations()),
		OwnerReferences: before.OwnerReferences,
	}
	if metav1.IsControlledBy(live, cluster) != metav1.IsControlledBy(desired, cluster) {
		others := slices.DeleteFunc(slices.Clone(before.OwnerReferences), func(ref metav1.OwnerReference) bool { return ref.UID == cluster.UID })
		after.OwnerReferences = slices.Concat(others, desired.GetOwnerReferences())
	}
	if equality.Semantic.DeepEqual(before, after) {
		return nil
	}

	after.ResourceVersion = live.GetResourceVersion()
	// Metadata always encodes, and always has a difference that a patch can express.
	from, _ := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: before})
	to, _ := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: after})
	patch, err := strategicpatch.CreateTwoWayMergePatch(from, to, metav1.PartialObjectMetadata{})
	utilruntime.Must(err)
	return patch
}
