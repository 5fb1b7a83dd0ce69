package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/weights"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/kubelet"
	"github.com/zonewise/zonewise/test/framework/load"
)

const (
	varnishExample = "varnish-cluster-example"
	requests       = 3000
	// maxDeviations is how many standard deviations chance may put between a measured share and its prediction.
	maxDeviations = 5
)

func showVarnish(ctx context.Context, c *framework.Cluster) error {
	fmt.Printf("\nVarnish: where %d requests through each real varnishd went, measured / predicted (zoneBalancing: auto)\n\n", requests)
	if err := showSplit(ctx, c, 6); err != nil {
		return err
	}
	fmt.Print("\nThe same after kubectl scale deployment/nginx --replicas=5\n\n")
	if _, err := c.Kubectl(ctx, "", "scale", "deployment/nginx", "--replicas=5"); err != nil {
		return err
	}
	return showSplit(ctx, c, 5)
}

func showSplit(ctx context.Context, c *framework.Cluster, backendCount int) error {
	varnishes, backends, err := awaitPods(ctx, c, backendCount)
	if err != nil {
		return err
	}
	var disagreement error
	header := []string{"VARNISH IN"}
	for _, node := range nodes {
		header = append(header, fmt.Sprintf("TO %s (%d)", node.Zone, len(onNode(backends, node))))
	}
	rows := [][]string{header}
	for _, from := range nodes {
		for _, varnish := range onNode(varnishes, from) {
			url := "http://" + net.JoinHostPort(varnish.Status.PodIP, strconv.Itoa(v1alpha1.VarnishPort))
			result := load.Run(ctx, load.Options{URL: func() string { return url }, Count: requests})
			if result.Failed() > 0 {
				return fmt.Errorf("requests through %s failed: %v", varnish.Name, result.Failures)
			}
			row, predicted := []string{from.Zone}, weightsOf(from, backends).Shares(countByZone(backends))
			for _, to := range nodes {
				answers := 0
				for _, backend := range onNode(backends, to) {
					answers += result.Answers[backend.Name]
				}
				measured, want := float64(answers)/requests, predicted[to.Zone]
				row = append(row, fmt.Sprintf("%4.1f%% / %4.1f%%", 100*measured, 100*want))
				if math.Abs(measured-want) > maxDeviations*math.Sqrt(want*(1-want)/requests) {
					disagreement = fmt.Errorf("%s sent %.1f%% of its requests to %s, where %.1f%% were predicted", varnish.Name, 100*measured, to.Zone, 100*want)
				}
			}
			rows = append(rows, row)
		}
	}
	return errors.Join(printTable(rows), disagreement)
}

// awaitPods waits until the example's three Varnish pods all serve the given number of backends, with the weights for them.
func awaitPods(ctx context.Context, c *framework.Cluster, backendCount int) (varnishes, backends []corev1.Pod, err error) {
	err = framework.Await(ctx, func() error {
		pods, err := c.Kube.CoreV1().Pods("default").List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		varnishes, backends = nil, nil
		for _, pod := range pods.Items {
			switch {
			case pod.Labels["app"] == "nginx":
				backends = append(backends, pod)
			case kubelet.IsReady(&pod) && pod.Annotations[v1alpha1.AnnotationBackends] == strconv.Itoa(backendCount):
				varnishes = append(varnishes, pod)
			}
		}
		if len(varnishes) != 3 || len(backends) != backendCount {
			return fmt.Errorf("%d Varnish pods serve all of %d backends, want 3 and %d", len(varnishes), len(backends), backendCount)
		}
		for _, node := range nodes {
			want := fmt.Sprintf("%f", float64(weightsOf(node, backends).Local))
			for _, pod := range onNode(varnishes, node) {
				if have := pod.Annotations[v1alpha1.AnnotationLocalWeight]; have != want {
					return fmt.Errorf("%s serves the local weight %s, want %s", pod.Name, have, want)
				}
			}
		}
		return nil
	})
	return varnishes, backends, err
}

func onNode(pods []corev1.Pod, node framework.Node) []corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return pod.Spec.NodeName != node.Name })
}

func countByZone(pods []corev1.Pod) map[string]int {
	counts := map[string]int{}
	for _, node := range nodes {
		counts[node.Zone] = len(onNode(pods, node))
	}
	return counts
}

func weightsOf(node framework.Node, backends []corev1.Pod) weights.Weights {
	return weights.For(v1alpha1.ZoneBalancing{Type: v1alpha1.ZoneBalancingAuto}, weights.Topology{Backends: countByZone(backends)}, node.Zone)
}
