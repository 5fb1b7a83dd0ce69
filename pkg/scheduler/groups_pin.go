package scheduler

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Pin returns a copy of affinity, which may be nil, that also requires a node whose label
// has the value group. An empty label stands for the node's zone, under either standard label.
func Pin(affinity *corev1.Affinity, label, group string) *corev1.Affinity {
	is := func(key string) corev1.NodeSelectorRequirement {
		return corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{group}}
	}
	pins := [][]corev1.NodeSelectorRequirement{{is(label)}}
	if label == "" {
		pins = [][]corev1.NodeSelectorRequirement{
			{is(corev1.LabelTopologyZone)},
			{is(corev1.LabelFailureDomainBetaZone), {Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpDoesNotExist}},
		}
	}

	pinned := cmp.Or(affinity.DeepCopy(), &corev1.Affinity{})
	pinned.NodeAffinity = cmp.Or(pinned.NodeAffinity, &corev1.NodeAffinity{})
	theirs := pinned.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution

	// Terms are alternatives, so each of theirs is paired with each of ours.
	required := &corev1.NodeSelector{}
	for _, pin := range pins {
		if theirs == nil {
			required.NodeSelectorTerms = append(required.NodeSelectorTerms, corev1.NodeSelectorTerm{MatchExpressions: pin})
			continue
		}
		for _, term := range theirs.NodeSelectorTerms {
			if len(term.MatchExpressions)+len(term.MatchFields) > 0 { // an empty term matches no node, and must go on doing so
				term.MatchExpressions = slices.Concat(term.MatchExpressions, pin)
			}
			required.NodeSelectorTerms = append(required.NodeSelectorTerms, term)
		}
	}
	pinned.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = required
	return pinned
}
