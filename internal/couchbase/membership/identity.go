package membership

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/digest"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

// The names of a member's volumes. Analytics volumes are numbered.
const (
	VolumeDefault   = "default"
	VolumeData      = "data"
	VolumeIndex     = "index"
	VolumeLogs      = "logs"
	VolumeAnalytics = "analytics-"
)

// ClaimTemplates returns the template of each volume of a class, which may be nil.
func ClaimTemplates(cluster *v1alpha1.CouchbaseCluster, class *v1alpha1.ServerClass) map[string]v1alpha1.ClaimTemplate {
	if class == nil || class.VolumeMounts == nil {
		return nil
	}
	mounts := class.VolumeMounts
	names := map[string]string{VolumeDefault: mounts.Default, VolumeData: mounts.Data, VolumeIndex: mounts.Index, VolumeLogs: mounts.Logs}
	for i, name := range mounts.Analytics {
		names[fmt.Sprintf("%s%02d", VolumeAnalytics, i)] = name
	}
	templates := map[string]v1alpha1.ClaimTemplate{}
	for volume, name := range names {
		for _, template := range cluster.Spec.VolumeClaimTemplates {
			if name != "" && template.Metadata.Name == name {
				templates[volume] = template
			}
		}
	}
	return templates
}

// Revision digests the parts of the spec that a member cannot take on while it runs. It is
// taken from the spec and not from the pod, so that a new operator replaces no member.
func Revision(cluster *v1alpha1.CouchbaseCluster, class *v1alpha1.ServerClass) string {
	return revisionWith(cluster, class, ClaimTemplates(cluster, class))
}

// PodRevision is the revision of a pod that is made for the member now. Growing its claims does not change it.
func (o Objects) PodRevision(m *v1alpha1.Member) string {
	if revision := Revision(o.Cluster, o.ClassOf(m)); revision != m.ResizedRevision {
		return revision
	}
	return m.Revision
}

func revisionWith(cluster *v1alpha1.CouchbaseCluster, class *v1alpha1.ServerClass, templates map[string]v1alpha1.ClaimTemplate) string {
	claims := map[string]corev1.PersistentVolumeClaimSpec{}
	for volume, template := range templates {
		claims[volume] = template.Spec
	}
	return digest.Of(struct {
		Image        string
		AntiAffinity bool
		Security     *corev1.PodSecurityContext
		Claims       map[string]corev1.PersistentVolumeClaimSpec
		Class        v1alpha1.ServerClass
	}{cluster.Spec.Image, cluster.Spec.AntiAffinity, cluster.Spec.Security.PodSecurityContext, claims, v1alpha1.ServerClass{
		Services: slices.Sorted(slices.Values(class.Services)), Resources: class.Resources,
		Env: class.Env, EnvFrom: class.EnvFrom, Pod: v1alpha1.PodTemplate{Spec: class.Pod.Spec},
	}})
}

// revisions returns the revision of each class.
func revisions(cluster *v1alpha1.CouchbaseCluster) map[string]string {
	byClass := map[string]string{}
	for i, class := range cluster.Spec.Servers {
		byClass[class.Name] = Revision(cluster, &cluster.Spec.Servers[i])
	}
	return byClass
}

// outdated reports whether the spec would make the member otherwise today.
func (o Objects) outdated(m *v1alpha1.Member, revisions map[string]string) bool {
	class, pod := o.Cluster.Class(m.Class), o.Pods[m.Name]
	if class == nil || !slices.Contains(o.Cluster.GroupsOf(class), m.Group) {
		return true
	}
	current := func(revision string) bool {
		return revision == revisions[m.Class] || revision == m.Revision && m.ResizedRevision == revisions[m.Class]
	}
	podOutdated := pod != nil && !current(pod.Annotations[v1alpha1.AnnotationRevision])
	// A claim that someone deletes lasts only as long as the pod does.
	claimDeleted := slices.ContainsFunc(m.Volumes, func(volume string) bool {
		claim := o.Claims[m.Claim(volume)]
		return claim != nil && claim.DeletionTimestamp != nil
	})
	return !current(m.Revision) || podOutdated || claimDeleted
}

func memberName(cluster *v1alpha1.CouchbaseCluster, index int32) string {
	return fmt.Sprintf("%s-%04d", cluster.Name, index)
}

// memberIndex undoes memberName.
func memberIndex(cluster *v1alpha1.CouchbaseCluster, name string) (int32, bool) {
	index, err := strconv.ParseUint(strings.TrimPrefix(name, cluster.Name+"-"), 10, 30)
	return int32(index), err == nil && memberName(cluster, int32(index)) == name
}

// identityOf reads the identity that a pod or a claim carries.
func identityOf(cluster *v1alpha1.CouchbaseCluster, obj metav1.Object) (identity v1alpha1.MemberIdentity, ok bool) {
	if json.Unmarshal([]byte(obj.GetAnnotations()[v1alpha1.AnnotationMember]), &identity) != nil {
		return identity, false
	}
	_, ok = memberIndex(cluster, identity.Name)
	return identity, ok
}

// OwnsPod reports whether the pod is this very cluster's, or was left without an owner by an
// earlier one of its name.
func OwnsPod(cluster *v1alpha1.CouchbaseCluster, pod *corev1.Pod) bool {
	if owner := metav1.GetControllerOfNoCopy(pod); pod.Namespace != cluster.Namespace || owner != nil {
		return pod.Namespace == cluster.Namespace && owner.UID == cluster.UID
	}
	identity, ok := identityOf(cluster, pod)
	return ok && identity.Name == pod.Name
}

// OwnsClaim reports whether the claim was made for this cluster, or for an earlier one of its name
// that left it behind.
func OwnsClaim(cluster *v1alpha1.CouchbaseCluster, claim *corev1.PersistentVolumeClaim) bool {
	if owner := metav1.GetControllerOfNoCopy(claim); claim.Namespace != cluster.Namespace || owner != nil && owner.UID != cluster.UID {
		return false
	}
	if identity, ok := identityOf(cluster, claim); ok {
		return hasClaim(&identity, claim.Name)
	}
	// Losing the annotation must not cost a member its data. The label and the status still tell.
	return slices.ContainsFunc(cluster.Status.Members, func(m v1alpha1.Member) bool {
		return m.Phase != v1alpha1.MemberPending && claim.Labels[v1alpha1.LabelMember] == m.Name && hasClaim(&m.MemberIdentity, claim.Name)
	})
}

func hasClaim(m *v1alpha1.MemberIdentity, name string) bool {
	return slices.ContainsFunc(m.Volumes, func(volume string) bool { return m.Claim(volume) == name })
}
