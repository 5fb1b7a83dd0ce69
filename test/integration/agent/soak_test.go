package agent_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
	"github.com/zonewise/zonewise/test/framework/faults"
)

// footprint is what must stay flat under churn.
type footprint struct{ goroutines, files, series, heapMiB, residentMiB, vcls float64 }

func (v *varnishPod) footprint() footprint {
	series := v.series()
	return footprint{
		goroutines: series["go_goroutines"], files: series["process_open_fds"], series: float64(len(series)),
		// The collector's goal follows the live heap, and not the garbage.
		heapMiB: series["go_memstats_next_gc_bytes"] / (1 << 20), residentMiB: series["process_resident_memory_bytes"] / (1 << 20),
		vcls: float64(strings.Count(v.admin("vcl.list"), " v-")),
	}
}

func TestChurnLeavesNothingBehind(t *testing.T) {
	s := newSite(t, nil)
	s.patchSpec(`{"backend":{"zoneBalancing":{"type":"balanced"}}}`)
	Check(t, c.AddNodes(t.Context(), Node{Name: s.Namespace, Zone: "first"}))
	anchors := []*backend{s.addBackend(podSpec{name: "blue"}), s.addBackend(podSpec{name: "green", app: "green"})}
	v := s.prepareVarnish("a")
	Check(t, v.Start())
	v.startBinary(Must(c.Binary(agentPackage))(t))
	v.awaitReady()

	// Each round brings new names for a pod, a zone and VCLs, and starts and ends watches and a port.
	churn := func(round int) {
		v.underLoad(func() {
			s.labelNode(s.Namespace, corev1.LabelTopologyZone, fmt.Sprint("zone-", round))
			pod := s.addBackend(podSpec{name: fmt.Sprint("web-", round), node: s.Namespace, starting: true})
			v.awaitDeclared(pod, true)
			pod.setReady(true)
			v.awaitServing(anchors[0], pod)
			v.enablePurge(1)
			v.awaitPurge(fmt.Sprintf(`{"url":"/%d"}`, round), http.StatusOK, "")

			s.setVCL(defaultsWith(entrypoint, fmt.Sprint("nonsense", round)))
			v.awaitAnnotation(v1alpha1.AnnotationVCLError, ".+")
			s.patchSpec(`{"purge":{"enabled":false},"backend":{"selector":{"app":"green"}}}`)
			v.awaitServing(anchors[1])
			pod.remove()

			s.patchSpec(`{"backend":{"selector":{"app":"web"}}}`)
			v.awaitAnnotation(v1alpha1.AnnotationConfigMapVersion, s.setVCL(defaultsWith(entrypoint, fmt.Sprint("# round ", round))))
			v.awaitServing(anchors[0])
		})
		v.awaitOneVCL()
	}
	churnFor := func(duration time.Duration, round, atLeast int) int {
		for end, last := time.Now().Add(duration), round+atLeast; round < last || time.Now().Before(end); round++ {
			churn(round)
		}
		return round
	}

	soak := faults.SoakTime(t)
	warm := churnFor(soak/5, 0, 1)
	before := v.footprint()
	rounds := churnFor(soak-soak/5, warm, 2)
	Eventually(t, func() error {
		// A short run is still warming up, so its memory tells nothing.
		after, settled := v.footprint(), soak >= 5*time.Minute
		if after.goroutines > before.goroutines || after.files > before.files || after.series > before.series ||
			settled && (after.heapMiB > 1.2*before.heapMiB || after.residentMiB > 1.2*before.residentMiB || after.vcls > 2*before.vcls+10) {
			return fmt.Errorf("grew from %+v to %+v", before, after)
		}
		t.Logf("after %d rounds: %+v; after %d: %+v", warm, before, rounds, after)
		return nil
	})
}
