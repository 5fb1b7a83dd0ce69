package main

import (
	"context"
	"encoding/json"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"

	"github.com/zonewise/zonewise/internal/vpa/sizing"
)

// floor sends the writes that a controller must, with nothing to read or decide first.
func (r *vpaRun) floor(ctx context.Context) (result *vpaResult, err error) {
	create := func(deployment metav1.ObjectMeta) error { return r.createVPA(ctx, deployment) }
	raise := func(ctx context.Context, i int) error {
		vpa := floorVPA(r.deployments[i], largerCap)
		patch, err := json.Marshal(map[string]vpav1.VerticalPodAutoscalerSpec{"spec": vpa.Spec})
		if err == nil {
			_, err = r.operator.VPA.AutoscalingV1().VerticalPodAutoscalers(vpa.Namespace).Patch(ctx, vpa.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		}
		return err
	}

	result = &vpaResult{}
	if result.start, err = r.timeUntil(ctx, r.workloads, usualCap, func() error {
		return inParallel(ctx, r.workloads, func(_ context.Context, i int) error { return create(r.deployments[i]) })
	}); err != nil {
		return nil, err
	}
	if result.newWorkloadMillis, err = r.timeNewWorkloads(ctx, 21, create); err != nil {
		return nil, err
	}
	result.largerNode, err = r.timeUntil(ctx, r.workloads, largerCap, func() error { return inParallel(ctx, r.workloads, raise) })
	return result, err
}

func (r *vpaRun) createVPA(ctx context.Context, deployment metav1.ObjectMeta) error {
	_, err := r.operator.VPA.AutoscalingV1().VerticalPodAutoscalers(deployment.Namespace).Create(ctx, floorVPA(deployment, usualCap), metav1.CreateOptions{})
	return err
}

func floorVPA(deployment metav1.ObjectMeta, cpuCap int64) *vpav1.VerticalPodAutoscaler {
	defaults := sizing.NewDefaults()
	plan := sizing.Plan{
		Name:   deployment.Name + "-deployment",
		Owners: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: sizing.KindDeployment, Name: deployment.Name, UID: deployment.UID}},
		Policy: sizing.Policy{
			Target: autoscalingv1.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: sizing.KindDeployment, Name: deployment.Name},
			Mode:   defaults.Mode,
			Containers: []sizing.ContainerPolicy{{
				Name: sizing.AllContainers, Resources: sizing.ResourceSet{true, true}, Values: defaults.Values,
				Min: defaults.MinAllowed, Max: sizing.Amounts{cpuCap, cpuCap * (4 << 30) / 1000},
			}},
		},
	}
	vpa := plan.VPA()
	vpa.Namespace = deployment.Namespace
	return vpa
}
