package membership

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/zonewise/zonewise/internal/couchbase"
	"github.com/zonewise/zonewise/internal/digest"
	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

const (
	// podStartTimeout is how long a rebalance waits for a pod, so that one serves a whole change.
	podStartTimeout = 5 * time.Minute
	maxRetryDelay   = 5 * time.Minute
	// balancedLag outlasts the heartbeats with which services report that they are balanced.
	balancedLag = 30 * time.Second
)

func (d *decision) observeRebalance() {
	pool, current := &d.Server.Pool, d.status.Rebalance
	if d.Server.rebalancing() {
		d.status.Rebalance = cmp.Or(current, &v1alpha1.RebalanceStatus{EarlierSuccesses: pool.Counters.RebalanceSuccesses})
		d.status.Rebalance.Progress, d.status.LastRebalance = new(int32(min(max(d.Server.Task.Progress, 0), 100))), nil
		return
	}

	topology := d.topology(nil)
	if current != nil {
		// One that was stopped leaves no error.
		notEjected := d.members.some(func(m *member) bool { return m.Leaving && m.listed() && slices.Contains(current.Ejecting, m.Name) })
		failed := d.Server.Task.Error != "" || notEjected
		switch current.Progress = nil; {
		case !failed && pool.Counters.RebalanceSuccesses > current.EarlierSuccesses:
			d.status.Rebalance, d.status.LastRebalance = nil, &v1alpha1.FinishedRebalance{Time: d.timestamp(), Topology: cmp.Or(current.Topology, topology)}
		case !failed && pool.Balanced || current.Attempts == 0:
			d.status.Rebalance = nil
		}
	}
	switch last := d.status.LastRebalance; {
	case last == nil:
	case last.Topology != topology:
		d.status.LastRebalance = nil
	case pool.Balanced || d.justRebalanced():
		last.StillUnbalanced = !pool.Balanced
	}
}

func (d *decision) justRebalanced() bool {
	return d.Now.Sub(d.status.LastRebalance.Time.Time) < balancedLag
}

// topology digests what a rebalance that ejects these members would balance.
func (d *decision) topology(ejected members) string {
	var parts []string
	for _, node := range d.Server.Pool.Nodes {
		if node.Membership != couchbase.FailedOver && !ejected.some(func(m *member) bool { return m.node.OTPNode == node.OTPNode }) {
			parts = append(parts, node.OTPNode+" "+node.ServerGroup)
		}
	}
	for _, bucket := range d.Server.Buckets {
		parts = append(parts, fmt.Sprint(bucket.Name, " ", bucket.Replicas))
	}
	slices.Sort(parts)
	return digest.Of(parts)
}

// unbalanced reports whether a rebalance is called for, and has not been tried to no avail.
func (d *decision) unbalanced() bool {
	triedAlready := d.status.LastRebalance != nil && d.status.LastRebalance.StillUnbalanced
	return !d.Server.Pool.Balanced && !triedAlready || d.Server.Task.Error != "" ||
		slices.ContainsFunc(d.Server.Pool.Nodes, func(n couchbase.Node) bool { return n.Membership != couchbase.Active })
}

// explainImbalance names what still asks for a rebalance after one has succeeded.
func (d *decision) explainImbalance() outcome.Outcome {
	if d.justRebalanced() {
		return outcome.New(ReasonRebalancing, "the rebalance has ended, and Couchbase has yet to report that it is balanced")
	}
	var causes []string
	for _, imbalance := range slices.Concat(d.Server.Pool.ServicesNeedRebalance, d.Server.Pool.BucketsNeedRebalance) {
		for _, service := range imbalance.Services {
			causes = append(causes, "the service "+service)
		}
		for _, bucket := range imbalance.Buckets {
			causes = append(causes, "the bucket "+bucket)
		}
	}
	return outcome.New(ReasonUnbalanced, "a rebalance succeeded, but %s still asks for one, as the search service (fts) does while an index has more replicas than members to hold them",
		cmp.Or(joinFirst(causes, " and "), "a service that Couchbase does not name"))
}

// rebalance finishes a change once all of it is in place, or all that will be in good time.
func (d *decision) rebalance() *outcome.Outcome {
	expected := d.members.where((*member).expected)
	var blocker *outcome.Outcome
	for _, m := range expected.where(d.foreign) {
		blocker = inOtherCluster(m)
	}
	down := d.members.where(d.blocksRebalance)
	for _, m := range down {
		if m.Leaving && m.is(couchbase.FailedOver) && !m.up && d.successorsAreIn() {
			return d.indexesStrandedOn(m)
		}
	}
	if len(down) > 0 || expected.some(d.startingSoon) {
		return cmp.Or(blocker, inProgress)
	}

	leaving := d.members.where(func(m *member) bool { return m.Leaving && m.is(couchbase.Active) })
	if blocker = cmp.Or(blocker, d.tooFewForReplicas(leaving), d.noHomeForIndexes(leaving)); blocker != nil || len(expected) > 0 {
		leaving = nil // nobody leaves before those who are to carry the load are in
	}
	if len(leaving) == 0 && !d.unbalanced() {
		return blocker
	}
	return d.startRebalance(Step{Action: Rebalance, Members: leaving.names()})
}

// successorsAreIn reports whether the members that are to stay have joined, and are enough.
func (d *decision) successorsAreIn() bool {
	return !d.members.some((*member).expected) && d.tooFewForReplicas(d.members.where(func(m *member) bool { return m.Leaving })) == nil
}

// startingSoon reports whether a member that is yet to be added is worth waiting for.
func (d *decision) startingSoon(m *member) bool {
	pod := d.Pods[m.Name]
	return d.whyNoNode(&m.Member) == "" && (pod == nil || d.Now.Sub(pod.CreationTimestamp.Time) < podStartTimeout)
}

// tooFewForReplicas keeps a scale-down from quietly taking a bucket's replicas away.
func (d *decision) tooFewForReplicas(leaving members) *outcome.Outcome {
	data := d.members.where(runsData)
	before, after := data.where(func(m *member) bool { return m.listed() && m.Phase == v1alpha1.MemberActive && !m.Lost }), data.where((*member).wanted)
	replaced := d.replaced()
	if len(after) >= len(before) || !leaving.some(func(m *member) bool { return runsData(m) && !replaced[m.Name] }) {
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

// retryDelay is the wait after so many attempts.
func (d *decision) retryDelay(attempts int32) time.Duration {
	return min(d.RetryDelay<<min(max(attempts-1, 0), 16), maxRetryDelay)
}

func (d *decision) startRebalance(step Step) *outcome.Outcome {
	for _, node := range d.Server.Pool.Nodes {
		ours := d.members.some(func(m *member) bool { return m.listed() && m.node.OTPNode == node.OTPNode })
		if !ours && (node.Membership != couchbase.Active || node.Status != couchbase.Healthy) {
			return newOutcome(ReasonUnknownNode, "%.300s is not the operator's and is not active and healthy, so a rebalance would fail or change it: remove or recover that node in Couchbase", node.Host())
		}
	}

	last := cmp.Or(d.status.Rebalance, &v1alpha1.RebalanceStatus{})
	if delay := d.retryDelay(last.Attempts); last.LastAttempt != nil && d.Now.Sub(last.LastAttempt.Time) < delay {
		return newOutcome(ReasonRebalanceFailed, "attempt %d did not finish, and the next follows within %s: %s",
			last.Attempts, delay, cmp.Or(d.Server.Task.Error, "it was stopped or refused"))
	}

	leaving := d.members.where(func(m *member) bool { return slices.Contains(step.Members, m.Name) })
	for _, m := range d.members {
		m.Evictable = false
		if m.is(couchbase.FailedOver) {
			step.LostIndexes = append(step.LostIndexes, d.discard(m)...)
		}
	}
	for _, m := range leaving {
		m.Disposable = true
	}
	d.status.Rebalance, d.status.LastRebalance = &v1alpha1.RebalanceStatus{
		Ejecting: step.Members, Attempts: last.Attempts + 1, LastAttempt: new(d.timestamp()),
		EarlierSuccesses: d.Server.Pool.Counters.RebalanceSuccesses, Topology: d.topology(leaving),
	}, nil
	d.steps = append(d.steps, step)
	return newOutcome(ReasonRebalancing, "a rebalance is starting")
}
