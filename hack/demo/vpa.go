package main

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"

	"github.com/zonewise/zonewise/test/framework"
)

// exampleWorkloads counts what manifests/examples runs: three workloads, nginx and Varnish.
const exampleWorkloads = 5

func showCaps(ctx context.Context, c *framework.Cluster) error {
	var sizes []string
	for _, node := range nodes {
		sizes = append(sizes, node.CPU+"/"+node.Memory)
	}
	fmt.Printf("\nVerticalPodAutoscalers: each workload's caps, on nodes of %s\n\n", strings.Join(sizes, ", "))

	var vpas *vpav1.VerticalPodAutoscalerList
	if err := framework.Await(ctx, func() (err error) {
		vpas, err = c.VPA.AutoscalingV1().VerticalPodAutoscalers("default").List(ctx, metav1.ListOptions{})
		if err == nil && len(vpas.Items) != exampleWorkloads {
			err = fmt.Errorf("there are %d VPAs, want %d", len(vpas.Items), exampleWorkloads)
		}
		return err
	}); err != nil {
		return err
	}
	rows := [][]string{{"WORKLOAD", "MODE", "CONTAINER", "MAX CPU", "MAX MEMORY"}}
	for _, vpa := range vpas.Items {
		for _, policy := range vpa.Spec.ResourcePolicy.ContainerPolicies {
			rows = append(rows, []string{
				vpa.Spec.TargetRef.Kind + "/" + vpa.Spec.TargetRef.Name, string(*vpa.Spec.UpdatePolicy.UpdateMode), policy.ContainerName,
				policy.MaxAllowed.Cpu().String(), fmt.Sprintf("%.1fGi", policy.MaxAllowed.Memory().AsApproximateFloat64()/(1<<30)),
			})
		}
	}
	return printTable(rows)
}
