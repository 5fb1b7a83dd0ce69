// Package couchbase holds what Couchbase Server says about a cluster, as plain values.
package couchbase

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
)

// The ports of a node's REST API.
const (
	AdminPort    = 8091
	AdminTLSPort = 18091
)

// ErrUnauthorized means that a node refused the credentials.
var ErrUnauthorized = errors.New("the credentials were refused")

// Membership is a node's state in the cluster.
type Membership string

// The states of a listed node.
const (
	Active     Membership = "active"
	Added      Membership = "inactiveAdded"
	FailedOver Membership = "inactiveFailed"
)

// Status is a node's health as the answering node sees it.
type Status string

// The states of health.
const (
	Healthy   Status = "healthy"
	WarmingUp Status = "warmup"
	Unhealthy Status = "unhealthy"
)

// Recovery says what becomes of a failed-over node's data when it returns.
type Recovery string

// The kinds of recovery.
const (
	DeltaRecovery Recovery = "delta"
	// FullRecovery erases the node's data first.
	FullRecovery Recovery = "full"
)

// Node is one entry of the cluster's node list.
type Node struct {
	OTPNode     string     `json:"otpNode"`
	Membership  Membership `json:"clusterMembership"`
	Status      Status     `json:"status"`
	Recovery    Recovery   `json:"recoveryType"`
	Services    []string   `json:"services"`
	ServerGroup string     `json:"serverGroup"`
	ThisNode    bool       `json:"thisNode"`
	// Version is like "7.6.0-2176-enterprise", or "unknown".
	Version string `json:"version"`
}

// OTPNode returns the name by which the API knows the node on a host.
func OTPNode(host string) string { return "ns_1@" + host }

// Host returns the node's host name.
func (n Node) Host() string {
	_, host, _ := strings.Cut(n.OTPNode, "@")
	return host
}

// Recovering reports whether the node was failed over and returns with the next rebalance.
func (n Node) Recovering() bool {
	return n.Membership == Added && (n.Recovery == DeltaRecovery || n.Recovery == FullRecovery)
}

// Settings are the cluster's name and its memory quotas, in MiB for each node.
type Settings struct {
	ClusterName    string `json:"clusterName"`
	DataQuota      int64  `json:"memoryQuota"`
	IndexQuota     int64  `json:"indexMemoryQuota"`
	SearchQuota    int64  `json:"ftsMemoryQuota"`
	EventingQuota  int64  `json:"eventingMemoryQuota"`
	AnalyticsQuota int64  `json:"cbasMemoryQuota"`
	// QueryQuota is nil before Server 7.6.
	QueryQuota *int64 `json:"queryMemoryQuota"`
}

// Pool is the cluster as one node sees it.
type Pool struct {
	Settings
	Nodes           []Node `json:"nodes"`
	Balanced        bool   `json:"balanced"`
	RebalanceStatus string `json:"rebalanceStatus"`
	// ServicesNeedRebalance and BucketsNeedRebalance say why Balanced is false, from Server 7.6.
	ServicesNeedRebalance []Imbalance `json:"servicesNeedRebalance"`
	BucketsNeedRebalance  []Imbalance `json:"bucketsNeedRebalance"`
	Counters              struct {
		// RebalanceSuccesses tells a rebalance that succeeded from one that was stopped.
		RebalanceSuccesses int64 `json:"rebalance_success"`
	} `json:"counters"`
}

// Imbalance names the services or buckets that ask for a rebalance for one cause.
type Imbalance struct {
	Services []string `json:"services"`
	Buckets  []string `json:"buckets"`
}

// HasQuorum reports whether the answering node is active and reaches a majority of the active
// nodes. Without that its view may be out of date.
func (p Pool) HasQuorum() bool {
	margin, votes := 0, false
	for _, node := range p.Nodes {
		switch {
		case node.Membership != Active:
		case node.Status == Unhealthy:
			margin--
		default:
			margin++
			votes = votes || node.ThisNode
		}
	}
	return votes && margin > 0
}

// Task is the state of the current or last rebalance or failover.
type Task struct {
	Type     string  `json:"type"`
	Subtype  string  `json:"subtype"`
	Status   string  `json:"status"`
	Progress float64 `json:"progress"`
	Stale    bool    `json:"statusIsStale"`
	// Error stays until the next one starts. A rebalance that was stopped leaves none.
	Error string `json:"errorMessage"`
}

// GracefulFailover is the subtype of a task that hands a node's vBuckets over.
const GracefulFailover = "gracefulFailover"

// Idle reports whether it is certain that no rebalance runs.
func (t Task) Idle() bool { return t.Status == "notRunning" && !t.Stale }

// Bucket says where a bucket's data is.
type Bucket struct {
	Name     string
	Replicas int
	// VBuckets holds the hosts of each vBucket's copies, the active one first. A copy that
	// does not exist is "".
	VBuckets [][]string
}

// UnmarshalJSON reads a bucket's configuration.
func (b *Bucket) UnmarshalJSON(text []byte) error {
	var config struct {
		Name string
		Map  struct {
			NumReplicas int
			ServerList  []string
			VBucketMap  [][]int
		} `json:"vBucketServerMap"`
	}
	if err := json.Unmarshal(text, &config); err != nil {
		return err
	}
	*b = Bucket{Name: config.Name, Replicas: config.Map.NumReplicas}
	hosts := config.Map.ServerList
	for i, address := range hosts {
		hosts[i] = withoutPort(address)
	}
	for _, chain := range config.Map.VBucketMap {
		if len(chain) == 0 || slices.Max(chain) >= len(hosts) {
			return errors.New("vBucketMap does not match serverList")
		}
		copies := make([]string, len(chain))
		for i, server := range chain {
			if server >= 0 {
				copies[i] = hosts[server]
			}
		}
		b.VBuckets = append(b.VBuckets, copies)
	}
	return nil
}

func withoutPort(address string) string {
	if colon := strings.LastIndexByte(address, ':'); colon >= 0 {
		return address[:colon]
	}
	return address
}

// AutoFailover says when the server fails nodes over by itself. Times are in seconds.
type AutoFailover struct {
	Enabled bool `json:"enabled"`
	Timeout int  `json:"timeout"`
	// MaxCount is 0 when an administrator has lifted the limit.
	MaxCount int `json:"maxCount"`
	// Count is how many nodes it has failed over since the last rebalance. It is only read.
	Count      int `json:"count"`
	DiskIssues struct {
		Enabled    bool `json:"enabled"`
		TimePeriod int  `json:"timePeriod"`
	} `json:"failoverOnDataDiskIssues"`
}

// Groups are the cluster's server groups at one revision.
type Groups struct {
	Groups []Group `json:"groups"`
	// URI holds the revision, so that a move based on an old reading fails.
	URI string `json:"uri,omitempty"`
}

// Group is one server group.
type Group struct {
	Name  string      `json:"name"`
	URI   string      `json:"uri"`
	Nodes []GroupNode `json:"nodes"`
}

// GroupNode is a node in a group.
type GroupNode struct {
	OTPNode string `json:"otpNode"`
}

// Find returns the named group, or nil.
func (g Groups) Find(name string) *Group {
	if i := slices.IndexFunc(g.Groups, func(group Group) bool { return group.Name == name }); i >= 0 {
		return &g.Groups[i]
	}
	return nil
}

// NodeSetup is what a node is told before it joins. Empty paths keep the server's default.
type NodeSetup struct {
	Host                string
	Services            []string
	DataPath, IndexPath string
	AnalyticsPaths      []string
	// IPv6 says that Host resolves to such an address. The server assumes IPv4.
	IPv6 bool
}
