package vpa_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"

	"github.com/zonewise/zonewise/pkg/controller/vpa"
	"github.com/zonewise/zonewise/test/framework"
)

func TestMutatingWebhookCausesNoLoop(t *testing.T) {
	f := shared(t)
	c.MutateObjects(t, f.ns, "verticalpodautoscalers", `[{"op": "add", "path": "/spec/updatePolicy", "value": {"updateMode": "Initial"}}]`)
	f.deployment("web")
	f.expect("Deployment/web Initial *=7200m,72Gi")
	f.expectWarning("Deployment/web", vpa.ReasonWriteAltered, "mutating webhook")
	f.addNode("large", "20", "200Gi")
	f.expect("Deployment/web Initial *=14400m,144Gi")
	time.Sleep(quiet)
	if writes := f.writes(sharedInjector); !slices.Equal(writes, []string{"create", "patch web-deployment"}) {
		t.Errorf("writes were %q", writes)
	}
}

func TestQuotaRefusalIsReportedAndRetried(t *testing.T) {
	f := shared(t)
	const none = "{count/verticalpodautoscalers.autoscaling.k8s.io: 0}"
	f.create("resourcequotas", "{metadata: {name: none}, spec: {hard: "+none+"}}")
	f.patch("resourcequotas/none/status", "status: {hard: "+none+", used: "+none+"}") // no controller counts here
	framework.Eventually(t, func() error {
		_, err := f.vpas.Create(t.Context(), &vpav1.VerticalPodAutoscaler{
			ObjectMeta: metav1.ObjectMeta{Name: "probe"},
			Spec:       vpav1.VerticalPodAutoscalerSpec{TargetRef: &autoscalingv1.CrossVersionObjectReference{Kind: "Job", Name: "probe"}},
		}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil {
			return errors.New("the quota does not hold yet")
		}
		return nil
	})
	f.deployment("web")
	f.expectWarning("Deployment/web", vpa.ReasonWriteRefused, "exceeded quota: none")
	time.Sleep(quiet)
	// Backing off from 20 ms, twenty tries take minutes.
	if tries := len(f.writes(sharedInjector)); tries > 20 {
		t.Errorf("the operator tried %d times", tries)
	}
	f.delete("resourcequotas/none")
	f.expect(web)
}

func TestTerminatingNamespaceGetsNoVPA(t *testing.T) {
	f := shared(t)
	f.deployment("web")
	f.expect(web)
	f.delete("/api/v1/namespaces/" + f.ns) // no controller empties it here
	framework.Eventually(t, func() error {
		_, err := c.Kube.CoreV1().ConfigMaps(f.ns).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "probe-"}}, metav1.CreateOptions{})
		if err == nil {
			return errors.New("the namespace still admits objects")
		}
		return nil
	})
	f.delete(webVPA)
	time.Sleep(quiet)
	// One try may start before the operator hears of the namespace.
	if writes := f.writes(sharedInjector); len(writes) > 2 {
		t.Errorf("writes were %q", writes)
	}
}
