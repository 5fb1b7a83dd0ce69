package vpa_test

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"

	"github.com/zonewise/zonewise/pkg/controller/vpa"
	"github.com/zonewise/zonewise/test/cluster"
)

const webhooks = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"

// admit sends each write of a VPA in the namespace through a webhook with a fixed answer.
func (f *fixture) admit(answer admissionv1.AdmissionResponse) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		review.Response = new(answer)
		review.Response.UID = review.Request.UID
		_ = json.NewEncoder(w).Encode(review) // the API server reports a broken reply
	}))
	f.Cleanup(server.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	f.create(webhooks, fmt.Sprintf(`
metadata: {name: %s}
webhooks:
- name: vpa.example.com
  clientConfig: {url: %q, caBundle: %s}
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
  rules: [{apiGroups: [autoscaling.k8s.io], apiVersions: [v1], resources: [verticalpodautoscalers], operations: [CREATE, UPDATE]}]
  admissionReviewVersions: [v1]
  sideEffects: None`, f.ns, server.URL, base64.StdEncoding.EncodeToString(authority)))

	cluster.Eventually(f, func() error {
		probe, err := f.vpas.Create(f.Context(), &vpav1.VerticalPodAutoscaler{
			ObjectMeta: metav1.ObjectMeta{Name: "probe"},
			Spec:       vpav1.VerticalPodAutoscalerSpec{TargetRef: &autoscalingv1.CrossVersionObjectReference{Kind: "Job", Name: "probe"}},
		}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil && probe.Spec.UpdatePolicy == nil {
			return errors.New("the webhook is not called yet")
		}
		return nil
	})
}

func TestMutatingWebhookCausesNoLoop(t *testing.T) {
	f := shared(t)
	f.admit(admissionv1.AdmissionResponse{
		Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch),
		Patch: []byte(`[{"op": "add", "path": "/spec/updatePolicy", "value": {"updateMode": "Initial"}}]`),
	})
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

func TestRefusalIsReportedAndRetried(t *testing.T) {
	f := shared(t)
	f.admit(admissionv1.AdmissionResponse{Result: &metav1.Status{Message: "no more VPAs here"}})
	f.deployment("web")
	f.expectWarning("Deployment/web", vpa.ReasonWriteRefused, "no more VPAs here")
	time.Sleep(quiet)
	// Backing off from 20 ms, twenty tries take minutes.
	if tries := len(f.writes(sharedInjector)); tries > 20 {
		t.Errorf("the operator tried %d times", tries)
	}
	f.delete(webhooks + "/" + f.ns)
	f.expect(web)
}

func TestTerminatingNamespaceGetsNoVPA(t *testing.T) {
	f := shared(t)
	f.deployment("web")
	f.expect(web)
	f.delete("/api/v1/namespaces/" + f.ns) // no controller empties it here
	cluster.Eventually(t, func() error {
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
