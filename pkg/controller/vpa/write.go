package vpa

import (
	"cmp"
	"context"
	"encoding/json"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/digest"
	"github.com/zonewise/zonewise/internal/vpa/sizing"
	"github.com/zonewise/zonewise/internal/vpa/snapshot"
	"github.com/zonewise/zonewise/pkg/controller"
)

// VPAs do not go through controller.Applier: what makes one ours is vpa_butler's marker, which
// anyone may remove at any time to keep it.

// write creates or patches the planned VPA if it must, and reports whether the server keeps something else.
func (c *vpaController) write(ctx context.Context, s *snapshot.Snapshot, plan *sizing.Plan) (altered bool, err error) {
	why, live := plan.Change(), s.Objects[plan.Live]
	if why == "" {
		return false, nil
	}
	verb := "create"
	if live != nil {
		verb = "patch"
		if _, alteredByWebhook := c.writer.LastApplied.Compare(live, digest.Of(plan.Policy), func() string { return digest.Of(plan.Live) }); alteredByWebhook {
			return true, nil
		}
	}
	if c.options.DryRun {
		klog.FromContext(ctx).Info("Would write VPA", "verb", verb, "vpa", plan.Name, "reason", why, "mode", plan.Policy.Mode, "caps", plan.Policy.Caps())
		return false, nil
	}

	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("mode", plan.Policy.Mode, "caps", plan.Policy.Caps()))
	vpa := plan.VPA()
	if vpa.Namespace = s.NamespaceName; live == nil {
		vpa, err = c.writer.Create(ctx, vpa, why)
	} else {
		vpa, err = c.writer.Patch(ctx, live, types.MergePatchType, patchFor(vpa, live.ResourceVersion), why)
	}
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return false, nil // the event that says so is on its way
	} else if err != nil {
		return false, err
	}

	after := *plan
	after.Live = new(sizing.FromVPA(vpa))
	if altered = after.Change() != ""; altered {
		c.writer.LastApplied.Record(vpa, digest.Of(plan.Policy), digest.Of(after.Live))
	}
	return altered, nil
}

// mergePatch sets what we own and leaves the rest, fields of newer VPA releases included.
// A nil that is not omitted removes the field.
type mergePatch struct {
	Metadata struct {
		ResourceVersion string                  `json:"resourceVersion"`
		OwnerReferences []metav1.OwnerReference `json:"ownerReferences"`
	} `json:"metadata"`
	Spec struct {
		TargetRef    *autoscalingv1.CrossVersionObjectReference `json:"targetRef"`
		UpdatePolicy struct {
			UpdateMode           *vpav1.UpdateMode           `json:"updateMode"`
			MinReplicas          *int32                      `json:"minReplicas"`
			EvictionRequirements []vpav1.EvictionRequirement `json:"evictionRequirements"`
		} `json:"updatePolicy"`
		ResourcePolicy *vpav1.PodResourcePolicy `json:"resourcePolicy"`
	} `json:"spec"`
}

func patchFor(desired *vpav1.VerticalPodAutoscaler, resourceVersion string) []byte {
	var patch mergePatch
	patch.Metadata.ResourceVersion, patch.Metadata.OwnerReferences = resourceVersion, desired.OwnerReferences
	spec := desired.Spec
	patch.Spec.TargetRef, patch.Spec.ResourcePolicy = spec.TargetRef, spec.ResourcePolicy
	patch.Spec.UpdatePolicy.UpdateMode, patch.Spec.UpdatePolicy.MinReplicas = spec.UpdatePolicy.UpdateMode, spec.UpdatePolicy.MinReplicas
	body, _ := json.Marshal(patch) // API types always encode
	return body
}

// deleteUnused deletes the served VPAs that the plan has no use for.
func (c *vpaController) deleteUnused(ctx context.Context, s *snapshot.Snapshot, plan *sizing.Plan) (errs controller.Errors) {
	for _, vpa := range plan.Remove {
		switch why := cmp.Or(plan.Unserved, "it duplicates "+plan.Name); {
		case vpa.Deleting:
		case c.options.DryRun:
			klog.FromContext(ctx).Info("Would delete VPA", "vpa", vpa.Name, "reason", why)
		default:
			errs.Record(c.writer.Delete(ctx, s.Objects[vpa], why))
		}
	}
	return errs
}
