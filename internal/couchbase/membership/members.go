package membership

import (
	"maps"
	"slices"

	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/scheduler"
)

// planMembers adds members and marks others as leaving until those that stay are what the spec asks for.
func (d *decision) planMembers() {
	for _, m := range d.members {
		// Until a rebalance has ejected a member, undoing the edit keeps it.
		if d.Server.steady() {
			m.Leaving = false
		}
		if replaced := d.members.named(m.Replaces); replaced == nil || replaced.removed() {
			m.Replaces = ""
		}
		outdatedBeforeJoining := m.Phase != v1alpha1.MemberActive && d.isOutdated(m)
		if m.Lost || d.Cluster.Class(m.Class) == nil || outdatedBeforeJoining || d.needlessSuccessor(m) {
			d.markForRemoval(m)
		}
	}

	// All removals come first, so that additions balance the cluster that will remain.
	for _, class := range d.Cluster.Spec.Servers {
		for layout := d.layout(); len(layout.Of(class.Name)) > int(class.Size); layout = d.layout() {
			d.markForRemoval(d.members.named(layout.Surplus(class.Name).Name))
		}
	}
	// Until a cluster that exists has been read, a new member might take the name of one that is yet to be restored.
	if d.status.ClusterID == "" && d.members.some(func(m *member) bool { return m.Phase == v1alpha1.MemberActive }) {
		return
	}
	layout := d.layout()
	for _, class := range d.Cluster.Spec.Servers {
		for range int(class.Size) - len(layout.Of(class.Name)) {
			added := d.add(&class, layout.Emptiest(class.Name, d.Cluster.GroupsOf(&class)))
			layout = append(layout, scheduler.Placement{Name: added.Name, Class: added.Class, Group: added.Group})
		}
	}

	d.startReplacement()
	for _, m := range d.members {
		if m.Replaces != "" && m.wanted() && m.listed() {
			d.markForRemoval(d.members.named(m.Replaces))
		}
	}
	for _, m := range d.members.where((*member).wanted) {
		m.Disposable = false
	}
}

// needlessSuccessor reports whether the cause for a replacement has passed before the successor joined.
func (d *decision) needlessSuccessor(m *member) bool {
	if m.Replaces == "" || m.Phase != v1alpha1.MemberPending {
		return false
	}
	old := d.members.named(m.Replaces)
	return old.Group == m.Group && !old.cordoned && !old.Lost && !d.isOutdated(old)
}

// markForRemoval removes a member at once if it was never asked to join, and else lets Couchbase eject it.
func (d *decision) markForRemoval(m *member) {
	if m.Phase == v1alpha1.MemberPending {
		d.remove(m)
	}
	m.Leaving = !m.removed()
}

func (d *decision) add(class *v1alpha1.ServerClass, group string) *member {
	identity := v1alpha1.MemberIdentity{
		Name: memberName(d.Cluster, d.status.NextIndex), Class: class.Name, Group: group,
		Services: slices.Sorted(slices.Values(class.Services)), Image: d.Cluster.Spec.Image,
		Volumes: slices.Sorted(maps.Keys(ClaimTemplates(d.Cluster, class))), Revision: d.revisions[class.Name],
	}
	d.status.NextIndex++
	return d.track(v1alpha1.Member{MemberIdentity: identity, Phase: v1alpha1.MemberPending})
}

func (d *decision) isOutdated(m *member) bool { return d.outdated(&m.Member, d.revisions) }

// replaced returns the names of the members whose successor is on its way.
func (d *decision) replaced() map[string]bool {
	names := map[string]bool{}
	for _, m := range d.members {
		if m.Replaces != "" && m.wanted() {
			names[m.Replaces] = true
		}
	}
	return names
}

// layout returns the members that stay.
func (d *decision) layout() scheduler.Layout {
	var layout scheduler.Layout
	replaced := d.replaced()
	for _, m := range d.members {
		if m.wanted() && !replaced[m.Name] {
			layout = append(layout, scheduler.Placement{Name: m.Name, Class: m.Class, Group: m.Group, Cost: d.removalCost(m)})
		}
	}
	return layout
}

func (d *decision) removalCost(m *member) int {
	cheapestFirst := []bool{
		m.Phase == v1alpha1.MemberPending,
		m.Phase == v1alpha1.MemberJoining && m.wasLeaving,
		m.Phase == v1alpha1.MemberJoining,
		m.wasLeaving,
		m.Health != v1alpha1.HealthHealthy,
		m.Revision != d.revisions[m.Class] && m.ResizedRevision == "",
		true,
	}
	return slices.Index(cheapestFirst, true)
}

// startReplacement adds a successor for one member that is outdated or makes its class
// uneven, if nothing else is going on. The two change places in one rebalance.
func (d *decision) startReplacement() {
	present := d.members.present()
	changing := present.some(func(m *member) bool { return m.Leaving || m.Replaces != "" || m.Phase != v1alpha1.MemberActive })
	if changing || !d.Server.steady() || d.unsupportedSpec() != nil {
		return
	}

	// The edit may be the cure for members that stay down. They serve nothing, and no
	// rebalance can start while one is kept, so they go together.
	if unhealthy := present.where(func(m *member) bool { return !m.inService() }); len(unhealthy) > 0 {
		if !unhealthy.some(func(m *member) bool {
			return !d.isOutdated(m) || !d.downPastFailoverTimeout(m) || d.whyNoNode(&m.Member) != ""
		}) {
			for _, m := range unhealthy {
				d.replace(m)
			}
		}
		return
	}
	if d.unbalanced() {
		return
	}
	// A drain goes first, since someone is waiting for it.
	if draining := present.where(func(m *member) bool { return m.cordoned && !m.Evictable }); len(draining) > 0 {
		if stuck := draining.where(d.needsSuccessor); len(stuck) > 0 {
			d.replace(stuck[0])
		}
		return
	}

	layout := d.layout()
	for _, class := range d.Cluster.Spec.Servers {
		if layout.Skew(class.Name, d.Cluster.GroupsOf(&class)) > 1 {
			d.replace(d.members.named(layout.Surplus(class.Name).Name))
			return
		}
	}
	if outdated := present.where(d.isOutdated); len(outdated) > 0 {
		d.replace(outdated[0])
	}
}

func (d *decision) replace(old *member) {
	class, group := d.Cluster.Class(old.Class), old.Group
	groups, layout := d.Cluster.GroupsOf(class), d.layout()
	if !slices.Contains(groups, group) || layout.Skew(class.Name, groups) > 1 {
		group = layout.Emptiest(class.Name, groups)
	}
	d.add(class, group).Replaces = old.Name
}

// downPastFailoverTimeout reports whether a member has been down for as long as Couchbase itself would wait.
func (d *decision) downPastFailoverTimeout(m *member) bool {
	return m.DownSince != nil && d.Now.Sub(m.DownSince.Time) > d.Cluster.Spec.Cluster.AutoFailoverTimeout.Duration
}
