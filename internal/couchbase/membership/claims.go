package membership

import (
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/zonewise/zonewise/internal/couchbase"
	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

// Persistent reports whether a member outlives its pod. A volume for logs does not make it so.
func Persistent(m *v1alpha1.Member) bool { return slices.Contains(m.Volumes, VolumeDefault) }

// claimsOf returns the member's claims that exist and are not being deleted.
func (o Objects) claimsOf(m *v1alpha1.Member) (claims []*corev1.PersistentVolumeClaim) {
	for _, volume := range m.Volumes {
		if claim := o.Claims[m.Claim(volume)]; claim != nil && claim.DeletionTimestamp == nil {
			claims = append(claims, claim)
		}
	}
	return claims
}

func (o Objects) storageKept(m *v1alpha1.Member) bool {
	return Persistent(m) && len(o.claimsOf(m)) == len(m.Volumes)
}

// CanStart reports whether a new pod would come up as the member.
func (o Objects) CanStart(m *v1alpha1.Member) bool {
	return m.Phase == v1alpha1.MemberPending || m.Phase != v1alpha1.MemberRemoved && o.storageKept(m)
}

// ClassOf returns the class from which a member's pod is made. Once that has left the spec, it is
// what the member's claim remembers, or else a bare class.
func (o Objects) ClassOf(m *v1alpha1.Member) *v1alpha1.ServerClass {
	if class := o.Cluster.Class(m.Class); class != nil {
		return class
	}
	var class v1alpha1.ServerClass
	if claim := o.Claims[m.Claim(VolumeDefault)]; claim != nil && json.Unmarshal([]byte(claim.Annotations[v1alpha1.AnnotationClass]), &class) == nil {
		return &class
	}
	return &v1alpha1.ServerClass{Name: m.Class, Services: m.Services}
}

// AccountedFor reports whether we know what a claim holds: nothing, or data of this very cluster.
// A name proves neither, since a restore may bring any claim under it.
func (o Objects) AccountedFor(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Labels[v1alpha1.LabelClusterUID] == string(o.Cluster.UID) || claim.Annotations[v1alpha1.AnnotationPhase] == string(v1alpha1.MemberPending)
}

func (o Objects) claimsAccountedFor(m *v1alpha1.Member) bool {
	return !slices.ContainsFunc(o.claimsOf(m), func(claim *corev1.PersistentVolumeClaim) bool { return !o.AccountedFor(claim) })
}

// Vouches reports whether a member's running server shows what its claims hold: it is part of
// this cluster, or it is blank and has never been part of any.
func (s Snapshot) Vouches(m *v1alpha1.Member) bool {
	switch answer, asked := s.Answers[m.Name]; {
	case !asked || answer.Err != nil:
	case answer.UUID == "":
		return m.Phase == v1alpha1.MemberJoining
	case answer.UUID != s.Cluster.Status.ClusterID:
		return false
	}
	node := s.Server.Node(s.Cluster.Host(m.Name))
	return node != nil && node.Status != couchbase.Unhealthy && Serving(s.Pods[m.Name])
}

// MayDelete reports whether nothing is lost with one of a member's claims.
func (o Objects) MayDelete(m *v1alpha1.Member, claim *corev1.PersistentVolumeClaim) bool {
	return m.Phase == v1alpha1.MemberRemoved && (!Persistent(m) || m.Disposable && o.AccountedFor(claim))
}

// retainedClaims returns the names of the claims that no member has.
func (d *decision) retainedClaims() []string {
	retained := maps.Clone(d.Claims)
	for _, m := range d.members {
		for _, volume := range m.Volumes {
			delete(retained, m.Claim(volume))
		}
	}
	maps.DeleteFunc(retained, func(_ string, claim *corev1.PersistentVolumeClaim) bool { return claim.DeletionTimestamp != nil })
	return slices.Sorted(maps.Keys(retained))
}

func (d *decision) explainRetainedClaims() outcome.Outcome {
	advice := "copy out what you need and delete them"
	if slices.ContainsFunc(d.status.RetainedClaims, func(name string) bool { return !d.AccountedFor(d.Claims[name]) }) {
		// They may as well be this cluster's own former members, from before the resource was created again.
		advice += ". Only if they are a whole earlier cluster, and all of this one's data may be lost: delete this resource and the claims labelled " +
			v1alpha1.LabelClusterUID + "=" + string(d.Cluster.UID) + ", restore that cluster's Secret, and create the resource again"
	}
	return outcome.New(ReasonClaimsRetained, "the claims %s are kept, because they belong to no member and may hold data that this cluster lacks: %s",
		joinFirst(d.status.RetainedClaims, ", "), advice)
}
