package servergroups

import (
	"cmp"
	"encoding/json"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	netutils "k8s.io/utils/net"

	"github.com/zonewise/zonewise/internal/couchbase"
	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/pkg/scheduler"
)

const (
	// stateDirectory holds a node's name, membership, logs and, by default, data.
	stateDirectory = "/opt/couchbase/var/lib/couchbase"
	// couchbaseUser is the image's user and group.
	couchbaseUser int64 = 1000
	// shutdownSeconds lets the data service write out what it holds in memory.
	shutdownSeconds int64 = 1200
	// maxClassAnnotation leaves most of the room for annotations to others.
	maxClassAnnotation = 64 << 10
)

// serviceNames maps the spec's services to Couchbase's own names for them.
var serviceNames = map[v1alpha1.Service]string{
	v1alpha1.ServiceData: "kv", v1alpha1.ServiceIndex: "index", v1alpha1.ServiceQuery: "n1ql",
	v1alpha1.ServiceSearch: "fts", v1alpha1.ServiceEventing: "eventing", v1alpha1.ServiceAnalytics: "cbas",
}

func mountPath(volume string) string {
	switch volume {
	case membership.VolumeDefault:
		return stateDirectory
	case membership.VolumeLogs:
		return stateDirectory + "/logs"
	}
	return "/mnt/" + volume
}

func nodeSetup(o membership.Objects, m *v1alpha1.Member) couchbase.NodeSetup {
	setup := couchbase.NodeSetup{Host: o.Cluster.Host(m.Name), IPv6: netutils.IsIPv6String(o.Pods[m.Name].Status.PodIP)}
	for _, service := range m.Services {
		setup.Services = append(setup.Services, serviceNames[service])
	}
	for _, volume := range m.Volumes {
		switch {
		case volume == membership.VolumeData:
			setup.DataPath = mountPath(volume)
		case volume == membership.VolumeIndex:
			setup.IndexPath = mountPath(volume)
		case strings.HasPrefix(volume, membership.VolumeAnalytics):
			setup.AnalyticsPaths = append(setup.AnalyticsPaths, mountPath(volume))
		}
	}
	return setup
}

func ownedBy(cluster *v1alpha1.CouchbaseCluster) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(cluster, v1alpha1.CouchbaseClusterKind)}
}

// dataOwner returns the owner of what outlives the cluster unless the user asked otherwise.
func dataOwner(cluster *v1alpha1.CouchbaseCluster) []metav1.OwnerReference {
	if cluster.Spec.DeletionPolicy == v1alpha1.Delete {
		return ownedBy(cluster)
	}
	return nil
}

// memberMeta lays our labels and annotations over a template's.
func memberMeta(cluster *v1alpha1.CouchbaseCluster, m *v1alpha1.Member, name string, template v1alpha1.Metadata, annotations map[string]string) metav1.ObjectMeta {
	own := labels.Merge(cluster.Selector(), labels.Set{v1alpha1.LabelClass: m.Class, v1alpha1.LabelMember: m.Name})
	if m.Group != "" {
		own[v1alpha1.LabelGroup] = m.Group
	}
	identity, _ := json.Marshal(m.MemberIdentity) // strings always encode
	annotations[v1alpha1.AnnotationMember] = string(identity)
	if len(template.Labels) > 0 {
		annotations[annotationLabels] = controller.ListKeys(template.Labels)
	}
	return metav1.ObjectMeta{
		Namespace: cluster.Namespace, Name: name,
		Labels:      labels.Merge(template.Labels, own),
		Annotations: controller.MarkAnnotations(labels.Merge(template.Annotations, annotations)),
	}
}

func newClaim(o membership.Objects, m *v1alpha1.Member, volume string) *corev1.PersistentVolumeClaim {
	class := *o.ClassOf(m)
	template := membership.ClaimTemplates(o.Cluster, &class)[volume]
	annotations := map[string]string{v1alpha1.AnnotationPhase: string(m.Phase), v1alpha1.AnnotationInitialSize: new(o.InitialSize(m, volume)).String()}
	if volume == membership.VolumeDefault {
		class.Size, class.ServerGroups = 0, nil                              // no pod depends on them
		if text, _ := json.Marshal(class); len(text) <= maxClassAnnotation { // API types always encode
			annotations[v1alpha1.AnnotationClass] = string(text)
		}
	}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: memberMeta(o.Cluster, m, m.Claim(volume), template.Metadata.Metadata, annotations), Spec: template.Spec}
	claim.Labels[v1alpha1.LabelClusterUID], claim.OwnerReferences = string(o.Cluster.UID), dataOwner(o.Cluster)
	if len(claim.Spec.AccessModes) == 0 {
		claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	}
	return claim
}

func podMeta(cluster *v1alpha1.CouchbaseCluster, class *v1alpha1.ServerClass, m *v1alpha1.Member, revision string) metav1.ObjectMeta {
	meta := memberMeta(cluster, m, m.Name, class.Pod.Metadata, map[string]string{v1alpha1.AnnotationRevision: revision})
	meta.OwnerReferences = ownedBy(cluster)
	for _, service := range m.Services {
		meta.Labels[v1alpha1.LabelServicePrefix+string(service)] = "enabled"
	}
	if m.Evictable {
		meta.Labels[v1alpha1.LabelEvictable] = "true"
	}
	return meta
}

// newPod makes a pod from the class as it is now, but with the image and volumes that the
// member has always had.
func newPod(o membership.Objects, m *v1alpha1.Member) *corev1.Pod {
	cluster, class := o.Cluster, o.ClassOf(m)
	template := &class.Pod.Spec
	pod := &corev1.Pod{
		ObjectMeta: podMeta(cluster, class, m, o.PodRevision(m)),
		Spec: corev1.PodSpec{
			Hostname: m.Name, Subdomain: cluster.Name,
			Containers:                    []corev1.Container{newContainer(class, m)},
			ReadinessGates:                []corev1.PodReadinessGate{{ConditionType: v1alpha1.ReadinessGate}},
			TerminationGracePeriodSeconds: new(shutdownSeconds),
			EnableServiceLinks:            new(false),
			SecurityContext:               securityContext(cluster.Spec.Security.PodSecurityContext, m.Image),

			Affinity:                     affinity(cluster, template, m.Group),
			NodeSelector:                 template.NodeSelector,
			Tolerations:                  template.Tolerations,
			TopologySpreadConstraints:    template.TopologySpreadConstraints,
			PriorityClassName:            template.PriorityClassName,
			SchedulerName:                template.SchedulerName,
			RuntimeClassName:             template.RuntimeClassName,
			ServiceAccountName:           template.ServiceAccountName,
			AutomountServiceAccountToken: new(template.AutomountServiceAccountToken),
			ImagePullSecrets:             template.ImagePullSecrets,
			DNSConfig:                    template.DNSConfig,
		},
	}

	mount := func(volume string, source corev1.VolumeSource) {
		server := &pod.Spec.Containers[0]
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: volume, VolumeSource: source})
		server.VolumeMounts = append(server.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: mountPath(volume)})
	}
	if !membership.Persistent(m) {
		// This at least outlasts a restart of the container or of the node.
		mount(membership.VolumeDefault, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	}
	for _, volume := range m.Volumes {
		mount(volume, corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: m.Claim(volume)}})
	}
	return pod
}

// securityContext fills in what the spec leaves out, since the image starts only as its own user.
// Red Hat's runs as the user that OpenShift assigns, and whoever names another user knows their image.
func securityContext(given *corev1.PodSecurityContext, image string) *corev1.PodSecurityContext {
	if given != nil && (strings.Contains(image, "redhat") || given.RunAsUser != nil && *given.RunAsUser != couchbaseUser) {
		return given
	}
	merged := cmp.Or(given.DeepCopy(), &corev1.PodSecurityContext{})
	merged.RunAsUser = new(couchbaseUser)
	merged.RunAsNonRoot = cmp.Or(merged.RunAsNonRoot, new(true))
	merged.RunAsGroup = cmp.Or(merged.RunAsGroup, new(couchbaseUser))
	merged.FSGroup = cmp.Or(merged.FSGroup, new(couchbaseUser))
	merged.FSGroupChangePolicy = cmp.Or(merged.FSGroupChangePolicy, new(corev1.FSGroupChangeOnRootMismatch))
	merged.SeccompProfile = cmp.Or(merged.SeccompProfile, &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault})
	return merged
}

func newContainer(class *v1alpha1.ServerClass, m *v1alpha1.Member) corev1.Container {
	return corev1.Container{
		Name: v1alpha1.ContainerName, Image: m.Image, Resources: class.Resources, Env: class.Env, EnvFrom: class.EnvFrom,
		Ports: []corev1.ContainerPort{
			{Name: "admin", ContainerPort: couchbase.AdminPort}, {Name: "admin-tls", ContainerPort: couchbase.AdminTLSPort},
			{Name: "data", ContainerPort: dataPort}, {Name: "data-tls", ContainerPort: dataTLSPort},
		},
		// The cluster adds a node over TLS, so this is the port that must be open.
		ReadinessProbe: &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(couchbase.AdminTLSPort)}},
			PeriodSeconds: 3, TimeoutSeconds: 3,
		},
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
}

func affinity(cluster *v1alpha1.CouchbaseCluster, template *v1alpha1.PodSpec, group string) *corev1.Affinity {
	result := template.Affinity.DeepCopy()
	if group != "" {
		result = scheduler.Pin(result, cluster.Spec.ZoneLabel, group)
	}
	if cluster.Spec.AntiAffinity {
		result = cmp.Or(result, &corev1.Affinity{})
		result.PodAntiAffinity = cmp.Or(result.PodAntiAffinity, &corev1.PodAntiAffinity{})
		required := &result.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		*required = append(*required, corev1.PodAffinityTerm{
			LabelSelector: &metav1.LabelSelector{MatchLabels: cluster.Selector()}, TopologyKey: corev1.LabelHostname,
		})
	}
	return result
}
