//go:build e2e

package e2e

import (
	"fmt"
	"math"
	"net"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/topology"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/load"
)

func TestVarnish(t *testing.T) {
	s := newSite(t)
	s.run("hits through the Service", servesHits)
	s.run("zone split", splitsByZone)
	s.run("varnishadm through DNS", answersVarnishadm)
	s.run("backend rollout", func(s site) {
		s.losesNothing(func() {
			s.rollBackends()
			s.awaitWhole(3)
		})
	})
	s.run("VCL reload", func(s site) { s.losesNothing(s.editVCL) })
	s.run("Varnish rollout", func(s site) {
		s.losesNothing(func() {
			s.patch(`{"spec":{"updateStrategy":{"type":"RollingUpdate"},"varnish":{"args":["-p","default_ttl=60"]}}}`)
			s.Kubectl("wait", "--for=jsonpath={.spec.updateStrategy.type}=RollingUpdate", "sts/"+siteName+"-varnish")
			s.Kubectl("rollout", "status", "--timeout=5m", "sts/"+siteName+"-varnish")
			s.awaitWhole(3)
		})
	})
	s.run("Varnish scale-down", func(s site) {
		s.losesNothing(func() {
			s.Kubectl("scale", "vc/"+siteName, "--replicas=1")
			s.awaitWhole(1)
		})
	})
}

func servesHits(s site) {
	const requests = 100
	cached := s.startLoad(siteURL+"page", load.Options{Count: requests, Cacheable: true, Reconnect: true})()
	if cached.Failed() > 0 || cached.Hits < requests-len(s.varnishes()) {
		s.Errorf("want one miss on each pod at most, got %+v", cached)
	}
	direct := s.startLoad("http://"+siteName+"-no-cache:8080/page", load.Options{Count: requests, Cacheable: true, Reconnect: true})()
	if direct.Failed() > 0 || direct.Hits > 0 || len(direct.Answers) < 2 {
		s.Errorf("want the backends themselves to answer the no-cache Service, got %+v", direct)
	}
}

func splitsByZone(s site) {
	const requests = 2000
	zones := map[string]bool{}
	for _, varnish := range s.varnishes() {
		zone, local := s.zoneOf(&varnish), 0
		zones[zone] = true
		url := "http://" + net.JoinHostPort(varnish.Status.PodIP, fmt.Sprint(v1alpha1.VarnishPort))
		result := s.startLoad(url, load.Options{Count: requests})()
		for _, backend := range s.backends() {
			if s.zoneOf(&backend) == zone {
				local += result.Answers[backend.Name]
			}
		}
		// Two backends of weight 10 against four of weight 1; the margin is six standard deviations.
		share := float64(local) / requests
		s.Logf("%s keeps %.1f%% in %s", varnish.Name, 100*share, zone)
		if result.Failed() > 0 || math.Abs(share-20.0/24) > 0.05 {
			s.Errorf("want 83.3%% and no failure, got %+v", result)
		}
	}
	if len(zones) != 3 {
		s.Errorf("the three Varnish pods are in %v", zones)
	}
}

func (s site) zoneOf(pod *corev1.Pod) string {
	s.Helper()
	return topology.Zone(framework.Must(c.Kube.CoreV1().Nodes().Get(s.Context(), pod.Spec.NodeName, metav1.GetOptions{}))(s).Labels)
}

func answersVarnishadm(s site) {
	address := fmt.Sprintf("%[1]s-varnish-0.%[1]s-headless-service.%[2]s.svc.cluster.local:6082", siteName, s.Namespace)
	list := s.Kubectl("exec", siteName+"-varnish-1", "-c", "varnish", "--", "varnishadm", "-T", address, "-S", "/etc/varnish-secret/secret", "vcl.list")
	if active := s.varnishes()[0].Annotations[v1alpha1.AnnotationActiveVCL]; active == "" || !strings.Contains(list, active) {
		s.Errorf("the first pod reports the VCL %q, and lists:\n%s", active, list)
	}
}

// editVCL changes the entrypoint, and waits until every pod serves the change.
func (s site) editVCL() {
	s.Helper()
	text := s.Kubectl("get", "cm/vcl-config", "-o", `jsonpath={.data.entrypoint\.vcl}`) + "\nsub vcl_deliver { set resp.http.Edited = \"yes\"; }\n"
	version := s.Kubectl("patch", "cm/vcl-config", "-p", fmt.Sprintf(`{"data":{"entrypoint.vcl":%q}}`, text), "-o", "jsonpath={.metadata.resourceVersion}")
	s.Kubectl("wait", "--timeout=1m", "--for=jsonpath={.metadata.annotations.configMapVersion}="+version, "pods", "-l", v1alpha1.LabelOwner)
}
