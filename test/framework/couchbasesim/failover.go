package couchbasesim

import (
	"cmp"
	"net/http"
	"slices"
	"time"
)

func (c *cluster) failOver(nodes []*node) {
	c.lastError = ""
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

// autoFailOver takes the nodes that have been down, or have had a bad disk, for too long.
func (s *Site) autoFailOver(c *cluster) {
	settings, second := &c.autoFailover, cmp.Or(s.Second, time.Second)
	failing := where(c.active(), func(n *node) bool { return n.down() || n.badDisk && settings.DiskIssues.Enabled })
	waiting := slices.ContainsFunc(failing, func(n *node) bool {
		if n.down() {
			return time.Since(n.since) < time.Duration(settings.Timeout)*second
		}
		return time.Since(c.rebalancedAt) < time.Duration(settings.DiskIssues.TimePeriod)*second
	})
	// A node in warmup counts as down too, and too many are down then.
	if !settings.Enabled || len(failing) == 0 || waiting || slices.ContainsFunc(c.active(), c.warmingUp) {
		return
	}
	// Only nodes without the data service are spared for their indexes.
	losesIndex := c.lastIndexOn(where(failing, func(n *node) bool { return !n.has("kv") })...) != ""
	if len(failing) <= settings.MaxCount-settings.Count && c.hasQuorum() && c.lastCopiesOn(failing) == 0 && c.servicesOutlive(failing) && !losesIndex {
		c.failOver(failing)
		settings.Count += len(failing)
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

// nodesToFailOver makes the checks that hard and graceful failovers share. It returns nodes or a refusal.
func (c call) nodesToFailOver() (nodes []*node, refusal reply) {
	for _, otp := range c.PostForm["otpNode"] {
		switch n := c.find(otp); {
		case n == nil:
			return nil, badText("Unknown server given: " + otp)
		case !n.is(active):
			return nil, badText("Inactive server given.")
		default:
			nodes = append(nodes, n)
		}
	}
	switch {
	case len(nodes) == 0:
		return nil, badText("No server specified.")
	case c.rebalance != nil:
		return nil, reply{http.StatusServiceUnavailable, text("Rebalance running.")}
	case !slices.ContainsFunc(c.dataNodes(), func(n *node) bool { return !slices.Contains(nodes, n) }):
		return nil, badText("Last active node cannot be failed over.")
	case !c.hasQuorum():
		return nil, reply{http.StatusGatewayTimeout, text("Cannot safely perform a failover at the moment")}
	}
	return nodes, reply{}
}

func (c call) hardFailOver() reply {
	nodes, refusal := c.nodesToFailOver()
	if nodes == nil {
		return refusal
	}
	if count := c.lastCopiesOn(nodes); count > 0 {
		c.site.violate("a hard failover lost %d vBuckets", count)
	}
	for _, n := range nodes {
		c.site.checkStillServed(n, "had a hard failover")
	}
	if c.failOver(nodes); !c.hasQuorum() {
		c.site.violate("a hard failover left no majority")
	}
	return done
}

func (c call) startGracefulFailOver() reply {
	nodes, refusal := c.nodesToFailOver()
	switch {
	case nodes == nil:
		return refusal
	case slices.ContainsFunc(nodes, func(n *node) bool { return !n.has("kv") }) || c.lastCopiesOn(nodes) > 0:
		return badText("Failover cannot be done gracefully (would lose vbuckets).")
	case slices.ContainsFunc(c.dataNodes(), (*node).down):
		c.lastError = rebalanceFailed
	default:
		c.lastError, c.rebalance = "", &rebalance{started: time.Now(), kept: c.dataNodes(), failing: nodes}
	}
	return done
}

// checkStillServed objects if clients lose the active vBuckets of a node, while they must not.
func (s *Site) checkStillServed(n *node, event string) {
	if !s.faults.MustServe || n.cluster == nil {
		return
	}
	for _, b := range n.cluster.buckets {
		if slices.ContainsFunc(b.chains[:], func(chain []*node) bool { return len(chain) > 0 && chain[0] == n }) {
			s.violate("%s %s while it had active vBuckets of %s", n.host, event, b.name)
		}
	}
}
