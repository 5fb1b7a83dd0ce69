package controller

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"
)

// listPageSize bounds how many untrimmed objects are in memory while a cache fills.
const listPageSize = 250

// confirmDelay is how long after creating an object we check that the informer has met it.
const confirmDelay = time.Second

// Object is a pointer to an API object.
type Object interface {
	comparable
	metav1.Object
	runtime.Object
}

// Informer is a cache of any kind, as a runner sees it.
type Informer interface {
	Run(ctx context.Context)
	WaitForSync(ctx context.Context) bool
}

// Source says which objects a cache holds, and how much of each.
type Source[T Object] struct {
	// Client is the REST client of the kind's API group.
	Client   cache.Getter
	Resource string
	// Namespace is empty for all namespaces.
	Namespace     string
	LabelSelector string
	FieldSelector string
	// Trim cuts an object down in place before it is stored, and may see one object twice.
	// The default drops the bulk of managedFields.
	Trim func(T)
	// Same reports that an update changes nothing that handlers read. The default is false.
	Same func(before, after T) bool
	// ListFailed, if set, hears why a list failed. The cache keeps trying.
	ListFailed func(error)
}

// Cache is an informer whose Get also sees our own writes. Callers must not change what it returns.
type Cache[T Object] struct {
	informer cache.TypedSharedIndexInformer[T]
	trim     func(T)
	same     func(before, after T) bool

	mu        sync.Mutex
	delivered []cache.DoneChecker
	handlers  map[cache.ResourceEventHandlerRegistration]func(before, after T)
	// written holds the results of our writes until the informer has seen them.
	written map[cache.ObjectName]T
}

// NewCache returns a cache of the objects that source describes.
func NewCache[T Object](example T, source Source[T]) *Cache[T] {
	if source.Trim == nil {
		source.Trim = TrimManagedFields[T]
	}
	lw := source.listWatch(func(page runtime.Object) (runtime.Object, error) {
		return page, meta.EachListItem(page, func(item runtime.Object) error {
			source.Trim(item.(T))
			return nil
		})
	})
	informer := cache.NewSharedIndexInformer(lw, example, 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	return WrapInformer(cache.NewTypedSharedIndexInformer[T](informer), source.Trim, source.Same)
}

// listWatch lists consistently, which keeps a new leader from acting on the past. Such a list
// also comes in pages, and shrink cuts each down before the next arrives.
func (s Source[T]) listWatch(shrink func(page runtime.Object) (runtime.Object, error)) *cache.ListWatch {
	lw := cache.NewFilteredListWatchFromClient(s.Client, s.Resource, s.Namespace, func(options *metav1.ListOptions) {
		options.LabelSelector, options.FieldSelector = s.LabelSelector, s.FieldSelector
	})
	list := lw.ListWithContextFunc
	lw.ListWithContextFunc = func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		options.ResourceVersion, options.Limit = "", listPageSize
		page, err := list(ctx, options)
		if err != nil {
			if s.ListFailed != nil {
				s.ListFailed(err)
			}
			return nil, err
		}
		return shrink(page)
	}
	return lw
}

// WrapInformer makes a cache of a generated informer that has not started. Trim and same
// mean what they do in Source; same may be nil.
func WrapInformer[T Object](informer cache.TypedSharedIndexInformer[T], trim func(T), same func(before, after T) bool) *Cache[T] {
	c := &Cache[T]{
		informer: informer, trim: trim, same: same,
		handlers: map[cache.ResourceEventHandlerRegistration]func(T, T){}, written: map[cache.ObjectName]T{},
	}
	utilruntime.Must(informer.SetTransform(func(obj any) (any, error) { // the signature is client-go's
		trim(obj.(T))
		return obj, nil
	}))
	registration, err := informer.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[T]{
		AddFunc:    func(obj T) { c.pending(cache.MetaObjectToName(obj)) },
		UpdateFunc: func(_, obj T) { c.pending(cache.MetaObjectToName(obj)) },
		DeleteFunc: func(obj cache.DeletedObject[T]) { c.pending(obj.GetObjectName()) },
	})
	utilruntime.Must(err)
	c.delivered = append(c.delivered, registration.HasSyncedChecker())
	return c
}

// TrimManagedFields keeps who wrote an object and drops the field lists, which are often half of it.
func TrimManagedFields[T Object](obj T) {
	managers := obj.GetManagedFields()
	for i := range managers {
		managers[i].FieldsV1 = nil
	}
}

// Run fills the cache and keeps it current until ctx ends.
func (c *Cache[T]) Run(ctx context.Context) { c.informer.RunWithContext(ctx) }

// WaitForSync waits until the cache is full and its handlers have seen every first object.
func (c *Cache[T]) WaitForSync(ctx context.Context) bool {
	c.mu.Lock()
	delivered := c.delivered
	c.mu.Unlock()
	return cache.WaitFor(ctx, "", delivered...)
}

// HasSynced reports whether the cache is full.
func (c *Cache[T]) HasSynced() bool { return c.informer.HasSynced() }

// OnChange calls handle for each change until ctx ends. Before is nil for a new object and
// after is nil for a deleted one; an object that was replaced under its name is both in turn.
// The deletion of an object given to Wrote may be told twice, and from another goroutine.
func (c *Cache[T]) OnChange(ctx context.Context, handle func(before, after T)) {
	var none T
	registration, err := c.informer.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[T]{
		AddFunc: func(obj T) { handle(none, obj) },
		UpdateFunc: func(before, after T) {
			switch {
			case before.GetUID() != after.GetUID():
				handle(before, none)
				handle(none, after)
			case c.same == nil || !c.same(before, after):
				handle(before, after)
			}
		},
		DeleteFunc: func(deleted cache.DeletedObject[T]) {
			// A tombstone is empty only for an object that no handler was ever shown.
			if deleted.OptionalObj != none {
				handle(deleted.OptionalObj, none)
			}
		},
	})
	if err != nil {
		return // the informer has stopped, so there is nothing left to hear
	}
	c.mu.Lock()
	c.delivered = append(c.delivered, registration.HasSyncedChecker())
	c.handlers[registration] = handle
	c.mu.Unlock()
	context.AfterFunc(ctx, func() {
		_ = c.informer.RemoveEventHandler(registration)
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.handlers, registration)
	})
}

// OnEach calls handle with both the old and the new state of each changed object.
func (c *Cache[T]) OnEach(ctx context.Context, handle func(obj T)) {
	c.OnChange(ctx, func(before, after T) {
		var none T
		if before != none {
			handle(before)
		}
		if after != none {
			handle(after)
		}
	})
}

// AddIndex adds an index for ByIndex. Call it before Run.
func (c *Cache[T]) AddIndex(name string, values func(T) []string) {
	utilruntime.Must(c.informer.AddTypedIndexers(cache.TypedIndexers[T]{
		name: func(obj T) ([]string, error) { return values(obj), nil },
	}))
}

// Get returns the named object, never older than the last one given to Wrote.
func (c *Cache[T]) Get(namespace, name string) (T, bool) {
	key := cache.NewObjectName(namespace, name)
	if obj, ok := c.pending(key); ok {
		return obj, true
	}
	item, _, _ := c.informer.GetStore().GetByKey(key.String())
	obj, ok := item.(T)
	return obj, ok
}

// List returns all objects in no order. Unlike Get, it may lag behind our writes.
func (c *Cache[T]) List() []T {
	items := c.informer.GetStore().List()
	objects := make([]T, len(items))
	for i, item := range items {
		objects[i] = item.(T)
	}
	return objects
}

// InNamespace is List for one namespace.
func (c *Cache[T]) InNamespace(namespace string) []T {
	return c.ByIndex(cache.NamespaceIndex, namespace)
}

// ByIndex is List for one value of an index.
func (c *Cache[T]) ByIndex(index, value string) []T {
	objects, err := c.informer.GetTypedIndexer().ByTypedIndex(index, value)
	utilruntime.Must(err) // only an index that was never added fails
	return objects
}

// Wrote takes over what the server returned for a write, trims it, and serves it from Get
// until the informer catches up. The object must be one that the cache's selectors match.
func (c *Cache[T]) Wrote(obj T) {
	c.trim(obj)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Reached(obj.GetResourceVersion()) {
		return
	}
	c.written[cache.MetaObjectToName(obj)] = obj
	if _, stored, _ := c.informer.GetStore().Get(obj); !stored {
		c.confirm(obj)
	}
}

// confirm tells the handlers if an object that we created is gone once the informer has caught
// up. A new list can skip the object's whole life, and then no event would.
func (c *Cache[T]) confirm(obj T) {
	time.AfterFunc(confirmDelay, func() {
		reached := c.Reached(obj.GetResourceVersion())
		switch _, exists := c.Get(obj.GetNamespace(), obj.GetName()); {
		case c.informer.IsStopped():
		case !reached:
			c.confirm(obj)
		case !exists:
			c.mu.Lock()
			handlers := slices.Collect(maps.Values(c.handlers))
			c.mu.Unlock()
			var none T
			for _, handle := range handlers {
				handle(obj, none)
			}
		}
	})
}

// Reached reports whether lists already show the write that returned resourceVersion.
func (c *Cache[T]) Reached(resourceVersion string) bool {
	order, err := resourceversion.CompareResourceVersion(c.informer.GetStore().LastStoreSyncResourceVersion(), resourceVersion)
	return err == nil && order >= 0
}

// pending returns our write to key while the informer has not seen it, and forgets it after.
func (c *Cache[T]) pending(key cache.ObjectName) (T, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	obj, ok := c.written[key]
	if ok && c.Reached(obj.GetResourceVersion()) {
		delete(c.written, key)
		return obj, false
	}
	return obj, ok
}
