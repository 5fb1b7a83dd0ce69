package membership

import (
	"slices"

	"github.com/zonewise/zonewise/internal/couchbase"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

// liveHosts returns the hosts whose copies count, each with its member if it is one of ours.
func (d *decision) liveHosts() map[string]*member {
	live := map[string]*member{}
	for _, node := range d.Server.Pool.Nodes {
		if node.Membership == couchbase.Active && node.Status == couchbase.Healthy {
			live[node.Host()] = nil
		}
	}
	for _, m := range d.members {
		host := d.Cluster.Host(m.Name)
		if _, healthy := live[host]; healthy && m.up {
			live[host] = m
		} else {
			delete(live, host)
		}
	}
	return live
}

// lastCopiesOn counts the vBuckets that have a copy on one of the members, which are down,
// and no live copy anywhere.
func (d *decision) lastCopiesOn(down members) (count int) {
	live, failing := d.liveHosts(), map[string]bool{}
	for _, m := range down {
		failing[m.node.Host()] = true
	}
	for _, bucket := range d.Server.Buckets {
		for _, hosts := range bucket.VBuckets {
			held := slices.ContainsFunc(hosts, func(host string) bool { return failing[host] })
			if held && !slices.ContainsFunc(hosts, func(host string) bool { _, ok := live[host]; return ok }) {
				count++
			}
		}
	}
	return count
}

// hasMissingVBuckets reports whether a failover has left a vBucket without a copy in the map. The
// only one is then on a failed-over member's volume.
func (s *Server) hasMissingVBuckets() bool {
	return slices.ContainsFunc(s.Buckets, func(bucket couchbase.Bucket) bool {
		return slices.ContainsFunc(bucket.VBuckets, func(hosts []string) bool { return hosts[0] == "" })
	})
}

func (d *decision) redundancy() *v1alpha1.Redundancy {
	r := &v1alpha1.Redundancy{SoleCopiesByGroup: map[string]int32{}, SoleCopiesByMember: map[string]int32{}}
	switch settings := d.Server.AutoFailover; {
	case !settings.Enabled:
	case settings.MaxCount == 0:
		r.AutoFailoversLeft = int32(len(d.Server.Pool.Nodes))
	default:
		r.AutoFailoversLeft = int32(max(0, settings.MaxCount-settings.Count))
	}

	live := d.liveHosts()
	var holders members
	for _, bucket := range d.Server.Buckets {
		if bucket.Replicas == 0 && len(bucket.VBuckets) > 0 {
			r.UnreplicatedBuckets = append(r.UnreplicatedBuckets, bucket.Name)
		}
		for _, hosts := range bucket.VBuckets {
			holders = holders[:0]
			for _, host := range hosts {
				if m, ok := live[host]; ok {
					holders = append(holders, m)
				}
			}
			if len(holders) == 0 || slices.Contains(holders, nil) {
				continue
			}
			if len(holders) == 1 {
				r.SoleCopiesByMember[holders[0].Name]++
			}
			if group := holders[0].Group; group != "" && !holders.some(func(m *member) bool { return m.Group != group }) {
				r.SoleCopiesByGroup[group]++
			}
		}
	}
	slices.Sort(r.UnreplicatedBuckets)
	return r
}
