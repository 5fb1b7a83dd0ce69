package main

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/zonewise/zonewise/test/framework"
)

// The objects here carry the labels, variables, probes and image lists of production, since
// decoding and caching those is much of a controller's cost.

var zones = []string{"zone-a", "zone-b", "zone-c"}

func heavyLabels(app string) map[string]string {
	return map[string]string{
		"app": app, "app.kubernetes.io/name": app, "app.kubernetes.io/instance": app + "-production",
		"app.kubernetes.io/version": "4.17.2", "app.kubernetes.io/managed-by": "Helm", "helm.sh/chart": "service-12.4.0", "team": "checkout",
	}
}

// heavyPodTemplate describes a pod with one container, which serves port 8080.
func heavyPodTemplate(app string) corev1.PodTemplateSpec {
	probe := &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/healthz", Port: intstr.FromString("http")}}}
	size := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("128Mi")}
	container := corev1.Container{
		Name: "app", Image: "registry.example/" + app + ":4.17.2", Args: []string{"--config=/etc/app/config.yaml", "--log-format=json"},
		Ports:     []corev1.ContainerPort{{Name: "http", ContainerPort: 8080}},
		Resources: corev1.ResourceRequirements{Requests: size, Limits: size}, LivenessProbe: probe, ReadinessProbe: probe,
	}
	for i := range 20 {
		container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprintf("SERVICE_SETTING_%02d", i), Value: strings.Repeat("value-", 8)})
	}
	template := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{
		Labels: heavyLabels(app), Annotations: map[string]string{"checksum/config": strings.Repeat("5f", 32), "prometheus.io/scrape": "true"},
	}}
	for _, name := range []string{"config", "certificates", "scratch"} {
		template.Spec.Volumes = append(template.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/etc/app/" + name})
	}
	template.Spec.Containers = []corev1.Container{container}
	return template
}

// heavyNode describes the i-th node, with 8 cores and 32Gi. Nodes take turns in the zones.
func heavyNode(i int) *corev1.Node {
	name := fmt.Sprintf("node-%d", i)
	size := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("8"), corev1.ResourceMemory: resource.MustParse("32Gi"), corev1.ResourcePods: resource.MustParse("110")}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			corev1.LabelHostname: name, corev1.LabelTopologyZone: zones[i%len(zones)], corev1.LabelTopologyRegion: "region-1",
			corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64", corev1.LabelInstanceTypeStable: "general-8",
		}},
		Status: corev1.NodeStatus{Capacity: size, Allocatable: size.DeepCopy(), Conditions: []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", Message: "kubelet is posting ready status"},
		}},
	}
	for image := range 50 {
		repository := fmt.Sprintf("registry.example/team/service-%d", image)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
			Names: []string{repository + "@sha256:" + strings.Repeat("9c", 32), repository + ":4.17.2"}, SizeBytes: 200 << 20,
		})
	}
	return node
}

// addHeavyNodes creates the first n nodes.
func addHeavyNodes(ctx context.Context, c *framework.Cluster, n int) error {
	return inParallel(ctx, n, func(ctx context.Context, i int) error {
		_, err := c.Kube.CoreV1().Nodes().Create(ctx, heavyNode(i), metav1.CreateOptions{})
		return err
	})
}

// addOtherPods creates pods that no controller should care about.
func addOtherPods(ctx context.Context, c *framework.Cluster, namespace string, n int) error {
	return inParallel(ctx, n, func(ctx context.Context, i int) error {
		template := heavyPodTemplate(fmt.Sprintf("other-%d", i/10))
		template.Name = fmt.Sprintf("other-%d", i)
		_, err := c.Kube.CoreV1().Pods(namespace).Create(ctx, &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, metav1.CreateOptions{})
		return err
	})
}
