package membership

import (
	"maps"
	"slices"
	"strings"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/internal/topology"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

// ZoneLoss is what losing one zone would do to a cluster.
type ZoneLoss struct {
	Zone string `json:"zone"`
	// Members are those that would go down.
	Members []string `json:"members"`
	// Voters are the active members. A majority of them must be among the Survivors.
	Voters    int `json:"voters"`
	Survivors int `json:"survivors"`
	// LostVBuckets would have no live copy. Where the zone is not exactly one server group,
	// more may be lost.
	LostVBuckets int `json:"lostVBuckets"`
	// Assumed says that Couchbase has not been read, so that only the placement was judged.
	Assumed bool `json:"assumed,omitempty"`
	// Problems is empty if Couchbase would fail the zone over by itself and go on serving
	// everything. The most severe comes first.
	Problems []outcome.Outcome `json:"problems,omitempty"`
}

// WithoutZone says what would happen if a server group, or a zone of nodes, went down now.
// For a cluster that has not formed, it assumes that every member will be healthy.
func (o Objects) WithoutZone(zone string) ZoneLoss {
	inZone := map[string]bool{}
	for _, node := range o.Nodes {
		if topology.Zone(node.Labels) == zone {
			inZone[node.Name] = true
		}
	}
	return o.without(zone, func(m *v1alpha1.Member) bool {
		pod := o.Pods[m.Name]
		return m.Group == zone || pod != nil && inZone[pod.Spec.NodeName]
	})
}

func (o Objects) without(zone string, within func(*v1alpha1.Member) bool) ZoneLoss {
	redundancy := o.Cluster.Status.Redundancy
	loss := ZoneLoss{Zone: zone, Assumed: redundancy == nil}
	// Each says, of what the zone has a part in, whether it goes on elsewhere.
	services, groups := map[v1alpha1.Service]bool{}, map[string]bool{}
	for _, m := range o.Cluster.Status.Members {
		up := m.Health == v1alpha1.HealthHealthy || m.Health == v1alpha1.HealthWarmingUp || redundancy == nil
		activeButDown := m.Health == v1alpha1.HealthDown && m.Phase == v1alpha1.MemberActive
		if m.Phase == v1alpha1.MemberRemoved || !up && !activeButDown {
			continue
		}
		loss.Voters++
		survives := up && !within(&m)
		if within(&m) {
			loss.Members = append(loss.Members, m.Name)
		} else if !up {
			continue
		}
		if survives {
			loss.Survivors++
		}
		groups[m.Group] = groups[m.Group] || survives
		for _, service := range m.Services {
			services[service] = services[service] || survives
		}
	}
	if len(loss.Members) == 0 {
		return loss
	}

	add := func(problem outcome.Outcome) { loss.Problems = append(loss.Problems, problem) }
	if redundancy != nil {
		if loss.LostVBuckets = soleCopies(redundancy, loss.Members, groups); loss.LostVBuckets > 0 {
			cause := ""
			if len(redundancy.UnreplicatedBuckets) > 0 {
				cause = " (buckets without replicas: " + joinFirst(redundancy.UnreplicatedBuckets, ", ") + ")"
			}
			add(outcome.New(ReasonLosesData, "without %s, %d vBuckets have no live copy%s", zone, loss.LostVBuckets, cause))
		}
	}
	if 2*loss.Survivors <= loss.Voters {
		add(outcome.New(ReasonLosesQuorum, "without %s, %d of %d members remain, which is no majority", zone, loss.Survivors, loss.Voters))
	}
	for _, service := range slices.Sorted(maps.Keys(services)) {
		if !services[service] {
			add(outcome.New(ReasonLosesService, "without %s, no member runs the %s service", zone, service))
		}
	}
	if redundancy != nil {
		if indexes := soleIndexes(redundancy, loss.Members, groups); len(indexes) > 0 {
			add(outcome.New(ReasonLosesIndex, "without %s, no replica remains of indexes such as %s", zone, strings.Join(indexes, ", ")))
		}
	}
	if down := loss.Voters - loss.Survivors; redundancy != nil && down > int(redundancy.AutoFailoversLeft) {
		add(outcome.New(ReasonTooFewAutoFailovers, "without %s, %d members are down, and auto-failover may take only %d", zone, down, redundancy.AutoFailoversLeft))
	}
	return loss
}

func soleCopies(redundancy *v1alpha1.Redundancy, members []string, groupSurvives map[string]bool) int {
	var byMember, byGroup int32
	for _, name := range members {
		byMember += redundancy.SoleCopiesByMember[name]
	}
	for group, survives := range groupSurvives {
		if !survives {
			byGroup += redundancy.SoleCopiesByGroup[group]
		}
	}
	return int(max(byMember, byGroup))
}

func soleIndexes(redundancy *v1alpha1.Redundancy, members []string, groupSurvives map[string]bool) (names []string) {
	for _, name := range members {
		names = append(names, redundancy.SoleIndexesByMember[name]...)
	}
	for group, survives := range groupSurvives {
		if !survives {
			names = append(names, redundancy.SoleIndexesByGroup[group]...)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	return names[:min(len(names), namedIndexes)]
}
