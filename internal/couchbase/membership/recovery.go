package membership

import (
	"time"

	"github.com/zonewise/zonewise/internal/couchbase"
	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

const (
	// maxRecoveries is how often a member that keeps being failed over while it runs is taken back.
	maxRecoveries = 2
	// failoverMemory is how long such a failover counts.
	failoverMemory = 24 * time.Hour
	// recoveryDelayFactor turns RetryDelay into the wait before the first such recovery: a minute by default.
	recoveryDelayFactor = 12
)

// observeFailover holds back the recovery of a member that was failed over while it ran. Couchbase
// does that for a bad disk and an administrator for a reason, and the node reads healthy all the same.
func (d *decision) observeFailover(m *member) {
	running := m.is(couchbase.FailedOver) && m.up
	wasRunning := m.Health == v1alpha1.HealthHealthy || m.Health == v1alpha1.HealthWarmingUp || m.Health == v1alpha1.HealthRecovering
	if running && wasRunning && m.Drain == nil {
		count := int32(1)
		if m.Failovers != nil && d.Now.Sub(m.Failovers.LastTime.Time) < failoverMemory {
			count += m.Failovers.Count
		}
		m.Failovers = &v1alpha1.MemberFailovers{Count: count, LastTime: d.timestamp(), Held: true}
	}
	if m.held() {
		waited := d.Now.Sub(m.Failovers.LastTime.Time) >= recoveryDelayFactor*d.retryDelay(m.Failovers.Count)
		m.Failovers.Held = running && (!waited || m.Failovers.Count > maxRecoveries)
	}
}

func (m *member) held() bool { return m.Failovers != nil && m.Failovers.Held }

func heldState(failovers *v1alpha1.MemberFailovers) *outcome.Outcome {
	if failovers.Count > maxRecoveries {
		return newOutcome(ReasonRecoveryStopped, "was failed over %d times while it ran, and is not taken back again: "+
			"find the cause in Couchbase's log, then delete its pod to try once more, or its claims and pod to replace it", failovers.Count)
	}
	return newOutcome(ReasonMembersDown, "was failed over while it ran, and is taken back after a wait unless spec.paused is set")
}

// guardMissingVBuckets stops everything after a hard failover that lost vBuckets. Delta recovery
// deletes them from the node that has them, full recovery erases it, and a rebalance ejects it.
func (d *decision) guardMissingVBuckets() *outcome.Outcome {
	count, buckets := d.Server.missingVBuckets()
	if count == 0 {
		return nil
	}
	advice := "no member has kept a copy, so accept the loss with a rebalance in Couchbase, which creates them empty, and restore a backup"
	if holders := d.members.where(func(m *member) bool {
		return runsData(m) && m.listed() && !m.is(couchbase.Active) && m.Phase == v1alpha1.MemberActive && !m.Lost
	}); len(holders) > 0 {
		advice = "recovering " + joinFirst(holders.names(), ", ") + " would erase the only copy, so first copy their volumes, " +
			"then rebalance in Couchbase, which creates the vBuckets empty, and load the copies with cbdatarecovery"
	}
	return newOutcome(ReasonDataAtRisk, "a hard failover left %d vBuckets of %s without an active copy: %s", count, joinFirst(buckets, ", "), advice)
}

// failOverDownMembers fails over the members that Couchbase will not, and that all else waits for.
func (d *decision) failOverDownMembers() *outcome.Outcome {
	// Buckets warm up only once all their nodes are there or failed over, and auto-failover waits for the warmup.
	stuckInWarmUp := !d.members.some(func(m *member) bool { return runsData(m) && m.inService() && m.node.Status == couchbase.Healthy })
	down := d.members.where(func(m *member) bool {
		if !m.is(couchbase.Active) || m.node.Status != couchbase.Unhealthy {
			return false
		}
		// Claims that we have never had may be on their way from a backup.
		if m.Lost && m.Class != "" && d.claimsAccountedFor(&m.Member) {
			return true
		}
		return d.downPastFailoverTimeout(m) && (m.Lost || stuckInWarmUp && runsData(m) || m.Leaving && d.successorsAreIn())
	})
	if len(down) == 0 {
		return nil
	}
	if count := d.lastCopiesOn(down); count > 0 {
		return newOutcome(ReasonDataAtRisk, "failing over %s would lose %d vBuckets that have no live copy: bring the members back, or accept the loss with a hard failover and a rebalance in Couchbase",
			joinFirst(down.names(), ", "), count)
	}
	return d.proceedWith(Step{Action: FailOver, Members: down.names()})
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

	// A delta recovery that fails after it was accepted stays set, and would fail again.
	deltaFailed := d.Server.Task.Error != "" && d.status.Rebalance != nil
	returning := map[couchbase.Recovery][]string{}
	for _, m := range d.members {
		switch {
		case m.is(couchbase.FailedOver) && !d.canDiscardData(m):
			recovery := couchbase.FullRecovery
			if runsData(m) || runsIndex(m) {
				recovery = couchbase.DeltaRecovery
			}
			returning[recovery], m.Drain = append(returning[recovery], m.Name), nil
		case deltaFailed && m.awaitsDeltaRecovery():
			returning[couchbase.FullRecovery] = append(returning[couchbase.FullRecovery], m.Name)
		}
	}
	for _, recovery := range []couchbase.Recovery{couchbase.DeltaRecovery, couchbase.FullRecovery} {
		if names := returning[recovery]; len(names) > 0 {
			d.steps = append(d.steps, Step{Action: Recover, Members: names, Recovery: recovery})
		}
	}
	switch {
	case len(returning) > 0:
		return inProgress
	case d.members.some(func(m *member) bool { return m.listed() && m.node.Recovering() }):
		return d.startRebalance(Step{Action: Rebalance, FullIfRefused: d.members.where((*member).awaitsDeltaRecovery).names()})
	}
	return nil
}

func (m *member) awaitsDeltaRecovery() bool {
	return m.is(couchbase.Added) && m.node.Recovery == couchbase.DeltaRecovery
}

// blocksRebalance reports whether a rebalance would fail on the member, or eject it wrongly.
func (d *decision) blocksRebalance(m *member) bool {
	if m.is(couchbase.FailedOver) {
		return (!m.up || m.held() || m.Evictable) && !d.canDiscardData(m)
	}
	return m.listed() && !m.up
}
