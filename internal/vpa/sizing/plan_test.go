package sizing_test

import (
	"flag"
	"io"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"
	"pgregory.net/rapid"

	"github.com/zonewise/zonewise/internal/vpa/sizing"
)

type annotations = map[string]string

func TestModeAndWarnings(t *testing.T) {
	const mode = sizing.AnnotationUpdateMode
	for name, test := range map[string]struct {
		workload, namespace, template, varnish annotations
		accepted                               []vpav1.UpdateMode
		want                                   vpav1.UpdateMode
		advice                                 string
	}{
		"flag":                    {want: "Recreate"},
		"namespace over flag":     {namespace: annotations{mode: "Initial"}, want: "Initial"},
		"workload over namespace": {workload: annotations{mode: "InPlace"}, namespace: annotations{mode: "Initial"}, want: "InPlace"},
		"deprecated Auto":         {workload: annotations{mode: "Auto"}, want: "Auto"},
		"mode of a newer VPA":     {workload: annotations{mode: "Gentle"}, accepted: []vpav1.UpdateMode{"Off", "Gentle"}, want: "Gentle"},
		"flag for a newer VPA":    {accepted: []vpav1.UpdateMode{"Off", "Initial"}, want: "Off", advice: "Upgrade VPA, or use Off or Initial"},

		"other case":           {workload: annotations{mode: "recreate"}, want: "Off", advice: `did you mean "Recreate"`},
		"YAML's Off":           {workload: annotations{mode: "false"}, want: "Off", advice: "use Off, Initial"},
		"typo on namespace":    {namespace: annotations{mode: "Of"}, want: "Off", advice: "on Namespace/shop"},
		"typo in key":          {workload: annotations{"vpa-butler.cloud.sap/updateMode": "Off"}, want: "Off", advice: "rename it to " + mode},
		"other prefix":         {workload: annotations{"vpa.zonewise.io/update-mode": "Off"}, want: "Off", advice: "rename it to " + mode},
		"typo in opt-out":      {workload: annotations{sizing.AnnotationEnabled: "nope"}, want: "Off", advice: `use "true" or "false"`},
		"typo in resources":    {workload: annotations{sizing.AnnotationControlledResources: "ram"}, want: "Off", advice: `"cpu,memory"`},
		"typo in exclusion":    {workload: annotations{sizing.AnnotationExcludedContainers: "cc1"}, want: "Off", advice: `did you mean "c1"`},
		"injected container":   {workload: annotations{sizing.AnnotationExcludedContainers: "istio-proxy"}, want: "Recreate"},
		"typo in values":       {workload: annotations{sizing.AnnotationControlledValues: "RequestOnly"}, want: "Recreate", advice: `did you mean "RequestsOnly"`},
		"no such main":         {workload: annotations{sizing.AnnotationMainContainer: "server"}, want: "Recreate", advice: "use c0 or c1"},
		"main of a namespace":  {namespace: annotations{sizing.AnnotationMainContainer: "server"}, want: "Recreate"},
		"on the pod template":  {template: annotations{mode: "Initial"}, want: "Recreate", advice: "move it to metadata.annotations of Deployment/web"},
		"nothing left to size": {workload: annotations{sizing.AnnotationExcludedContainers: " C0,\r\nc1 "}, want: "Off"},

		"cache, by flag":        {varnish: annotations{}, want: "Initial"},
		"cache, by namespace":   {varnish: annotations{}, namespace: annotations{mode: "InPlaceOrRecreate"}, want: "Initial"},
		"cache, by StatefulSet": {varnish: annotations{}, workload: annotations{mode: "Recreate"}, want: "Initial"},
		"cache, in place":       {varnish: annotations{}, namespace: annotations{mode: "InPlace"}, want: "InPlace"},
		"cache that asks":       {varnish: annotations{mode: "Recreate"}, want: "Recreate"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(2)
			w.Defaults.Mode = vpav1.UpdateModeRecreate
			w.annotations, w.Namespace.Annotations, w.template.Annotations = test.workload, test.namespace, test.template
			if test.varnish != nil {
				w.VarnishCluster = &sizing.Metadata{Annotations: test.varnish}
			}
			if test.accepted != nil {
				w.Modes = test.accepted
			}
			plan := w.decide()
			if plan.Policy.Mode != test.want {
				t.Errorf("mode is %s (%s), want %s", plan.Policy.Mode, plan.Settings.ModeReason, test.want)
			}
			advised := len(plan.Warnings) == 1 && strings.Contains(plan.Warnings[0].Message, test.advice)
			if test.advice == "" && len(plan.Warnings) > 0 || test.advice != "" && !advised {
				t.Errorf("warnings are %v, want %q", plan.Warnings, test.advice)
			}
		})
	}
}

func TestMinReplicas(t *testing.T) {
	for _, test := range []struct {
		mode           vpav1.UpdateMode
		replicas, want int32
		daemon         bool
	}{
		{mode: "Recreate", replicas: 1, want: 1}, {mode: "Auto", replicas: 0, want: 1}, {mode: "InPlaceOrRecreate", replicas: 1, want: 1},
		{mode: "Recreate", replicas: 2}, {mode: "Initial", replicas: 1}, {mode: "Recreate", daemon: true},
	} {
		w := newWorld(1)
		w.Defaults.Mode, w.replicas, w.daemon = test.mode, test.replicas, test.daemon
		if got := w.decide().Policy.MinReplicas; got != test.want {
			t.Errorf("%+v: minReplicas is %d", test, got)
		}
	}
}

func TestModeSetByHandSurvives(t *testing.T) {
	w := newWorld(2)
	w.Defaults.Values = vpav1.ContainerControlledValuesRequestsAndLimits
	w.annotations[sizing.AnnotationMainContainer] = "c1"
	w.serve()
	w.Served[0].Policy.Containers[0].Mode = vpav1.ContainerScalingModeOff
	for _, entry := range w.decide().Policy.Containers {
		if entry.Mode != vpav1.ContainerScalingModeOff || entry.Values == vpav1.ContainerControlledValuesRequestsAndLimits {
			t.Errorf("entry is %+v", entry)
		}
	}
}

func TestOldestSuffixedDuplicateStays(t *testing.T) {
	w := newWorld(1)
	w.Served = []*sizing.Autoscaler{{Name: "web", Created: 1}, {Name: "copy-deployment", Created: 3}, {Name: "web-deployment", Created: 2}}
	if plan := w.decide(); plan.Name != "web-deployment" || len(plan.Remove) != 2 || slices.Contains(plan.Remove, plan.Live) {
		t.Errorf("the plan keeps %s and removes %d", plan.Name, len(plan.Remove))
	}
}

func TestNamesAreValidAndDistinct(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		stem := strings.Repeat("a.b-", 62)[:rapid.IntRange(0, 248).Draw(t, "length")]
		seen := map[string]bool{}
		for _, name := range []string{stem + "x", stem + "y"} {
			for _, kind := range sizing.WorkloadKinds {
				for attempt := range 3 {
					served := sizing.ServedName(sizing.Ref{Kind: kind, Name: name}, attempt)
					problems := validation.IsDNS1123Subdomain(served + "-" + strings.Repeat("c", 63))
					if seen[served] || len(problems) > 0 || !strings.HasSuffix(served, "-"+strings.ToLower(kind)) {
						t.Fatalf("%s is repeated, invalid or has no suffix: %v", served, problems)
					}
					seen[served] = true
				}
			}
		}
	})
}

func TestFlags(t *testing.T) {
	parse := func(args ...string) (sizing.Defaults, error) {
		defaults, flags := sizing.NewDefaults(), flag.NewFlagSet("", flag.ContinueOnError)
		flags.SetOutput(io.Discard)
		defaults.AddFlags(flags)
		err := flags.Parse(args)
		return defaults, err
	}
	got, err := parse(`--default-vpa-update-mode="Initial"`, "-default-vpa-supported-values", "RequestsAndLimits",
		"--default-min-allowed-cpu=0.1", "--default-min-allowed-memory=1G", "--capacity-percent=100")
	want := sizing.Defaults{Mode: "Initial", Values: "RequestsAndLimits", MinAllowed: amounts("100m", "1G"), Percent: 100}
	if got != want || err != nil {
		t.Errorf("parsed %+v, %v", got, err)
	}
	if again, err := sizing.ParseDefaults(want.Args()); again != want || err != nil {
		t.Errorf("%q reads back as %+v, %v", want.Args(), again, err)
	}

	for _, arg := range []string{
		"-default-vpa-update-mode=recreate", "-default-vpa-supported-values=", "-default-min-allowed-cpu=-1",
		"-default-min-allowed-memory=48MB", "-capacity-percent=0", "-capacity-percent=101", "-capacity-percent=72%",
	} {
		name, _, _ := strings.Cut(arg, "=")
		if _, err := parse(arg); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s gives the error %v", arg, err)
		}
	}
}
