package sizing

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/zonewise/zonewise/pkg/scheduler"
)

// NodeSize is what one node can give to pods.
type NodeSize struct {
	Name        string  `json:"name"`
	Allocatable Amounts `json:"allocatable"`
}

// SizeOf returns a node's size.
func SizeOf(node *corev1.Node) NodeSize {
	return NodeSize{Name: node.Name, Allocatable: AmountsOf(node.Status.Allocatable)}
}

// reported is false for a node that has just registered, and has no size yet.
func (n NodeSize) reported() bool { return n.Allocatable.Holds(Amounts{1, 1}) }

// Ranking is nodes with the most memory first, then the most CPU, then by name. All pools can share one.
type Ranking []rankedNode

type rankedNode struct {
	size NodeSize
	node *corev1.Node
}

// Rank ranks the nodes that have a size.
func Rank(nodes []*corev1.Node) Ranking {
	ranking := make(Ranking, 0, len(nodes))
	for _, node := range nodes {
		if size := SizeOf(node); size.reported() {
			ranking = append(ranking, rankedNode{size, node})
		}
	}
	slices.SortFunc(ranking, func(a, b rankedNode) int {
		x, y := a.size.Allocatable, b.size.Allocatable
		return cmp.Or(cmp.Compare(y[Memory], x[Memory]), cmp.Compare(y[CPU], x[CPU]), cmp.Compare(a.size.Name, b.size.Name))
	})
	return ranking
}

// PoolKey is equal for workloads that can share a Pool.
type PoolKey struct {
	Constraints scheduler.Constraints
	// Everywhere is true when the pod must fit all of its nodes, not just one.
	Everywhere bool
}

// PoolKey returns what the workload's Pool depends on, apart from the nodes.
func (w *Workload) PoolKey() PoolKey {
	return PoolKey{Constraints: w.Pod.Constraints, Everywhere: w.Kind == KindDaemonSet}
}

// Pool holds those of a pod's nodes that could set its caps. It does not change once made.
type Pool struct {
	matcher    scheduler.Matcher
	everywhere bool
	// sizes is in the order of a Ranking.
	sizes []NodeSize
}

// NewPool picks from ranked nodes. Most are passed over for their size, which costs far less than matching them.
func NewPool(key PoolKey, nodes Ranking) *Pool {
	p := &Pool{matcher: key.Constraints.Matcher(), everywhere: key.Everywhere}
	for _, next := range nodes {
		// In this order, whatever an earlier pick supersedes, the last one does too.
		if last := len(p.sizes) - 1; (last < 0 || !p.supersedes(p.sizes[last], next.size)) && p.matcher.Allows(next.node) {
			p.sizes = append(p.sizes, next.size)
		}
	}
	return p
}

// SameCaps reports whether two pools for one key give the same caps, if from nodes of other names.
func (p *Pool) SameCaps(other *Pool) bool {
	return slices.EqualFunc(p.sizes, other.sizes, func(a, b NodeSize) bool { return a.Allocatable == b.Allocatable })
}

// ChangedBy reports whether NewPool would answer differently now that the named node is as
// given, or gone if it is nil.
func (p *Pool) ChangedBy(name string, node *corev1.Node) bool {
	if i := slices.IndexFunc(p.sizes, func(size NodeSize) bool { return size.Name == name }); i >= 0 {
		return node == nil || SizeOf(node) != p.sizes[i] || !p.matcher.Allows(node)
	}
	if node == nil || !p.matcher.Allows(node) {
		return false
	}
	size := SizeOf(node)
	return size.reported() && !slices.ContainsFunc(p.sizes, func(other NodeSize) bool { return p.supersedes(other, size) })
}

// supersedes reports whether b can never set a cap while a exists. Among equals, the first name stands.
func (p *Pool) supersedes(a, b NodeSize) bool {
	if a.Allocatable == b.Allocatable {
		return a.Name < b.Name
	}
	return !p.everywhere && a.Allocatable.Holds(b.Allocatable)
}

// pick returns the node that bounds each resource. Need is what the pod asks for however far
// it is scaled down, and want is what it asks for at its minimums.
func (p *Pool) pick(need, want Amounts) (nodes [len(Resources)]NodeSize, ok bool) {
	if p.everywhere {
		// A node that cannot hold the pod at any cap must not starve it on the others.
		for _, size := range p.sizes {
			if size.Allocatable.Holds(need) {
				for _, r := range Resources {
					if !ok || size.Allocatable[r] <= nodes[r].Allocatable[r] {
						nodes[r] = size
					}
				}
				ok = true
			}
		}
		return nodes, ok
	}
	for _, amounts := range []Amounts{want, need} {
		if i := slices.IndexFunc(p.sizes, func(size NodeSize) bool { return size.Allocatable.Holds(amounts) }); i >= 0 {
			return [...]NodeSize{p.sizes[i], p.sizes[i]}, true
		}
	}
	return nodes, false
}
