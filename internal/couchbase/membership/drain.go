package membership

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zonewise/zonewise/internal/couchbase"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

// evictionTimeout is how long an evictable pod keeps its turn while members on other nodes wait.
// Its node may be only cordoned, and theirs be the one that is drained.
const evictionTimeout = 5 * time.Minute

// Cordoned reports whether a node's pods are about to be evicted. A refused eviction leaves no
// mark, so this is the only sign. Autoscalers taint a node instead.
func Cordoned(node *corev1.Node) bool {
	return node.Spec.Unschedulable || slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Key == "ToBeDeletedByClusterAutoscaler" || taint.Key == "karpenter.sh/disrupted"
	})
}

// cordonedPods returns the names of the pods that are on cordoned nodes.
func (o Objects) cordonedPods() sets.Set[string] {
	nodes, pods := sets.New[string](), sets.New[string]()
	for _, node := range o.Nodes {
		if Cordoned(node) {
			nodes.Insert(node.Name)
		}
	}
	for name, pod := range o.Pods {
		if alive(pod) && nodes.Has(pod.Spec.NodeName) {
			pods.Insert(name)
		}
	}
	return pods
}

// allowEvictions lets go of the pods on cordoned nodes that serve nothing.
func (d *decision) allowEvictions() {
	steady := d.Server.steady()
	anothersTurn := d.members.some(func(m *member) bool { return m.Drain != nil && m.cordoned && m.inService() })
	for _, m := range d.members {
		if steady && m.inService() && !m.cordoned {
			m.Drain = nil
		}
		was := m.Evictable
		switch {
		case !m.cordoned:
			m.Evictable = false
		case Persistent(&m.Member) && !m.up && !Serving(d.Pods[m.Name]):
			m.Evictable = true
		case !steady:
		case m.is(couchbase.FailedOver):
			losesNothing := Persistent(&m.Member) || m.Lost || !d.Server.hasMissingVBuckets() && !d.mayHoldSoleIndex(m)
			if m.Evictable = losesNothing && !anothersTurn; m.Evictable && !was {
				m.Drain = &v1alpha1.MemberDrain{Time: d.timestamp()}
			}
		default:
			m.Evictable = m.Phase != v1alpha1.MemberActive
		}
	}
}

// drain takes the next member on a cordoned node out of service.
func (d *decision) drain() {
	waiting := d.members.where(func(m *member) bool { return m.cordoned && m.inService() && !d.needsSuccessor(m) })
	begun := waiting.where(func(m *member) bool { return m.Drain != nil })
	for _, m := range slices.Concat(begun, waiting) {
		if d.mayTakeOut(m) {
			d.takeOut(m)
			break
		}
	}
	d.passTurn(waiting)
}

// needsSuccessor reports whether data would go with the member's pod, so that only a rebalance can move it.
func (d *decision) needsSuccessor(m *member) bool {
	return !Persistent(&m.Member) && (d.irreplaceable(m) || d.mayHoldSoleIndex(m))
}

// irreplaceable reports whether some vBuckets, or the data service itself, have only this member.
func (d *decision) irreplaceable(m *member) bool {
	otherData := d.members.some(func(other *member) bool { return other != m && runsData(other) && other.is(couchbase.Active) })
	return runsData(m) && (!otherData || d.status.Redundancy.SoleCopiesByMember[m.Name] > 0)
}

// mayTakeOut allows one member at a time. The exception is a drained member of the same group that
// has nowhere to land: it cannot return before the drain ends, which waits for the node's other pods.
func (d *decision) mayTakeOut(m *member) bool {
	out := d.members.where(func(other *member) bool { return other.listed() && !other.inService() })
	drained := func(other *member) bool {
		gone := other.Drain != nil || other.is(couchbase.FailedOver) && d.cannotLand(other)
		return gone && other.Group == m.Group && !other.Evictable
	}
	if !out.some(func(other *member) bool { return drained(other) && d.cannotLand(other) }) {
		return len(out) == 0 && !d.unbalanced() && !d.members.some(func(other *member) bool { return other.expected() && d.startingSoon(other) })
	}
	if out.some(func(other *member) bool { return !drained(other) && other.Phase == v1alpha1.MemberActive }) {
		return false
	}
	voters := d.members.where(func(other *member) bool { return other.is(couchbase.Active) })
	remaining := len(voters.where((*member).inService)) - 1
	if d.canHandOver(m) {
		return 2*remaining > len(voters)-1
	}
	// Its vBuckets go offline with it, which they need not if their replicas are only failed over.
	replicasWillReturn := runsData(m) && out.some(func(other *member) bool { return runsData(other) && other.is(couchbase.FailedOver) })
	return 2*remaining > len(voters) && !replicasWillReturn
}

func (d *decision) cannotLand(m *member) bool {
	pod := d.Pods[m.Name]
	return pod != nil && pod.Spec.NodeName == "" &&
		(PodCondition(pod, corev1.PodScheduled).Reason == corev1.PodReasonUnschedulable || d.whyNoNode(&m.Member) != "")
}

// canHandOver reports whether Couchbase can fail the member over gracefully.
func (d *decision) canHandOver(m *member) bool {
	dataDown := d.members.some(func(other *member) bool { return runsData(other) && other.is(couchbase.Active) && !other.up })
	return runsData(m) && !d.irreplaceable(m) && !dataDown
}

// takeOut fails a member over gracefully. One that has nothing to hand over, or no replica to
// hand it to, serves until it is evicted.
func (d *decision) takeOut(m *member) {
	if m.Drain == nil {
		m.Drain = &v1alpha1.MemberDrain{Time: d.timestamp()}
	}
	switch {
	case !d.canHandOver(m):
		m.Evictable = true
	case m.Drain.Attempts == 0 || d.Now.Sub(m.Drain.Time.Time) >= d.retryDelay(m.Drain.Attempts):
		m.Drain.Attempts, m.Drain.Time, d.status.LastRebalance = m.Drain.Attempts+1, d.timestamp(), nil
		d.steps = append(d.steps, Step{Action: GracefulFailOver, Members: []string{m.Name}})
	}
}

// passTurn ends the turn of a member that nobody evicts, in favour of the next on another node.
func (d *decision) passTurn(waiting members) {
	for i, m := range d.members {
		if !m.Evictable || !m.up || m.Drain == nil || d.Now.Sub(m.Drain.Time.Time) < evictionTimeout {
			continue
		}
		for _, next := range slices.Concat(d.members[i+1:], d.members[:i]) {
			if slices.Contains(waiting, next) && d.Pods[next.Name].Spec.NodeName != d.Pods[m.Name].Spec.NodeName {
				m.Evictable, m.Drain, next.Drain = false, nil, &v1alpha1.MemberDrain{Time: d.timestamp()}
				return
			}
		}
	}
}
