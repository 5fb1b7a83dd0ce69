package blackbox

import (
	"context"
	"errors"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/zonewise/zonewise/test/framework"
)

// OperatorNamespace holds the operator's Leases.
const OperatorNamespace = "zonewise-system"

// DeleteLeasesAfter spares the next test the wait for the Leases of killed operators. Call it
// before starting them.
func DeleteLeasesAfter(t *testing.T, c *framework.Cluster) {
	t.Cleanup(func() {
		framework.Check(t, c.Kube.CoordinationV1().Leases(OperatorNamespace).DeleteCollection(context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	})
}

// AwaitElectionRounds waits until some Lease has been renewed three times. A candidate tries at
// least once in that time, so whoever could take a Lease has taken it.
func AwaitElectionRounds(t *testing.T, c *framework.Cluster) {
	t.Helper()
	last, renewals := map[string]time.Time{}, map[string]int{}
	framework.Eventually(t, func() error {
		for _, lease := range framework.Must(c.Kube.CoordinationV1().Leases(OperatorNamespace).List(t.Context(), metav1.ListOptions{}))(t).Items {
			renewed := ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime{}).Time
			if before, seen := last[lease.Name]; seen && renewed.After(before) {
				renewals[lease.Name]++
			}
			if last[lease.Name] = renewed; renewals[lease.Name] == 3 {
				return nil
			}
		}
		return errors.New("no Lease is being renewed")
	})
}
