package varnish

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
)

func withEverything(spec *v1alpha1.VarnishClusterSpec) {
	spec.PodDisruptionBudget = &policyv1.PodDisruptionBudgetSpec{MaxUnavailable: new(intstr.FromInt32(1))}
	spec.Purge.Enabled = true
	spec.Monitoring.GrafanaDashboard = &v1alpha1.GrafanaDashboard{MonitoringObject: v1alpha1.MonitoringObject{Enabled: true}}
}

// dependents maps each object of a cluster withEverything to its component.
func (f fixture) dependents() map[string]string {
	return map[string]string{
		"statefulset/web-varnish":                                          "varnish",
		"service/web":                                                      "cache-service",
		"service/web-no-cache":                                             "nocache-service",
		"service/web-headless-service":                                     "headless-service",
		"service/web-purge":                                                "purge-service",
		"configmap/vcl":                                                    "vcl-file-configmap",
		"configmap/web-grafana-dashboard":                                  "grafana-dashboard",
		"secret/web-varnish-secret":                                        "secret",
		"secret/web-varnish-purge":                                         "purge-secret",
		"poddisruptionbudget/web-varnish-pdb":                              "poddisruptionbudget",
		"serviceaccount/web-varnish-serviceaccount":                        "serviceaccount",
		"role/web-varnish-role":                                            "role",
		"rolebinding/web-varnish-rolebinding":                              "rolebinding",
		"clusterrole/web-varnish-clusterrole-" + f.Namespace:               "clusterrole",
		"clusterrolebinding/web-varnish-clusterrolebinding-" + f.Namespace: "clusterrolebinding",
	}
}

// awaitLabelled waits until every dependent has exactly its three labels and the given team.
func (f fixture) awaitLabelled(vc *v1alpha1.VarnishCluster, team string) (objects []string) {
	f.Helper()
	var want string
	for object, component := range f.dependents() {
		objects = append(objects, object)
		want += "{"
		if component == "grafana-dashboard" {
			want += `"grafana_dashboard":"1",`
		}
		want += fmt.Sprintf(`"team":%q,"varnish-component":%q,"varnish-owner":"web","varnish-uid":%q}`+"\n", team, component, vc.UID)
	}
	framework.Eventually(f, func() error {
		got, err := f.TryKubectl("", slices.Concat([]string{"get", "-o", `jsonpath={range .items[*]}{.metadata.labels}{"\n"}{end}`}, objects)...)
		if err == nil && got != want {
			err = fmt.Errorf("labels of %v are\n%swant\n%s", objects, got, want)
		}
		return err
	})
	return objects
}

func TestDependentsComeAndGo(t *testing.T) {
	f := newFixture(t)
	f.Kubectl("label", "namespace", f.Namespace, "pod-security.kubernetes.io/enforce=restricted")
	vc := f.create(withEverything)
	objects := f.awaitLabelled(vc, "shop")
	if vc.Generation != 1 || len(vc.Finalizers) > 0 {
		t.Errorf("the operator wrote to more than status: %+v", vc.ObjectMeta)
	}

	f.Kubectl(append([]string{"delete", "--wait=false"}, objects...)...)
	f.awaitLabelled(vc, "shop")

	f.Kubectl(slices.Concat([]string{"label"}, objects, []string{"varnish-owner-", "varnish-uid-", "team-"})...)
	f.awaitLabelled(vc, "shop")

	f.patch(`{"spec":{"purge":{"fromBackends":true}}}`)
	f.AwaitField("service/web-purge", "{.spec.ports[*].port} {.spec.ports[*].targetPort}", "8236 80 8236 8236")

	f.patch(`{"spec":{"podDisruptionBudget":null,"purge":null,"monitoring":null}}`)
	f.AwaitGone("pdb/web-varnish-pdb", "service/web-purge", "secret/web-varnish-purge", "configmap/web-grafana-dashboard")

	f.Kubectl("delete", "vc/web")
	f.AwaitGone(objects...)
}

func TestEditsAreReverted(t *testing.T) {
	f := newFixture(t)
	vc := f.create(withEverything)
	const pod = "/spec/template/spec"
	edits := []struct{ object, patch, path string }{
		{"sts/web-varnish", `{"op":"replace","path":"/spec/replicas","value":2}`, "{.spec.replicas}"},
		{"sts/web-varnish", `{"op":"add","path":"` + pod + `/containers/-","value":{"name":"extra","image":"x"}}`, "{.spec.template.spec.containers[*].name}"},
		{"sts/web-varnish", `{"op":"remove","path":"` + pod + `/topologySpreadConstraints"}`, "{.spec.template.spec.topologySpreadConstraints}"},
		{"sts/web-varnish", `{"op":"add","path":"/spec/template/metadata/labels/extra","value":"x"}`, "{.spec.template.metadata.labels}"},
		{"sts/web-varnish", `{"op":"remove","path":"/metadata/ownerReferences"}`, "{.metadata.ownerReferences}"},
		{"svc/web", `{"op":"add","path":"/spec/ports/-","value":{"name":"extra","port":1}}`, "{.spec}"},
		{"svc/web", `{"op":"replace","path":"/spec/type","value":"NodePort"}`, "{.spec}"},
		{"svc/web-no-cache", `{"op":"add","path":"/spec/sessionAffinity","value":"ClientIP"}`, "{.spec}"},
		{"svc/web-headless-service", `{"op":"add","path":"/spec/selector/extra","value":"x"}`, "{.spec}"},
		{"pdb/web-varnish-pdb", `{"op":"replace","path":"/spec/maxUnavailable","value":5}`, "{.spec}"},
		{"sa/web-varnish-serviceaccount", `{"op":"add","path":"/automountServiceAccountToken","value":false}`, "{.automountServiceAccountToken}"},
		{"sa/web-varnish-serviceaccount", `{"op":"remove","path":"/metadata/ownerReferences"}`, "{.metadata.ownerReferences}"},
		{"secret/web-varnish-secret", `{"op":"remove","path":"/metadata/ownerReferences"}`, "{.metadata.ownerReferences}"},
		{"cm/web-grafana-dashboard", `{"op":"add","path":"/data/extra","value":"x"}`, "{.data}"},
		{"role/web-varnish-role", `{"op":"add","path":"/rules/-","value":{"apiGroups":[""],"resources":["secrets"],"verbs":["get"]}}`, "{.rules}"},
		{"rolebinding/web-varnish-rolebinding", `{"op":"add","path":"/subjects/-","value":{"kind":"User","name":"extra"}}`, "{.subjects}"},
		{"clusterrole/web-varnish-clusterrole-" + f.Namespace, `{"op":"add","path":"/rules/0/resources/-","value":"secrets"}`, "{.rules}"},
		{"clusterrolebinding/web-varnish-clusterrolebinding-" + f.Namespace, `{"op":"remove","path":"/subjects"}`, "{.subjects}"},
	}
	for _, edit := range edits {
		before := f.Kubectl("get", edit.object, "-o", "jsonpath="+edit.path)
		if edited := f.Kubectl("patch", edit.object, "--type=json", "-p", "["+edit.patch+"]", "-o", "jsonpath="+edit.path); edited == before {
			t.Fatalf("%s does not change %s of %s", edit.patch, edit.path, edit.object)
		}
		f.AwaitField(edit.object, edit.path, before)
	}
	f.awaitLabelled(vc, "shop")
}

func TestWhatOthersOwnIsKept(t *testing.T) {
	f := newFixture(t)
	f.create(func(spec *v1alpha1.VarnishClusterSpec) {
		spec.Service.Type, spec.Service.Annotations = "NodePort", map[string]string{"ours": "1"}
		spec.PodAnnotations = map[string]string{"ours": "1"}
	})
	const allocated = "{.spec.clusterIP} {.spec.ports[*].nodePort}"
	before := f.Kubectl("get", "svc/web", "-o", "jsonpath="+allocated)
	f.Kubectl("annotate", "svc/web", "theirs=1")
	f.Kubectl("rollout", "restart", "sts/web-varnish")
	f.Kubectl("patch", "cm/vcl", "-p", `{"data":{"main.vcl":"edited"}}`)

	f.patch(`{"spec":{"service":{"port":81,"annotations":null},"podAnnotations":null}}`)
	f.AwaitField("svc/web", "{.spec.ports[0].port} {.metadata.annotations.theirs} [{.metadata.annotations.ours}] "+allocated, "81 1 [] "+before)
	f.AwaitField("sts/web-varnish", "{.spec.template.metadata.annotations.ours}", "")
	framework.Check(t, framework.Contains(f.Kubectl("get", "sts/web-varnish", "-o", "jsonpath={.spec.template.metadata.annotations}"), "restartedAt"))
	f.AwaitField("cm/vcl", `{.data.main\.vcl}`, "edited")
}

func TestNewLabelsRestartNothing(t *testing.T) {
	f := newFixture(t)
	vc := f.create(func(spec *v1alpha1.VarnishClusterSpec) {
		withEverything(spec)
		spec.UpdateStrategy.Type = v1alpha1.RollingUpdate
	})
	pods := f.podUIDs()
	f.Kubectl("label", "vc/web", "--overwrite", "team=search", "chart=2")
	f.AwaitField("pod/web-varnish-0", "{.metadata.labels.team} {.metadata.labels.chart}", "search 2")
	f.Kubectl("label", "vc/web", "chart-")
	f.AwaitField("pod/web-varnish-0", "{.metadata.labels.chart}", "")
	f.awaitLabelled(vc, "search")
	f.AwaitField("sts/web-varnish", "{.metadata.generation}", "1")
	if now := f.podUIDs(); now != pods {
		t.Errorf("pods changed from %s to %s", pods, now)
	}
}

func TestSharedConfigMapGoesWithItsLastCluster(t *testing.T) {
	f := newFixture(t)
	f.Kubectl("create", "configmap", "vcl", "--from-literal=main.vcl=mine")
	f.create(nil)
	f.submit("other", nil)
	f.AwaitField("cm/vcl", "{.metadata.ownerReferences[*].name}", "web other")

	f.Kubectl("delete", "vc/web")
	f.AwaitField("cm/vcl", `{.metadata.ownerReferences[*].name} {.metadata.labels.varnish-owner} {.data}`, `other other {"main.vcl":"mine"}`)
	f.Kubectl("delete", "vc/other")
	f.AwaitGone("cm/vcl")
}

func TestFormerConfigMapIsGivenBack(t *testing.T) {
	f := newFixture(t)
	f.create(nil)
	f.Kubectl("create", "configmap", "next")
	f.patch(`{"spec":{"vcl":{"configMapName":"next"}}}`)
	f.AwaitField("cm/vcl", "{.metadata.ownerReferences}{.metadata.labels}", "")
	f.AwaitField("cm/next", "{.metadata.ownerReferences[*].name}", "web")
}

func TestNameClashChangesNothing(t *testing.T) {
	f := newFixture(t)
	f.Kubectl("create", "service", "clusterip", "web", "--tcp=1")
	f.Kubectl("create", "role", "web-varnish-role", "--verb=get", "--resource=secrets")
	versions := []string{"get", "svc/web", "role/web-varnish-role", "-o", "jsonpath={.items[*].metadata.resourceVersion}"}
	before := f.Kubectl(versions...)

	f.submit("web", nil)
	f.awaitReason(v1alpha1.ConditionReady, "NameClash", "Service "+f.Namespace+"/web ", "Role ")
	f.AwaitGone("rolebinding/web-varnish-rolebinding")
	if after := f.Kubectl(versions...); after != before {
		t.Errorf("someone else's objects changed from versions %s to %s", before, after)
	}

	f.Kubectl("delete", "--wait=false", "svc/web", "role/web-varnish-role")
	f.awaitReason(v1alpha1.ConditionReady, "Ready")
}

func TestSomeoneElsesAccountAndSecretAreNotUsed(t *testing.T) {
	f := newFixture(t)
	f.Kubectl("create", "serviceaccount", "web-varnish-serviceaccount")
	f.Kubectl("create", "secret", "generic", "web-varnish-secret")
	f.submit("web", nil)
	f.awaitReason(v1alpha1.ConditionReady, "NameClash", "ServiceAccount ", "Secret ")
	f.AwaitField("secret/web-varnish-secret", "{.data}", "")
	if made := f.Kubectl("get", "statefulsets,rolebindings", "-o", "name"); made != "" {
		t.Errorf("someone else's account got %s", made)
	}
}

func TestUsersSecretIsFilledButNotTaken(t *testing.T) {
	f := newFixture(t)
	f.Kubectl("create", "secret", "generic", "mine", "--from-literal=other=x")
	f.create(func(spec *v1alpha1.VarnishClusterSpec) {
		spec.Varnish.AdmAuth = &v1alpha1.AdmAuth{SecretName: "mine", Key: "cli"}
	})
	f.AwaitField("secret/mine", "{.data.other}{.metadata.labels}{.metadata.ownerReferences}", "eA==")
	if key := f.Kubectl("get", "secret/mine", "-o", "jsonpath={.data.cli}"); len(key) < 32 {
		t.Errorf("the key holds %q", key)
	}
}

func TestBackendPortComesFromThePods(t *testing.T) {
	f := newFixture(t)
	f.create(func(spec *v1alpha1.VarnishClusterSpec) { spec.Backend.Port = nil })
	f.Kubectl("run", "one", "--image=x", "--port=8081", "--labels=app=nginx")
	f.AwaitField("svc/web-no-cache", "{.spec.ports[0].targetPort}", "8081")

	f.Kubectl("run", "two", "--image=x", "--port=8082", "--labels=app=nginx")
	f.awaitReason(v1alpha1.ConditionBackendsFound, "BackendPortUnknown", "backend.port")
	f.AwaitField("svc/web-no-cache", "{.spec.ports[0].targetPort}", "8081")
}

func TestScaleAndColumns(t *testing.T) {
	f := newFixture(t)
	f.create(nil)
	f.Kubectl("scale", "vc/web", "--replicas=3")
	f.AwaitField("vc/web", "{.status.replicas} {.status.readyReplicas}", "3 3")
	table := strings.Join(strings.Fields(f.Kubectl("get", "vc")), " ")
	framework.Check(t, framework.Contains(table, "NAME DESIRED READY CURRENT-VCL BACKENDS BALANCING STATUS AGE web 3 3 0 0 disabled Ready"))
	f.AwaitField("pods", "{.items[?(@.spec.nodeName=='node-a')].kind}", "Pod")
}

func TestClaimTemplatesCannotChangeUnderRunningPods(t *testing.T) {
	f := newFixture(t)
	f.create(nil)
	f.patch(`{"spec":{"varnish":{
		"extraVolumeClaimTemplates":[{"metadata":{"name":"disk"},"spec":{"accessModes":["ReadWriteOnce"],"resources":{"requests":{"storage":"1Gi"}}}}],
		"extraVolumeMounts":[{"name":"disk","mountPath":"/disk"}]}}}`)
	f.awaitReason(v1alpha1.ConditionReconciled, "ClaimTemplatesChanged")
	f.AwaitField("sts/web-varnish", "{.metadata.generation}", "1")

	f.Kubectl("delete", "--wait=false", "sts/web-varnish")
	f.AwaitField("pvc/disk-web-varnish-0", "{.status.phase}", "Bound")
	f.awaitReason(v1alpha1.ConditionReady, "Ready")
}
