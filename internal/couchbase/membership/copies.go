package membership

import (
	"slices"

	"github.com/zonewise/zonewise/internal/couchbase"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

// liveHosts returns the hosts whose copies count, each with its member if it is one of ours. A
// node that is warming up has its copies.
func (d *decision) liveHosts() map[string]*member {
	live := map[string]*member{}
	for _, node := range d.Server.Pool.Nodes {
		if node.Membership == couchbase.Active && node.Status != couchbase.Unhealthy {
			live[node.Host()] = nil
		}
	}
	for _, m := range d.members {
		host := d.Cluster.Host(m.Name)
		if _, reachable := live[host]; reachable && m.up {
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

// missingVBuckets counts the vBuckets that a failover has left without a copy in the map. The
// only one is then on a failed-over member's volume.
func (s *Server) missingVBuckets() (count int, buckets []string) {
	for _, bucket := range s.Buckets {
		for _, hosts := range bucket.VBuckets {
			if hosts[0] == "" {
				count, buckets = count+1, slices.Compact(append(buckets, bucket.Name))
			}
		}
	}
	return count, buckets
}

func (s *Server) hasMissingVBuckets() bool {
	count, _ := s.missingVBuckets()
	return count > 0
}

// soleHolder returns the member, and the group, that has all the live copies among hosts. Either may be "".
func soleHolder(hosts []string, live map[string]*member) (name, group string) {
	first := true
	for _, host := range hosts {
		switch m, isLive := live[host]; {
		case !isLive:
		case m == nil:
			return "", ""
		case first:
			name, group, first = m.Name, m.Group, false
		case m.Group != group:
			return "", ""
		default:
			name = ""
		}
	}
	return name, group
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
	for _, bucket := range d.Server.Buckets {
		if bucket.Replicas == 0 && len(bucket.VBuckets) > 0 {
			r.UnreplicatedBuckets = append(r.UnreplicatedBuckets, bucket.Name)
		}
		for _, hosts := range bucket.VBuckets {
			member, group := soleHolder(hosts, live)
			if member != "" {
				r.SoleCopiesByMember[member]++
			}
			if group != "" {
				r.SoleCopiesByGroup[group]++
			}
		}
	}
	slices.Sort(r.UnreplicatedBuckets)
	d.countIndexes(r, live)
	return r
}
