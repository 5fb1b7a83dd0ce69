package membership

import (
	"strings"

	"github.com/zonewise/zonewise/internal/couchbase"
)

// Action is a kind of request to Couchbase. It is also the reason of the step's Event.
type Action string

// The actions.
const (
	Initialize       Action = "Initialize"
	Configure        Action = "Configure"
	SetAutoFailover  Action = "SetAutoFailover"
	ConfigureIndexer Action = "ConfigureIndexer"
	CreateGroups     Action = "CreateGroups"
	Regroup          Action = "Regroup"
	AddMembers       Action = "AddMembers"
	FailOver         Action = "FailOver"
	GracefulFailOver Action = "GracefulFailOver"
	Recover          Action = "Recover"
	Eject            Action = "Eject"
	Rebalance        Action = "Rebalance"
)

// Step is one thing to ask of Couchbase.
type Step struct {
	Action Action
	// Members are those acted on. For Rebalance they are the ones to eject.
	Members []string
	// Groups is for CreateGroups.
	Groups []string
	// Settings is for Initialize and Configure.
	Settings couchbase.Settings
	// AutoFailover is for SetAutoFailover.
	AutoFailover couchbase.AutoFailover
	// IndexSettings is for ConfigureIndexer.
	IndexSettings couchbase.IndexSettings
	// Recovery is for Recover.
	Recovery couchbase.Recovery
	// FullIfRefused is for Rebalance: the members to recover in full if delta recovery is refused.
	FullIfRefused []string
	// LostIndexes is for Rebalance and Eject: some of the indexes whose only replica went with a member's storage.
	LostIndexes []string
}

// String says what the step does, and why.
func (s Step) String() string {
	members := joinFirst(s.Members, ", ")
	switch s.Action {
	case Initialize:
		return "initialise a new cluster on " + members
	case Configure:
		return "set the cluster's name and memory quotas as the spec has them"
	case SetAutoFailover:
		return "set auto-failover as the spec has it"
	case ConfigureIndexer:
		return "set the replicas of new indexes as the spec has them"
	case CreateGroups:
		return "create the server groups " + strings.Join(s.Groups, ", ")
	case Regroup:
		return "put " + members + " in the server group of its zone"
	case AddMembers:
		return "add " + members + " to the cluster"
	case FailOver:
		return "fail over " + members + ": down, and with every vBucket live elsewhere"
	case GracefulFailOver:
		return "fail over " + members + " gracefully: its node is cordoned"
	case Recover:
		return "take " + members + " back by " + string(s.Recovery) + " recovery"
	case Eject:
		return "eject " + members + ": not in service and no longer wanted"
	}
	if members != "" {
		return "rebalance, ejecting " + members
	}
	return "rebalance"
}
