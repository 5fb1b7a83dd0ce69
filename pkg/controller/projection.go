package controller

import (
	"context"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
)

// Projected is what a Projection keeps of an object: its namespace, name, UID and
// resourceVersion, and one plain value.
type Projected[V any] struct {
	metav1.ObjectMeta
	Value V
}

// Project pairs an object's identity with a value.
func Project[V any](obj metav1.Object, value V) *Projected[V] {
	return &Projected[V]{
		ObjectMeta: metav1.ObjectMeta{Namespace: obj.GetNamespace(), Name: obj.GetName(), UID: obj.GetUID(), ResourceVersion: obj.GetResourceVersion()},
		Value:      value,
	}
}

// GetObjectKind implements runtime.Object.
func (*Projected[V]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

// DeepCopyObject implements runtime.Object. The value is shared, since nobody may change it.
func (p *Projected[V]) DeepCopyObject() runtime.Object { return new(*p) }

// Projection is a cache for kinds that are numerous and of which little is read. Its handlers
// hear only of updates that change the value.
type Projection[V any] struct {
	*Cache[*Projected[V]]
	list cache.ListWithContextFunc
}

// NewProjection returns a cache of what project makes of each object. Source's Trim and Same are not used.
func NewProjection[T Object, V any](example T, source Source[T], project func(T) V) Projection[V] {
	convert := func(obj T) *Projected[V] { return Project(obj, project(obj)) }
	lw := source.listWatch(func(page runtime.Object) (runtime.Object, error) {
		position, err := meta.ListAccessor(page)
		if err != nil {
			return nil, err
		}
		projected := &metainternalversion.List{ListMeta: metav1.ListMeta{ResourceVersion: position.GetResourceVersion(), Continue: position.GetContinue()}}
		return projected, meta.EachListItem(page, func(item runtime.Object) error {
			projected.Items = append(projected.Items, convert(item.(T)))
			return nil
		})
	})
	informer := cache.NewSharedIndexInformer(lw, example, 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	c := WrapInformer(cache.NewTypedSharedIndexInformer[*Projected[V]](informer), func(*Projected[V]) {},
		func(before, after *Projected[V]) bool { return reflect.DeepEqual(before.Value, after.Value) })
	utilruntime.Must(informer.SetTransform(func(obj any) (any, error) { // the signature is client-go's
		if watched, ok := obj.(T); ok {
			return convert(watched), nil
		}
		return obj, nil
	}))
	return Projection[V]{Cache: c, list: lw.ListWithContextFunc}
}

// Value returns the value of the named object, or nil.
func (p Projection[V]) Value(namespace, name string) *V {
	if projected, ok := p.Get(namespace, name); ok {
		return &projected.Value
	}
	return nil
}

// Load fills the cache once, in place of Run, for a command that reads and exits.
func (p Projection[V]) Load(ctx context.Context) error {
	return pager.New(pager.ListPageFunc(p.list)).EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		return p.informer.GetStore().Add(item)
	})
}
