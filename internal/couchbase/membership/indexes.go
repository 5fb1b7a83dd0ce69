package membership

import (
	"slices"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

// namedIndexes bounds the lists of indexes in status.
const namedIndexes = 5

func runsIndex(m *member) bool { return m.Runs(v1alpha1.ServiceIndex) }

// countIndexes fills in which indexes hang on one member or one group. Couchbase forgets the
// indexes of a failed-over node, so what was last seen of a member out of service is carried over.
func (d *decision) countIndexes(r *v1alpha1.Redundancy, live map[string]*member) {
	last := d.status.Redundancy
	if last == nil {
		last = &v1alpha1.Redundancy{}
	}
	if r.IndexesUnknown = !d.Server.Indexes.Current(); r.IndexesUnknown {
		r.SoleIndexesByMember, r.SoleIndexesByGroup = last.SoleIndexesByMember, last.SoleIndexesByGroup
		return
	}

	r.SoleIndexesByMember, r.SoleIndexesByGroup = map[string][]string{}, map[string][]string{}
	add := func(lists map[string][]string, key string, names ...string) {
		merged := append([]string{}, slices.Concat(lists[key], names)...)
		slices.Sort(merged)
		merged = slices.Compact(merged)
		lists[key] = merged[:min(len(merged), namedIndexes)]
	}
	for _, m := range d.members.where(func(m *member) bool { return runsIndex(m) && m.listed() }) {
		if live[m.node.Host()] != nil {
			add(r.SoleIndexesByMember, m.Name) // an empty list says that we have looked
		} else if names, seen := last.SoleIndexesByMember[m.Name]; seen {
			add(r.SoleIndexesByMember, m.Name, names...)
			if names := last.SoleIndexesByGroup[m.Group]; len(names) > 0 {
				add(r.SoleIndexesByGroup, m.Group, names...)
			}
		}
	}
	for _, partition := range d.Server.Indexes.Partitions() {
		member, group := soleHolder(partition.Hosts, live)
		if member != "" {
			add(r.SoleIndexesByMember, member, partition.Index)
		}
		if group != "" {
			add(r.SoleIndexesByGroup, group, partition.Index)
		}
	}
}

// soleIndexes returns some of the indexes that would go with a member's storage, and whether that is known.
func (d *decision) soleIndexes(m *member) (names []string, known bool) {
	r := d.status.Redundancy
	if !runsIndex(m) || r == nil {
		return nil, !runsIndex(m)
	}
	names, known = r.SoleIndexesByMember[m.Name]
	outOfService := func(other *member) bool {
		return other != m && other.Group == m.Group && runsIndex(other) && other.listed() && !other.inService()
	}
	if len(names) == 0 && d.members.some(outOfService) {
		names = r.SoleIndexesByGroup[m.Group] // the other replica may be on that one
	}
	return names, known
}

func (d *decision) mayHoldSoleIndex(m *member) bool {
	names, known := d.soleIndexes(m)
	return len(names) > 0 || !known
}

// indexesStrandedOn explains why a failed-over member that is to leave is not ejected.
func (d *decision) indexesStrandedOn(m *member) *outcome.Outcome {
	which := "indexes that were never seen"
	if names, _ := d.soleIndexes(m); len(names) > 0 {
		which = "indexes such as " + joinFirst(names, ", ")
	}
	return newOutcome(ReasonIndexAtRisk, "ejecting %s may drop %s: bring the member back, or delete its claims and pod and create the indexes again", m.Name, which)
}

// noHomeForIndexes keeps a rebalance from dropping every index with the last member that runs the service.
func (d *decision) noHomeForIndexes(leaving members) *outcome.Outcome {
	if !leaving.some(runsIndex) || d.members.some(func(m *member) bool { return m.wanted() && runsIndex(m) }) {
		return nil
	}
	var names []string
	for _, partition := range d.Server.Indexes.Partitions() {
		names = append(names, partition.Index)
	}
	if len(names) == 0 && d.Server.Indexes.Current() {
		return nil
	}
	slices.Sort(names)
	return newOutcome(ReasonIndexAtRisk, "the spec leaves no member for the indexes (%s): drop them, or keep a class that runs the index service", joinFirst(slices.Compact(names), ", "))
}
