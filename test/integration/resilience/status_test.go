package resilience

import (
	"context"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/test/integration/blackbox"
)

func TestStatusStaysTrueWhenAChildIsRefused(t *testing.T) {
	t.Parallel()
	for _, resource := range []string{"serviceaccounts", "statefulsets"} {
		t.Run(resource, func(t *testing.T) {
			n := parallelTenant(t)
			n.Create(manifests[web])
			n.Await(web, blackbox.Ready)
			refuseWrites(n, resource, func(context.Context) {})

			// The label needs a write of every child, and the annotation a new pod template.
			n.Patch(web, "{metadata: {labels: {team: search}}, spec: {podAnnotations: {edited: 'yes'}}}")
			cluster := n.Await(web, blackbox.Condition("Reconciled", metav1.ConditionFalse, "", ""))
			for _, path := range []string{"status.replicas", "status.readyReplicas"} {
				if err := blackbox.Has(path, "2")(cluster); err != nil {
					t.Error(err)
				}
			}
			if blackbox.Condition("PodsUpdated", metav1.ConditionTrue, "", "")(cluster) == nil {
				t.Error("PodsUpdated is True, but no pod has the new template")
			}
		})
	}
}
