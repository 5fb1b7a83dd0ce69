package resilience

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/integration/blackbox"
)

// underLaxCRDs calls store while our CRDs check nothing, as an earlier CRD might not have.
// It is for tests that are not parallel.
func underLaxCRDs(n blackbox.Tenant, store func()) {
	n.Helper()
	const lax = `[{"op": "replace", "path": "/spec/versions/0/schema/openAPIV3Schema", "value": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}]`
	for _, name := range []string{"varnishclusters.caching.ibm.com", "couchbaseclusters.couchbase.zonewise.io"} {
		framework.Must(n.Client("CustomResourceDefinition").Patch(n.Context(), name, types.JSONPatchType, []byte(lax), metav1.PatchOptions{}))(n)
	}
	defer func() {
		framework.Must(c.Kubectl(n.Context(), "", "apply", "-f", "manifests/crds"))(n)
		awaitValidation(n, true)
	}()
	awaitValidation(n, false)
	store()
}

func awaitValidation(n blackbox.Tenant, enforced bool) {
	n.Helper()
	for _, manifest := range []string{blackbox.VarnishCluster("1st"), blackbox.CouchbaseCluster("1st")} {
		framework.Eventually(n, func() error {
			if err := dryRun(n, n.Parse(manifest)); apierrors.IsInvalid(err) != enforced {
				return fmt.Errorf("want validation to be enforced: %t; got %w", enforced, err)
			}
			return nil
		})
	}
}

func dryRun(n blackbox.Tenant, obj *blackbox.Object) error {
	_, err := n.Client(obj.GetKind()).Create(n.Context(), obj, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}
