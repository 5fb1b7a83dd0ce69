package sizing

import (
	corev1 "k8s.io/api/core/v1"
)

// WhyNot says why a node sets none of the plan's caps, or returns "" if it sets one. Nodes that
// are passed over for the same cause get the same words. Pool is the one that the plan was made from.
func (p *Plan) WhyNot(pool *Pool, node *corev1.Node) string {
	cpu, memory := &p.Budgets[CPU], &p.Budgets[Memory]
	if node.Name == cpu.Node.Name || node.Name == memory.Node.Name {
		return ""
	}
	if why := pool.matcher.WhyNot(node); why != "" {
		return why
	}
	switch size, chosen := SizeOf(node).Allocatable, memory.Node.Allocatable; {
	case !SizeOf(node).reported():
		return "reports no allocatable CPU or memory"
	case !size.Holds(Amounts{cpu.Least, memory.Least}):
		return "is too small for the part of the pod that is not scaled"
	case size == chosen:
		return "is the same size"
	case pool.everywhere:
		return "is no smaller"
	case size[Memory] < chosen[Memory]:
		return "has less memory"
	case chosen.Holds(size):
		return "has as much memory and less CPU"
	default:
		return "is too small for the containers' minimums"
	}
}
