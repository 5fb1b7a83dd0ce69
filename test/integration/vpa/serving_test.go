package vpa_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"
	"sigs.k8s.io/yaml"

	"github.com/zonewise/zonewise/internal/vpa/sizing"
	"github.com/zonewise/zonewise/test/framework"
)

const (
	web    = "Deployment/web Off *=7200m,72Gi"
	mode   = sizing.AnnotationUpdateMode
	webVPA = "vpas/web-deployment"

	runtimeClasses = "/apis/node.k8s.io/v1/runtimeclasses"
)

func TestEachKindGetsACompleteVPAInOneWrite(t *testing.T) {
	f := newFixture(t)
	f.addNode("small", "1", "25Gi")
	deployment := f.deployment("web", func(d *appsv1.Deployment) {
		d.Annotations = map[string]string{mode: "Recreate", sizing.AnnotationControlledValues: "RequestsAndLimits", sizing.AnnotationMainContainer: "app"}
		d.Spec.Template.Spec.Containers = append(d.Spec.Template.Spec.Containers, corev1.Container{Name: "proxy", Image: "proxy"})
	})
	f.statefulSet("web")
	f.daemonSet("web")
	f.start()
	f.expect("Deployment/web Recreate app=5400m,54Gi *=1800m,18Gi", "StatefulSet/web Off *=7200m,72Gi", "DaemonSet/web Off *=720m,18Gi")

	var want vpav1.VerticalPodAutoscaler
	framework.Check(t, yaml.UnmarshalStrict(fmt.Appendf(nil, `
metadata:
  annotations: {managedBy: vpa_butler}
  ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: %q}]
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  updatePolicy: {updateMode: Recreate, minReplicas: 1}
  resourcePolicy:
    containerPolicies:
    - {containerName: app, controlledResources: [cpu, memory], controlledValues: RequestsAndLimits, minAllowed: {cpu: 50m, memory: 48Mi}, maxAllowed: {cpu: 5400m, memory: 54Gi}}
    - {containerName: "*", controlledResources: [cpu, memory], controlledValues: RequestsAndLimits, minAllowed: {cpu: 50m, memory: 48Mi}, maxAllowed: {cpu: 1800m, memory: 18Gi}}
`, deployment.UID), &want))
	got := f.get("web-deployment")
	got.TypeMeta, got.ObjectMeta = metav1.TypeMeta{}, metav1.ObjectMeta{Annotations: got.Annotations, OwnerReferences: got.OwnerReferences}
	if diff := cmp.Diff(&want, got); diff != "" {
		t.Errorf("VPA differs (-want +got):\n%s", diff)
	}
	f.get("web-statefulset")
	f.get("web-daemonset")
	f.expectWrites("create", "create", "create")
}

func TestCapsFollowNodesAndWorkloads(t *testing.T) {
	f := shared(t)
	f.deployment("web")
	f.daemonSet("logs")
	const logs = "DaemonSet/logs Off *=7200m,72Gi"
	f.expect(web, logs)

	large, base := "/api/v1/nodes/"+f.node("large"), "/api/v1/nodes/"+f.node("base")
	f.addNode("large", "20", "200Gi")
	f.expect("Deployment/web Off *=14400m,144Gi", logs)
	f.Patch(large, "spec: {unschedulable: true}")
	f.expect(web, logs)
	f.Patch(large, "spec: {unschedulable: false, taints: [{key: team, effect: NoSchedule}]}")
	f.Patch("deployments/web", "spec: {template: {spec: {tolerations: [{key: team, operator: Exists}]}}}")
	f.expect("Deployment/web Off *=14400m,144Gi", logs)

	f.Patch(base, "spec: {unschedulable: true}") // a DaemonSet runs there all the same
	f.Patch(base+"/status", "status: {allocatable: {cpu: 5}}")
	f.Patch("deployments/web", "spec: {template: {spec: {containers: [{name: a, image: a}, {name: b, image: b}]}}}")
	f.expect("Deployment/web Off *=7200m,72Gi", "DaemonSet/logs Off *=3600m,72Gi")

	f.Delete("deployments/web")
	f.expect("DaemonSet/logs Off *=3600m,72Gi")
}

func TestNoViableNode(t *testing.T) {
	f := shared(t)
	f.deployment("old", func(d *appsv1.Deployment) { d.Annotations = map[string]string{mode: "Recreate"} })
	const old = "Deployment/old Recreate *=7200m,72Gi"
	f.expect(old)
	f.removeNode("base")
	f.AwaitWarning("Deployment/old", sizing.ReasonNoViableNode, "keeps its last caps")
	f.deployment("new", func(d *appsv1.Deployment) { d.Annotations = map[string]string{mode: "Recreate"} })
	f.AwaitWarning("Deployment/new", sizing.ReasonNoViableNode, "mode is Off")
	f.expect(old, "Deployment/new Off *=0,0")

	f.addNode("tiny", "40m", "100Gi")
	f.expect("Deployment/old Recreate *=40m,72Gi", "Deployment/new Recreate *=40m,72Gi")
	f.AwaitWarning("Deployment/new", sizing.ReasonMinimumLowered, "does not fit node "+f.node("tiny"))
}

func TestRuntimeClassAndLimitRange(t *testing.T) {
	f := shared(t)
	f.addNode("large", "20", "200Gi")
	f.deployment("web", func(d *appsv1.Deployment) { d.Spec.Template.Spec.RuntimeClassName = &f.Namespace })
	f.expect("Deployment/web Off *=14400m,144Gi")
	f.Create(runtimeClasses, fmt.Sprintf(
		"{metadata: {name: %s}, handler: kata, overhead: {podFixed: {cpu: 200m, memory: 2Gi}}, scheduling: {nodeSelector: {kubernetes.io/hostname: %s}}}", f.Namespace, f.node("base")))
	f.expect("Deployment/web Off *=7,70Gi")
	f.Create("limitranges", "{metadata: {name: small}, spec: {limits: [{type: Container, max: {memory: 2Gi}}]}}")
	f.expect("Deployment/web Off *=7,2Gi")
	f.Delete("limitranges/small")
	f.expect("Deployment/web Off *=7,70Gi")
}

func TestSettingsAndOptOuts(t *testing.T) {
	f := shared(t)
	namespace := "/api/v1/namespaces/" + f.Namespace
	f.deployment("web")
	for _, accepted := range sizing.KnownModes {
		f.Annotate(namespace, mode, string(accepted))
		f.expect("Deployment/web " + string(accepted) + " *=7200m,72Gi")
	}
	f.Annotate("deployments/web", mode, "Off")
	f.expect(web)
	if policy := f.get("web-deployment").Spec.UpdatePolicy; policy.MinReplicas != nil {
		t.Errorf("minReplicas is still %d", *policy.MinReplicas)
	}

	f.Annotate(namespace, sizing.AnnotationEnabled, "false")
	f.expect()
	f.Annotate("deployments/web", sizing.AnnotationEnabled, "true")
	f.Annotate("deployments/web", sizing.AnnotationControlledResources, "memory")
	f.Annotate(namespace, sizing.AnnotationExcludedContainers, "istio-proxy")
	f.expect("Deployment/web Off *=72Gi istio-proxy=Off")
}

func TestMistakesAreExplainedAndNeverEvict(t *testing.T) {
	f := shared(t)
	f.Annotate("/api/v1/namespaces/"+f.Namespace, mode, "Recreate")
	f.deployment("web", func(d *appsv1.Deployment) {
		d.Annotations = map[string]string{mode: "off", sizing.AnnotationMainContainer: "ap"}
		d.Spec.Template.Annotations = map[string]string{sizing.AnnotationControlledValues: "RequestsAndLimits"}
	})
	f.AwaitWarning("Deployment/web", sizing.ReasonInvalidAnnotation, `did you mean "Off"`)
	f.AwaitWarning("Deployment/web", sizing.ReasonInvalidAnnotation, `names no container; did you mean "app"`)
	f.AwaitWarning("Deployment/web", sizing.ReasonMisplacedAnnotation, "move it to metadata.annotations")
	f.expect(web)
}

func TestResourcesOfAnHPAAreLeftAlone(t *testing.T) {
	f := shared(t)
	f.deployment("web", func(d *appsv1.Deployment) {
		d.Annotations = map[string]string{mode: "Initial"}
		d.Spec.Template.Spec.Containers = append(d.Spec.Template.Spec.Containers, corev1.Container{Name: "proxy", Image: "proxy"})
	})
	const utilization = "target: {type: Utilization, averageUtilization: 70}"
	f.Create("horizontalpodautoscalers", "{metadata: {name: web}, spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, maxReplicas: 5}}")
	f.expect("Deployment/web Initial *=36Gi") // CPU is an HPA's default metric
	f.Patch("horizontalpodautoscalers/web", "spec: {metrics: [{type: ContainerResource, containerResource: {name: memory, container: proxy, "+utilization+"}}]}")
	f.expect("Deployment/web Initial proxy=3600m *=3600m,72Gi")
	f.Patch("horizontalpodautoscalers/web", "spec: {metrics: [{type: Resource, resource: {name: cpu, "+utilization+"}}, {type: Resource, resource: {name: memory, "+utilization+"}}]}")
	f.expect("Deployment/web Off *=")
	f.Delete("horizontalpodautoscalers/web")
	f.expect("Deployment/web Initial *=3600m,36Gi")
}

func TestVarnishClusterIsTheTargetAndDecidesOnEviction(t *testing.T) {
	f := shared(t)
	f.Annotate("/api/v1/namespaces/"+f.Namespace, mode, "Recreate")
	f.statefulSet("cache-varnish", f.varnishCluster())
	f.expect("VarnishCluster/cache Initial *=7200m,72Gi")
	if version := f.get("cache-varnish-statefulset").Spec.TargetRef.APIVersion; version != "caching.ibm.com/v1alpha1" {
		t.Errorf("the target's apiVersion is %s", version)
	}

	f.Annotate("varnishclusters/cache", mode, "Recreate")
	f.expect("VarnishCluster/cache Recreate *=7200m,72Gi")
	f.Annotate("varnishclusters/cache", mode, "Recreat")
	f.expect("VarnishCluster/cache Off *=7200m,72Gi")
	f.AwaitWarning("VarnishCluster/cache", sizing.ReasonInvalidAnnotation, `did you mean "Recreate"`)
	f.custom("mine", "caching.ibm.com/v1alpha1", "VarnishCluster", "cache")
	f.expect()
}

func TestConfigUnsupportedBecomesAnEvent(t *testing.T) {
	f := shared(t)
	f.deployment("web")
	f.expect(web)
	f.Patch(webVPA+"/status", `status: {conditions: [{type: ConfigUnsupported, status: "True", message: The target has a parent controller}]}`)
	f.AwaitWarning("Deployment/web", sizing.ReasonConfigUnsupported, "has a parent controller")
}

func TestGaugesComeAndGoWithTheirVPA(t *testing.T) {
	f := shared(t)
	expectSeries := func(want ...string) {
		t.Helper()
		slices.Sort(want)
		framework.Eventually(t, func() error {
			if got := f.series(); !slices.Equal(got, want) {
				return fmt.Errorf("series differ (-want +got):\n%s", cmp.Diff(want, got))
			}
			return nil
		})
	}
	f.deployment("web")
	f.expect(web)
	f.Patch(webVPA+"/status", "status: {recommendation: {containerRecommendations: [{containerName: app, target: {}, uncappedTarget: {cpu: 8, memory: 71Gi}}]}}")
	f.Create("vpas", `{apiVersion: autoscaling.k8s.io/v1, kind: VerticalPodAutoscaler, metadata: {name: mine}, spec: {targetRef: {kind: CronJob, name: report},
  resourcePolicy: {containerPolicies: [{containerName: twice, maxAllowed: {cpu: 2}}, {containerName: twice}]}}}`)
	expectSeries(
		"max_allowed * cpu core web-deployment 7.2", "max_allowed * memory byte web-deployment 7.7309411328e+10",
		"recommendation_excess app cpu core web-deployment 0.8", "recommendation_excess app memory byte web-deployment -1.073741824e+09",
		"max_allowed twice cpu core mine 2", "max_allowed twice memory byte mine 0",
	)
	f.Delete("deployments/web")
	f.Delete("vpas/mine")
	expectSeries()
}

var labelValue = regexp.MustCompile(`[{,]\w+="([^"]*)"}?`)

// series returns the namespace's gauges, each as its name, its other labels' values, and its value.
func (f *fixture) series() (series []string) {
	namespace := `,namespace="` + f.Namespace + `"`
	for name, value := range framework.Must(framework.Gather(f.Operator.Metrics))(f).Containing(namespace) {
		name = strings.TrimPrefix(strings.Replace(name, namespace, "", 1), "vpa_butler_vpa_container_")
		series = append(series, fmt.Sprint(labelValue.ReplaceAllString(name, " $1"), " ", value))
	}
	slices.Sort(series)
	return series
}
