package varnish

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// preferClose is the only name of PreferSameZone up to Kubernetes 1.32, and is deprecated since.
// In 1.33 and 1.34 a feature gate decides, so the server's version would not tell which it takes.
const preferClose = "PreferClose"

// applyService applies a Service, with its trafficDistribution spelled as the API server knows it.
func (c *varnishController) applyService(ctx context.Context, owner *clusterOwner, service *corev1.Service) error {
	if ptr.Deref(service.Spec.TrafficDistribution, "") == corev1.ServiceTrafficDistributionPreferSameZone {
		if !c.lacksPreferSameZone.Load() {
			if _, err := c.services.Apply(ctx, owner, service.DeepCopy()); !refusesField(err, "spec.trafficDistribution") {
				return err
			}
			c.lacksPreferSameZone.Store(true)
		}
		service.Spec.TrafficDistribution = new(preferClose)
	}
	return errorOf(c.services.Apply(ctx, owner, service))
}

func refusesField(err error, field string) bool {
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && refusal.ErrStatus.Details != nil &&
		slices.ContainsFunc(refusal.ErrStatus.Details.Causes, func(cause metav1.StatusCause) bool { return cause.Field == field })
}
