package vpa_test

import (
	"errors"
	"testing"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"

	"github.com/zonewise/zonewise/pkg/controller/vpa"
	"github.com/zonewise/zonewise/test/framework"
)

func TestMutatingWebhookCausesNoLoop(t *testing.T) {
	f := shared(t)
	c.MutateObjects(t, f.Namespace, "verticalpodautoscalers", `[{"op": "add", "path": "/spec/updatePolicy", "value": {"updateMode": "Initial"}}]`)
	f.deployment("web")
	f.expect("Deployment/web Initial *=7200m,72Gi")
	f.AwaitWarning("Deployment/web", vpa.ReasonWriteAltered, "mutating webhook")
	f.addNode("large", "20", "200Gi")
	f.expect("Deployment/web Initial *=14400m,144Gi")
	f.expectWrites("create", "patch web-deployment")
}

func TestQuotaRefusalIsReportedAndRetried(t *testing.T) {
	f := shared(t)
	const none = "{count/verticalpodautoscalers.autoscaling.k8s.io: 0}"
	f.Create("resourcequotas", "{metadata: {name: none}, spec: {hard: "+none+"}}")
	f.Patch("resourcequotas/none/status", "status: {hard: "+none+", used: "+none+"}") // no controller counts here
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
	f.AwaitWarning("Deployment/web", vpa.ReasonWriteRefused, "exceeded quota: none")
	f.AwaitBackOff(1)
	// Backing off from 20 ms, twenty tries take minutes.
	if tries := len(f.writes()); tries > 20 {
		t.Errorf("the operator tried %d times", tries)
	}
	f.Delete("resourcequotas/none")
	f.expect(web)
}

func TestTerminatingNamespaceGetsNoVPA(t *testing.T) {
	f := shared(t)
	f.deployment("web")
	f.expect(web)
	f.Delete("/api/v1/namespaces/" + f.Namespace) // no controller empties it here
	framework.Eventually(t, func() error {
		_, err := c.Kube.CoreV1().ConfigMaps(f.Namespace).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "probe-"}}, metav1.CreateOptions{})
		if err == nil {
			return errors.New("the namespace still admits objects")
		}
		return nil
	})
	f.AwaitSync() // the operator has heard of the namespace
	f.Delete(webVPA)
	f.expectWrites("create")
}
