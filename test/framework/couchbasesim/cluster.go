package couchbasesim

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

const (
	active = "active"
	added  = "inactiveAdded"
	failed = "inactiveFailed"

	vBuckets        = 64
	rebalanceFailed = "Rebalance failed. See logs for detailed reason. You can try again."
)

type cluster struct {
	uuid, name, user, password string
	quotas                     map[string]int
	autoFailover               autoFailover
	nodes                      []*node
	groups                     []*group
	buckets                    []*bucket

	rebalance *rebalance
	lastError string
	// misplaced says that the vBucket maps no longer fit the nodes and groups.
	misplaced bool
}

type group struct{ id, name string }

type bucket struct {
	name     string
	replicas int
	// chains holds each vBucket's copies, the active one first.
	chains [vBuckets][]*node
	// stranded holds, for a vBucket without copies, the failed-over node that had the last.
	stranded [vBuckets]*node
}

type rebalance struct {
	started       time.Time
	kept, leaving []*node
}

func (c *cluster) find(otp string) *node {
	if i := slices.IndexFunc(c.nodes, func(n *node) bool { return n.otp() == otp }); i >= 0 {
		return c.nodes[i]
	}
	return nil
}

func (c *cluster) active() []*node { return where(c.nodes, func(n *node) bool { return n.is(active) }) }

func (c *cluster) hasQuorum() bool { return 2*len(where(c.active(), (*node).up)) > len(c.active()) }

func (c *cluster) balanced() bool {
	return len(c.active()) == len(c.nodes) && (!c.misplaced || len(c.buckets) == 0)
}

func (s *Site) status(n *node) string {
	switch {
	case !n.up():
		return "unhealthy"
	case n.cluster.holds(n) && time.Since(n.since) < s.WarmUp:
		return "warmup"
	}
	return "healthy"
}

func (c *cluster) holds(n *node) bool {
	return slices.ContainsFunc(c.buckets, func(b *bucket) bool {
		return slices.ContainsFunc(b.chains[:], func(chain []*node) bool { return slices.Contains(chain, n) })
	})
}

func (c *cluster) strandedOn(n *node) (count int) {
	for _, b := range c.buckets {
		count += len(where(b.stranded[:], func(holder *node) bool { return holder == n }))
	}
	return count
}

// lastCopiesOn counts the vBuckets that only these nodes, or others without a disk, hold.
func (c *cluster) lastCopiesOn(nodes []*node) (count int) {
	failing := func(n *node) bool { return slices.Contains(nodes, n) }
	for _, b := range c.buckets {
		for _, chain := range b.chains {
			if slices.ContainsFunc(chain, failing) && !slices.ContainsFunc(chain, func(n *node) bool { return !failing(n) && !n.destroyed }) {
				count++
			}
		}
	}
	return count
}

// place spreads a bucket over the data nodes, with each replica in another group where there is one.
func (b *bucket) place(nodes []*node) {
	data := where(nodes, func(n *node) bool { return n.has("kv") })
	for vb := range b.chains {
		chain := []*node{data[vb%len(data)]}
		for len(chain) <= b.replicas && len(chain) < len(data) {
			turn := (vb + 1 + vb/len(data)) % len(data)
			free := where(slices.Concat(data[turn:], data[:turn]), func(n *node) bool { return !slices.Contains(chain, n) })
			elsewhere := slices.IndexFunc(free, func(n *node) bool {
				return !slices.ContainsFunc(chain, func(holder *node) bool { return holder.group == n.group })
			})
			chain = append(chain, free[max(elsewhere, 0)])
		}
		b.chains[vb], b.stranded[vb] = chain, nil
	}
}

func (c *cluster) checkSpread() error {
	oneZone := func(nodes []*node) bool {
		return !slices.ContainsFunc(nodes, func(n *node) bool { return n.zone != nodes[0].zone })
	}
	spreadable := !oneZone(where(c.nodes, func(n *node) bool { return n.has("kv") }))
	for _, b := range c.buckets {
		for vb, chain := range b.chains {
			if len(chain) == 0 || b.replicas > 0 && spreadable && oneZone(chain) {
				return fmt.Errorf("vBucket %d of %s has its %d copies in one zone", vb, b.name, len(chain))
			}
		}
	}
	return nil
}

func (c *cluster) failOver(nodes []*node) {
	for _, n := range nodes {
		n.membership, c.misplaced = failed, true
		for _, b := range c.buckets {
			for vb, chain := range b.chains {
				if len(chain) == 1 && chain[0] == n {
					b.stranded[vb] = n
				}
				b.chains[vb] = where(chain, func(holder *node) bool { return holder != n })
			}
		}
	}
}

// eject resets a node to a blank one of the same name.
func (s *Site) eject(n *node) {
	c := n.cluster
	if !n.destroyed && c.strandedOn(n) > 0 {
		s.violate("%s was ejected with the last copy of a vBucket", n.host)
	}
	if (n.is(failed) || n.recovery != "none") && !n.destroyed && !s.faults.MayAbandon {
		s.violate("%s was ejected although it could have been recovered", n.host)
	}
	c.nodes = where(c.nodes, func(other *node) bool { return other != n })
	n.cluster, n.ejectedAt = nil, time.Now()
}

// advance ends a rebalance that is due, and fails over the nodes that have been down too long.
func (s *Site) advance(c *cluster) {
	if r := c.rebalance; r != nil {
		disturbed := slices.ContainsFunc(slices.Concat(r.kept, r.leaving), func(n *node) bool { return n.since.After(r.started) })
		if !disturbed && time.Since(r.started) < s.Rebalance {
			return
		}
		c.rebalance = nil
		switch {
		case disturbed || spend(&s.faults.FailRebalances):
			c.lastError = rebalanceFailed
		case spend(&s.faults.StopRebalances):
		default:
			for _, b := range c.buckets {
				b.place(r.kept)
			}
			for _, n := range r.leaving {
				s.eject(n)
			}
			c.misplaced, c.autoFailover.Count = false, 0
		}
	}

	settings := &c.autoFailover
	down := where(c.active(), func(n *node) bool { return !n.up() })
	waiting := slices.ContainsFunc(down, func(n *node) bool {
		return time.Since(n.since) < time.Duration(settings.Timeout)*cmp.Or(s.Second, time.Second)
	})
	if settings.Enabled && len(down) > 0 && !waiting && len(down) <= settings.MaxCount-settings.Count &&
		c.hasQuorum() && c.lastCopiesOn(down) == 0 && c.servicesOutlive(down) {
		c.failOver(down)
		settings.Count += len(down)
	}
}

// servicesOutlive judges a node with the data service by that service alone, as the server does.
func (c *cluster) servicesOutlive(down []*node) bool {
	rest := where(c.active(), func(n *node) bool { return !slices.Contains(down, n) })
	for _, n := range down {
		for _, service := range n.services {
			if (service == "kv" || !n.has("kv")) && !slices.ContainsFunc(rest, func(other *node) bool { return other.has(service) }) {
				return false
			}
		}
	}
	return true
}
