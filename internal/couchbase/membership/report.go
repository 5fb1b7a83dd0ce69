package membership

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

// reasonsBySeverity ranks the reasons for which members wait. The most severe names the cluster's state.
var reasonsBySeverity = []string{
	ReasonZoneLost, ReasonRecoveryStopped, ReasonMembersDown, ReasonNoUsableNode, ReasonUnschedulable,
	ReasonDraining, ReasonRecovering, ReasonReplacing, ReasonScaling, ReasonResizing,
}

// report fills in what users read. A state without a reason is summarized from the members.
func (d *decision) report(state outcome.Outcome) {
	status := d.status
	status.ObservedGeneration, status.Classes = d.Cluster.Generation, d.Grid()
	status.Size, status.ReadyMembers, status.RetainedClaims = 0, 0, d.retainedClaims()
	for _, class := range d.Cluster.Spec.Servers {
		status.Size += class.Size
	}
	var rows []string
	for _, class := range status.Classes {
		var cells []string
		for _, group := range class.Groups {
			cells = append(cells, strconv.Itoa(int(group.Members)))
			status.ReadyMembers += group.Ready
		}
		rows = append(rows, strings.Join(cells, "/"))
	}
	status.Spread = strings.Join(rows, " ")

	waits := d.rankedWaits()
	if state.Reason == "" {
		state = d.summarize(waits)
	}
	if unsupported := cmp.Or(d.unsupportedSpec(), d.unsupportedServer()); unsupported != nil && IsRoutine(state.Reason) && state.Reason != ReasonPaused {
		state = *unsupported
	}
	if d.Failure == nil {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionStalled)
	} else if d.set(v1alpha1.ConditionStalled, *d.Failure, d.Failure.Reason); IsRoutine(state.Reason) || state.Reason == ReasonUnreachable {
		state = *d.Failure
	}
	d.set(v1alpha1.ConditionReady, state, ReasonReady)
	if len(d.members) == 0 {
		return // as when a cluster is created paused: there is no placement to judge
	}
	d.set(v1alpha1.ConditionScheduled, scheduled(waits), ReasonScheduled)
	d.set(v1alpha1.ConditionDurable, d.durable(), ReasonOnVolumes)
	d.set(v1alpha1.ConditionSurvivesZoneLoss, d.survivesZoneLoss(), ReasonRedundant)
}

// set makes a condition true if the outcome has the reason trueReason.
func (d *decision) set(kind string, state outcome.Outcome, trueReason string) {
	status := metav1.ConditionFalse
	switch state.Reason {
	case trueReason:
		status = metav1.ConditionTrue
	case ReasonNotFormed:
		status = metav1.ConditionUnknown
	}
	condition := state.Condition(kind, status)
	condition.ObservedGeneration, condition.LastTransitionTime = d.Cluster.Generation, d.timestamp()
	meta.SetStatusCondition(&d.status.Conditions, condition)
}

func (d *decision) rankedWaits() []Wait {
	waits := d.Pending()
	slices.SortStableFunc(waits, func(a, b Wait) int {
		return slices.Index(reasonsBySeverity, a.Reason) - slices.Index(reasonsBySeverity, b.Reason)
	})
	return waits
}

// pendingText describes what the members wait for in the middle of a decision.
func (d *decision) pendingText() string {
	d.storeMembers()
	return describe(d.rankedWaits())
}

// describe names together the members that wait for the same thing.
func describe(waits []Wait) string {
	var messages, sentences []string
	names := map[string][]string{}
	for _, wait := range waits {
		if names[wait.Message] == nil {
			messages = append(messages, wait.Message)
		}
		names[wait.Message] = append(names[wait.Message], wait.Member)
	}
	for _, message := range messages {
		subject := joinFirst(names[message], ", ")
		if len(names[message]) > 1 {
			subject = "each of " + subject
		}
		sentences = append(sentences, subject+" "+message)
	}
	return joinFirst(sentences, "; ")
}

func (d *decision) summarize(waits []Wait) outcome.Outcome {
	switch {
	case len(waits) > 0:
		state := outcome.Outcome{Reason: waits[0].Reason, Message: describe(waits)}
		if IsRoutine(state.Reason) && (d.status.ClusterID == "" || state.Reason == ReasonScaling && d.status.ReadyMembers <= 1) {
			state.Reason = ReasonCreating
		}
		return state
	case len(d.steps) > 0:
		return outcome.Outcome{Reason: ReasonConfiguring, Message: "next: " + d.steps[0].String()}
	case !d.Server.steady() || d.unbalanced():
		return outcome.Outcome{Reason: ReasonRecovering, Message: "Couchbase is not yet steady and balanced"}
	case len(d.status.RetainedClaims) > 0:
		return d.explainRetainedClaims()
	case !d.Server.Pool.Balanced:
		return d.explainImbalance()
	}
	return outcome.New(ReasonReady, "all %d members are active and healthy, and the cluster is balanced", d.status.Size)
}

func scheduled(waits []Wait) outcome.Outcome {
	stuck := slices.DeleteFunc(slices.Clone(waits), func(wait Wait) bool {
		return wait.Reason != ReasonZoneLost && wait.Reason != ReasonNoUsableNode && wait.Reason != ReasonUnschedulable
	})
	if len(stuck) == 0 {
		return outcome.Outcome{Reason: ReasonScheduled, Message: "every member's pod can have a node"}
	}
	return outcome.Outcome{Reason: stuck[0].Reason, Message: describe(stuck)}
}

// durable asks for volumes under every service that keeps data, and under a majority of the
// members, without which the survivors could not form the cluster again.
func (d *decision) durable() outcome.Outcome {
	present := d.members.where(func(m *member) bool { return !m.removed() && m.Class != "" })
	ephemeral := present.where(func(m *member) bool { return !Persistent(&m.Member) })
	classes := sets.New[string]()
	for _, m := range ephemeral {
		classes.Insert(m.Class)
	}
	names := joinFirst(sets.List(classes), ", ")
	switch {
	case ephemeral.some(func(m *member) bool { return !slices.Equal(m.Services, []v1alpha1.Service{v1alpha1.ServiceQuery}) }):
		return outcome.New(ReasonNoVolumes, "the data is not durable: members of %s have no volumes, so what they hold goes with their pods", names)
	case 2*len(ephemeral) >= len(present):
		return outcome.New(ReasonNoVolumes, "the data is not durable: members of %s have no volumes, and the others are no majority", names)
	}
	return outcome.Outcome{Reason: ReasonOnVolumes, Message: "the data and a majority of the members are on volumes"}
}

func (d *decision) survivesZoneLoss() outcome.Outcome {
	groups := d.members.groups()
	if len(groups) == 0 {
		return outcome.Outcome{Reason: ReasonNoServerGroups, Message: "without server groups, all the copies of a vBucket may be in one zone"}
	}

	var reason string
	var problems []string
	for _, group := range groups {
		for _, problem := range d.without(group, func(m *v1alpha1.Member) bool { return m.Group == group }).Problems {
			reason, problems = cmp.Or(reason, problem.Reason), append(problems, problem.Message)
		}
	}
	switch {
	case len(problems) > 0:
		return outcome.Outcome{Reason: reason, Message: joinFirst(problems, "; ")}
	case d.status.Redundancy == nil:
		return outcome.Outcome{Reason: ReasonNotFormed, Message: "the placement keeps a majority without any one zone, but Couchbase has not been read yet"}
	case d.Server == nil:
		return outcome.New(ReasonNotFormed, "Couchbase cannot be read, so where its copies are now is not known")
	case d.status.Redundancy.IndexesUnknown:
		return outcome.New(ReasonNotFormed, "the index service gives no current list of indexes, so where their replicas are is not known")
	}
	return outcome.Outcome{Reason: ReasonRedundant, Message: "without any one zone, a majority, every service and a copy of every vBucket and index remain, and auto-failover may take the zone"}
}
