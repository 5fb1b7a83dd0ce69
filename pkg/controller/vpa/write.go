package vpa

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/vpa/sizing"
	"github.com/zonewise/zonewise/pkg/controller"
)

// VPAs do not go through controller.Applier: what makes one ours is vpa_butler's marker, which
// anyone may remove at any time to keep it. So every patch and delete names the resourceVersion
// at which we saw the marker.

// write creates or patches the planned VPA, and reports if the server stored something else.
func (l *loop) write(ctx context.Context, s *snapshot, plan *sizing.Plan, why string) (*alteration, error) {
	verb, send := "create", l.create
	if plan.Live != nil {
		verb, send = "patch", l.patch
	}
	log := func(logger klog.Logger, message string) {
		if logger.Enabled() {
			logger.Info(message, "verb", verb, "vpa", plan.Name, "reason", why, "mode", plan.Policy.Mode, "caps", plan.Policy.Caps())
		}
	}
	if l.options.DryRun {
		log(klog.FromContext(ctx), "Would write VPA")
		return nil, nil
	}

	written, err := send(ctx, s, plan)
	switch {
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause), plan.Live != nil && apierrors.IsNotFound(err):
		return nil, nil // the event that says so is on its way
	case err != nil:
		return nil, fmt.Errorf("%s VPA %s: %w", verb, plan.Name, err)
	}
	log(klog.FromContext(ctx).V(2), "Wrote VPA")
	stored := controller.Project(written, observe(written))
	l.vpas.Wrote(stored)

	after := *plan
	if after.Live = &stored.Value.Autoscaler; after.Change() != "" {
		return &alteration{asked: plan.Policy, stored: after.Live}, nil
	}
	return nil, nil
}

func (l *loop) create(ctx context.Context, s *snapshot, plan *sizing.Plan) (*vpav1.VerticalPodAutoscaler, error) {
	return l.client.VerticalPodAutoscalers(s.NamespaceName).Create(ctx, plan.VPA(), metav1.CreateOptions{FieldManager: controller.FieldManager})
}

// mergePatch sets what we own and leaves the rest, fields of newer VPA releases included.
// A nil that is not omitted removes the field.
type mergePatch struct {
	Metadata struct {
		ResourceVersion string                  `json:"resourceVersion"`
		Annotations     map[string]*string      `json:"annotations"`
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

func (l *loop) patch(ctx context.Context, s *snapshot, plan *sizing.Plan) (*vpav1.VerticalPodAutoscaler, error) {
	var patch mergePatch
	patch.Metadata.ResourceVersion = s.versions[plan.Live].ResourceVersion
	patch.Metadata.OwnerReferences = plan.Owners
	patch.Metadata.Annotations = map[string]*string{sizing.AnnotationFlags: nil}
	if plan.Policy.Flags != "" {
		patch.Metadata.Annotations[sizing.AnnotationFlags] = &plan.Policy.Flags
	}
	spec := plan.VPA().Spec
	patch.Spec.TargetRef, patch.Spec.ResourcePolicy = spec.TargetRef, spec.ResourcePolicy
	patch.Spec.UpdatePolicy.UpdateMode, patch.Spec.UpdatePolicy.MinReplicas = spec.UpdatePolicy.UpdateMode, spec.UpdatePolicy.MinReplicas

	body, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	return l.client.VerticalPodAutoscalers(s.NamespaceName).Patch(ctx, plan.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: controller.FieldManager})
}

// remove deletes the served VPAs that the plan has no use for.
func (l *loop) remove(ctx context.Context, s *snapshot, plan *sizing.Plan) error {
	var failures []error
	for _, vpa := range plan.Remove {
		logger := klog.FromContext(ctx).WithValues("vpa", vpa.Name, "reason", cmp.Or(plan.Unserved, "it duplicates "+plan.Name))
		switch seen := s.versions[vpa]; {
		case vpa.Deleting:
		case l.options.DryRun:
			logger.Info("Would delete VPA")
		default:
			err := l.client.VerticalPodAutoscalers(s.NamespaceName).Delete(ctx, vpa.Name, metav1.DeleteOptions{
				Preconditions: &metav1.Preconditions{UID: &seen.UID, ResourceVersion: &seen.ResourceVersion},
			})
			if err == nil {
				logger.V(2).Info("Deleted VPA")
			} else if !apierrors.IsNotFound(err) {
				failures = append(failures, fmt.Errorf("delete VPA %s: %w", vpa.Name, err))
			}
		}
	}
	return errors.Join(failures...)
}
