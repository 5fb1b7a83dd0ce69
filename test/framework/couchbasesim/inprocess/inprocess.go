// Package inprocess runs the Couchbase simulator in the stand-in kubelet's pods.
package inprocess

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework/couchbasesim"
	"github.com/zonewise/zonewise/test/framework/kubelet"
)

// BrokenImage is an image whose server never comes up.
const BrokenImage = "couchbase/server:broken"

// Runtime plays the pods whose container is named v1alpha1.ContainerName.
func Runtime(world *couchbasesim.World) kubelet.Runtime {
	return func(ctx context.Context, pod *kubelet.Pod) error {
		if pod.Spec.Containers[0].Image == BrokenImage {
			<-ctx.Done()
			return nil
		}
		host := fmt.Sprintf("%s.%s.%s.svc", pod.Spec.Hostname, pod.Spec.Subdomain, pod.Namespace)
		server := world.Start(couchbasesim.Machine{Host: host, Zone: pod.Labels[v1alpha1.LabelGroup], Disk: cmp.Or(pod.Claims["default"], string(pod.UID))})
		defer server.Stop()
		err := couchbasesim.Listen(ctx, pod.IP, server.Handler())
		if len(pod.Claims) == 0 && errors.Is(context.Cause(ctx), kubelet.ErrDeleted) {
			world.SiteOf(host).Destroy(pod.Name)
		}
		return err
	}
}
