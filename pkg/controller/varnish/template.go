package varnish

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

const (
	installContainer = "install-agent"
	varnishContainer = "varnish"
	agentContainer   = "varnish-controller"

	agentBinary = "/opt/zonewise/varnish-agent"
	workDir     = "/var/lib/varnish/varnishd"
	secretFile  = "/etc/varnish-secret/secret"

	// varnishUser is the user of the official images.
	varnishUser int64 = 1000
)

var (
	workMount   = corev1.VolumeMount{Name: "workdir", MountPath: "/var/lib/varnish"}
	vclMount    = corev1.VolumeMount{Name: "settings", MountPath: "/etc/varnish"}
	secretMount = corev1.VolumeMount{Name: "secret", MountPath: "/etc/varnish-secret", ReadOnly: true}
	purgeMount  = corev1.VolumeMount{Name: "zonewise-purge", MountPath: "/etc/varnish-purge", ReadOnly: true}
	agentMount  = corev1.VolumeMount{Name: "zonewise-agent", MountPath: "/opt/zonewise"}

	agentFlags = []string{
		"--listen-host=0.0.0.0",
		fmt.Sprint("--varnish-address=127.0.0.1:", v1alpha1.AdminPort),
		"--secret-file=" + secretFile,
		"--vcl-dir=" + vclMount.MountPath,
		"--varnish-workdir=" + workDir,
		"--purge-token-file=" + purgeMount.MountPath + "/" + purgeTokenKey,
	}
)

// layout is a version of the pod. An upgrade of the operator must restart nothing, so a
// StatefulSet keeps its layout until its template changes anyway.
type layout int

const (
	// firstLayout has firstVarnishImage as its default, its work directory on disk, and only its cache sized.
	firstLayout layout = iota
	currentLayout
)

// newPodSpec describes a Varnish pod. Any change to its result restarts the pods of clusters
// that roll, so it holds nothing that the agent can learn by watching.
func newPodSpec(s *snapshot, l layout) corev1.PodSpec {
	vc, spec, images, workMedium := s.vc, s.vc.Spec.Varnish, s.images, corev1.StorageMediumMemory
	if l == firstLayout {
		if workMedium = corev1.StorageMediumDefault; images.varnish == defaultVarnishImage {
			images.varnish = firstVarnishImage
		}
	}
	pod := corev1.PodSpec{
		ServiceAccountName: serviceAccount.name(vc),
		// varnishstat checks that the varnishd whose counters it reads is alive.
		ShareProcessNamespace: new(true),
		// Variables for every Service in the namespace could hide the user's own.
		EnableServiceLinks: new(false),
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), RunAsUser: new(varnishUser), RunAsGroup: new(varnishUser), FSGroup: new(varnishUser),
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		InitContainers: append([]corev1.Container{{
			Name: installContainer, Image: images.agent, ImagePullPolicy: spec.Controller.ImagePullPolicy,
			Command:         []string{"/varnish-agent", "install", agentBinary},
			Resources:       agentResources(spec.Controller),
			VolumeMounts:    []corev1.VolumeMount{agentMount},
			SecurityContext: lockedDown(),
		}}, extraInitContainers(spec)...),
		Containers:                []corev1.Container{newVarnishContainer(spec, images, l), newAgentContainer(vc, images)},
		Volumes:                   append(newVolumes(vc, workMedium), spec.ExtraVolumes...),
		NodeSelector:              vc.Spec.NodeSelector,
		Affinity:                  vc.Spec.Affinity,
		Tolerations:               vc.Spec.Tolerations,
		TopologySpreadConstraints: spreadConstraints(vc, s.podLabels),
		PriorityClassName:         vc.Spec.PriorityClassName,
	}
	if spec.ImagePullSecret != "" {
		pod.ImagePullSecrets = []corev1.LocalObjectReference{{Name: spec.ImagePullSecret}}
	}
	return pod
}

// stockContainer is what the two containers share. Both run the Varnish image, which brings
// the agent varnishstat, and both stay until the pod has drained.
func stockContainer(name string, spec v1alpha1.Varnish, images images) corev1.Container {
	return corev1.Container{
		Name: name, Image: cmp.Or(spec.Image, images.varnish), ImagePullPolicy: spec.ImagePullPolicy,
		Lifecycle: &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{
			Exec: &corev1.ExecAction{Command: append([]string{agentBinary, "drain"}, agentFlags...)},
		}},
		SecurityContext:          lockedDown(),
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}

func newVarnishContainer(spec v1alpha1.Varnish, images images, l layout) corev1.Container {
	container := stockContainer(varnishContainer, spec, images)
	container.Command, container.Args = []string{"varnishd"}, varnishArgs(spec, l)
	container.Env = []corev1.EnvVar{{Name: "VARNISH_DEFAULT_N", Value: workDir}} // for varnishlog and its kin under kubectl exec
	container.EnvFrom = spec.EnvFrom
	container.Resources = spec.Resources
	container.Ports = []corev1.ContainerPort{{Name: varnishPortName, ContainerPort: v1alpha1.VarnishPort}}
	container.VolumeMounts = append([]corev1.VolumeMount{workMount, readOnly(vclMount), secretMount, readOnly(agentMount)}, spec.ExtraVolumeMounts...)
	return container
}

func newAgentContainer(vc *v1alpha1.VarnishCluster, images images) corev1.Container {
	container := stockContainer(agentContainer, vc.Spec.Varnish, images)
	container.Command, container.Args = []string{agentBinary}, agentFlags
	container.Env = []corev1.EnvVar{
		fromField("NAMESPACE", "metadata.namespace"),
		fromField("POD_NAME", "metadata.name"),
		fromField("NODE_NAME", "spec.nodeName"),
		{Name: "VARNISH_CLUSTER_NAME", Value: vc.Name},
	}
	container.Resources = agentResources(vc.Spec.Varnish.Controller)
	container.Ports = []corev1.ContainerPort{
		{Name: exporterPortName, ContainerPort: v1alpha1.ExporterPort},
		{Name: agentMetricsPortName, ContainerPort: v1alpha1.AgentMetricsPort},
	}
	container.VolumeMounts = []corev1.VolumeMount{readOnly(workMount), vclMount, secretMount, purgeMount, readOnly(agentMount)}
	container.ReadinessProbe = &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/readyz", Port: intstr.FromInt32(v1alpha1.AgentHealthPort)}},
		PeriodSeconds: 1, TimeoutSeconds: 3, SuccessThreshold: 1, FailureThreshold: 3,
	}
	return container
}

func agentResources(sidecar v1alpha1.Sidecar) corev1.ResourceRequirements {
	if len(sidecar.Resources.Requests)+len(sidecar.Resources.Limits) > 0 {
		return sidecar.Resources
	}
	return corev1.ResourceRequirements{Requests: corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("32Mi"),
	}}
}

// extraInitContainers pass the restricted level too, unless the user has said how they run.
func extraInitContainers(spec v1alpha1.Varnish) []corev1.Container {
	var containers []corev1.Container
	for _, theirs := range spec.ExtraInitContainers {
		container := *theirs.DeepCopy()
		container.ImagePullPolicy = cmp.Or(container.ImagePullPolicy, corev1.PullIfNotPresent)
		switch security := container.SecurityContext; {
		case security == nil:
			container.SecurityContext = lockedDown()
			container.SecurityContext.ReadOnlyRootFilesystem = nil
		case security.RunAsUser != nil && *security.RunAsUser == 0 && security.RunAsNonRoot == nil:
			security.RunAsNonRoot = new(false)
		}
		containers = append(containers, container)
	}
	return containers
}

func newVolumes(vc *v1alpha1.VarnishCluster, workMedium corev1.StorageMedium) []corev1.Volume {
	scratch := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
	secretName, key := vc.AdminSecret()
	return []corev1.Volume{
		// On a disk, writing the shared log back would stall varnishd's threads.
		{Name: workMount.Name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: workMedium}}},
		{Name: vclMount.Name, VolumeSource: scratch},
		{Name: agentMount.Name, VolumeSource: scratch},
		{Name: secretMount.Name, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{
			SecretName: secretName, Items: []corev1.KeyToPath{{Key: key, Path: "secret"}}, DefaultMode: new(int32(0o444)),
		}}},
		// Always there, so that turning purging on restarts nothing.
		{Name: purgeMount.Name, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{
			SecretName: purgeSecret.name(vc), Items: []corev1.KeyToPath{{Key: purgeTokenKey, Path: purgeTokenKey}}, Optional: new(true),
		}}},
	}
}

func spreadConstraints(vc *v1alpha1.VarnishCluster, podLabels map[string]string) []corev1.TopologySpreadConstraint {
	constraints := slices.Clone(vc.Spec.TopologySpreadConstraints)
	affinity := cmp.Or(vc.Spec.Affinity, &corev1.Affinity{})
	if len(constraints) == 0 && affinity.PodAffinity == nil && affinity.PodAntiAffinity == nil {
		// Only a preference: a lost zone, or nodes without one, must not leave pods pending.
		constraints = []corev1.TopologySpreadConstraint{{MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.ScheduleAnyway}}
	}
	for i := range constraints {
		constraints[i].LabelSelector = cmp.Or(constraints[i].LabelSelector, &metav1.LabelSelector{MatchLabels: podLabels})
	}
	return constraints
}

func lockedDown() *corev1.SecurityContext {
	return &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
		Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	}
}

func readOnly(mount corev1.VolumeMount) corev1.VolumeMount {
	mount.ReadOnly = true
	return mount
}

func fromField(name, path string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}}
}
