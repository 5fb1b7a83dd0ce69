package agent_test

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
)

// freeze makes a pod answer no purge until thaw, while it keeps its cache.
func (v *varnishPod) freeze() (thaw func()) {
	v.stopAgent()
	silent := Must(net.Listen("tcp", v.Address(v1alpha1.AgentHealthPort)))(v.T)
	Check(v.T, v.Process.Process.Signal(syscall.SIGSTOP))
	thaw = sync.OnceFunc(func() {
		silent.Close()
		Check(v.T, v.Process.Process.Signal(syscall.SIGCONT))
	})
	v.Cleanup(thaw)
	return thaw
}

func (v *varnishPod) awaitEdition(path string, edition int) {
	v.Helper()
	Eventually(v.T, func() error {
		if r := v.get(path); r.body != fmt.Sprint(edition) {
			return fmt.Errorf("%s serves edition %.40q of %s, want %d", v.name, r.body, path, edition)
		}
		return nil
	})
}

func TestDeadPodDelaysNoPurgeAndCatchesUp(t *testing.T) {
	s := newSite(t, nil)
	origin := s.addPublisher()
	sender, live, dead := s.addVarnish("a"), s.addVarnish("b"), s.addVarnish("c")
	sender.enablePurge(3)
	// If purges waited for the dead pod in turn, this many would outlast the client's patience.
	const pages = 40
	for i := range pages + 1 {
		live.get(fmt.Sprint("/", i))
		dead.get(fmt.Sprint("/", i))
	}
	thaw := dead.freeze()
	var purges sync.WaitGroup
	for i := range pages {
		purges.Go(func() {
			origin.publish(fmt.Sprint("/", i))
			r, err := sender.postPurge(fmt.Sprintf(`{"url":"/%d"}`, i), purgeToken)
			if err != nil || r.status != http.StatusBadGateway || !strings.Contains(r.body, `"1 of 3 pods`) {
				t.Errorf("a purge gives %d %s %v", r.status, r.body, err)
			}
		})
	}
	purges.Wait()
	for i := range pages {
		if r := live.get(fmt.Sprint("/", i)); r.body != "2" {
			t.Errorf("the live pod serves edition %q of /%d", r.body, i)
		}
	}

	// The purges outlast the agent that took them.
	sender.awaitMetric("zonewise_agent_pods_behind_on_purges", 1)
	live.awaitMetric("zonewise_agent_pods_behind_on_purges", 1)
	sender.stopAgent()
	thaw()
	dead.startAgent()
	live.awaitMetric("zonewise_agent_pods_behind_on_purges", 0)
	for i := range pages {
		if r := dead.get(fmt.Sprint("/", i)); r.body != "2" {
			t.Errorf("the pod that is back serves edition %q of /%d", r.body, i)
		}
	}
	if !dead.get(fmt.Sprint("/", pages)).hit() {
		t.Error("the pod that is back lost a page that nobody purged")
	}
}

func TestPodThatIsCutOffWhileItsOnlyPeerRestartsLosesItsCache(t *testing.T) {
	s := newSite(t, nil)
	origin := s.addPublisher()
	sender, dead := s.addVarnish("a"), s.addVarnish("b")
	sender.enablePurge(2)
	dead.get("/page")
	thaw := dead.freeze()
	dead.setReady(false)
	origin.publish("/page")
	sender.awaitPurge(`{"url":"/page"}`, http.StatusBadGateway, "kept until the pod is back")
	sender.stopAgent()
	sender.startAgent()
	sender.awaitReady()
	sender.awaitMetric("zonewise_agent_pods_behind_on_purges", 1)
	thaw()
	dead.awaitEdition("/page", 2)
}

func TestPurgeReachesPodsWithoutACurrentAgent(t *testing.T) {
	s := newSite(t, nil)
	origin := s.addPublisher()
	origin.setHeader("/tagged", "Cache-Tags", "a b")
	pods := []*varnishPod{s.addVarnish("a"), s.addVarnish("b")}
	sender, other := pods[0], pods[1]
	sender.enablePurge(2)
	pages := []string{"shop/a", "blog/a", "shop/b", "shop/tagged"}

	other.stopAgent()
	expectPurged(pods, pages, "a purge past a stopped agent", func() {
		sender.awaitPurge(`{"url":"/a"}`, http.StatusOK, `"warning":"a fetch that was in flight may still be cached`)
	}, "shop/a", "blog/a")

	// The released agent has only its health checks on that port.
	released := &http.Server{Handler: http.NotFoundHandler(), ReadHeaderTimeout: Patience}
	listener := Must(net.Listen("tcp", other.Address(v1alpha1.AgentHealthPort)))(t)
	go func() { _ = released.Serve(listener) }()
	defer released.Close()
	expectPurged(pods, pages, "urls", func() { sender.mustPurge(`{"urls":["http://blog/a","/b"]}`) }, "blog/a", "shop/b")
	expectPurged(pods, pages, "tags", func() { sender.mustPurge(`{"tags":["b"]}`) }, "shop/tagged")

	// A pod that is being deleted, and whose varnishd has stopped, will never serve again.
	released.Close()
	other.Kill()
	sender.awaitPurge(`{"url":"/a"}`, http.StatusBadGateway, "connection refused")
	Check(t, c.Kube.CoreV1().Pods(s.Namespace).Delete(t.Context(), other.name, metav1.DeleteOptions{}))
	sender.awaitPurge(`{"url":"/a"}`, http.StatusOK, `{"pod":"cache-varnish-1","purged":true}`)
}

func TestAgentTakesPurgesOnlyFromThoseWhoKnowTheSecret(t *testing.T) {
	s := newSite(t, nil)
	s.addBackends("a1")
	v := s.addVarnish("a")
	r, err := send(http.MethodPost, "http://"+v.Address(v1alpha1.AgentHealthPort)+"/v1/purge", "", "Zonewise-Signature", "00")
	if err = errors.Join(err, Contains(fmt.Sprint(r.status), "401")); err != nil {
		t.Error(err)
	}
}
