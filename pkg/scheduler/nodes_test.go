package scheduler_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/scheduler"
)

func TestMatcher(t *testing.T) {
	of := func(spec corev1.PodSpec) scheduler.Constraints { return scheduler.ConstraintsOf(&spec) }
	taint := func(key, value string, effect corev1.TaintEffect) corev1.NodeSpec {
		return corev1.NodeSpec{Taints: []corev1.Taint{{Key: key, Value: value, Effect: effect}}}
	}
	tolerate := func(toleration corev1.Toleration) scheduler.Constraints {
		return of(corev1.PodSpec{Tolerations: []corev1.Toleration{toleration}})
	}
	require := func(operator corev1.NodeSelectorOperator, value string) scheduler.Constraints {
		return of(corev1.PodSpec{Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "pool", Operator: operator, Values: []string{value}}},
			}}},
		}}})
	}
	device := func(name corev1.ResourceName) scheduler.Constraints {
		return of(corev1.PodSpec{Containers: []corev1.Container{{
			Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{name: resource.MustParse("1")}},
		}}})
	}
	var plain scheduler.Constraints
	noNetwork := taint(corev1.TaintNodeNetworkUnavailable, "", corev1.TaintEffectNoSchedule)

	for name, test := range map[string]struct {
		pod  scheduler.Constraints
		node corev1.NodeSpec
		want string
	}{
		"no constraints":     {},
		"its nodeName":       {pod: of(corev1.PodSpec{NodeName: "n1"})},
		"another nodeName":   {pod: of(corev1.PodSpec{NodeName: "n2"}), want: "is not nodeName n2"},
		"selector met":       {pod: of(corev1.PodSpec{NodeSelector: map[string]string{"pool": "web"}})},
		"empty label value":  {pod: of(corev1.PodSpec{NodeSelector: map[string]string{"pool": "web", "ssd": ""}}), want: "lacks the label ssd="},
		"affinity met":       {pod: require(corev1.NodeSelectorOpIn, "web")},
		"affinity unmet":     {pod: require(corev1.NodeSelectorOpNotIn, "web"), want: "does not match the required node affinity"},
		"affinity malformed": {pod: require(corev1.NodeSelectorOpGt, "web"), want: "does not match the required node affinity"},
		"cordoned":           {node: corev1.NodeSpec{Unschedulable: true}, want: "is cordoned"},
		"cordon tolerated":   {pod: tolerate(corev1.Toleration{Operator: corev1.TolerationOpExists}), node: corev1.NodeSpec{Unschedulable: true}},
		"soft taint":         {node: taint("spot", "", corev1.TaintEffectPreferNoSchedule)},
		"hard taint":         {node: taint("team", "db", corev1.TaintEffectNoExecute), want: "has the untolerated taint team=db:NoExecute"},
		"taint tolerated":    {pod: tolerate(corev1.Toleration{Key: "team", Value: "db"}), node: taint("team", "db", corev1.TaintEffectNoSchedule)},
		"taint compared":     {pod: tolerate(corev1.Toleration{Key: "sla", Operator: corev1.TolerationOpGt, Value: "900"}), node: taint("sla", "950", corev1.TaintEffectNoSchedule)},
		"device present":     {pod: device("example.com/gpu")},
		"device absent":      {pod: device("example.com/fpga"), want: "has no example.com/fpga"},
		"daemon, cordoned":   {pod: plain.ForDaemonSet(false), node: corev1.NodeSpec{Unschedulable: true}},
		"daemon, node down":  {pod: plain.ForDaemonSet(false), node: taint(corev1.TaintNodeUnreachable, "", corev1.TaintEffectNoSchedule)},
		"daemon, no network": {pod: plain.ForDaemonSet(false), node: noNetwork, want: "has the untolerated taint node.kubernetes.io/network-unavailable:NoSchedule"},
		"host network":       {pod: plain.ForDaemonSet(true), node: noNetwork},
		"runtime class":      {pod: plain.WithRuntimeClass(&nodev1.Scheduling{NodeSelector: map[string]string{"kata": "true"}}), want: "lacks the label kata=true"},
	} {
		t.Run(name, func(t *testing.T) {
			node := &corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: "n1", Labels: map[string]string{"pool": "web"}},
				Spec:       test.node,
				Status:     corev1.NodeStatus{Allocatable: corev1.ResourceList{"example.com/gpu": resource.MustParse("2")}},
			}
			matcher := test.pod.Matcher()
			if got := matcher.WhyNot(node); got != test.want {
				t.Errorf("WhyNot = %q, want %q", got, test.want)
			}
			if got := matcher.Allows(node); got != (test.want == "") {
				t.Errorf("Allows = %t with the reason %q", got, test.want)
			}
		})
	}
}
