package membership

import (
	"cmp"
	"errors"
	"slices"

	"github.com/zonewise/zonewise/internal/couchbase"
	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

// inProgress is the state of a cluster whose members' own states say what is going on.
var inProgress = &outcome.Outcome{}

// planSteps plans what Couchbase is asked next, and returns the cluster's state if the members do not tell it.
func (d *decision) planSteps() outcome.Outcome {
	state := d.nextStage()
	if d.Server.steady() {
		if len(d.steps) == 0 && !d.Server.warmingUp() && !d.Server.hasMissingVBuckets() {
			d.drain()
		}
		d.planSettings()
	}
	return state
}

// nextStage takes the first stage that has work or must wait, and returns what it says.
// The order is what keeps the data safe: each stage relies on those before it being done.
func (d *decision) nextStage() outcome.Outcome {
	for _, stage := range []func() *outcome.Outcome{
		d.initialize,
		d.waitForStableCluster,
		d.guardMissingVBuckets,
		d.ejectIdleMembers,
		d.failOverDownMembers,
		d.waitForWarmUp,
		d.syncServerGroups,
		d.recoverMembers,
		d.addMembers,
		d.rebalance,
	} {
		if state := stage(); state != nil {
			return *state
		}
	}
	return outcome.Outcome{}
}

// proceedWith ends a stage with one step.
func (d *decision) proceedWith(step Step) *outcome.Outcome {
	d.steps = append(d.steps, step)
	return inProgress
}

// initialize starts a cluster, but only if it is certain that there is none.
func (d *decision) initialize() *outcome.Outcome {
	if d.status.ClusterID != "" {
		return nil
	}
	present := d.members.present()
	if present.some(func(m *member) bool {
		return m.Phase != v1alpha1.MemberPending && !m.blank || d.Answers[m.Name].UUID != ""
	}) {
		return d.whyUnreachable()
	}
	if initialized := present.where(func(m *member) bool { return m.Phase == v1alpha1.MemberActive }); len(initialized) > 0 {
		return newOutcome(ReasonDataLost, "the claims of %s once held a cluster, but their servers came up blank: restore the volumes, or delete the claims and pods to start afresh",
			joinFirst(initialized.names(), ", "))
	}
	if unsupported := d.unsupportedSpec(); unsupported != nil {
		return unsupported
	}
	seeds := present.where(func(m *member) bool { return m.wanted() && m.blank && m.Runs(v1alpha1.ServiceData) })
	if len(seeds) == 0 {
		return d.whyUnreachable()
	}
	// A request whose reply was lost may still be at work, so the same member is asked again.
	seed := seeds[max(0, slices.IndexFunc(seeds, func(m *member) bool { return m.Phase == v1alpha1.MemberJoining }))]
	seed.Phase = v1alpha1.MemberJoining
	return d.proceedWith(Step{Action: Initialize, Members: []string{seed.Name}, Settings: d.settings()})
}

// waitForStableCluster waits until Couchbase can be read and is not changing by itself.
func (d *decision) waitForStableCluster() *outcome.Outcome {
	switch {
	case d.Server == nil:
		return d.whyUnreachable()
	case !d.Server.Pool.HasQuorum():
		return newOutcome(ReasonNoQuorum, "half or more of the active members are down, so Couchbase can change nothing until they return: %s", d.pendingText())
	case d.Server.rebalancing() && d.Server.Task.Subtype == couchbase.GracefulFailover:
		return newOutcome(ReasonDraining, "a graceful failover is %d%% done", *d.status.Rebalance.Progress)
	case d.Server.rebalancing():
		return newOutcome(ReasonRebalancing, "a rebalance is %d%% done", *d.status.Rebalance.Progress)
	}
	return nil
}

func (d *decision) whyUnreachable() *outcome.Outcome {
	joined := d.members.where(func(m *member) bool { return m.Phase != v1alpha1.MemberPending && !m.removed() })
	if d.status.ClusterID != "" && !joined.some(func(m *member) bool { return !m.Lost && !m.blank }) {
		return newOutcome(ReasonDataLost, "no member of cluster %s has kept its storage: delete this resource and its claims, and create it again, to start afresh", d.status.ClusterID)
	}
	for _, m := range d.members {
		answer := d.Answers[m.Name]
		otherCluster := answer.UUID != "" && d.status.ClusterID != "" && answer.UUID != d.status.ClusterID
		switch {
		case errors.Is(answer.Err, couchbase.ErrUnauthorized):
			return newOutcome(ReasonCredentialsRejected, "%s refuses the username and password in Secret %s", m.Name, d.Cluster.AdminSecret())
		case otherCluster && !m.removed():
			return inOtherCluster(m)
		}
	}
	for _, m := range d.members {
		if err := d.Answers[m.Name].Err; err != nil {
			return newOutcome(ReasonUnreachable, "no Couchbase node returned the cluster's status; %s: %v", m.Name, err)
		}
	}
	if d.status.ClusterID == "" {
		return inProgress
	}
	return newOutcome(ReasonUnreachable, "no member can be asked about the cluster: %s", cmp.Or(d.pendingText(), "the credentials cannot be read"))
}

func inOtherCluster(m *member) *outcome.Outcome {
	return newOutcome(ReasonUnknownNode, "%s belongs to another Couchbase cluster, and joining would erase it: delete its claims and its pod", m.Name)
}

// canDiscardData reports whether a member's own copy of the data may be given up without a
// rebalance. No vBucket hangs on it, or guardMissingVBuckets would have stopped us, but an index may.
func (d *decision) canDiscardData(m *member) bool {
	switch {
	case !m.Leaving:
		return false
	case m.Lost || m.Phase != v1alpha1.MemberActive:
		return true
	case runsIndex(m) && m.up && !m.held():
		return false // it can return, and have its indexes moved
	}
	return d.successorsAreIn() && !d.mayHoldSoleIndex(m)
}

// discard prepares for ejecting a member that is out of service, and returns the indexes that went with its storage.
func (d *decision) discard(m *member) []string {
	indexes, _ := d.soleIndexes(m)
	m.Disposable = len(indexes) == 0
	return indexes
}

// ejectIdleMembers takes out the leaving members that are only added.
func (d *decision) ejectIdleMembers() *outcome.Outcome {
	idle := d.members.where(func(m *member) bool { return m.is(couchbase.Added) && d.canDiscardData(m) })
	if len(idle) == 0 {
		return nil
	}
	step := Step{Action: Eject, Members: idle.names()}
	for _, m := range idle.where(func(m *member) bool { return m.Phase == v1alpha1.MemberActive }) {
		step.LostIndexes = append(step.LostIndexes, d.discard(m)...)
	}
	return d.proceedWith(step)
}

func (d *decision) waitForWarmUp() *outcome.Outcome {
	if d.Server.warmingUp() {
		return inProgress
	}
	return nil
}

// syncServerGroups gives Couchbase the members' zones as its server groups.
func (d *decision) syncServerGroups() *outcome.Outcome {
	grouped := d.members.where(func(m *member) bool { return m.Group != "" && !m.removed() })
	var missing []string
	for _, m := range grouped {
		if d.Server.Groups.Find(m.Group) == nil && !slices.Contains(missing, m.Group) {
			missing = append(missing, m.Group)
		}
	}
	if len(missing) > 0 {
		return d.proceedWith(Step{Action: CreateGroups, Groups: missing})
	}
	if inWrongGroup := grouped.where(func(m *member) bool { return m.listed() && m.node.ServerGroup != m.Group }); len(inWrongGroup) > 0 {
		return d.proceedWith(Step{Action: Regroup, Members: inWrongGroup.names()})
	}
	return nil
}

func (d *decision) addMembers() *outcome.Outcome {
	ready := d.members.where(func(m *member) bool { return m.expected() && m.blank })
	if len(ready) == 0 {
		return nil
	}
	for _, m := range ready {
		m.Phase = v1alpha1.MemberJoining
	}
	return d.proceedWith(Step{Action: AddMembers, Members: ready.names()})
}
