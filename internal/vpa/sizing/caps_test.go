package sizing_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"

	"github.com/zonewise/zonewise/internal/vpa/sizing"
)

func TestCaps(t *testing.T) {
	type caps = map[string]sizing.Amounts
	on := func(nodes ...*corev1.Node) func(*world) { return func(w *world) { w.nodes = nodes } }
	daemonOn := func(nodes ...*corev1.Node) func(*world) { return func(w *world) { w.daemon, w.nodes = true, nodes } }

	for name, test := range map[string]struct {
		containers int
		edit       func(*world)
		want       caps
		// min is the minimum of *, if it is not the flags'.
		min      sizing.Amounts
		warnings []string
	}{
		// vpa_butler gives these same numbers.
		"one container":   {containers: 1, want: caps{"*": amounts("5760m", "24739011624")}},
		"odd allocatable": {containers: 1, edit: on(node("n", "7910m", "31792968Ki")), want: caps{"*": amounts("5695m", "23440319447")}},
		"two containers":  {containers: 2, edit: on(node("n", "4", "25Gi")), want: caps{"*": amounts("1440m", "9Gi")}},
		"five containers": {containers: 5, want: caps{"*": amounts("1120m", "4810363371")}},
		"main container": {
			containers: 3, edit: func(w *world) { w.annotations[sizing.AnnotationMainContainer] = "c1" },
			want: caps{"c1": amounts("4320m", "18554258718"), "*": amounts("720m", "3092376453")},
		},
		"main and only container": {
			containers: 1, edit: func(w *world) { w.annotations[sizing.AnnotationMainContainer] = "c0" },
			want: caps{"*": amounts("5760m", "24739011624")},
		},
		"DaemonSet": {containers: 1, edit: daemonOn(node("a", "8", "32Gi"), node("b", "2", "4Gi")), want: caps{"*": amounts("1440m", "3092376453")}},
		"most memory wins": {
			containers: 1, edit: on(node("a", "64", "10Gi"), node("b", "1", "100Gi")), want: caps{"*": amounts("720m", "72Gi")},
		},

		"then most CPU": {containers: 1, edit: on(node("a", "1", "100Gi"), node("b", "2", "100Gi")), want: caps{"*": amounts("1440m", "72Gi")}},
		"DaemonSet, short of each on another node": {
			containers: 1, edit: daemonOn(node("a", "1", "200Gi"), node("b", "64", "100Gi"), node("new", "0", "0")), want: caps{"*": amounts("720m", "72Gi")},
		},
		"sidecar and overhead": {
			containers: 2,
			edit: func(w *world) {
				w.nodes, w.template.Spec.Overhead = []*corev1.Node{node("n", "10", "100Gi")}, size("200m", "1Gi")
				w.addSidecar(size("1", "11Gi"))
			},
			want: caps{"*": amounts("3", "30Gi")},
		},
		"init container that only one node holds": {
			containers: 1,
			edit: func(w *world) {
				w.nodes = []*corev1.Node{node("a", "1", "200Gi"), node("b", "10", "100Gi")}
				w.template.Spec.InitContainers = []corev1.Container{{Resources: corev1.ResourceRequirements{Limits: size("4", "1Gi")}}}
			},
			want: caps{"*": amounts("7200m", "72Gi")},
		},
		"excluded container": {
			containers: 2,
			edit: func(w *world) {
				w.nodes, w.annotations[sizing.AnnotationExcludedContainers] = []*corev1.Node{node("n", "10", "100Gi")}, "c0"
				w.template.Spec.Containers[0].Resources.Requests = size("200m", "2Gi")
			},
			want: caps{"*": amounts("7", "70Gi"), "c0": {}},
		},
		"share below one percent": {containers: 80, edit: on(node("n", "100", "1000Gi")), want: caps{"*": amounts("900m", "9Gi")}},
		"share below the minimum": {
			containers: 4, edit: on(node("n", "250m", "100Gi")), want: caps{"*": amounts("50m", "18Gi")}, warnings: []string{sizing.ReasonCapAtMinimum},
		},
		"minimum that does not fit": {
			containers: 4, edit: on(node("n", "100m", "100Gi")), want: caps{"*": amounts("25m", "18Gi")},
			min: amounts("25m", "48Mi"), warnings: []string{sizing.ReasonMinimumLowered},
		},
		"LimitRange": {
			containers: 1, edit: func(w *world) { w.Limits = sizing.Limits{Min: amounts("100m", "1Mi"), Max: amounts("2", "1Ti")} },
			want: caps{"*": amounts("2", "24739011624")}, min: amounts("100m", "48Mi"),
		},
		"LimitRange below the minimum": {
			containers: 1, edit: func(w *world) { w.Limits.Max = amounts("20m", "1Gi") },
			want: caps{"*": amounts("20m", "1Gi")}, min: amounts("20m", "48Mi"), warnings: []string{sizing.ReasonMinimumLowered},
		},
		"LimitRange on the pod": {containers: 2, edit: func(w *world) { w.Limits.PodMax = amounts("2", "2Gi") }, want: caps{"*": amounts("1", "1Gi")}},
		"LimitRange on limits that scale too": {
			containers: 1,
			edit: func(w *world) {
				w.Limits.Max, w.Defaults.Values = amounts("2", "4Gi"), vpav1.ContainerControlledValuesRequestsAndLimits
				w.template.Spec.Containers[0].Resources = corev1.ResourceRequirements{Requests: size("100m", "1Gi"), Limits: size("400m", "2Gi")}
			},
			want: caps{"*": amounts("500m", "2Gi")},
		},
		"LimitRange on the ratio": {
			containers: 1, edit: func(w *world) {
				w.Limits = sizing.Limits{MaxRatio: [2]float64{4, 0}, DefaultLimit: amounts("1", "1Gi")}
			},
			want: caps{"*": amounts("5760m", "24739011624")}, min: amounts("250m", "48Mi"),
		},
		"pod-level resources": {
			containers: 2, edit: func(w *world) { w.template.Spec.Resources = &corev1.ResourceRequirements{Requests: size("1", "2Gi")} },
			want: caps{"*": amounts("500m", "1Gi")},
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(test.containers)
			if test.edit != nil {
				test.edit(w)
			}
			plan := w.decide()
			if len(plan.Policy.Containers) != len(test.want) {
				t.Errorf("entries are %+v, want %d", plan.Policy.Containers, len(test.want))
			}
			for container, want := range test.want {
				if got := plan.Policy.For(container).Max; got != want {
					t.Errorf("cap of %s is %d, want %d", container, got, want)
				}
			}
			if test.min == (sizing.Amounts{}) {
				test.min = w.Defaults.MinAllowed
			}
			if got := plan.Policy.For("*").Min; got != test.min {
				t.Errorf("minimum is %s, want %s", got, test.min)
			}
			if !slices.Equal(reasons(plan), test.warnings) {
				t.Errorf("warnings are %v, want %v", plan.Warnings, test.warnings)
			}
		})
	}
}

func TestNoViableNode(t *testing.T) {
	w := newWorld(1)
	w.Defaults.Mode = vpav1.UpdateModeRecreate
	nodes := w.nodes

	w.nodes = nil
	if plan := w.serve(); plan.Policy.Mode != vpav1.UpdateModeOff || !slices.Equal(reasons(plan), []string{sizing.ReasonNoViableNode}) {
		t.Fatalf("with no cap yet, the mode is %s and the warnings are %v", plan.Policy.Mode, plan.Warnings)
	}
	w.nodes = nodes
	if plan := w.serve(); plan.Policy.Mode != vpav1.UpdateModeRecreate || len(plan.Warnings) > 0 {
		t.Fatalf("with a node, the mode is %s and the warnings are %v", plan.Policy.Mode, plan.Warnings)
	}
	w.nodes = nil
	if plan := w.serve(); plan.Change() != "" || !slices.Equal(reasons(plan), []string{sizing.ReasonNoViableNode}) {
		t.Fatalf("with the node gone, the change is %q and the warnings are %v", plan.Change(), plan.Warnings)
	}
}

func TestFormat(t *testing.T) {
	for want, amount := range map[string]int64{"1023": 1023, "48Mi": 48 << 20, "100Gi": 100 << 30, "23.04Gi": 24739011624, "1.5Ti": 3 << 39} {
		if got := sizing.Memory.Format(amount); got != want {
			t.Errorf("Format(%d) = %s, want %s", amount, got, want)
		}
	}
}
