package sizing

import (
	"slices"

	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"

	"github.com/zonewise/zonewise/internal/outcome"
)

// Bound names what set a cap.
type Bound string

// Every Bound.
const (
	ByShare      Bound = "share"
	ByMinimum    Bound = "minimum"
	ByOthers     Bound = "other containers' minimums"
	ByNode       Bound = "node"
	ByLimitRange Bound = "LimitRange"
	ByPod        Bound = "pod's own resources"
	ByLastCap    Bound = "last cap"
)

// Budget is the arithmetic for one resource.
type Budget struct {
	Resource Resource
	// Node is the node that the pod must fit. It has no name when no node is viable.
	Node NodeSize
	// Fixed is what VPA does not change: overhead, sidecars, and containers that are left alone.
	Fixed int64
	// Least is the smallest node that the pod could run on, its init containers counted.
	Least int64
	// Caps has an entry for each container in which the resource is scaled.
	Caps []Cap
}

// Cap is the range of one resource in one container.
type Cap struct {
	Container string
	// Min and Max are minAllowed and maxAllowed. Max is zero only if no node has ever been viable.
	Min, Max int64
	By       Bound
	// Share is the container's percentage of the node, before Fixed is taken off.
	Share float64

	part fraction
	// wanted is the minimum before anything lowered it.
	wanted    int64
	ceiling   int64
	ceilingBy Bound
}

type fraction struct{ part, whole int64 }

func (f fraction) of(amount int64) int64 { return portion(amount, f.part, f.whole) }

// newBudget works out all that does not depend on a node.
func newBudget(r Resource, in *Input, s *Settings) Budget {
	pod, b := &in.Workload.Pod, Budget{Resource: r}
	var scaled []Container
	var fixedLimits, startup int64
	fix := func(c Container) {
		request, limit := in.Limits.admit(c, r)
		b.Fixed = min(b.Fixed+request, maxAmount)
		fixedLimits = min(fixedLimits+max(request, limit), maxAmount)
	}
	for _, c := range pod.Init {
		request, _ := in.Limits.admit(c, r)
		startup = max(startup, b.Fixed+request) // it runs next to the sidecars before it
		if c.Sidecar {
			fix(c)
		}
	}
	for _, c := range pod.Containers {
		if s.Resources[r] && !slices.Contains(s.Excluded, c.Name) && in.hpaOn(c.Name, r) == "" {
			scaled = append(scaled, c)
		} else {
			fix(c)
		}
	}

	hasMain := len(scaled) > 1 && slices.ContainsFunc(scaled, func(c Container) bool { return c.Name == s.Main })
	for _, c := range scaled {
		next := Cap{Container: c.Name, part: partOf(len(scaled), hasMain, c.Name == s.Main), wanted: max(s.MinAllowed[r], in.Limits.Min[r])}
		request, limit := in.Limits.admit(c, r)
		// A LimitRange bounds limits too, and VPA either leaves them or keeps their ratio to requests.
		toRequest, podTaken := fraction{1, 1}, b.Fixed
		if s.Values == vpav1.ContainerControlledValuesRequestsOnly {
			next.wanted = max(next.wanted, in.Limits.leastRequest(limit, r))
		} else if podTaken = fixedLimits; 0 < request && request < limit {
			toRequest = fraction{request, limit}
		}
		if ceiling := in.Limits.Max[r]; ceiling > 0 {
			next.limit(toRequest.of(ceiling), ByLimitRange)
		}
		if ceiling := in.Limits.PodMax[r]; ceiling > 0 {
			next.limit(toRequest.of(next.part.of(ceiling-podTaken)), ByLimitRange)
		}
		if ceiling := pod.Ceiling[r]; ceiling > 0 {
			next.limit(next.part.of(ceiling-b.Fixed), ByPod)
		}
		next.Min = min(next.wanted, lower(next.ceiling, maxAmount))
		b.Caps = append(b.Caps, next)
	}
	b.Least = max(startup, b.Fixed+int64(len(scaled))) + pod.Overhead[r]
	b.Fixed += pod.Overhead[r]
	return b
}

// partOf splits a pod evenly, or three to one between its main container and the rest.
func partOf(containers int, hasMain, isMain bool) fraction {
	switch {
	case !hasMain:
		return fraction{1, int64(containers)}
	case isMain:
		return fraction{3, 4}
	default:
		return fraction{1, 4 * int64(containers-1)}
	}
}

func (c *Cap) limit(ceiling int64, by Bound) {
	if ceiling = max(ceiling, 1); c.ceiling == 0 || ceiling < c.ceiling {
		c.ceiling, c.ceilingBy = ceiling, by
	}
}

// set makes amount the cap, as far as the ceiling lets it.
func (c *Cap) set(amount int64, by Bound) {
	c.Max, c.By = amount, by
	if c.ceiling > 0 && amount >= c.ceiling {
		c.Max, c.By = c.ceiling, c.ceilingBy
	}
}

// floor is the lowest cap that honours the minimum. To VPA, a cap of zero is no cap.
func (c *Cap) floor() int64 { return max(c.Min, 1) }

func (b *Budget) sum(of func(*Cap) int64) (total int64) {
	for i := range b.Caps {
		total = min(total+of(&b.Caps[i]), 2*maxAmount)
	}
	return total
}

// atMinimum is the smallest node that holds the pod with every container at its minimum.
func (b *Budget) atMinimum() int64 { return max(b.Least, b.Fixed+b.sum((*Cap).floor)) }

// fit sets the caps so that the pod takes at most percent of node, or, where the minimums
// ask for more, at most all of it.
func (b *Budget) fit(node NodeSize, percent int64) {
	b.Node = node
	allocatable := node.Allocatable[b.Resource]
	hundredths := allocatable*percent - b.Fixed*100 // rounding comes last, as in vpa_butler
	for i := range b.Caps {
		c := &b.Caps[i]
		// vpa_butler rounds shares down to whole percentages. We do too, unless that leaves none.
		share := fraction{c.part.of(percent), percent}
		if share.part == 0 {
			share = c.part
		}
		c.Share = float64(percent*share.part) / float64(share.whole)
		c.set(share.of(hundredths)/100, ByShare)
		if c.Max < c.floor() {
			c.set(c.floor(), ByMinimum)
		}
	}

	floors, caps := b.sum((*Cap).floor), b.sum(func(c *Cap) int64 { return c.Max })
	budget, room := max(hundredths/100, floors), allocatable-b.Fixed
	for i := range b.Caps {
		c := &b.Caps[i]
		if caps > budget && c.Max > c.floor() {
			c.set(c.floor()+portion(c.Max-c.floor(), budget-floors, caps-floors), ByOthers)
		}
		if even := room / int64(len(b.Caps)); floors > room && c.Max > even {
			c.set(even, ByNode)
			c.Min = min(c.Min, c.Max)
		}
	}
}

// keep carries the caps over from the live policy, and reports whether it had them all.
func (b *Budget) keep(last Policy) bool {
	complete := true
	for i := range b.Caps {
		c := &b.Caps[i]
		if amount := last.For(c.Container).Max[b.Resource]; amount > 0 {
			c.set(amount, ByLastCap)
			c.Min = min(c.Min, c.Max)
		} else {
			complete = false
		}
	}
	return complete
}

// Cap returns a container's cap, or nil if the resource is not scaled in it.
func (b *Budget) Cap(container string) *Cap {
	if i := slices.IndexFunc(b.Caps, func(c Cap) bool { return c.Container == container }); i >= 0 {
		return &b.Caps[i]
	}
	return nil
}

// conflict reports the first container, if any, whose minimum and cap got in each other's way.
func (b *Budget) conflict() []outcome.Outcome {
	r := b.Resource
	for _, c := range b.Caps {
		if c.Min < c.wanted && c.By != ByLastCap {
			obstacle := "node " + b.Node.Name
			if c.By != ByNode {
				obstacle = "the " + string(c.ceilingBy)
			}
			return []outcome.Outcome{outcome.New(ReasonMinimumLowered, "The %s minimum of %s for container %s does not fit %s, so minAllowed and maxAllowed are both %s.",
				r, r.Format(c.wanted), c.Container, obstacle, r.Format(c.Min))}
		}
	}
	for _, c := range b.Caps {
		if c.By == ByMinimum {
			return []outcome.Outcome{outcome.New(ReasonCapAtMinimum, "Container %s's share of the %s on node %s is below the minimum, so minAllowed and maxAllowed are both %s. The pod still fits the node.",
				c.Container, r, b.Node.Name, r.Format(c.Max))}
		}
	}
	return nil
}
