package membership

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/zonewise/zonewise/internal/couchbase"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

// observe brings the status in line with what was seen. It decides nothing.
func (d *decision) observe() {
	if d.Server != nil {
		d.status.ClusterID = d.Server.UUID
		d.trackUnrecordedNodes()
	}
	for _, m := range d.members {
		d.observeMember(m)
	}
	if d.Server != nil {
		d.observeRebalance()
		// While data moves, the counts would change with every look.
		if !d.Server.rebalancing() {
			d.status.Redundancy = d.redundancy()
		}
	}
}

// trackUnrecordedNodes adds the nodes that have a name of ours and are not in status: members
// without volumes when the resource is created again, and those that a restore brings late.
func (d *decision) trackUnrecordedNodes() {
	for _, node := range d.Server.Pool.Nodes {
		name, _, _ := strings.Cut(node.Host(), ".")
		index, ours := memberIndex(d.Cluster, name)
		if ours && node.Host() == d.Cluster.Host(name) && d.members.named(name) == nil {
			found, _ := d.identify(func(candidate string) bool { return candidate == name })
			record := found[name]
			record.Name, record.Phase = name, v1alpha1.MemberJoining
			d.track(record)
			d.status.NextIndex = max(d.status.NextIndex, index+1)
		}
	}
}

func (d *decision) observeMember(m *member) {
	switch {
	case !m.listed():
	case m.is(couchbase.Added) && !m.node.Recovering() && m.Phase != v1alpha1.MemberActive:
		m.Phase = v1alpha1.MemberJoining
	default:
		m.Phase = v1alpha1.MemberActive
	}

	if m.Phase == v1alpha1.MemberJoining || m.Phase == v1alpha1.MemberActive {
		gone := !alive(d.Pods[m.Name]) && !d.storageKept(&m.Member)
		wiped := m.listed() && m.blank
		// A wiped node that stops answering is still wiped, until it returns or a restore brings other claims.
		restored := d.storageKept(&m.Member) && !d.claimsAccountedFor(&m.Member)
		m.Lost = gone || wiped || m.Lost && !m.up && !restored
	}
	if m.Disposable && m.listed() && d.Server.hasMissingVBuckets() {
		m.Disposable = false
	}
	m.ResizedRevision = d.resizedRevision(&m.Member)

	switch {
	case d.Server != nil:
		d.observeFailover(m)
		m.Health = healthOf(m)
		if m.up || !m.listed() {
			m.DownSince = nil
		} else if m.DownSince == nil {
			m.DownSince = new(d.timestamp())
		}
	case m.Health == v1alpha1.HealthHealthy && (m.blank || !Serving(d.Pods[m.Name])):
		m.Health = v1alpha1.HealthDown
	}
}

func healthOf(m *member) v1alpha1.MemberHealth {
	switch {
	case !m.listed():
		return ""
	case m.is(couchbase.FailedOver):
		return v1alpha1.HealthFailedOver
	case !m.up:
		return v1alpha1.HealthDown
	case m.node.Recovering():
		return v1alpha1.HealthRecovering
	case m.is(couchbase.Added):
		return v1alpha1.HealthAdded
	case m.node.Status == couchbase.WarmingUp:
		return v1alpha1.HealthWarmingUp
	}
	return v1alpha1.HealthHealthy
}

// releaseRemoved lets go of the members that are certainly out of the cluster. Their pods and
// disposable claims are deleted once that is stored, and they leave the status once that is done.
func (d *decision) releaseRemoved() {
	d.members = slices.DeleteFunc(d.members, func(m *member) bool {
		pod := d.Pods[m.Name]
		podDeleted := pod == nil || pod.DeletionTimestamp != nil
		return m.removed() && podDeleted && !slices.ContainsFunc(d.claimsOf(&m.Member), func(claim *corev1.PersistentVolumeClaim) bool { return d.MayDelete(&m.Member, claim) })
	})
	for _, m := range d.members.present() {
		var out bool
		switch {
		case d.Server.steady():
			// Someone else has ejected it, or it never was this cluster's. Its claims keep what it has.
			unknown := m.Phase == v1alpha1.MemberActive && (m.blank || Persistent(&m.Member))
			out = !m.listed() && (m.Leaving || m.Lost || unknown)
		case d.status.ClusterID == "":
			// There is no cluster to ask, so the member itself must show that it holds nothing.
			storageGone := m.Lost && (!Persistent(&m.Member) || len(d.claimsOf(&m.Member)) == 0)
			neverJoined := m.blank && m.Phase == v1alpha1.MemberJoining && d.claimsAccountedFor(&m.Member)
			out = storageGone || m.Leaving && neverJoined
		}
		if out {
			d.remove(m)
		}
	}
}

func (d *decision) remove(m *member) {
	if m.Phase != v1alpha1.MemberActive {
		m.Disposable = !d.foreign(m)
	}
	m.Phase = v1alpha1.MemberRemoved
}
