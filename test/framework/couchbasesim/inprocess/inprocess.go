// Package inprocess runs the Couchbase simulator in the stand-in kubelet's pods.
package inprocess

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"

	"k8s.io/utils/ptr"

	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework/couchbasesim"
	"github.com/zonewise/zonewise/test/framework/kubelet"
)

// BrokenImage is an image whose server never comes up.
const BrokenImage = "couchbase/server:broken"

const imageUser = 1000

var version = regexp.MustCompile(`\d+\.\d+\.\d+$`)

// Runtime plays the pods whose container is named v1alpha1.ContainerName.
func Runtime(world *couchbasesim.World) kubelet.Runtime {
	return func(ctx context.Context, pod *kubelet.Pod) error {
		container := &pod.Spec.Containers[0]
		// As any other user, the image's scripts need capabilities that the pod does not have.
		asItsUser := pod.Spec.SecurityContext != nil && ptr.Deref(pod.Spec.SecurityContext.RunAsUser, 0) == imageUser
		if container.Image == BrokenImage || !asItsUser {
			<-ctx.Done()
			return nil
		}
		host := fmt.Sprintf("%s.%s.%s.svc", pod.Spec.Hostname, pod.Spec.Subdomain, pod.Namespace)
		server := world.Start(couchbasesim.Machine{
			Host: host, Zone: pod.Labels[v1alpha1.LabelGroup], Disk: cmp.Or(pod.Claims["default"], string(pod.UID)),
			Version: version.FindString(container.Image), MemoryMiB: int(container.Resources.Limits.Memory().Value() >> 20),
		})
		defer server.Stop()
		err := couchbasesim.Listen(ctx, pod.IP, server.Handler())
		if pod.Claims["default"] == "" && errors.Is(context.Cause(ctx), kubelet.ErrDeleted) {
			world.SiteOf(host).Destroy(pod.Name)
		}
		return err
	}
}
