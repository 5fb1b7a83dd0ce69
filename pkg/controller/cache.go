package controller

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"
)

const (
	// confirmDelay is how long after creating an object we check that the informer has met it.
	confirmDelay = time.Second
	// failureExpiry is longer than an informer's longest wait between attempts.
	failureExpiry = 70 * time.Second
)

// Object is a pointer to an API object.
type Object interface {
	comparable
	metav1.Object
	runtime.Object
}

// NewObject returns an empty object or list.
func NewObject[T runtime.Object]() T { return reflect.New(reflect.TypeFor[T]().Elem()).Interface().(T) }

// Lister is a generated lister for one namespace, or for a kind that has none.
type Lister[T Object] interface {
	Get(name string) (T, error)
	List(selector labels.Selector) ([]T, error)
}

// ClusterScoped lets a lister or a client of a kind without namespaces stand in for a namespaced one.
func ClusterScoped[C any](unscoped C) func(namespace string) C {
	return func(string) C { return unscoped }
}

// Informer is a cache of any kind, as health checks see it.
type Informer interface {
	Kind() string
	WaitForSync(ctx context.Context) bool
	Err() error
}

// CacheOptions says how much of each object a cache keeps.
type CacheOptions[T Object] struct {
	// Kind is needed only where it is not the name of T.
	Kind string
	// Trim cuts an object down in place before it is stored, and may see one object twice.
	// The default drops the bulk of managedFields.
	Trim func(T)
	// Same reports that an update changes nothing that handlers read. The default is false.
	Same func(before, after T) bool
	// OnError, if set, hears why a list or a watch failed. The informer keeps trying.
	OnError func(error)
}

// Cache is a lister whose Get also sees our own writes. Callers must not change what it returns.
type Cache[T Object] struct {
	options  CacheOptions[T]
	informer cache.TypedSharedIndexInformer[T]
	lister   func(namespace string) Lister[T]
	convert  func(runtime.Object) T

	mu       sync.Mutex
	handlers map[cache.ResourceEventHandlerRegistration]func(before, after T)
	// assumed holds the results of our writes until the informer has seen them.
	assumed map[cache.ObjectName]T

	failure         error
	failedAt        time.Time
	failedAtVersion string
}

// NewCache joins a generated informer, which must not have started, with its lister.
func NewCache[T Object, L Lister[T]](informer cache.SharedIndexInformer, lister func(namespace string) L, options CacheOptions[T]) *Cache[T] {
	if options.Kind == "" {
		options.Kind = reflect.TypeFor[T]().Elem().Name()
	}
	if options.Trim == nil {
		options.Trim = trimManagedFields[T]
	}
	c := &Cache[T]{
		options: options, informer: cache.NewTypedSharedIndexInformer[T](informer),
		lister:   func(namespace string) Lister[T] { return lister(namespace) },
		convert:  func(obj runtime.Object) T { return obj.(T) },
		handlers: map[cache.ResourceEventHandlerRegistration]func(T, T){}, assumed: map[cache.ObjectName]T{},
	}
	utilruntime.Must(informer.SetTransform(func(obj any) (any, error) { return c.transform(obj.(runtime.Object)), nil })) // the signature is client-go's
	utilruntime.Must(informer.SetWatchErrorHandlerWithContext(c.recordFailure))
	_, err := c.informer.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[T]{
		AddFunc:    func(obj T) { c.pending(cache.MetaObjectToName(obj)) },
		UpdateFunc: func(_, obj T) { c.pending(cache.MetaObjectToName(obj)) },
		DeleteFunc: func(obj cache.DeletedObject[T]) { c.pending(obj.GetObjectName()) },
	})
	utilruntime.Must(err)
	return c
}

// Generated is an informer as a factory returns it.
type Generated interface {
	Informer() cache.SharedIndexInformer
}

// CacheOf is NewCache for objects that are kept whole.
func CacheOf[T Object, L Lister[T]](generated Generated, lister func(namespace string) L) *Cache[T] {
	return NewCache(generated.Informer(), lister, CacheOptions[T]{})
}

// ListOptions returns the tweak for an informer factory. Besides selecting, it asks for a
// consistent first list, which keeps a new leader from acting on the past.
func ListOptions(selectors metav1.ListOptions) func(*metav1.ListOptions) {
	return func(options *metav1.ListOptions) {
		options.LabelSelector, options.FieldSelector = selectors.LabelSelector, selectors.FieldSelector
		if options.ResourceVersion == "0" {
			options.ResourceVersion = ""
		}
	}
}

// Named returns the selectors for the object of that name, or for all if it is empty.
func Named(name string) metav1.ListOptions {
	if name == "" {
		return metav1.ListOptions{}
	}
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
}

// transform makes what the cache stores of what the server sent. It may see its own result.
func (c *Cache[T]) transform(sent runtime.Object) T {
	obj := c.convert(sent)
	c.options.Trim(obj)
	return obj
}

// trimManagedFields keeps who wrote an object and drops the field lists, which are often half of it.
func trimManagedFields[T Object](obj T) {
	managers := obj.GetManagedFields()
	for i := range managers {
		managers[i].FieldsV1 = nil
	}
	obj.SetManagedFields(managers)
}

// Kind names the kind that the cache holds.
func (c *Cache[T]) Kind() string { return c.options.Kind }

// StartWithContext starts an informer that belongs to no factory.
func (c *Cache[T]) StartWithContext(ctx context.Context) { go c.informer.RunWithContext(ctx) }

// HasSynced reports whether the cache has held a whole list.
func (c *Cache[T]) HasSynced() bool { return c.informer.HasSynced() }

// WaitForSync waits until the cache is synced and its handlers have seen every first object.
func (c *Cache[T]) WaitForSync(ctx context.Context) bool {
	checkers := []cache.DoneChecker{c.informer.HasSyncedChecker()}
	c.mu.Lock()
	for registration := range c.handlers {
		checkers = append(checkers, registration.HasSyncedChecker())
	}
	c.mu.Unlock()
	return cache.WaitFor(ctx, "", checkers...)
}

// Err says why the cache cannot fill or has fallen behind, if it has.
func (c *Cache[T]) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	// An informer does not report a recovery, but its version moves, or the errors stop.
	if c.informer.LastSyncResourceVersion() != c.failedAtVersion || time.Since(c.failedAt) > failureExpiry {
		return nil
	}
	return c.failure
}

func (c *Cache[T]) recordFailure(ctx context.Context, reflector *cache.Reflector, err error) {
	cache.DefaultWatchErrorHandler(ctx, reflector, err)
	c.mu.Lock()
	c.failure, c.failedAt, c.failedAtVersion = err, time.Now(), reflector.LastSyncResourceVersion()
	c.mu.Unlock()
	if c.options.OnError != nil {
		c.options.OnError(err)
	}
}

// OnChange calls handle for each change until ctx ends. Before is nil for a new object and
// after is nil for a deleted one; an object that was replaced under its name is both in turn.
// The deletion of an object given to Assume may be told twice, and from another goroutine.
func (c *Cache[T]) OnChange(ctx context.Context, handle func(before, after T)) {
	var none T
	registration, err := c.informer.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[T]{
		AddFunc: func(obj T) { handle(none, obj) },
		UpdateFunc: func(before, after T) {
			switch {
			case before.GetUID() != after.GetUID():
				handle(before, none)
				handle(none, after)
			case c.options.Same == nil || !c.options.Same(before, after):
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
	defer c.mu.Unlock()
	c.handlers[registration] = handle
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

// AddIndex adds an index for ByIndex. Call it before the informer starts.
func (c *Cache[T]) AddIndex(name string, values func(T) []string) {
	utilruntime.Must(c.informer.AddTypedIndexers(cache.TypedIndexers[T]{
		name: func(obj T) ([]string, error) { return values(obj), nil },
	}))
}

// Get returns the named object, never older than the last one given to Assume.
func (c *Cache[T]) Get(namespace, name string) (T, bool) {
	if obj, ok := c.pending(cache.NewObjectName(namespace, name)); ok {
		return obj, true
	}
	obj, err := c.lister(namespace).Get(name)
	return obj, err == nil
}

// List returns the objects of a namespace, or of all, in no order. Unlike Get, it may lag behind our writes.
func (c *Cache[T]) List(namespace string) []T {
	objects, _ := c.lister(namespace).List(labels.Everything()) // only what is no API object fails
	return objects
}

// ByIndex is List for one value of an index.
func (c *Cache[T]) ByIndex(index, value string) []T {
	objects, err := c.informer.GetTypedIndexer().ByTypedIndex(index, value)
	utilruntime.Must(err) // only an index that was never added fails
	return objects
}

// Assume takes over what the server returned for a write, trims it, and serves it from Get
// until the informer catches up. The object must be one that the informer selects.
func (c *Cache[T]) Assume(obj T) {
	c.options.Trim(obj)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reached(obj) {
		return
	}
	c.assumed[cache.MetaObjectToName(obj)] = obj
	if _, err := c.lister(obj.GetNamespace()).Get(obj.GetName()); err != nil {
		c.confirm(obj)
	}
}

// confirm tells the handlers if an object that we created is gone once the informer has caught
// up. A new list can skip the object's whole life, and then no event would.
func (c *Cache[T]) confirm(obj T) {
	time.AfterFunc(confirmDelay, func() {
		reached := c.reached(obj)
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

// reached reports whether the lister shows the write that returned obj, or something later.
func (c *Cache[T]) reached(obj T) bool {
	order, err := resourceversion.CompareResourceVersion(c.informer.GetStore().LastStoreSyncResourceVersion(), obj.GetResourceVersion())
	return err == nil && order >= 0
}

// pending returns our write to key while the informer has not seen it, and forgets it after.
func (c *Cache[T]) pending(key cache.ObjectName) (T, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	obj, ok := c.assumed[key]
	if ok && c.reached(obj) {
		delete(c.assumed, key)
		return obj, false
	}
	return obj, ok
}
