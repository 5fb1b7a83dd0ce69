package vpa_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/zonewise/zonewise/internal/vpa/sizing"
	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/pkg/controller/vpa"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/faults"
)

// quiet is how long tests listen for a write that must not come.
const quiet = 300 * time.Millisecond

var defaults = vpa.NewOptions()

func TestNoiseCausesNoWorkAndARestartNoWrite(t *testing.T) {
	f := newFixture(t)
	f.deployment("web", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(2)) })
	injector := faults.New(0)
	operator := f.start(injector, defaults)
	f.expect(web)

	// A round can overlap the last syncs of the start. No round passes if noise causes work.
	round := 0
	framework.Eventually(t, func() error {
		round++
		before := testutil.ToFloat64(controller.Syncs.WithLabelValues(vpa.Name, "success"))
		f.patch("/api/v1/nodes/"+f.node("base")+"/status", fmt.Sprintf(`status: {conditions: [{type: Ready, status: "True", message: beat %d}]}`, round))
		f.patch("deployments/web/status", fmt.Sprintf("status: {replicas: %d}", round))
		f.patch("deployments/web", fmt.Sprintf("spec: {replicas: %d, template: {spec: {containers: [{name: app, image: 'app:%[1]d'}]}}}", round+2))
		f.patch(webVPA+"/status", fmt.Sprintf("status: {recommendation: {containerRecommendations: [{containerName: app, target: {}, uncappedTarget: {cpu: %d}}]}}", round))
		f.addNode(fmt.Sprint("small-", round), "1", "1Gi")
		f.addNode(fmt.Sprint("a-twin-", 1e6-round), "10", "100Gi") // by its name, it sets the caps now
		framework.Check(t, injector.AwaitQuiet(quiet))
		if syncs := testutil.ToFloat64(controller.Syncs.WithLabelValues(vpa.Name, "success")) - before; syncs > 0 {
			return fmt.Errorf("noise caused %g syncs", syncs)
		}
		return nil
	})

	framework.Check(t, operator.Stop())
	f.deployment("witness")
	f.start(injector, defaults)
	f.expect(web, "Deployment/witness Off *=7200m,72Gi")
	framework.Check(t, injector.AwaitQuiet(quiet))
	if writes := f.writes(injector); !slices.Equal(writes, []string{"create", "create"}) {
		t.Errorf("writes were %q", writes)
	}
}

func TestFlagsReachServedVPAs(t *testing.T) {
	f := newFixture(t)
	f.deployment("web")
	options := defaults
	options.Mode, options.Percent = "InPlaceOrRecreate", 50
	operator := f.start(nil, options)
	f.expect("Deployment/web InPlaceOrRecreate *=5,50Gi")
	if flags := f.get("web-deployment").Annotations[sizing.AnnotationFlags]; flags != "--capacity-percent=50 --default-vpa-update-mode=InPlaceOrRecreate" {
		t.Errorf("the VPA records the flags %q", flags)
	}
	framework.Check(t, operator.Stop())
	f.start(nil, defaults)
	f.expect(web)
	if annotations := f.get("web-deployment").Annotations; len(annotations) != 1 {
		t.Errorf("the VPA still has the annotations %v", annotations)
	}
}

func TestDryRunOnlyLogs(t *testing.T) {
	f := newFixture(t)
	f.deployment("web", func(d *appsv1.Deployment) { d.Annotations = map[string]string{mode: "typo"} })
	f.deployment("old")
	f.custom("old-deployment", "apps/v1", "Deployment", "old", marked)
	f.custom("gone-deployment", "apps/v1", "Deployment", "gone", marked)

	logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true), ktesting.Verbosity(0)))
	options, injector := defaults, faults.New(0)
	options.DryRun = true
	operator := framework.Must(c.StartOperator(klog.NewContext(t.Context(), logger), injector, vpa.Loop(options)))(t)
	defer func() { framework.Check(t, operator.Stop()) }()
	framework.Eventually(t, func() error {
		log := logger.GetSink().(ktesting.Underlier).GetBuffer().String()
		for _, want := range []string{
			`verb="create" vpa="web-deployment" reason="it is missing" mode="Off" caps="*: cpu 7200m, memory 72Gi"`,
			`verb="patch" vpa="old-deployment"`, "Would delete VPA", "Would warn",
		} {
			if !strings.Contains(log, want) {
				return fmt.Errorf("the log lacks %s:\n%s", want, log)
			}
		}
		return nil
	})
	framework.Check(t, injector.AwaitQuiet(quiet))
	events := framework.Must(c.Kube.CoreV1().Events(f.ns).List(t.Context(), metav1.ListOptions{}))(t)
	if writes := injector.Writes(); len(writes) > 0 || len(events.Items) > 0 {
		t.Errorf("it wrote %v and %d Events", writes, len(events.Items))
	}
}

// The cluster is this test's own, and never has our CRDs.
func TestCRDComesChangesAndGoes(t *testing.T) {
	t.Parallel()
	own := framework.Must(framework.Start(t.Context(), framework.Options{NoCRDs: true}))(t)
	defer own.Stop()
	operator := framework.Must(own.StartOperator(klog.NewContext(t.Context(), klog.Logger{}), nil, vpa.Loop(defaults)))(t)
	defer func() { framework.Check(t, operator.Stop()) }()
	kubectl := func(args ...string) { t.Helper(); framework.Must(own.Kubectl(t.Context(), "", args...))(t) }
	expect := func(want string) {
		t.Helper()
		framework.Eventually(t, func() error {
			got, err := own.VPA.AutoscalingV1().VerticalPodAutoscalers("default").Get(t.Context(), "ledger-statefulset", metav1.GetOptions{})
			if err == nil && describe(got) != want {
				return fmt.Errorf("the VPA is %s", describe(got))
			}
			return err
		})
	}
	const crd = "verticalpodautoscalers.autoscaling.k8s.io"
	framework.Check(t, own.AddNodes(t.Context(), framework.Node{Name: "node", CPU: "10", Memory: "100Gi"}))
	kubectl("apply", "-f", "manifests/examples/workloads.yaml")
	install := func() { kubectl("apply", "-f", framework.Must(framework.VPACRDFile(t.Context()))(t)) }
	install()
	expect("StatefulSet/ledger Initial *=7200m,72Gi")

	const older = `[{"op": "replace", "value": ["Off", "Initial", "Recreate", "Auto"],
		"path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/updatePolicy/properties/updateMode/enum"}]`
	framework.Check(t, own.Kube.Discovery().RESTClient().Patch(types.JSONPatchType).AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd).
		Body([]byte(older)).Do(t.Context()).Error())
	kubectl("annotate", "--overwrite", "statefulset/ledger", mode+"=InPlace")
	expect("StatefulSet/ledger Off *=7200m,72Gi")

	kubectl("delete", "crd", crd)
	framework.Eventually(t, func() error {
		if series := framework.Must(testutil.GatherAndCount(operator.Metrics, "vpa_butler_vpa_container_max_allowed"))(t); series > 0 {
			return fmt.Errorf("%d series outlive their VPAs", series)
		}
		return nil
	})
	install()
	expect("StatefulSet/ledger InPlace *=7200m,72Gi")
}
