package couchbasesim

import (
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
	indexes                    []*index
	indexStorageMode           string
	indexReplicas              int

	rebalance *rebalance
	lastError string
	// rebalances counts those that succeeded.
	rebalances   int
	rebalancedAt time.Time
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
	stranded  [vBuckets]*node
	documents map[string]string
}

type rebalance struct {
	started       time.Time
	kept, leaving []*node
	// failing makes it a graceful failover of these nodes.
	failing []*node
}

func (c *cluster) find(otp string) *node {
	if i := slices.IndexFunc(c.nodes, func(n *node) bool { return n.otp() == otp }); i >= 0 {
		return c.nodes[i]
	}
	return nil
}

func (c *cluster) active() []*node { return where(c.nodes, func(n *node) bool { return n.is(active) }) }

func (c *cluster) dataNodes() []*node {
	return where(c.active(), func(n *node) bool { return n.has("kv") })
}

func (c *cluster) hasQuorum() bool { return 2*len(where(c.active(), (*node).up)) > len(c.active()) }

func (c *cluster) balanced() bool {
	return len(c.active()) == len(c.nodes) && (!c.misplaced || len(c.buckets) == 0)
}

func (n *node) status() string {
	switch {
	case !n.up():
		return "unhealthy"
	case n.cluster.warmingUp(n):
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
			chain = append(chain, inOtherGroup(free, chain))
		}
		if len(b.chains[vb]) == 0 {
			b.dropDocuments(vb) // it is created again, empty
		}
		b.chains[vb], b.stranded[vb] = chain, nil
	}
}

// inOtherGroup returns the first free node that shares no group with the holders, or else the first.
func inOtherGroup(free, holders []*node) *node {
	return free[max(0, slices.IndexFunc(free, func(n *node) bool {
		return !slices.ContainsFunc(holders, func(holder *node) bool { return holder.group == n.group })
	}))]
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

// eject resets a node to a blank one of the same name. Its files stay on its disk.
func (s *Site) eject(n *node) {
	c := n.cluster
	if n.hasLastCopy = c.strandedOn(n) > 0; n.hasLastCopy && !n.destroyed {
		s.violate("%s was ejected with the last copy of a vBucket", n.host)
	}
	if name := c.lastIndexOn(n); name != "" && !n.destroyed {
		s.violate("%s was ejected with the last replica of the index %s", n.host, name)
	}
	if (n.is(failed) || n.recovery != "none") && !n.destroyed && !s.faults.MayAbandon {
		s.violate("%s was ejected although it could have been recovered", n.host)
	}
	others := func(other *node) bool { return other != n }
	for _, x := range c.indexes {
		x.holders = where(x.holders, others)
	}
	c.indexes = where(c.indexes, func(x *index) bool { return len(x.holders) > 0 })
	c.nodes = where(c.nodes, others)
	n.cluster, n.ejectedAt = nil, time.Now()
}

// advance lets the time since the last call take effect.
func (s *Site) advance(c *cluster) {
	s.finishWarmUp(c)
	if r := c.rebalance; r != nil {
		disturbed := slices.ContainsFunc(slices.Concat(r.kept, r.leaving), func(n *node) bool { return n.since.After(r.started) })
		if !disturbed && (time.Since(r.started) < s.Rebalance || s.faults.HoldRebalance) {
			return
		}
		c.rebalance = nil
		switch {
		case disturbed || spend(&s.faults.FailRebalances):
			c.lastError = rebalanceFailed
		case spend(&s.faults.StopRebalances):
		case r.failing != nil:
			c.failOver(r.failing)
		default:
			s.finishRebalance(c, r)
		}
	}
	s.autoFailOver(c)
}

func (s *Site) finishRebalance(c *cluster, r *rebalance) {
	for _, b := range c.buckets {
		b.place(r.kept)
	}
	if slices.ContainsFunc(r.kept, func(n *node) bool { return n.has("index") }) {
		for _, x := range c.indexes {
			x.place(r.kept)
		}
	}
	for _, n := range r.leaving {
		s.eject(n)
	}
	c.misplaced, c.autoFailover.Count, c.rebalancedAt = false, 0, time.Now()
	c.rebalances++
}
