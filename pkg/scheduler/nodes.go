package scheduler

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/labels"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// Constraints is the part of a pod that rules nodes out whatever else runs on them.
type Constraints struct {
	NodeName     string
	NodeSelector map[string]string
	Affinity     *corev1.NodeSelector
	Tolerations  []corev1.Toleration
	// Devices are the extended resources, such as GPUs, that the pod asks for.
	Devices []corev1.ResourceName
}

// ConstraintsOf returns a pod's constraints, which share memory with spec.
func ConstraintsOf(spec *corev1.PodSpec) Constraints {
	c := Constraints{NodeName: spec.NodeName, NodeSelector: spec.NodeSelector, Tolerations: spec.Tolerations}
	if spec.Affinity != nil && spec.Affinity.NodeAffinity != nil {
		c.Affinity = spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			// An extended resource must have a limit, and its request equals that.
			for name, quantity := range containers[i].Resources.Limits {
				if strings.Contains(string(name), "/") && !quantity.IsZero() {
					c.Devices = append(c.Devices, name)
				}
			}
		}
	}
	slices.Sort(c.Devices)
	c.Devices = slices.Compact(c.Devices)
	return c
}

// ForDaemonSet adds the tolerations that the DaemonSet controller gives its pods. They hold for
// every effect here: a node that is down keeps its daemon pod, and needs it again when it is back.
func (c Constraints) ForDaemonSet(hostNetwork bool) Constraints {
	keys := []string{
		corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeUnschedulable,
		corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure,
	}
	if hostNetwork {
		keys = append(keys, corev1.TaintNodeNetworkUnavailable)
	}
	c.Tolerations = slices.Clone(c.Tolerations)
	for _, key := range keys {
		c.Tolerations = append(c.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists})
	}
	return c
}

// WithRuntimeClass adds what admission copies from a RuntimeClass into a pod. Scheduling may be nil.
func (c Constraints) WithRuntimeClass(scheduling *nodev1.Scheduling) Constraints {
	if scheduling != nil {
		c.NodeSelector = labels.Merge(scheduling.NodeSelector, c.NodeSelector)
		c.Tolerations = slices.Concat(c.Tolerations, scheduling.Tolerations)
	}
	return c
}

// Matcher applies one set of constraints to many nodes.
type Matcher struct {
	constraints Constraints
	affinity    *nodeaffinity.LazyErrorNodeSelector
}

// Matcher parses the constraints.
func (c Constraints) Matcher() Matcher {
	m := Matcher{constraints: c}
	if c.Affinity != nil {
		m.affinity = nodeaffinity.NewLazyErrorNodeSelector(c.Affinity)
	}
	return m
}

// Allows reports whether the pod may run on node.
func (m Matcher) Allows(node *corev1.Node) bool { return m.check(node).rule == allowed }

// WhyNot says what keeps the pod off node, or "" if nothing does. Nodes that fail for the
// same cause get the same words, so that callers can count them.
func (m Matcher) WhyNot(node *corev1.Node) string {
	switch v := m.check(node); v.rule {
	case otherName:
		return "is not nodeName " + m.constraints.NodeName
	case selectorUnmet:
		missing := maps.Clone(m.constraints.NodeSelector)
		maps.DeleteFunc(missing, func(key, value string) bool { return hasLabel(node, key, value) })
		return "lacks the label " + labels.Set(missing).String()
	case affinityUnmet:
		return "does not match the required node affinity"
	case cordoned:
		return "is cordoned"
	case tainted:
		return "has the untolerated taint " + v.taint.ToString()
	case deviceMissing:
		return fmt.Sprintf("has no %s", v.device)
	default:
		return ""
	}
}

type rule int

const (
	allowed rule = iota
	otherName
	selectorUnmet
	affinityUnmet
	cordoned
	tainted
	deviceMissing
)

// violation is the first rule that a node breaks. It holds no text, since most are never read.
type violation struct {
	rule   rule
	taint  corev1.Taint
	device corev1.ResourceName
}

var cordon = corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}

func (m Matcher) check(node *corev1.Node) violation {
	c := &m.constraints
	if c.NodeName != "" && c.NodeName != node.Name {
		return violation{rule: otherName}
	}
	for key, value := range c.NodeSelector {
		if !hasLabel(node, key, value) {
			return violation{rule: selectorUnmet}
		}
	}
	if m.affinity != nil {
		// As in the scheduler, a term that does not parse matches no node.
		if matches, _ := m.affinity.Match(node); !matches {
			return violation{rule: affinityUnmet}
		}
	}
	if node.Spec.Unschedulable && !m.tolerates(&cordon) {
		return violation{rule: cordoned}
	}
	for i := range node.Spec.Taints {
		if taint := &node.Spec.Taints[i]; taint.Effect != corev1.TaintEffectPreferNoSchedule && !m.tolerates(taint) {
			return violation{rule: tainted, taint: *taint}
		}
	}
	for _, device := range c.Devices {
		if count := node.Status.Allocatable[device]; count.IsZero() {
			return violation{rule: deviceMissing, device: device}
		}
	}
	return violation{}
}

func (m Matcher) tolerates(taint *corev1.Taint) bool {
	// An API server that lacks the Gt and Lt operators stores no toleration that uses them.
	const comparisonOperators = true
	return schedulinghelpers.TolerationsTolerateTaint(klog.Logger{}, m.constraints.Tolerations, taint, comparisonOperators)
}

func hasLabel(node *corev1.Node, key, value string) bool {
	actual, ok := node.Labels[key]
	return ok && actual == value
}
