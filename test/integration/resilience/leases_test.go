package resilience

import (
	"net/http"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/integration/blackbox"
)

func TestEachLoopHasOneLeaderWhicheverSetsRun(t *testing.T) {
	blackbox.DeleteLeasesAfter(t, c)
	var operators []*blackbox.Operator
	for _, loops := range []string{"varnish,vpa", "servergroups,vpa", "varnish", "varnish,servergroups,vpa"} {
		operator := blackbox.Start(t, binary, kubeconfig, "--controllers="+loops, "--leader-elect-lease-duration=10s")
		operator.AwaitReadyz(t, http.StatusOK)
		operators = append(operators, operator)
	}
	expectOneLeaderEach := func() {
		t.Helper()
		blackbox.AwaitLeaders(t, blackbox.Loops, operators...)
		blackbox.AwaitElectionRounds(t, c)
		for _, loop := range blackbox.Loops {
			if leaders := blackbox.Leaders(loop, operators...); leaders != 1 {
				t.Fatalf("%d operators run the %s loop", leaders, loop)
			}
			lease := framework.Must(c.Kube.CoordinationV1().Leases(blackbox.OperatorNamespace).Get(t.Context(), "zonewise-"+loop, metav1.GetOptions{}))(t)
			if ptr.Deref(lease.Spec.HolderIdentity, "") == "" {
				t.Errorf("nobody holds the Lease %s", lease.Name)
			}
		}
		expectAllLoopsServe(t)
	}
	expectOneLeaderEach()

	operators[0].Stop(t)
	operators = operators[1:]
	expectOneLeaderEach()
}
