//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/vpa/sizing"
	"github.com/zonewise/zonewise/test/framework"
)

// workloadManifest takes a kind, a name and an image.
const workloadManifest = `
apiVersion: apps/v1
kind: %s
metadata: {name: %s}
spec:
  selector: {matchLabels: {app: %[2]s}}
  template:
    metadata: {labels: {app: %[2]s}}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: app
          image: %s
          command: [/toolbox, serve]
          ports: [{containerPort: 8080}]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
`

// No recommender runs, so the test raises the requests itself. The scheduler and the kubelets judge whether they fit.
func TestPodsRunAtTheirVPACaps(t *testing.T) {
	var shares []int64
	for _, node := range framework.Must(c.Kube.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}))(t).Items {
		shares = append(shares, node.Status.Allocatable.Memory().Value()*72/100)
	}
	for _, kind := range []string{sizing.KindDeployment, sizing.KindDaemonSet} {
		t.Run(kind, func(t *testing.T) {
			f, workload := newFixture(t), kind+"/web"
			vpas, name := c.VPA.AutoscalingV1().VerticalPodAutoscalers(f.Namespace), "web-"+strings.ToLower(kind)
			f.Apply(fmt.Sprintf(workloadManifest, kind, "web", *testImage))
			f.Kubectl("wait", "--for=create", "vpa/"+name)
			served := framework.Must(vpas.Get(t.Context(), name, metav1.GetOptions{}))(t)
			caps := sizing.FromVPA(served).Policy.For("app").Max
			if caps[sizing.CPU] == 0 || !slices.Contains(shares, caps[sizing.Memory]) {
				t.Fatalf("the caps are %d, and 72%% of each node's memory is %d", caps, shares)
			}

			requests := fmt.Sprintf("--requests=cpu=%dm,memory=%d", caps[sizing.CPU], caps[sizing.Memory])
			f.Kubectl("set", "resources", workload, requests)
			f.Kubectl("rollout", "status", "--timeout=3m", workload)
			if after := framework.Must(vpas.Get(t.Context(), name, metav1.GetOptions{}))(t); after.Generation != served.Generation {
				t.Errorf("the rollout changed the VPA to %+v", after.Spec)
			}

			f.Kubectl("delete", "--cascade=foreground", workload) // the next test needs the room
			f.AwaitGone("vpa/" + name)
		})
	}
}
