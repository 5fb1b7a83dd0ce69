package controller

import (
	"context"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/listers"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
)

// Where the server cannot stream a list, a generated informer holds all of it before it trims
// anything. The caches in this file cut each page down as it arrives, for the few kinds where
// that decides our peak memory. docs/architecture.md has the figures.

const listPageSize = 125

// ListWatchClient is the part of a typed client that fills a cache. L is the kind's list.
type ListWatchClient[L runtime.Object] interface {
	List(ctx context.Context, options metav1.ListOptions) (L, error)
	Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error)
}

// NewPagedCache returns a cache of the objects that client lists with the given selectors.
func NewPagedCache[T Object, L runtime.Object](client ListWatchClient[L], selectors metav1.ListOptions, options CacheOptions[T]) *Cache[T] {
	return newPagedCache(client, NewObject[T](), selectors, options)
}

func newPagedCache[T Object, L runtime.Object](client ListWatchClient[L], example runtime.Object, selectors metav1.ListOptions, options CacheOptions[T]) (c *Cache[T]) {
	informer := cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			return c.listInPages(ctx, Pages(client), selectors)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			ListOptions(selectors)(&options)
			return client.Watch(ctx, options)
		},
	}, example, 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	all := listers.New[T](informer.GetIndexer(), schema.GroupResource{})
	return NewCache(informer, func(namespace string) listers.ResourceIndexer[T] { return listers.NewNamespaced(all, namespace) }, options)
}

// Pages returns the function that lists one page through client.
func Pages[L runtime.Object](client ListWatchClient[L]) pager.ListPageFunc {
	return func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.List(ctx, options)
	}
}

// listInPages returns a whole list or an error. If a continue token expires, the pager starts
// again without a limit.
func (c *Cache[T]) listInPages(ctx context.Context, listPage pager.ListPageFunc, selectors metav1.ListOptions) (runtime.Object, error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page, err := listPage(ctx, options)
		if err != nil {
			return nil, err
		}
		position, err := meta.ListAccessor(page)
		if err != nil {
			return nil, err
		}
		shrunk := &metainternalversion.List{ListMeta: metav1.ListMeta{ResourceVersion: position.GetResourceVersion(), Continue: position.GetContinue()}}
		return shrunk, meta.EachListItem(page, func(item runtime.Object) error {
			shrunk.Items = append(shrunk.Items, c.transform(item))
			return nil
		})
	})
	pages.PageSize = listPageSize
	list, _, err := pages.List(ctx, selectors)
	return list, err
}

// Load fills the cache once, in place of its informer, for a command that reads and exits.
func (c *Cache[T]) Load(ctx context.Context, listPage pager.ListPageFunc, selectors metav1.ListOptions) error {
	list, err := c.listInPages(ctx, listPage, selectors)
	if err != nil {
		return err
	}
	return meta.EachListItem(list, func(item runtime.Object) error { return c.informer.GetStore().Add(item) })
}

// Projected is what a projection keeps of an object: its namespace, name, UID and
// resourceVersion, and one plain value.
type Projected[V any] struct {
	metav1.ObjectMeta
	Value V
}

// GetObjectKind implements runtime.Object.
func (*Projected[V]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

// DeepCopyObject implements runtime.Object. The value is shared, since nobody may change it.
func (p *Projected[V]) DeepCopyObject() runtime.Object { return new(*p) }

// Project pairs an object's identity with a value.
func Project[V any](obj metav1.Object, value V) *Projected[V] {
	return &Projected[V]{
		ObjectMeta: metav1.ObjectMeta{Namespace: obj.GetNamespace(), Name: obj.GetName(), UID: obj.GetUID(), ResourceVersion: obj.GetResourceVersion()},
		Value:      value,
	}
}

// NewProjection returns a cache of a kind that is numerous and of which little is read. Its
// handlers hear only of updates that change the value.
func NewProjection[T Object, V any, L runtime.Object](client ListWatchClient[L], extract func(T) V) *Cache[*Projected[V]] {
	c := newPagedCache(client, NewObject[T](), metav1.ListOptions{}, CacheOptions[*Projected[V]]{
		Kind: reflect.TypeFor[T]().Elem().Name(),
		Same: func(before, after *Projected[V]) bool { return reflect.DeepEqual(before.Value, after.Value) },
	})
	c.convert = func(obj runtime.Object) *Projected[V] {
		if listed, ok := obj.(T); ok {
			return Project(listed, extract(listed))
		}
		return obj.(*Projected[V])
	}
	return c
}
