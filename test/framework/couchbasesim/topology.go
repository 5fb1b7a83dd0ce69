package couchbasesim

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"
)

func (c call) addNode() reply {
	form := c.PostForm
	host := form.Get("hostname")
	services, known := parseServices(cmp.Or(form.Get("services"), "kv"))
	g := c.findGroup(func(g *group) bool { return c.PathValue("id") == "" || g.id == c.PathValue("id") })
	running := where(c.site.nodes, func(n *node) bool { return n.host == host && n.up() })
	switch {
	case c.unknownField("hostname", "user", "password", "services") != "":
		return badArray("Got unknown parameters")
	case !form.Has("user") || !form.Has("password"):
		return badArray("user is missing")
	case host == "":
		return badArray("Hostname is required.")
	case !known:
		return badArray("Unknown services: %s", form.Get("services"))
	case c.rebalance != nil:
		return badArray("Node addition is disallowed while rebalance is in progress")
	case strings.HasPrefix(host, "http://"):
		return badArray("http is prohibited due to security reasons, please use https")
	case len(running) == 0 || spend(&c.site.faults.DNSMisses):
		return badArray("Failed to connect to https://%s:18091.", host)
	}

	n := running[len(running)-1]
	quota, allowed := quotaOn(n, services, c.quotas)
	switch {
	case n.cluster != nil && (form.Get("user") != n.cluster.user || form.Get("password") != n.cluster.password):
		return badArray("Prepare join failed. Invalid credentials.")
	case n == c.node:
		return badArray("Prepare join failed. Joining node to itself is not allowed.")
	case n.cluster != nil && len(n.cluster.nodes) > 1:
		return badArray("Prepare join failed. Node is already part of cluster.")
	case quota > allowed:
		return badArray("Prepare join failed. This server does not have sufficient memory to support requested memory quota. Total quota is %dMB, maximum allowed is %dMB.", quota, allowed)
	case !slices.ContainsFunc(c.nodes, func(member *node) bool { return member.release() <= n.release() }):
		return badArray("Joining %s node to this cluster is not supported: cluster version compatibility mismatch", n.version)
	case !c.hasQuorum():
		return reply{http.StatusServiceUnavailable, []string{"Operation temporarily cannot be performed possibly due to loss of quorum"}}
	case c.find(n.otp()) != nil:
		return badArray("Node already exists in cluster: %s", n.otp())
	case g == nil:
		return reply{http.StatusNotFound, []string{"Could not find group with uuid: " + c.PathValue("id")}}
	case n.cluster != nil:
		c.site.violate("%s was added although it was initialised, which erased it", host)
	case !n.ejectedAt.IsZero():
		c.site.violate("%s was added back after it had been ejected", host)
	}
	c.join(n, services, g, added)
	return reply{http.StatusOK, object{"otpNode": n.otp()}}
}

func splitList(list string) []string {
	return slices.Sorted(strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }))
}

func (c call) startRebalance() reply {
	known, ejected := splitList(c.PostForm.Get("knownNodes")), splitList(c.PostForm.Get("ejectedNodes"))
	unlisted := func(otp string) bool { return c.find(otp) == nil }
	inService := where(c.nodes, func(n *node) bool { return !n.is(failed) })
	kept := where(inService, func(n *node) bool { return !slices.Contains(ejected, n.otp()) })
	delta := slices.ContainsFunc(kept, func(n *node) bool { return n.recovery == "delta" })
	newcomers := slices.ContainsFunc(kept, func(n *node) bool { return n.is(added) && n.recovery == "none" && n.has("kv") })
	switch {
	case len(known) == 0:
		return badObject("empty_known_nodes", 1)
	case len(slices.Compact(known)) != len(c.nodes) || slices.ContainsFunc(slices.Concat(known, ejected), unlisted):
		return badObject("mismatch", 1)
	case c.rebalance != nil:
		return done // and what it asked for is dropped
	case len(kept) == 0:
		return badText("No active nodes left")
	case !slices.ContainsFunc(kept, func(n *node) bool { return n.has("kv") }):
		return badObject("noKVNodesLeft", 1)
	case delta && (newcomers || len(kept) < len(inService) || c.site.faults.NoDeltaRecovery):
		return badObject("deltaRecoveryNotPossible", 1)
	}

	c.lastError = ""
	for _, n := range inService {
		if !n.up() {
			// A caller cannot know of a node that went down while its request was on the way.
			if time.Since(n.since) > time.Second {
				c.site.violate("a rebalance was started while %s was down", n.host)
			}
			c.lastError = rebalanceFailed
			return done
		}
	}
	if delta && c.site.faults.FailDeltaRecovery {
		c.lastError = rebalanceFailed // before the nodes turn active
		return done
	}
	for _, n := range kept {
		if n.zone != "" && n.group.name != n.zone {
			c.site.violate("a rebalance was started with %s of %s in the group %s", n.host, n.zone, n.group.name)
		}
		// Delta recovery deletes each vBucket that has no active copy to compare with.
		if n.recovery != "none" && c.strandedOn(n) > 0 {
			c.site.violate("the %s recovery of %s erased the last copy of a vBucket", n.recovery, n.host)
		}
		c.misplaced = c.misplaced || n.is(added)
		n.membership, n.recovery = active, "none"
	}
	for _, n := range where(c.nodes, func(n *node) bool { return n.is(failed) }) {
		c.site.eject(n)
	}
	c.rebalance = &rebalance{started: time.Now(), kept: kept, leaving: where(inService, func(n *node) bool { return !slices.Contains(kept, n) })}
	return reply{http.StatusOK, object{"rebalance_id": c.revision()}}
}

func (c call) getTasks() reply {
	task := object{"type": "rebalance", "subtype": "rebalance", "status": "notRunning", "statusIsStale": false, "masterRequestTimedOut": false}
	switch {
	case c.rebalance != nil && spend(&c.site.faults.StaleTasks):
		task["statusIsStale"] = true
	case c.rebalance != nil:
		task = object{
			"type": "rebalance", "subtype": "rebalance", "status": "running",
			"progress": 100 * time.Since(c.rebalance.started).Seconds() / max(c.site.Rebalance.Seconds(), 0.001),
		}
		if c.rebalance.failing != nil {
			task["subtype"] = "gracefulFailover"
		}
	case c.lastError != "":
		task["errorMessage"] = c.lastError
	}
	return reply{http.StatusOK, []object{task}}
}

func (c call) setRecoveryType() reply {
	n, recovery := c.find(c.PostForm.Get("otpNode")), c.PostForm.Get("recoveryType")
	switch {
	case recovery != "delta" && recovery != "full":
		return badObject("recoveryType", "recovery type must be either 'delta' or 'full'")
	case n == nil || !n.is(failed) && n.recovery == "none" || recovery == "delta" && !n.has("kv") && !n.has("index"):
		return badObject("otpNode", "invalid node name or node can't be used for delta recovery")
	}
	n.membership, n.recovery = added, recovery
	return doneArray
}

func (c call) ejectNode() reply {
	switch n := c.find(c.PostForm.Get("otpNode")); {
	case n == nil:
		return badText("Server does not exist.")
	case n.is(active):
		return badText("Cannot remove active server.")
	default:
		c.site.eject(n)
		return done
	}
}
