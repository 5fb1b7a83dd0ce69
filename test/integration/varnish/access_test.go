package varnish

import (
	"fmt"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
)

// awaitAccess waits until web's pods may, or may not, do something such as "list pods shop" or "patch pods shop web-0".
func (f fixture) awaitAccess(want bool, actions ...string) {
	f.Helper()
	for _, action := range actions {
		words := append(strings.Fields(action), "", "")
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User:               "system:serviceaccount:" + f.Namespace + ":web-varnish-serviceaccount",
			ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: words[0], Resource: words[1], Namespace: words[2], Name: words[3]},
		}}
		framework.Eventually(f, func() error {
			answer, err := f.Kube.AuthorizationV1().SubjectAccessReviews().Create(f.Context(), review, metav1.CreateOptions{})
			if err == nil && answer.Status.Allowed != want {
				err = fmt.Errorf("%s: allowed is %t", action, !want)
			}
			return err
		})
	}
}

func TestPodsMayDoOnlyWhatTheyNeed(t *testing.T) {
	f := newFixture(t)
	own, backends := f.Namespace, c.Namespace(t)
	f.create(func(spec *v1alpha1.VarnishClusterSpec) { spec.Backend.Namespaces = []string{backends} })
	f.awaitAccess(true, "watch nodes", "watch pods "+own, "watch pods "+backends, "watch configmaps "+own+" vcl", "patch pods "+own+" web-varnish-0")
	f.awaitAccess(false, "get secrets "+own+" web-varnish-secret", "list secrets "+own, "list pods", "list pods default",
		"list configmaps "+own, "list configmaps "+backends, "patch pods "+own+" other", "patch pods "+backends+" web-varnish-0")

	f.patch(`{"spec":{"replicas":0,"backend":{"namespaces":null}}}`)
	f.awaitAccess(false, "watch pods "+backends, "patch pods "+own+" web-varnish-0", "patch pods "+own+" other")
}

func TestNamingANamespaceGivesNoAccess(t *testing.T) {
	f := newFixture(t)
	var open []string
	for range 8 {
		namespace := c.Namespace(t)
		open = append(open, namespace)
		framework.Must(f.TryKubectl(fmt.Sprintf(`{"apiVersion":"rbac.authorization.k8s.io/v1","kind":"RoleBinding","metadata":{"name":"tenant","namespace":%q},
			"roleRef":{"kind":"ClusterRole","name":"cluster-admin"},"subjects":[{"kind":"User","name":%q}]}`, namespace, f.Namespace), "-n", namespace, "create", "-f-"))(t)
	}
	f.Kubectl("create", "rolebinding", "tenant", "--clusterrole=cluster-admin", "--user="+f.Namespace)
	f.submit("web", nil)
	asTenant := func(spec string) error {
		_, err := f.TryKubectl("", "--as", f.Namespace, "patch", "vc/web", "--dry-run=server", "--type=merge", "-p", `{"spec":`+spec+`}`)
		return err
	}
	list := func(namespaces ...string) string {
		return `{"backend":{"namespaces":["` + strings.Join(namespaces, `","`) + `"]}}`
	}

	for spec, want := range map[string]string{
		list("kube-system"):                                                                      "you may not list pods in kube-system",
		list(append(open[:7:7], "kube-system")...):                                               "you may not list pods in kube-system",
		list(append(open[:8:8], "kube-system")...):                                               "at most 8",
		`{"monitoring":{"grafanaDashboard":{"enabled":true,"namespace":"kube-system"}}}`:         "you may not create configmaps in kube-system",
		`{"monitoring":{"prometheusServiceMonitor":{"enabled":true,"namespace":"kube-system"}}}`: "you may not create servicemonitors in kube-system",
	} {
		framework.Eventually(t, func() error {
			if err := asTenant(spec); err == nil || !strings.Contains(err.Error(), want) {
				return fmt.Errorf("%s: want a refusal with %q, got: %w", spec, want, err)
			}
			return nil
		})
	}
	framework.Check(t, asTenant(list(append(open[:8:8], f.Namespace)...)))
	framework.Check(t, asTenant(`{"monitoring":{"grafanaDashboard":{"enabled":true,"namespace":"`+open[0]+`"}}}`))

	// What an administrator has named does not lock the tenant out of other edits.
	f.patch(`{"spec":{"backend":{"namespaces":["default"]},"monitoring":{"grafanaDashboard":{"enabled":true,"namespace":"default"}}}}`)
	framework.Check(t, asTenant(`{"replicas":2}`))
	f.Kubectl("delete", "vc/web")
}
