package controller

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// discoveryInterval is how soon a CRD that comes or goes is noticed.
const discoveryInterval = 2 * time.Second

// WhileServed calls run whenever the API server serves a custom resource, and ends run's
// context when it stops to. It calls missing once each time that it finds the resource absent.
// It returns when ctx has ended and run has returned.
func WhileServed(ctx context.Context, client cache.Getter, resource schema.GroupVersionResource, run func(context.Context), missing func()) {
	await := func(ctx context.Context, done func(served bool) bool) error {
		return wait.PollUntilContextCancel(ctx, discoveryInterval, true, func(ctx context.Context) (bool, error) {
			served, err := Served(ctx, client, resource)
			if err != nil && ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "Cannot ask the API server for a resource", "resource", resource.GroupResource())
			}
			return err == nil && done(served), nil
		})
	}
	for {
		reported := false
		if await(ctx, func(served bool) bool {
			if !served && !reported {
				reported = true
				missing()
			}
			return served
		}) != nil {
			return
		}

		present, cancel := context.WithCancel(ctx)
		go func() {
			defer cancel()
			_ = await(present, func(served bool) bool { return !served })
		}()
		run(present)
		<-present.Done()
	}
}

// Served reports whether the API server serves a resource of a named API group.
func Served(ctx context.Context, client cache.Getter, resource schema.GroupVersionResource) (bool, error) {
	body, err := client.Get().AbsPath("/apis", resource.Group, resource.Version).SetHeader("Accept", "application/json").DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	var list metav1.APIResourceList
	if err := json.Unmarshal(body, &list); err != nil {
		return false, err
	}
	return slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource }), nil
}
