package membership

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/internal/topology"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/scheduler"
)

// Grid counts the members by class and group. Classes come in the spec's order, followed by
// those that are on their way out.
func (o Objects) Grid() []v1alpha1.ClassStatus {
	var grid []v1alpha1.ClassStatus
	cell := func(class, group string) *v1alpha1.GroupStatus {
		row := slices.IndexFunc(grid, func(c v1alpha1.ClassStatus) bool { return c.Name == class })
		if row < 0 {
			row, grid = len(grid), append(grid, v1alpha1.ClassStatus{Name: class})
		}
		groups := &grid[row].Groups
		column, exists := slices.BinarySearchFunc(*groups, group, func(g v1alpha1.GroupStatus, name string) int { return cmp.Compare(g.Name, name) })
		if !exists {
			*groups = slices.Insert(*groups, column, v1alpha1.GroupStatus{Name: group})
		}
		return &(*groups)[column]
	}
	for _, class := range o.Cluster.Spec.Servers {
		for _, group := range o.Cluster.GroupsOf(&class) {
			cell(class.Name, group)
		}
	}
	for _, m := range o.Cluster.Status.Members {
		if m.Phase != v1alpha1.MemberRemoved && m.Class != "" {
			counts := cell(m.Class, m.Group)
			counts.Members++
			if m.Health == v1alpha1.HealthHealthy {
				counts.Ready++
			}
		}
	}
	return grid
}

// Wait says why a member is not yet as the spec wants it.
type Wait struct {
	Member string `json:"member"`
	Class  string `json:"class,omitempty"`
	Group  string `json:"group,omitempty"`
	// Outcome has one of the Ready condition's reasons. Its message follows the member's name.
	outcome.Outcome `json:",inline"`
}

// Pending returns a Wait for each member that has one, in the order of status.members.
func (o Objects) Pending() []Wait {
	var waits []Wait
	current, cordoned := revisions(o.Cluster), o.cordonedPods()
	// Finding a node looks at all of them, and gives the same answer for like members.
	obstacles := map[[2]string]string{}
	whyNoNode := func(m *v1alpha1.Member) string {
		key := [2]string{m.Class, m.Group}
		if _, known := obstacles[key]; !known {
			obstacles[key] = o.whyNoNode(m)
		}
		return obstacles[key]
	}
	for _, m := range o.Cluster.Status.Members {
		if state := cmp.Or(o.podProblem(&m, whyNoNode), o.drainState(&m, cordoned.Has(m.Name)), o.memberState(&m, current), o.resizeState(&m)); state != nil {
			waits = append(waits, Wait{Member: m.Name, Class: m.Class, Group: m.Group, Outcome: *state})
		}
	}
	return waits
}

// podProblem says what keeps a member that is to stay from having a running pod.
func (o Objects) podProblem(m *v1alpha1.Member, whyNoNode func(*v1alpha1.Member) string) *outcome.Outcome {
	staying := !m.Leaving && !m.Lost && m.Phase != v1alpha1.MemberRemoved
	if !staying || m.Health == v1alpha1.HealthHealthy {
		return nil
	}
	pod := o.Pods[m.Name]
	if m.Phase == v1alpha1.MemberActive && m.Group != "" && !o.hasReadyNode(m.Group) {
		return newOutcome(ReasonZoneLost, "waits for %s, which has no ready node", m.Group)
	}
	if pod != nil && pod.Spec.NodeName != "" {
		return nil
	}
	if why := whyNoNode(m); why != "" {
		return newOutcome(ReasonNoUsableNode, "waits, because %s", why)
	}
	if pod != nil {
		if scheduled := PodCondition(pod, corev1.PodScheduled); scheduled.Reason == corev1.PodReasonUnschedulable {
			return newOutcome(ReasonUnschedulable, "fits no node of %s: %s", cmp.Or(m.Group, "the cluster"), scheduled.Message)
		}
	}
	return nil
}

func (o Objects) drainState(m *v1alpha1.Member, cordoned bool) *outcome.Outcome {
	switch {
	case m.Phase != v1alpha1.MemberActive || m.Lost:
	case cordoned && m.Evictable:
		return newOutcome(ReasonDraining, "may be evicted from the cordoned node %s, and is in full service again only after that or an uncordon", o.Pods[m.Name].Spec.NodeName)
	case cordoned && m.Health == v1alpha1.HealthHealthy:
		return newOutcome(ReasonDraining, "is on a cordoned node, and may be evicted once its data is handed over")
	case m.Drain != nil && m.Health != v1alpha1.HealthHealthy:
		return newOutcome(ReasonDraining, "was drained, and is taken back when every member is up%s", containerState(o.Pods[m.Name]))
	}
	return nil
}

func (o Objects) memberState(m *v1alpha1.Member, revisions map[string]string) *outcome.Outcome {
	pod, change := o.Pods[m.Name], ReasonScaling
	if m.Replaces != "" || o.outdated(m, revisions) && o.Cluster.Class(m.Class) != nil {
		change = ReasonReplacing
	}
	unhealthy := m.Health == v1alpha1.HealthDown || m.Health == v1alpha1.HealthFailedOver
	switch {
	case m.Phase == v1alpha1.MemberRemoved:
		return newOutcome(change, "is out of the cluster, and its pod is being deleted")
	case m.Lost:
		return newOutcome(ReasonMembersDown, "has lost its storage")
	case m.Failovers != nil && m.Failovers.Held:
		return heldState(m.Failovers)
	case m.Leaving && unhealthy:
		return newOutcome(ReasonMembersDown, "is down or failed over, and leaves once the members that are to stay can do without it")
	case m.Leaving:
		return newOutcome(change, "leaves with the next rebalance")
	case unhealthy && pod != nil && pod.DeletionTimestamp != nil:
		return newOutcome(ReasonMembersDown, "gets a new pod when the old one has ended on node %s", pod.Spec.NodeName)
	case m.Health == v1alpha1.HealthDown:
		return newOutcome(ReasonMembersDown, "is down%s", containerState(pod))
	case m.Health == v1alpha1.HealthFailedOver:
		return newOutcome(ReasonMembersDown, "is failed over, and is taken back when every member is up%s", containerState(pod))
	case m.Health == v1alpha1.HealthRecovering:
		return newOutcome(ReasonRecovering, "returns with the next rebalance")
	case m.Health == v1alpha1.HealthWarmingUp:
		return newOutcome(ReasonRecovering, "is warming up")
	case m.Health == v1alpha1.HealthAdded:
		return newOutcome(change, "is added, and takes its share with the next rebalance")
	case m.Health == "" && !Serving(pod):
		return newOutcome(change, "waits for its pod to start%s", containerState(pod))
	case m.Health == "" && m.Phase == v1alpha1.MemberActive && o.Cluster.Status.ClusterID == "":
		return newOutcome(ReasonRecovering, "waits for Couchbase to be read")
	case m.Health == "" && m.Phase == v1alpha1.MemberActive:
		return newOutcome(ReasonMembersDown, "is not in Couchbase's node list")
	case m.Health == "":
		return newOutcome(change, "waits to be added")
	case o.outdated(m, revisions):
		return newOutcome(ReasonReplacing, "is outdated, and waits for its turn to be replaced")
	}
	return nil
}

// containerState returns what holds a pod's container back, such as " (ImagePullBackOff)".
func containerState(pod *corev1.Pod) string {
	if pod != nil {
		for _, container := range pod.Status.ContainerStatuses {
			if waiting := container.State.Waiting; waiting != nil && waiting.Reason != "ContainerCreating" {
				return " (" + waiting.Reason + ")"
			}
		}
	}
	return ""
}

// nodesIn yields the nodes of a server group, or all of them for the empty name. Callers mostly
// stop at the first, which keeps a sync cheap among thousands of nodes.
func (o Objects) nodesIn(group string) iter.Seq[*corev1.Node] {
	return func(yield func(*corev1.Node) bool) {
		for _, node := range o.Nodes {
			zone := topology.Zone(node.Labels)
			if label := o.Cluster.Spec.ZoneLabel; label != "" {
				zone = node.Labels[label]
			}
			if (group == "" || zone == group) && !yield(node) {
				return
			}
		}
	}
}

func (o Objects) hasReadyNode(group string) bool {
	for node := range o.nodesIn(group) {
		if topology.Ready(node) {
			return true
		}
	}
	return false
}

// whyNoNode says why no node could take the member's pod, however empty, or "" if one could.
func (o Objects) whyNoNode(m *v1alpha1.Member) string {
	template := &o.ClassOf(m).Pod.Spec
	matcher := scheduler.ConstraintsOf(&corev1.PodSpec{
		NodeSelector: template.NodeSelector, Affinity: template.Affinity, Tolerations: template.Tolerations,
	}).Matcher()
	causes := map[string]int{}
	for node := range o.nodesIn(m.Group) {
		cause := "is not ready"
		if topology.Ready(node) {
			cause = matcher.WhyNot(node)
		}
		if cause == "" {
			return ""
		}
		causes[cause]++
	}

	var counted []string
	for _, cause := range slices.Sorted(maps.Keys(causes)) {
		counted = append(counted, fmt.Sprintf("%d %s", causes[cause], cause))
	}
	switch {
	case len(counted) > 0:
		return fmt.Sprintf("%s has no usable node (%s)", cmp.Or(m.Group, "the cluster"), strings.Join(counted[:min(3, len(counted))], ", "))
	case m.Group == "":
		return "the cluster has no node"
	}
	return fmt.Sprintf("no node has the label %s=%s", cmp.Or(o.Cluster.Spec.ZoneLabel, corev1.LabelTopologyZone), m.Group)
}
