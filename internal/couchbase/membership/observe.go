package membership

import (
	"cmp"
	"slices"
	"strings"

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

// trackUnrecordedNodes adds the nodes that have a name of ours but neither a pod nor a claim, as
// members without volumes do when the resource is created again.
func (d *decision) trackUnrecordedNodes() {
	for _, node := range d.Server.Pool.Nodes {
		name, _, _ := strings.Cut(node.Host(), ".")
		index, ours := memberIndex(d.Cluster, name)
		if ours && node.Host() == d.Cluster.Host(name) && d.members.named(name) == nil {
			d.track(v1alpha1.Member{MemberIdentity: v1alpha1.MemberIdentity{Name: name}, Phase: v1alpha1.MemberJoining})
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
		// A wiped node that stops answering is still wiped. Only its return proves otherwise.
		m.Lost = gone || wiped || m.Lost && !m.up
	}

	switch {
	case d.Server != nil:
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

func (d *decision) observeRebalance() {
	last := cmp.Or(d.status.Rebalance, &v1alpha1.RebalanceStatus{})
	// One that was stopped leaves no error, so only the members that it should have ejected show that it did not finish.
	notEjected := d.members.some(func(m *member) bool { return m.Leaving && m.listed() && slices.Contains(last.Ejecting, m.Name) })
	unfinished := !d.Server.Pool.Balanced || d.Server.Task.Error != "" || notEjected
	switch {
	case d.Server.rebalancing():
		last.Progress = new(int32(min(max(d.Server.Task.Progress, 0), 100)))
		d.status.Rebalance = last
	case unfinished && last.Attempts > 0:
		last.Progress = nil
	default:
		d.status.Rebalance = nil
	}
}

// releaseRemoved lets go of the members that are certainly out of the cluster. Their pods and claims
// are deleted once that is stored, and they leave the status once that is done.
func (d *decision) releaseRemoved() {
	d.members = slices.DeleteFunc(d.members, func(m *member) bool {
		pod := d.Pods[m.Name]
		podDeleted := pod == nil || pod.DeletionTimestamp != nil
		return m.removed() && podDeleted && d.liveClaims(&m.Member) == 0
	})
	for _, m := range d.members {
		var out bool
		switch {
		case d.Server.steady():
			ejectedByOthers := m.blank && m.Phase == v1alpha1.MemberActive
			out = !m.listed() && (m.Leaving || m.Lost || ejectedByOthers)
		case d.status.ClusterID == "":
			// There is no cluster to ask, so the member itself must show that it holds nothing.
			storageGone := m.Lost && d.liveClaims(&m.Member) == 0
			neverJoined := m.blank && m.Phase == v1alpha1.MemberJoining
			out = storageGone || m.Leaving && neverJoined
		}
		if out {
			m.Phase = v1alpha1.MemberRemoved
		}
	}
}
