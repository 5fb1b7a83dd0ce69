//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/load"
)

// Each client sends requests at a fixed rate, from a little before the power cut.
const (
	beforePowerCut  = 5 * time.Second
	aroundPowerCut  = 35 * time.Second
	requestInterval = 50 * time.Millisecond
)

// route is a way to a cache, and the load that the surviving zones send along it.
type route struct {
	name, cluster string
	// straight goes to the Varnish pod on the client's node, and not through the Service.
	straight bool
	runs     []func() load.Result
	failed   int
}

// compareAroundPowerCut logs how each route fares while cut takes the power from a node.
func (s site) compareAroundPowerCut(node string, cut func()) {
	s.Helper()
	manifests := string(framework.Must(os.ReadFile("testdata/powercut.yaml"))(s))
	s.Apply(strings.ReplaceAll(manifests, "TEST_IMAGE", *testImage))
	s.Kubectl("wait", "--timeout=3m", "--for=jsonpath={.status.readyReplicas}=3", "vc/balanced", "vc/no-ejection")
	s.Kubectl("rollout", "status", "--timeout=3m", "daemonset/local-client")
	clients := s.Pods("app=local-client")

	service, serviceBefore := &route{name: "through the Service, balanced", cluster: "balanced"}, &route{name: "through the Service, auto, ejection off", cluster: "no-ejection"}
	straight, straightBefore := &route{name: "straight to a cache, auto", cluster: siteName, straight: true}, &route{name: "straight to a cache, auto, ejection off", cluster: "no-ejection", straight: true}
	routes := []*route{service, {name: "through the Service, auto", cluster: siteName}, serviceBefore, straight, straightBefore}
	var starts []func()
	for _, r := range routes {
		for _, client := range clients {
			url := s.urlFor(r, client)
			if url == "" {
				continue
			}
			framework.Eventually(s, func() error { // the Service's rules may lag behind its pods
				if result := s.startLoadIn(client.Name, url, load.Options{Count: 10, Reconnect: true})(); result.Failed() > 0 {
					return fmt.Errorf("%s: %v", r.name, result.Failures)
				}
				return nil
			})
			starts = append(starts, func() {
				finish := s.startLoadIn(client.Name, url, load.Options{Interval: requestInterval, Count: int(aroundPowerCut / requestInterval), Reconnect: true})
				if client.Spec.NodeName != node {
					r.runs = append(r.runs, finish)
				}
			})
		}
	}
	for _, start := range starts {
		start()
	}
	time.Sleep(beforePowerCut) // part of what is measured
	cut()

	for _, r := range routes {
		sent, slow, lasted := 0, 0, time.Duration(0)
		for _, finish := range r.runs {
			result := finish()
			sent, slow, r.failed = sent+result.Succeeded()+result.Failed(), slow+result.Slow, r.failed+result.Failed()
			lasted = max(lasted, result.LastBad.Sub(result.FirstBad))
		}
		s.Logf("%-40s %5.2f%% of %d requests failed (%d) or took over a second (%d), sent over %s",
			r.name+":", 100*float64(r.failed+slow)/float64(sent), sent, r.failed, slow, lasted.Round(100*time.Millisecond))
	}
	// A busy machine makes requests slow, so only failures are held against the same run's without ejection.
	for with, without := range map[*route]*route{service: serviceBefore, straight: straightBefore} {
		if len(with.runs) == 0 || 2*with.failed >= without.failed {
			s.Errorf("%d requests failed %s, and %d %s", with.failed, with.name, without.failed, without.name)
		}
	}
	s.Kubectl("delete", "--wait=false", "vc/balanced", "vc/no-ejection", "daemonset/local-client")
}

// urlFor returns "" if the route does not start at that client.
func (s site) urlFor(r *route, client corev1.Pod) string {
	if !r.straight {
		return "http://" + net.JoinHostPort(s.Kubectl("get", "service", r.cluster, "-o", "jsonpath={.spec.clusterIP}"), "8080")
	}
	for _, pod := range s.Pods(v1alpha1.LabelOwner + "=" + r.cluster) {
		if pod.Spec.NodeName == client.Spec.NodeName {
			return "http://" + net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(v1alpha1.VarnishPort))
		}
	}
	return ""
}
