package vpa_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zonewise/zonewise/test/framework"
)

func TestCustomVPAReplacesTheServedOne(t *testing.T) {
	f := shared(t)
	f.deployment("web", func(d *appsv1.Deployment) {
		d.OwnerReferences = []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "Shop", Name: "main", UID: "shop-uid"}}
	})
	for _, target := range [][3]string{
		{"apps/v1", "Deployment", "web"}, {"v1", "Deployment", "web"}, {"extensions/v1beta1", "Deployment", "web"}, {"", "Deployment", "web"},
		{"example.com/v1", "Shop", "main"}, {"example.com/v2", "Shop", "main"},
	} {
		f.expect(web)
		custom := f.custom("mine", target[0], target[1], target[2])
		f.expect()
		f.expectUntouched(custom)
		f.Delete("vpas/mine")
	}
	f.custom("mine", "apps/v1", "Deployment", "web")
	f.expect()
	f.Patch("vpas/mine", "spec: {targetRef: {kind: StatefulSet}}")
	f.expect(web)
}

func TestUnmarkedVPAWithTheServedNameIsLeftAlone(t *testing.T) {
	f := shared(t)
	same := f.custom("api-deployment", "apps/v1", "Deployment", "api")
	other := f.custom("web-deployment", "apps/v1", "StatefulSet", "db")
	f.deployment("api")
	f.deployment("web")
	f.expect(web)
	f.expectUntouched(same)
	f.expectUntouched(other)

	// The name that it got holds its history, so it stays when the usual one falls free.
	before := f.served()
	f.Delete(webVPA)
	f.Delete("vpas/api-deployment")
	f.expect(web, "Deployment/api Off *=7200m,72Gi")
	for name := range before {
		f.get(name)
	}
}

func TestLongNamesDoNotCollide(t *testing.T) {
	f := shared(t)
	var want []string
	for _, length := range []int{53, 62, 252} {
		for _, last := range []string{"a", "b"} {
			name := strings.Repeat("x", length) + last
			f.deployment(name)
			want = append(want, "Deployment/"+name+" Off *=7200m,72Gi")
		}
	}
	f.expect(want...)
}

func TestHandEdits(t *testing.T) {
	f := shared(t)
	f.deployment("web")
	f.expect(web)
	uid := f.get("web-deployment").UID
	f.Patch(webVPA, `
metadata: {labels: {team: shop}, annotations: {note: keep}}
spec:
  recommenders: [{name: frugal}]
  targetRef: {name: elsewhere}
  updatePolicy: {updateMode: Recreate, evictionRequirements: [{resources: [cpu], changeRequirement: TargetHigherThanRequests}]}
  resourcePolicy: {containerPolicies: [{containerName: "*", maxAllowed: {cpu: 1e1.5}}, {containerName: extra}]}`)
	framework.Eventually(t, func() error {
		_, err := f.vpas.Get(t.Context(), "web-deployment", metav1.GetOptions{})
		return err
	})
	f.expect(web)
	got := f.get("web-deployment")
	if got.UID != uid || got.Labels["team"] != "shop" || got.Annotations["note"] != "keep" || len(got.Spec.Recommenders) != 1 || got.Spec.UpdatePolicy.EvictionRequirements != nil {
		t.Errorf("the VPA is %+v", got)
	}

	f.Delete(webVPA)
	f.expect(web)
	f.Annotate(webVPA, "managedBy", "")
	mine := f.get("web-deployment")
	f.addNode("large", "20", "200Gi")
	f.deployment("witness")
	f.expect("Deployment/witness Off *=14400m,144Gi")
	f.expectUntouched(mine)
}

// The objects are those that vpa_butler 1.2.6 leaves behind, at each of its three steps.
func TestTakeoverFromVPAButler(t *testing.T) {
	f := newFixture(t)
	long := strings.Repeat("long-", 11) + "name"
	leave := func(name, workload string, owner types.UID, policy string) {
		owners := "[]"
		if owner != "" {
			owners = fmt.Sprintf("[{apiVersion: apps/v1, kind: Deployment, name: %s, uid: %q}]", workload, owner)
		}
		f.Create("vpas", fmt.Sprintf(`
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
metadata: {name: %s, annotations: {managedBy: vpa_butler, cloud.sap/vpa-butler-version: ""}, ownerReferences: %s}
spec: {targetRef: {apiVersion: apps/v1, kind: Deployment, name: %s}, updatePolicy: {updateMode: "Off"}, resourcePolicy: {containerPolicies: [%s]}}`,
			name, owners, workload, policy))
	}
	const uncapped = `containerName: "*", controlledResources: [cpu, memory], controlledValues: RequestsOnly, minAllowed: {cpu: 50m, memory: 48Mi}`
	const capped = uncapped + `, maxAllowed: {cpu: "7.2", memory: "77309411328"}`
	cutName := long[:len(long)-len("-deployment")] + "-deployment"
	leave("whole-deployment", "whole", f.deployment("whole").UID, "{"+capped+"}")
	leave(cutName, long, f.deployment(long).UID, "{"+capped+"}")
	leave("uncapped-deployment", "uncapped", f.deployment("uncapped").UID, "{"+uncapped+"}")
	leave("paused-deployment", "paused", f.deployment("paused").UID, "{"+capped+`, mode: "Off"}`)
	f.deployment("bare")
	leave("bare-deployment", "bare", "", "")
	kept := framework.Must(f.vpas.List(t.Context(), metav1.ListOptions{}))(t).Items
	leave("whole", "whole", "", "")
	leave("gone-deployment", "gone", "", "")
	f.deployment(long + "2") // vpa_butler may have had no name left for it

	f.start()
	want := []string{"Deployment/paused Off *=7200m,72Gi,Off"}
	for _, name := range []string{"whole", long, long + "2", "uncapped", "bare"} {
		want = append(want, "Deployment/"+name+" Off *=7200m,72Gi")
	}
	f.expect(want...)
	for _, before := range kept {
		if after := f.get(before.Name); after.UID != before.UID || len(after.OwnerReferences) != 1 {
			t.Errorf("%s has the UID %s, not %s, or the owners %v", before.Name, after.UID, before.UID, after.OwnerReferences)
		}
	}
	f.AwaitIdle()
	writes := slices.Compact(slices.Sorted(slices.Values(f.writes())))
	if !slices.Equal(writes, []string{"create", "delete gone-deployment", "delete whole", "patch bare-deployment", "patch uncapped-deployment"}) {
		t.Errorf("writes were %q", writes)
	}
}

func TestUndecodableVPAStallsNothing(t *testing.T) {
	f := newFixture(t)
	bad := func(workload, quantity string) {
		f.deployment(workload)
		f.Create("vpas", fmt.Sprintf(`{apiVersion: autoscaling.k8s.io/v1, kind: VerticalPodAutoscaler, metadata: {name: %q},
  spec: {targetRef: {kind: Deployment, name: %[1]q}, resourcePolicy: {containerPolicies: [{containerName: app, maxAllowed: {cpu: %q}}]}}}`, workload, quantity))
	}
	bad("fraction", "1e1.5")
	bad("endless", "1e-999999999")
	bad("huge", "1e999999999")
	f.deployment("1e12345") // only looks like a quantity
	f.start()
	framework.Eventually(t, func() error {
		_, err := f.vpas.Get(t.Context(), "1e12345-deployment", metav1.GetOptions{})
		return err
	})
	f.AwaitIdle()
	if writes := f.writes(); len(writes) != 1 {
		t.Errorf("writes were %q, though the other workloads have custom VPAs", writes)
	}
}
