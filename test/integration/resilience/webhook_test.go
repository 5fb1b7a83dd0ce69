package resilience

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/integration/blackbox"
)

// refuseWrites runs a webhook until the test ends, which refuses each write of a resource in the
// tenant's namespace once delay has returned. It returns when the API server calls the webhook.
func refuseWrites(n blackbox.Tenant, resource string, delay func(context.Context)) {
	n.Helper()
	const canary = "podtemplates"
	var called atomic.Bool
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		// The context ends with the connection only once the body has been read to its end.
		if body, err := io.ReadAll(r.Body); err != nil || json.Unmarshal(body, &review) != nil {
			return
		}
		if called.Store(true); review.Request.Resource.Resource != canary {
			delay(r.Context())
		}
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID}
		_ = json.NewEncoder(w).Encode(review) // the caller may have gone
	}))
	n.Cleanup(func() { _ = server.Config.Close() })

	webhooks := c.Kube.AdmissionregistrationV1().MutatingWebhookConfigurations()
	framework.Must(webhooks.Create(n.Context(), &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: n.Namespace},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name: "refuse.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone),
			TimeoutSeconds: new(int32(30)), // the most that Kubernetes allows
			ClientConfig: registrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: n.Namespace}},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create, registrationv1.Update},
				Rule:       registrationv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"*"}, Resources: []string{resource, canary}},
			}},
		}},
	}, metav1.CreateOptions{}))(n)
	n.Cleanup(func() { framework.Check(n, webhooks.Delete(context.Background(), n.Namespace, metav1.DeleteOptions{})) })

	framework.Eventually(n, func() error {
		if err := dryRun(n, n.Parse("{kind: PodTemplate, metadata: {name: canary}}")); !called.Load() {
			return errors.Join(errors.New("the API server does not call the webhook"), err)
		}
		return nil
	})
}
