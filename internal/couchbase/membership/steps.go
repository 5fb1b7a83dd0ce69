package membership

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/zonewise/zonewise/internal/couchbase"
	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

const (
	// podStartTimeout is how long a rebalance waits for a pod, so that one serves a whole change.
	podStartTimeout = 5 * time.Minute
	maxRetryDelay   = 5 * time.Minute
)

// inProgress is the state of a cluster whose members' own states say what is going on.
var inProgress = &outcome.Outcome{}

// planSteps takes the first stage that has work or must wait, and returns what it says.
// The order is what keeps the data safe: each stage relies on those before it being done.
func (d *decision) planSteps() outcome.Outcome {
	for _, stage := range []func() *outcome.Outcome{
		d.initialize,
		d.waitForStableCluster,
		d.removeLeavingMembers,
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
	case d.Server.rebalancing():
		return newOutcome(ReasonRebalancing, "a rebalance is %d%% done", *d.status.Rebalance.Progress)
	case slices.ContainsFunc(d.Server.Pool.Nodes, func(n couchbase.Node) bool { return n.Status == couchbase.WarmingUp }):
		return inProgress
	}
	d.planSettings()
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
// rebalance: not while it may be the only one, unless it is gone anyway.
func (d *decision) canDiscardData(m *member) bool {
	holdsData := !m.Lost && m.Phase == v1alpha1.MemberActive
	return m.Leaving && (!holdsData || !d.Server.hasMissingVBuckets())
}

// removeLeavingMembers takes out the leaving members that a rebalance cannot: those that are down or only added.
func (d *decision) removeLeavingMembers() *outcome.Outcome {
	if idle := d.members.where(func(m *member) bool { return m.is(couchbase.Added) && d.canDiscardData(m) }); len(idle) > 0 {
		return d.proceedWith(Step{Action: Eject, Members: idle.names()})
	}
	down := d.members.where(func(m *member) bool {
		unhealthy := m.is(couchbase.Active) && m.node.Status == couchbase.Unhealthy
		staysDown := m.Lost || d.downPastFailoverTimeout(m)
		return m.Leaving && unhealthy && staysDown
	})
	if len(down) == 0 {
		return nil
	}
	if count := d.lastCopiesOn(down); count > 0 {
		return newOutcome(ReasonDataAtRisk, "failing over %s would lose %d vBuckets that have no live copy: bring the members back, or accept the loss with a hard failover in Couchbase",
			joinFirst(down.names(), ", "), count)
	}
	return d.proceedWith(Step{Action: FailOver, Members: down.names()})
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

// recoverMembers waits for members that are down, and takes the failed-over ones back before
// anything is added: a rebalance would eject them, and a new node would rule out delta recovery.
func (d *decision) recoverMembers() *outcome.Outcome {
	if down := d.members.where(d.blocksRebalance); len(down) > 0 {
		replaced := d.replaced()
		if down.some(func(m *member) bool { return !m.Leaving && !replaced[m.Name] }) {
			return inProgress
		}
		return nil // their successors may join meanwhile
	}

	returning := map[couchbase.Recovery][]string{}
	for _, m := range d.members.where(func(m *member) bool { return m.is(couchbase.FailedOver) && !d.canDiscardData(m) }) {
		recovery := couchbase.FullRecovery
		if m.Runs(v1alpha1.ServiceData) || m.Runs(v1alpha1.ServiceIndex) {
			recovery = couchbase.DeltaRecovery
		}
		returning[recovery] = append(returning[recovery], m.Name)
	}
	for _, recovery := range []couchbase.Recovery{couchbase.DeltaRecovery, couchbase.FullRecovery} {
		if names := returning[recovery]; len(names) > 0 {
			d.steps = append(d.steps, Step{Action: Recover, Members: names, Recovery: recovery})
		}
	}
	if len(returning) > 0 {
		return inProgress
	}

	recovering := d.members.where(func(m *member) bool { return m.listed() && m.node.Recovering() })
	if len(recovering) == 0 {
		return nil
	}
	step := Step{Action: Rebalance}
	if !d.Server.hasMissingVBuckets() { // full recovery erases what may be the only copy
		step.FullIfRefused = recovering.where(func(m *member) bool { return m.node.Recovery == couchbase.DeltaRecovery }).names()
	}
	return d.startRebalance(step)
}

// blocksRebalance reports whether a rebalance would fail on the member, or eject it wrongly.
func (d *decision) blocksRebalance(m *member) bool {
	mayBeEjected := m.is(couchbase.FailedOver) && d.canDiscardData(m)
	return m.listed() && !m.up && !mayBeEjected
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

// rebalance finishes a change once all of it is in place, or all that will be in good time.
func (d *decision) rebalance() *outcome.Outcome {
	expected := d.members.where((*member).expected)
	var blocker *outcome.Outcome
	for _, m := range expected {
		if uuid := d.Answers[m.Name].UUID; uuid != "" && uuid != d.status.ClusterID {
			blocker = inOtherCluster(m)
		}
	}
	down := d.members.where(d.blocksRebalance)
	if stranded := down.where(func(m *member) bool { return m.Leaving && m.is(couchbase.FailedOver) }); len(stranded) > 0 {
		return newOutcome(ReasonDataAtRisk, "a failover left vBuckets with no copy except on %s: bring the members back, or accept the loss with a rebalance in Couchbase",
			joinFirst(stranded.names(), ", "))
	}
	if len(down) > 0 || expected.some(d.startingSoon) {
		return cmp.Or(blocker, inProgress)
	}

	leaving := d.members.where(func(m *member) bool { return m.Leaving && m.is(couchbase.Active) })
	if blocker = cmp.Or(blocker, d.tooFewForReplicas(leaving)); blocker != nil || len(expected) > 0 {
		leaving = nil // nobody leaves before those who are to carry the load are in
	}
	if len(leaving) == 0 && !d.unbalanced() {
		return blocker
	}
	return d.startRebalance(Step{Action: Rebalance, Members: leaving.names()})
}

// startingSoon reports whether a member that is yet to be added is worth waiting for.
func (d *decision) startingSoon(m *member) bool {
	pod := d.Pods[m.Name]
	return d.whyNoNode(&m.Member) == "" && (pod == nil || d.Now.Sub(pod.CreationTimestamp.Time) < podStartTimeout)
}

// tooFewForReplicas keeps a scale-down from quietly taking a bucket's replicas away.
func (d *decision) tooFewForReplicas(leaving members) *outcome.Outcome {
	data := d.members.where(func(m *member) bool { return m.Runs(v1alpha1.ServiceData) })
	before, after := data.where(func(m *member) bool { return m.is(couchbase.Active) }), data.where((*member).wanted)
	replaced := d.replaced()
	if len(after) >= len(before) || !leaving.some(func(m *member) bool { return m.Runs(v1alpha1.ServiceData) && !replaced[m.Name] }) {
		return nil
	}
	for _, bucket := range d.Server.Buckets {
		if bucket.Replicas >= len(after) {
			return newOutcome(ReasonTooFewDataMembers, "bucket %.100s needs %d data members for its replicas, and the spec leaves %d: raise the size, or lower the bucket's replicas",
				bucket.Name, bucket.Replicas+1, len(after))
		}
	}
	return nil
}

// unbalanced reports whether Couchbase wants a rebalance. One that was stopped leaves no error.
func (d *decision) unbalanced() bool {
	return !d.Server.Pool.Balanced || d.Server.Task.Error != "" ||
		slices.ContainsFunc(d.Server.Pool.Nodes, func(n couchbase.Node) bool { return n.Membership != couchbase.Active })
}

func (d *decision) startRebalance(step Step) *outcome.Outcome {
	for _, node := range d.Server.Pool.Nodes {
		ours := d.members.some(func(m *member) bool { return m.listed() && m.node.OTPNode == node.OTPNode })
		if !ours && (node.Membership != couchbase.Active || node.Status != couchbase.Healthy) {
			return newOutcome(ReasonUnknownNode, "%.300s is not the operator's and is not active and healthy, so a rebalance would fail or change it: remove or recover that node in Couchbase", node.Host())
		}
	}

	last := cmp.Or(d.status.Rebalance, &v1alpha1.RebalanceStatus{})
	if last.LastAttempt != nil {
		delay := min(d.RetryDelay<<min(max(last.Attempts-1, 0), 16), maxRetryDelay)
		if d.Now.Sub(last.LastAttempt.Time) < delay {
			return newOutcome(ReasonRebalanceFailed, "attempt %d did not finish, and the next follows within %s: %s",
				last.Attempts, delay, cmp.Or(d.Server.Task.Error, "it was stopped or refused"))
		}
	}
	d.status.Rebalance = &v1alpha1.RebalanceStatus{Ejecting: step.Members, Attempts: last.Attempts + 1, LastAttempt: new(d.timestamp())}
	d.steps = append(d.steps, step)
	return newOutcome(ReasonRebalancing, "a rebalance is starting")
}
