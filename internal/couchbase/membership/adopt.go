package membership

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

// progress orders the phases in which a member is adopted.
var progress = map[v1alpha1.MemberPhase]int{v1alpha1.MemberPending: 0, v1alpha1.MemberJoining: 1, v1alpha1.MemberActive: 2}

// Adopt returns the cluster with the members that only its claims and pods know of: those of
// an earlier resource of the same name, those of a restore, or all of them if the status was lost.
func (o Objects) Adopt() *v1alpha1.CouchbaseCluster {
	cluster := *o.Cluster
	status := &cluster.Status
	status.Members = slices.Clone(status.Members)
	recorded := map[string]*v1alpha1.Member{}
	for i, m := range status.Members {
		recorded[m.Name] = &status.Members[i]
	}

	var adopted []v1alpha1.Member
	found, nextIndex := o.identify(func(name string) bool { return recorded[name] == nil || o.mayBeMistaken(recorded[name]) })
	for _, name := range slices.Sorted(maps.Keys(found)) {
		m, record := found[name], recorded[name]
		switch index, _ := memberIndex(&cluster, name); {
		case record != nil:
			if record.Class == "" || m.Phase == v1alpha1.MemberActive {
				*record = m
			}
		case status.ClusterID == "":
			if index >= status.NextIndex || m.Phase != v1alpha1.MemberPending {
				adopted = append(adopted, m)
			}
		case o.Pods[name] != nil && o.Pods[name].DeletionTimestamp == nil:
			m.Leaving = true // it stays only if Couchbase lists it
			adopted = append(adopted, m)
		}
	}
	status.Members, status.NextIndex = append(status.Members, adopted...), max(status.NextIndex, nextIndex)
	return &cluster
}

// mayBeMistaken reports whether a restore may know better than status: the member is only a name
// in Couchbase's list, or it is new and an earlier cluster's claim has come under its name.
func (o Objects) mayBeMistaken(m *v1alpha1.Member) bool {
	isNew := m.Phase == v1alpha1.MemberPending || m.Phase == v1alpha1.MemberJoining
	return m.Class == "" && m.Phase != v1alpha1.MemberRemoved || isNew && !o.claimsAccountedFor(m)
}

// identify describes the wanted members as their claims and pods do. It also returns an index
// that is above all of theirs.
func (o Objects) identify(wanted func(name string) bool) (found map[string]v1alpha1.Member, nextIndex int32) {
	found = map[string]v1alpha1.Member{}
	add := func(obj metav1.Object, phaseOf func(*v1alpha1.Member) v1alpha1.MemberPhase) {
		identity, ok := identityOf(o.Cluster, obj)
		if !ok || !wanted(identity.Name) {
			return
		}
		index, _ := memberIndex(o.Cluster, identity.Name)
		nextIndex = max(nextIndex, index+1)
		m := v1alpha1.Member{MemberIdentity: identity}
		m.Phase = phaseOf(&m)
		if earlier, seen := found[m.Name]; obj.GetDeletionTimestamp() == nil && (!seen || progress[m.Phase] > progress[earlier.Phase]) {
			found[m.Name] = m
		}
	}
	for _, claim := range o.Claims {
		add(claim, func(*v1alpha1.Member) v1alpha1.MemberPhase {
			phase := v1alpha1.MemberPhase(claim.Annotations[v1alpha1.AnnotationPhase])
			if _, known := progress[phase]; !known {
				return v1alpha1.MemberActive // in doubt, it holds data
			}
			return phase
		})
	}
	for _, pod := range o.Pods {
		add(pod, func(m *v1alpha1.Member) v1alpha1.MemberPhase {
			switch {
			case Persistent(m) && !o.storageKept(m):
				return v1alpha1.MemberActive // its claims are on their way, and no empty ones may take their names
			case pod.Status.Phase == corev1.PodPending:
				return v1alpha1.MemberPending
			}
			return v1alpha1.MemberJoining
		})
	}
	return found, nextIndex
}
