//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework/load"
)

// A miss is counted as a fetch from the origin, although a peer may have answered it.
func TestWarmRollout(t *testing.T) {
	const pages = 600
	s := newSite(t)
	text := s.Kubectl("get", "cm/vcl-config", "-o", `jsonpath={.data.entrypoint\.vcl}`) + "\nsub vcl_backend_response { set beresp.ttl = 1h; }\n"
	s.Kubectl("patch", "cm/vcl-config", "-p", fmt.Sprintf(`{"data":{"entrypoint.vcl":%q}}`, text))
	s.editVCL()
	url := fmt.Sprintf("%spages/{%d}", siteURL, pages)
	// So many rounds through the Service bring nearly every page to every pod.
	fill := func() load.Result {
		return s.startLoad(url, load.Options{Count: 15 * pages, Cacheable: true, Reconnect: true})()
	}
	fill()

	finish := s.startLoad(url, load.Options{Pause: 40 * time.Millisecond, Cacheable: true, Reconnect: true})
	s.patch(`{"spec":{"updateStrategy":{"type":"RollingUpdate"},"podAnnotations":{"restarted":"yes"}}}`)
	s.Kubectl("wait", "--for=jsonpath={.spec.template.metadata.annotations.restarted}=yes", "sts/"+siteName+"-varnish")
	s.Kubectl("rollout", "status", "--timeout=5m", "sts/"+siteName+"-varnish")
	s.awaitWhole(3)
	during, after := finish(), fill()

	misses, failed := during.Succeeded()-during.Hits+after.Succeeded()-after.Hits, during.Failed()+after.Failed()
	t.Logf("%.3f origin fetches for each cached page; %d of %d requests failed", float64(misses)/pages, failed, failed+during.Succeeded()+after.Succeeded())
	if misses >= pages/10 || failed > 0 {
		t.Errorf("want under 0.1 and no failure, have %v and %v", during.Failures, after.Failures)
		for _, pod := range s.varnishes() {
			t.Log(pod.Annotations[v1alpha1.AnnotationWarmStart])
		}
	}
}
