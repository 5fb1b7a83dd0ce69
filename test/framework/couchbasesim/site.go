// Package couchbasesim simulates the part of Couchbase Server's REST API that manages a
// cluster. It tracks which node holds each copy of each vBucket and each index.
//
// It is as permissive as the real server, and records a violation wherever the real one
// would let its caller lose data or quorum.
package couchbasesim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// Options sets the pace of a simulation.
type Options struct {
	// Second is how long a second of the auto-failover timeout lasts.
	Second time.Duration
	// Rebalance and WarmUp are how long those take.
	Rebalance, WarmUp time.Duration
	// Bucket gives each new cluster the bucket "default" with one replica.
	Bucket bool
}

// World holds any number of independent sites.
type World struct {
	options Options
	mu      sync.Mutex
	sites   map[string]*Site
}

// New returns a world with no nodes.
func New(options Options) *World { return &World{options: options, sites: map[string]*Site{}} }

// Site returns the nodes whose host names end in domain, such as "db.shop.svc".
func (w *World) Site(domain string) *Site {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sites[domain] == nil {
		w.sites[domain] = &Site{Options: w.options, domain: domain, calls: map[string]int{}}
	}
	return w.sites[domain]
}

// SiteOf returns the site of a host.
func (w *World) SiteOf(host string) *Site {
	_, domain, _ := strings.Cut(host, ".")
	return w.Site(domain)
}

// Faults are the ways in which a site misbehaves. Each count goes down as it takes effect.
type Faults struct {
	// FailRebalances fail after the new nodes have turned active. StopRebalances do so without an error.
	FailRebalances, StopRebalances int
	// StaleTasks are readings that call a running rebalance not running, and stale.
	StaleTasks int
	// ConflictingMoves are refused with 409.
	ConflictingMoves int
	// DNSMisses are attempts to name a node that fail to resolve.
	DNSMisses int
	// NoDeltaRecovery refuses every rebalance that includes a delta recovery.
	NoDeltaRecovery bool
	// FailDeltaRecovery accepts such a rebalance, and then fails it.
	FailDeltaRecovery bool
	// HoldWarmUp and HoldRebalance keep those from ending.
	HoldWarmUp, HoldRebalance bool
	// BalancedLag is how long after a rebalance the services still ask for one.
	BalancedLag time.Duration
	// SearchUnbalanced is a search index with more replicas than nodes, which no rebalance cures.
	SearchUnbalanced bool
	// Hang answers nothing until the caller gives up.
	Hang bool
	// MayAbandon says that ejecting a failed-over node which still has its disk is intended.
	MayAbandon bool
	// MustServe says that no node may stop, or have a hard failover, while it has active vBuckets.
	MustServe bool
}

// Site is the nodes that should form one cluster.
type Site struct {
	Options
	domain string

	mu         sync.Mutex
	nodes      []*node
	faults     Faults
	violations []string
	calls      map[string]int
}

// node is a disk, and the server that runs on it from time to time.
type node struct {
	disk, host, zone string
	// runs counts the servers that use the disk, which overlap for a moment on a restart.
	runs      int
	since     time.Time
	destroyed bool
	named     bool
	ejectedAt time.Time
	// coldSince is zero once its buckets have warmed up.
	coldSince time.Time
	// hasLastCopy says that it was ejected with vBuckets that no other node had.
	hasLastCopy      bool
	badDisk, shelved bool

	version   string
	memoryMiB int
	ipv6      bool

	cluster              *cluster
	services             []string
	membership, recovery string
	group                *group
}

func (n *node) up() bool             { return n.runs > 0 }
func (n *node) down() bool           { return n.runs == 0 }
func (n *node) otp() string          { return "ns_1@" + n.host }
func (n *node) has(s string) bool    { return slices.Contains(n.services, s) }
func (n *node) is(state string) bool { return n.membership == state }

// release is the version without its last number.
func (n *node) release() string { return n.version[:strings.LastIndexByte(n.version, '.')] }

// Machine says where a server runs. The same disk makes it the same node.
type Machine struct {
	Host, Zone, Disk string
	// Version, such as "7.6.0", and MemoryMiB have defaults.
	Version   string
	MemoryMiB int
	// IPv6 says that its name has no IPv4 address.
	IPv6 bool
}

// Server is one run of a node. It serves that node's REST API.
type Server struct {
	site *Site
	node *node
	// Stop is a power cut.
	Stop func()
}

// Start runs a server.
func (w *World) Start(machine Machine) *Server {
	s := w.SiteOf(machine.Host)
	defer s.lock()()
	i := slices.IndexFunc(s.nodes, func(n *node) bool { return n.disk == machine.Disk && !n.destroyed })
	if i < 0 {
		i, s.nodes = len(s.nodes), append(s.nodes, &node{disk: machine.Disk, host: machine.Host, zone: machine.Zone})
	}
	n := s.nodes[i]
	if n.zone != machine.Zone || n.host != machine.Host {
		s.violate("the disk of %s in %s is used by %s in %s", n.host, n.zone, machine.Host, machine.Zone)
	}
	n.version, n.memoryMiB, n.ipv6 = cmp.Or(machine.Version, defaultVersion), machine.MemoryMiB, machine.IPv6
	n.runs, n.since, n.coldSince, n.shelved = n.runs+1, time.Now(), time.Now(), false
	return &Server{site: s, node: n, Stop: sync.OnceFunc(func() {
		defer s.lock()()
		n.runs, n.since = n.runs-1, time.Now()
		s.checkStillServed(n, "stopped")
	})}
}

// lock also lets the time since the last call take effect.
func (s *Site) lock() (unlock func()) {
	s.mu.Lock()
	for _, n := range s.nodes {
		if n.cluster != nil && n.cluster.nodes[0] == n {
			s.advance(n.cluster)
		}
	}
	return s.mu.Unlock
}

func (s *Site) violate(format string, args ...any) {
	s.violations = append(s.violations, fmt.Sprintf(format, args...))
}

func (s *Site) named(name string) []*node {
	return where(s.nodes, func(n *node) bool { return n.host == name+"."+s.domain })
}

// Inject changes the site's faults.
func (s *Site) Inject(change func(*Faults)) {
	defer s.lock()()
	change(&s.faults)
}

// Destroy loses a pod's disk, by accident. A server that starts there afterwards is blank.
func (s *Site) Destroy(pod string) {
	defer s.lock()()
	for _, n := range s.named(pod) {
		n.destroyed = true
	}
}

// BreakDisk makes a pod's disk fail its writes for good, while its server runs on.
func (s *Site) BreakDisk(pod string) {
	defer s.lock()()
	for _, n := range s.named(pod) {
		n.badDisk = true
	}
}

// Shelve makes a backup of every disk so far, which counts again once a server starts on it.
func (s *Site) Shelve() {
	defer s.lock()()
	for _, n := range s.nodes {
		n.shelved = true
	}
}

// DeletedOnPurpose tells the site that the operator has deleted a pod, or else one of its claims.
func (s *Site) DeletedOnPurpose(pod string, claim bool) {
	defer s.lock()()
	for _, n := range s.named(pod) {
		switch {
		case claim && n.hasLastCopy && !n.destroyed:
			s.violate("the claim of %s was deleted with the last copy of a vBucket", n.host)
		case n.cluster == nil || n.destroyed || !claim && !n.up():
		case n.is(active) || n.recovery != "none":
			s.violate("the pod or claim of %s was deleted while the node was in service", n.host)
		case claim && n.cluster.strandedOn(n) > 0:
			s.violate("the claim of %s was deleted with the last copy of a vBucket", n.host)
		}
	}
}

// Violations returns what the site's callers have done wrong.
func (s *Site) Violations() []string {
	defer s.lock()()
	return slices.Clone(s.violations)
}

// Excuse takes back the violations that contain a text, for a test that has played a careless administrator.
func (s *Site) Excuse(text string) {
	defer s.lock()()
	s.violations = where(s.violations, func(violation string) bool { return !strings.Contains(violation, text) })
}

// Calls returns how many writes of a kind, such as "POST /controller/rebalance", have succeeded.
func (s *Site) Calls(pattern string) int {
	defer s.lock()()
	return s.calls[pattern]
}

// Settled returns the server group of each pod in the cluster, or an error unless there is one
// cluster, healthy and balanced, whose vBuckets all have their copies in different zones.
func (s *Site) Settled() (map[string]string, error) {
	defer s.lock()()
	joined := where(s.nodes, func(n *node) bool { return n.cluster != nil && !n.destroyed && !n.shelved })
	if len(joined) == 0 {
		return nil, fmt.Errorf("no node is initialised")
	}
	c, groups := joined[0].cluster, map[string]string{}
	for _, n := range slices.Concat(joined, c.nodes) {
		if n.cluster != c || !n.is(active) || n.status() != "healthy" || n.zone != "" && n.group.name != n.zone {
			return nil, fmt.Errorf("%s in %s is %s and %s in group %s of cluster %s", n.host, n.zone, n.membership, n.status(), n.group.name, n.cluster.uuid)
		}
		groups[strings.TrimSuffix(n.host, "."+s.domain)] = n.group.name
	}
	if c.rebalance != nil || !c.balanced() || c.lastError != "" {
		return nil, fmt.Errorf("the cluster is not balanced")
	}
	return groups, c.checkSpread()
}

func where[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}

// spend uses up one of a fault's count, and reports whether there was one.
func spend(count *int) bool {
	if *count == 0 {
		return false
	}
	*count--
	return true
}
