package main

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

type apiObject interface {
	metav1.Object
	runtime.Object
}

// tally calls add with 1 for each version of an object that appears, and with -1 for each that
// goes, until ctx ends. It returns once the objects that exist have been counted.
func tally[T apiObject](ctx context.Context, client rest.Interface, resource string, empty T, add func(obj T, delta int)) {
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client, resource, metav1.NamespaceAll, fields.Everything()),
		ObjectType:    empty,
		Handler: cache.ResourceEventHandlerFuncs{ // the signatures are client-go's
			AddFunc: func(obj any) { add(obj.(T), 1) },
			UpdateFunc: func(before, after any) {
				add(before.(T), -1)
				add(after.(T), 1)
			},
			DeleteFunc: func(obj any) {
				if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
					obj = tombstone.Obj
				}
				add(obj.(T), -1)
			},
		},
	})
	go informer.RunWithContext(ctx)
	cache.WaitForCacheSync(ctx.Done(), informer.HasSynced)
}
