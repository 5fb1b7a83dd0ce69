package resilience

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/integration/blackbox"
)

var trackingLabels = map[string]string{
	"app.kubernetes.io/instance":            "shop",
	"argocd.argoproj.io/instance":           "shop",
	"kustomize.toolkit.fluxcd.io/name":      "shop",
	"kustomize.toolkit.fluxcd.io/namespace": "flux-system",
	"helm.toolkit.fluxcd.io/name":           "shop",
	"helm.toolkit.fluxcd.io/namespace":      "flux-system",
	"objectset.rio.cattle.io/hash":          "0123",
	"kapp.k14s.io/app":                      "1700000000",
	"kapp.k14s.io/association":              "v1.0123",
}

const trackingID = "argocd.argoproj.io/tracking-id"

func expectEntries(t *testing.T, obj *blackbox.Object, got, want map[string]string) {
	t.Helper()
	for key, value := range want {
		if got[key] != value {
			t.Errorf("%s: %s is %q, want %q", blackbox.Ref(obj), key, got[key], value)
		}
	}
}

func TestTrackingLabelsStayOffOwnerlessObjects(t *testing.T) {
	n := parallelTenant(t)
	elsewhere := blackbox.NewTenant(t, c)
	n.Create(manifests[web],
		fmt.Sprintf("metadata: {labels: %s, annotations: {%s: shop}}", framework.Must(json.Marshal(trackingLabels))(t), trackingID),
		fmt.Sprintf(`spec: {backend: {namespaces: [%[1]s]}, monitoring: {
			grafanaDashboard: {enabled: true, namespace: %[1]s}, prometheusServiceMonitor: {enabled: true, namespace: %[1]s}}}`, elsewhere.Namespace))
	n.Await(web, blackbox.Ready)

	team, untracked := map[string]string{"team": "shop"}, map[string]string{}
	for key := range trackingLabels {
		untracked[key] = ""
	}
	for _, ref := range []string{
		"ClusterRole/web-varnish-clusterrole-" + n.Namespace, "ClusterRoleBinding/web-varnish-clusterrolebinding-" + n.Namespace,
		"Role/web-varnish-role-" + n.Namespace, "RoleBinding/web-varnish-rolebinding-" + n.Namespace,
		"ConfigMap/web-grafana-dashboard", "ServiceMonitor/web-prometheus-servicemonitor",
	} {
		obj := elsewhere.Await(ref)
		expectEntries(t, obj, obj.GetLabels(), labels.Merge(untracked, team))
		expectEntries(t, obj, obj.GetAnnotations(), map[string]string{
			"argocd.argoproj.io/compare-options": "IgnoreExtraneous", "argocd.argoproj.io/sync-options": "Prune=false", trackingID: "",
		})
	}
	for _, ref := range []string{"StatefulSet/web-varnish", "Pod/web-varnish-0", "Service/web", "Secret/web-varnish-secret", "Role/web-varnish-role"} {
		obj := n.Get(ref)
		expectEntries(t, obj, obj.GetLabels(), labels.Merge(trackingLabels, team))
		expectEntries(t, obj, obj.GetAnnotations(), map[string]string{trackingID: ""})
	}
}

func TestVCLConfigMapKeepsItsOwnLabels(t *testing.T) {
	n := parallelTenant(t)
	const configMap, instance = "ConfigMap/web-vcl", "app.kubernetes.io/instance"
	n.Create("{kind: ConfigMap, metadata: {name: web-vcl, labels: {" + instance + ": vcl, tier: config}}, data: {main.vcl: 'vcl 4.1;'}}")
	cluster := n.Create(manifests[web], "metadata: {labels: {"+instance+": shop, tier: cache}}")
	adopted := n.Await(configMap, blackbox.OwnedBy(cluster))
	expectEntries(t, adopted, adopted.GetLabels(), map[string]string{instance: "vcl", "tier": "config", "team": "shop"})

	n.Patch(web, "metadata: {labels: {team: search, "+instance+": null}}")
	relabelled := n.Await(configMap, blackbox.Has("metadata.labels.team", `"search"`))
	expectEntries(t, relabelled, relabelled.GetLabels(), map[string]string{instance: "vcl", "tier": "config"})

	n.Create("{kind: ConfigMap, metadata: {name: other-vcl}, data: {main.vcl: 'vcl 4.1;'}}")
	n.Patch(web, "spec: {vcl: {configMapName: other-vcl}}")
	n.Await(configMap, blackbox.Has("metadata.labels", `{"`+instance+`":"vcl","tier":"config"}`))
}

// awaitNotSelected waits until a Service selects no pod. These namespaces have only Varnish pods.
func awaitNotSelected(n blackbox.Tenant, name string) {
	n.Helper()
	n.Await("Service/" + name)
	framework.Eventually(n, func() error {
		service := framework.Must(c.Kube.CoreV1().Services(n.Namespace).Get(n.Context(), name, metav1.GetOptions{}))(n)
		if pods := podsMatching(n, labels.SelectorFromSet(service.Spec.Selector)); len(pods) > 0 {
			return fmt.Errorf("Service %s selects %s with %v", name, pods[0].GetName(), service.Spec.Selector)
		}
		return nil
	})
}

func TestNoCacheServiceSelectsNoVarnishPod(t *testing.T) {
	t.Parallel()
	t.Run("its own", func(t *testing.T) {
		n := parallelTenant(t)
		n.Create(manifests[web], "metadata: {labels: {app: nginx}}")
		n.Await(web, blackbox.Ready)
		awaitNotSelected(n, "web-no-cache")
		// Not even for a moment: a new pod starts from the template.
		framework.Check(t, blackbox.Has("spec.template.metadata.labels.app", "null")(n.Get("StatefulSet/web-varnish")))
		framework.Check(t, blackbox.Has("metadata.labels.team", `"shop"`)(n.Get("Pod/web-varnish-0")))
		framework.Check(t, blackbox.Has("metadata.labels.app", `"nginx"`)(n.Get("Service/web")))
	})
	t.Run("after the selector changes", func(t *testing.T) {
		n := parallelTenant(t)
		n.Create(manifests[web])
		n.Await(web, blackbox.Ready)
		n.Patch(web, "spec: {backend: {selector: {app: null, team: shop}}}")
		n.Await("Service/web-no-cache", blackbox.Has("spec.selector", `{"team":"shop"}`))
		awaitNotSelected(n, "web-no-cache")
	})
	t.Run("by the labels that its pods must have", func(t *testing.T) {
		n := parallelTenant(t)
		n.Create(manifests[web], "spec: {backend: {selector: {app: null, varnish-owner: web}}}")
		n.Await(web, blackbox.Condition("PodsIsolated", metav1.ConditionFalse, "SelectedByService", "web-no-cache"))
	})
	// That is also how one cache is put in front of another, so it is only reported.
	t.Run("another cluster's", func(t *testing.T) {
		n := parallelTenant(t)
		n.Create(manifests[web], "metadata: {labels: {tier: front}}")
		n.Await(web, blackbox.Ready)
		n.Create(blackbox.VarnishCluster("other"), "spec: {backend: {selector: {app: null, tier: front}}}")
		n.Await(web, blackbox.Condition("PodsIsolated", metav1.ConditionFalse, "SelectedByService", "other-no-cache"))
	})
}

func TestStatusNamesAUsersServiceThatSelectsThePods(t *testing.T) {
	n := parallelTenant(t)
	n.Create("{kind: Service, metadata: {name: storefront}, spec: {selector: {team: shop}, ports: [{port: 80}]}}")
	n.Create(manifests[web])
	n.Await(web, blackbox.Condition("PodsIsolated", metav1.ConditionFalse, "SelectedByService", "storefront"))

	n.Patch(web, "metadata: {labels: {team: null}}")
	awaitNotSelected(n, "storefront")
	n.Await(web, func(cluster *blackbox.Object) error {
		if blackbox.Condition("PodsIsolated", metav1.ConditionFalse, "", "")(cluster) == nil {
			return errors.New("PodsIsolated is still False")
		}
		return nil
	})
}
