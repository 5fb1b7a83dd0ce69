package varnish

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/faults"
)

// churnLeavesNothingBehind creates and deletes clusters under ever new names. They leave the
// backends' port out, so that the operator starts a watch for each.
func churnLeavesNothingBehind(r *rig) {
	const batch = 10
	// The detector's copies of every object would count as growth.
	r.Setenv(framework.MutationDetectorEnv, "false")
	metrics := r.startReplica("--leader-elect=false").MetricsURL
	clusters := r.Zonewise.VarnishV1alpha1().VarnishClusters(r.Namespace)

	var first, last footprint
	round := 0
	for end := time.Now().Add(faults.SoakTime(r)); round < 3 || time.Now().Before(end); round++ {
		for i := range batch {
			r.submit(fmt.Sprintf("web-%d-%d", round, i), func(spec *v1alpha1.VarnishClusterSpec) {
				spec.Replicas, spec.Backend.Port, spec.VCL.ConfigMapName = new(int32(i/(batch-1))), nil, fmt.Sprint("vcl-", round)
			})
		}
		r.Kubectl("wait", "--timeout=2m", "--for=condition=Ready", "vc", "--all")
		framework.Check(r, clusters.DeleteCollection(r.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
		framework.Eventually(r, func() (err error) {
			if last, err = scrape(metrics); err == nil && round > 0 && (last.series > 0 || last.goroutines > first.goroutines+batch) {
				err = fmt.Errorf("round %d left %+v, and the first %+v", round, last, first)
			}
			return err
		})
		if round == 0 {
			r.AwaitGone("clusterroles", "-l", "varnish-uid") // each goes in its cluster's last sync
			first = framework.Must(scrape(metrics))(r)
		}
		time.Sleep(faults.SoakTime(r) / 500) // paces a soak
	}
	r.Logf("after %d clusters, %+v became %+v", round*batch, first, last)
	if last.heapGoalMiB > 2*first.heapGoalMiB {
		r.Error("memory grew")
	}
}

// footprint is what an operator holds. The heap goal follows the live heap, and not the garbage.
type footprint struct {
	goroutines, heapGoalMiB float64
	// series counts those of single clusters.
	series int
}

func scrape(url string) (footprint, error) {
	series, err := framework.Scrape(url)
	return footprint{series["go_goroutines"], series["go_memstats_next_gc_bytes"] / (1 << 20), len(series.Containing("web-"))}, err
}
