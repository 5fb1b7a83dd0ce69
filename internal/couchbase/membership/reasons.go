package membership

import (
	"fmt"
	"strings"

	"github.com/zonewise/zonewise/internal/outcome"
)

func newOutcome(reason, format string, args ...any) *outcome.Outcome {
	return new(outcome.New(reason, format, args...))
}

// Reasons of the Ready condition that pass by themselves.
const (
	ReasonReady       = "Ready"
	ReasonPaused      = "Paused"
	ReasonCreating    = "Creating"
	ReasonScaling     = "Scaling"
	ReasonReplacing   = "Replacing"
	ReasonRecovering  = "Recovering"
	ReasonRebalancing = "Rebalancing"
	ReasonDraining    = "Draining"
	ReasonResizing    = "Resizing"
	ReasonConfiguring = "Configuring"
)

// Reasons of the Ready condition that may need a person. The first two are also those of Scheduled.
const (
	ReasonNoUsableNode        = "NoUsableNode"
	ReasonUnschedulable       = "Unschedulable"
	ReasonMembersDown         = "MembersDown"
	ReasonZoneLost            = "ZoneLost"
	ReasonNoQuorum            = "NoQuorum"
	ReasonUnreachable         = "Unreachable"
	ReasonCredentialsRejected = "CredentialsRejected"
	ReasonRebalanceFailed     = "RebalanceFailed"
	ReasonTooFewDataMembers   = "TooFewDataMembers"
	ReasonUnknownNode         = "UnknownNode"
	ReasonRecoveryStopped     = "RecoveryStopped"
	ReasonUnbalanced          = "Unbalanced"
	ReasonUnsupportedSpec     = "UnsupportedSpec"
	ReasonClaimsRetained      = "ClaimsRetained"
	ReasonIndexAtRisk         = "IndexAtRisk"
	ReasonDataAtRisk          = "DataAtRisk"
	ReasonDataLost            = "DataLost"
)

// Reasons of the other conditions.
const (
	ReasonScheduled = "Scheduled"

	ReasonOnVolumes = "OnVolumes"
	ReasonNoVolumes = "NoVolumes"

	ReasonRedundant           = "Redundant"
	ReasonNotFormed           = "NotFormed"
	ReasonNoServerGroups      = "NoServerGroups"
	ReasonLosesData           = "LosesData"
	ReasonLosesQuorum         = "LosesQuorum"
	ReasonLosesIndex          = "LosesIndex"
	ReasonLosesService        = "LosesService"
	ReasonTooFewAutoFailovers = "TooFewAutoFailovers"
)

// IsRoutine reports whether a reason of the Ready condition needs nobody's attention.
func IsRoutine(reason string) bool {
	switch reason {
	case ReasonReady, ReasonPaused, ReasonCreating, ReasonScaling, ReasonReplacing, ReasonRecovering, ReasonRebalancing,
		ReasonDraining, ReasonResizing, ReasonConfiguring:
		return true
	}
	return false
}

// joinFirst joins the first few items and counts the rest, which keeps messages short.
func joinFirst(items []string, separator string) string {
	const shown = 5
	if len(items) <= shown {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s%sand %d more", strings.Join(items[:shown], separator), separator, len(items)-shown)
}
