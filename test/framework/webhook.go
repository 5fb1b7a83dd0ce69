package framework

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// MutateObjects runs a webhook until the test ends, which applies a JSON patch to each object
// of a resource that is written in a namespace. It returns once the API server calls it.
func (c *Clients) MutateObjects(t testing.TB, namespace, resource, patch string) {
	t.Helper()
	const canary = "podtemplates"
	called := make(chan struct{}, 1)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if json.NewDecoder(r.Body).Decode(&review) != nil {
			return // the caller went away
		}
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
		if review.Request.Resource.Resource != canary {
			review.Response.Patch, review.Response.PatchType = []byte(patch), new(admissionv1.PatchTypeJSONPatch)
		}
		select {
		case called <- struct{}{}:
		default:
		}
		_ = json.NewEncoder(w).Encode(review)
	}))
	t.Cleanup(server.Close)

	webhooks := c.Kube.AdmissionregistrationV1().MutatingWebhookConfigurations()
	Must(webhooks.Create(t.Context(), &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: namespace},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name: "mutate.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone),
			ClientConfig: registrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create, registrationv1.Update},
				Rule:       registrationv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"*"}, Resources: []string{resource, canary}},
			}},
		}},
	}, metav1.CreateOptions{}))(t)
	t.Cleanup(func() { Check(t, webhooks.Delete(context.Background(), namespace, metav1.DeleteOptions{})) })

	Eventually(t, func() error {
		// The empty template is invalid, but only after the webhook has seen it.
		_, _ = c.Kube.CoreV1().PodTemplates(namespace).Create(t.Context(), &corev1.PodTemplate{}, metav1.CreateOptions{})
		select {
		case <-called:
			return nil
		case <-time.After(10 * time.Millisecond):
			return errors.New("the API server does not call the webhook")
		}
	})
}
