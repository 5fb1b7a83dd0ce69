package vpa_test

import (
	"fmt"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zonewise/zonewise/internal/clients"
	"github.com/zonewise/zonewise/internal/vpa/sizing"
	"github.com/zonewise/zonewise/internal/vpa/snapshot"
	"github.com/zonewise/zonewise/pkg/controller/vpa"
	"github.com/zonewise/zonewise/test/framework"
)

var defaults = vpa.NewOptions()

func TestNoiseCausesNoWorkAndARestartNoWrite(t *testing.T) {
	f := newFixture(t)
	// Any one kind of noise that causes work syncs each of these, which is more than the sentinels take.
	want := f.flood(func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(2)) })
	f.start()
	f.expect(want...)
	f.AwaitIdle()

	round := 0
	framework.Eventually(t, func() error {
		round++
		before := f.Syncs()
		f.Patch("/api/v1/nodes/"+f.node("base")+"/status", fmt.Sprintf(`status: {conditions: [{type: Ready, status: "True", message: beat %d}]}`, round))
		for i := range want {
			name := fmt.Sprint("flood-", i)
			f.Patch("deployments/"+name+"/status", fmt.Sprintf("status: {replicas: %d}", round))
			f.Patch("deployments/"+name, fmt.Sprintf("spec: {replicas: %d, template: {spec: {containers: [{name: app, image: 'app:%[1]d'}]}}}", round+2))
			f.Patch("vpas/"+name+"-deployment/status", fmt.Sprintf("status: {recommendation: {containerRecommendations: [{containerName: app, target: {}, uncappedTarget: {cpu: %d}}]}}", round))
		}
		f.addNode(fmt.Sprint("small-", round), "1", "1Gi")
		f.addNode(fmt.Sprint("a-twin-", 1e6-round), "10", "100Gi") // by its name, it sets the caps now
		f.AwaitSync()
		if syncs := f.Syncs() - before; syncs >= len(want) {
			return fmt.Errorf("noise and sentinels caused %d syncs", syncs)
		}
		return nil
	})

	f.start()
	f.expectWrites(slices.Repeat([]string{"create"}, len(want))...)
}

func TestFlagsReachServedVPAs(t *testing.T) {
	f := newFixture(t)
	f.deployment("web")
	options := defaults
	options.Mode, options.Percent = "InPlaceOrRecreate", 50
	f.Start(vpa.Loop(options))
	f.expect("Deployment/web InPlaceOrRecreate *=5,50Gi")
	f.awaitPublished(options.Defaults)
	f.start()
	f.expect(web)
	f.awaitPublished(defaults.Defaults)
}

// awaitPublished waits until the plugin would decide from these flags.
func (f *fixture) awaitPublished(want sizing.Defaults) {
	api := framework.Must(clients.New(c.Config))(f)
	f.Until("the flags to be published", func() bool {
		return framework.Must(snapshot.NewSurvey(f.Context(), api, f.Namespace, "web"))(f).Inputs(nil)[0].Defaults == want
	})
}

func TestDryRunOnlyLogs(t *testing.T) {
	f := newFixture(t)
	f.deployment("web", func(d *appsv1.Deployment) { d.Annotations = map[string]string{mode: "typo"} })
	f.deployment("old")
	f.custom("old-deployment", "apps/v1", "Deployment", "old", marked)
	f.custom("gone-deployment", "apps/v1", "Deployment", "gone", marked)

	options := defaults
	options.DryRun, f.Verbosity = true, 0
	f.Start(vpa.Loop(options))
	framework.Eventually(t, func() error {
		return framework.Contains(f.Logged(), `verb="create" vpa="web-deployment" reason="it is missing" mode="Off" caps="*: cpu 7200m, memory 72Gi"`,
			`verb="patch" vpa="old-deployment"`, "Would delete VPA", "Would warn")
	})
	f.deployment("sentinel")
	framework.Eventually(t, func() error { return framework.Contains(f.Logged(), `vpa="sentinel-deployment"`) })
	if writes, events := f.Faults.Writes(), f.Events(); len(writes) > 0 || len(events) > 0 {
		t.Errorf("it wrote %v and %d Events", writes, len(events))
	}
}

// The cluster is this test's own, and never has our CRDs.
func TestCRDComesChangesAndGoes(t *testing.T) {
	t.Parallel()
	own := framework.StartCluster(t, framework.Options{NoCRDs: true}).NewFixture(t)
	own.Start(vpa.Loop(defaults))
	expect := func(want string) {
		t.Helper()
		framework.Eventually(t, func() error {
			got, err := own.VPA.AutoscalingV1().VerticalPodAutoscalers(own.Namespace).Get(t.Context(), "ledger-statefulset", metav1.GetOptions{})
			if err == nil && describe(got) != want {
				return fmt.Errorf("the VPA is %s", describe(got))
			}
			return err
		})
	}
	const crd = "verticalpodautoscalers.autoscaling.k8s.io"
	framework.Check(t, own.AddNodes(t.Context(), framework.Node{Name: "node", CPU: "10", Memory: "100Gi"}))
	own.Kubectl("apply", "-f", "manifests/examples/workloads.yaml")
	install := func() { own.Kubectl("apply", "-f", framework.Must(framework.VPACRDFile(t.Context()))(t)) }
	install()
	expect("StatefulSet/ledger Initial *=7200m,72Gi")

	const older = `[{"op": "replace", "value": ["Off", "Initial", "Recreate", "Auto"],
		"path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/updatePolicy/properties/updateMode/enum"}]`
	framework.Check(t, own.Kube.Discovery().RESTClient().Patch(types.JSONPatchType).AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd).
		Body([]byte(older)).Do(t.Context()).Error())
	own.Kubectl("annotate", "--overwrite", "statefulset/ledger", mode+"=InPlace")
	expect("StatefulSet/ledger Off *=7200m,72Gi")

	own.Kubectl("delete", "crd", crd)
	own.AwaitSeries("vpa_butler_vpa_container_max_allowed", 0)
	install()
	expect("StatefulSet/ledger InPlace *=7200m,72Gi")
}
