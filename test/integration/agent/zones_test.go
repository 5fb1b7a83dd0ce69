package agent_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/zonewise/zonewise/internal/varnish/usage"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/weights"
	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
	"github.com/zonewise/zonewise/test/framework/load"
)

// endSample lets a sample's time pass for the pods' meters, and waits until they have taken it.
func endSample(pods ...*varnishPod) {
	for _, v := range pods {
		v.Until("the meter waits", v.meterClock.HasWaiters)
		v.meterClock.Step(weights.SampleInterval)
	}
	for _, v := range pods {
		v.Until("the meter has taken its sample", v.meterClock.HasWaiters)
	}
}

// split counts uncacheable requests by the backend that answered.
type split struct {
	byBackend      map[string]int
	total, crossed int
}

// send spreads a sample's requests over the pods, and ends that sample.
func (s *split) send(requests map[*varnishPod]int) {
	for v, n := range requests {
		result := v.sample(n)
		Equal(v.T, "failed requests", result.Failed(), 0)
		for backend, n := range result.Answers {
			s.byBackend[backend] += n
			if s.total += n; !strings.HasPrefix(backend, v.node) {
				s.crossed += n
			}
		}
	}
	endSample(slices.Collect(maps.Keys(requests))...)
}

func TestBalancedFollowsUnevenClients(t *testing.T) {
	s := newSite(t, nil)
	s.patchSpec(`{"backend":{"zoneBalancing":{"type":"balanced"}}}`)
	s.turnEjectionOff()
	backends := s.addBackends("a1", "a2", "b1", "b2", "c1", "c2")
	pods := []*varnishPod{s.addVarnish("a"), s.addVarnish("b"), s.addVarnish("c")}
	a, b, c := pods[0], pods[1], pods[2]
	for range 7 {
		endSample(pods...)
	}
	for _, v := range pods {
		v.awaitMetric("zonewise_agent_cross_zone_ratio", 0)
		v.awaitAnnotation(v1alpha1.AnnotationFetchRate, "")
	}

	// Zone a must pass on what is above a third of all, or its backends get 2.1 times their share.
	const optimum = 0.7 - 1.0/3
	clients, got := map[*varnishPod]int{a: 105, b: 30, c: 15}, &split{byBackend: map[string]int{}}
	s.Until("each pod has its rate", func() bool {
		got.send(clients)
		return !slices.ContainsFunc(pods, func(v *varnishPod) bool {
			return v.annotations()[v1alpha1.AnnotationFetchRate] != fmt.Sprintf("%.2f", float64(clients[v])/weights.SampleInterval.Seconds())
		})
	})
	a.awaitMetric("zonewise_agent_cross_zone_ratio", optimum/0.7)

	activity := func() (n int) {
		for _, v := range pods {
			n += v.compiles() + len(v.Writes())
		}
		return n
	}
	// The last of the compiles above may yet be reported, so only one stretch needs to be calm.
	got = &split{byBackend: map[string]int{}}
	Eventually(t, func() error {
		before := activity()
		for i := range 20 {
			got.send(map[*varnishPod]int{a: 100 + 10*(i%2), b: 33 - 6*(i%2), c: 15})
		}
		crossZone := float64(got.crossed) / float64(got.total)
		hottest := float64(len(backends)*slices.Max(slices.Collect(maps.Values(got.byBackend)))) / float64(got.total)
		outcome := fmt.Errorf("%.1f%% crossed zones where %.1f%% must, the busiest backend had %.2f times its share, and there were %d compiles and writes",
			100*crossZone, 100*optimum, hottest, activity()-before)
		if t.Log(outcome); math.Abs(crossZone-optimum) > 0.02 || hottest > 1.1 || activity() != before {
			return outcome
		}
		return nil
	})

	before := a.annotations()[v1alpha1.AnnotationActiveVCL]
	a.stopAgent()
	a.startAgent()
	a.awaitReady()
	a.awaitMetric("zonewise_agent_cross_zone_ratio", optimum/0.7)
	Equal(t, "the VCL after a restart of the agent", a.annotations()[v1alpha1.AnnotationActiveVCL], before)

	// A pod that gets no clients has no rate, and in an idle cluster the pods count as equal.
	c.setReady(false)
	s.Until("the unready pod has no rate", func() bool {
		endSample(pods...)
		return c.annotations()[v1alpha1.AnnotationFetchRate] == ""
	})
	c.setReady(true)
	s.Until("the idle pods' rates are 0", func() bool {
		endSample(pods...)
		return !slices.ContainsFunc(pods, func(v *varnishPod) bool { return v.annotations()[v1alpha1.AnnotationFetchRate] != "0.00" })
	})
	a.awaitMetric("zonewise_agent_cross_zone_ratio", 0)
	s.patchSpec(`{"backend":{"zoneBalancing":{"type":"auto"}}}`)
	a.awaitAnnotation(v1alpha1.AnnotationFetchRate, "")
}

func TestReportedWeightsAreTheServedOnes(t *testing.T) {
	s := newSite(t, nil)
	s.patchSpec(`{"backend":{"zoneBalancing":{"type":"auto"}}}`)
	pods := s.addBackends("a1", "a2", "b1", "b2")
	v := s.addVarnish("a")
	v.awaitAnnotation(v1alpha1.AnnotationLocalWeight, `10\.0+`)
	before := v.annotations()[v1alpha1.AnnotationActiveVCL]
	pods[0].setReady(false)
	s.Until("the new weight is reported", func() bool {
		said := v.annotations()
		if said[v1alpha1.AnnotationLocalWeight] != "5.000000" {
			return false
		}
		if said[v1alpha1.AnnotationActiveVCL] == before {
			t.Error("it was reported before its VCL was loaded")
		}
		return true
	})
}

// countingListener counts the bytes of its connections, in both directions.
type countingListener struct {
	net.Listener
	bytes *atomic.Int64
}

type countingConn struct {
	net.Conn
	bytes *atomic.Int64
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return countingConn{conn, l.bytes}, err
}

func (c countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.bytes.Add(int64(n))
	return n, err
}

func (c countingConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.bytes.Add(int64(n))
	return n, err
}

func TestMeasuredBytesAreThoseOnTheSockets(t *testing.T) {
	s := newSite(t, nil)
	s.turnEjectionOff()
	var local, remote, client atomic.Int64
	for name, bytes := range map[string]*atomic.Int64{"a1": &local, "b1": &remote} {
		b := s.addBackends(name)[0]
		b.Kill()
		var listener net.Listener
		Eventually(t, func() (err error) {
			listener, err = net.Listen("tcp", net.JoinHostPort(b.IP, fmt.Sprint(b.Port)))
			return err
		})
		server := &http.Server{ReadHeaderTimeout: Patience, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "10000")
			fmt.Fprintf(w, "%10000s", name)
		})}
		go func() { _ = server.Serve(countingListener{listener, bytes}) }() // it ends only when closed
		t.Cleanup(func() { _ = server.Close() })
	}
	v := s.addVarnish("a")

	browser := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return countingConn{conn, &client}, err
	}}}
	browse := func(path string) {
		response := Must(browser.Get(v.URL(path)))(t) //nolint:bodyclose // closed below
		Must(io.Copy(io.Discard, response.Body))(t)
		response.Body.Close()
	}
	// Each round's VCL is gone before a sample ends.
	for round := range 2 {
		for i := range 150 {
			browse(fmt.Sprint("/", round, "/", i%50))
		}
		v.awaitAnnotation(v1alpha1.AnnotationConfigMapVersion, s.appendVCL("# edited\n"))
		v.awaitOneVCL()
		for series, bytes := range map[string]*atomic.Int64{
			`zonewise_agent_client_bytes_total`:                                      &client,
			`zonewise_agent_fetch_bytes_total{from="backend",locality="same_zone"}`:  &local,
			`zonewise_agent_fetch_bytes_total{from="backend",locality="cross_zone"}`: &remote,
		} {
			Eventually(t, func() error {
				endSample(v)
				if got, want := v.metric(series), float64(bytes.Load()); want == 0 || math.Abs(got-want) > 0.01*want {
					return fmt.Errorf("%s is %g, and the sockets counted %g", series, got, want)
				}
				return nil
			})
		}
	}

	awaitUsage := func(what string, ok func(usage.Usage) bool) {
		s.Until(what, func() bool {
			endSample(v)
			var u usage.Usage
			Check(t, json.Unmarshal([]byte(Must(Get("http://"+v.Address(v1alpha1.AgentMetricsPort)+usage.Path, http.StatusOK))(t)), &u))
			return ok(u)
		})
	}
	awaitUsage("the last minute has no bytes", func(u usage.Usage) bool { return u == usage.Usage{} })
	before := client.Load()
	browse("/last")
	awaitUsage("it has those of one miss", func(u usage.Usage) bool { return int64(u.Clients) == client.Load()-before && u.Backends.Total > 10000 })
}

func TestShardedExample(t *testing.T) {
	files := map[string]string{}
	for _, name := range []string{entrypoint, "pods.vcl.tmpl"} {
		files[name] = string(Must(os.ReadFile(filepath.Join(Root(), "manifests/examples/sharded", name)))(t))
	}
	s := newSite(t, files)
	s.patchSpec(`{"warmStart":{"enabled":false}}`) // a new pod would ask other zones' pods before the origin
	s.Kubectl("apply", "--dry-run=server", "-k", "manifests/examples/sharded")
	origin := s.addBackends("a1")[0]
	pods := []*varnishPod{s.addVarnish("a"), s.addVarnish("a"), s.addVarnish("b")}
	const pages, zones = 30, 2
	round := 0
	Eventually(t, func() error {
		round++
		origin.Reset()
		hits := 0
		for i := range pages {
			for _, v := range pods {
				if v.get(fmt.Sprintf("/%d/%d", round, i), "Host", "example.com").hit() {
					hits++
				}
			}
		}
		if n, _, _ := origin.Seen(); n != pages*zones || hits != pages*(len(pods)-zones) {
			return fmt.Errorf("%d pages, each asked of three pods in two zones, were fetched %d times and hit %d times", pages, n, hits)
		}
		return nil
	})
	endSample(pods...)
	pods[0].awaitCounter(`zonewise_agent_fetch_bytes_total{from="peer",locality="same_zone"}`, 1)
	for _, v := range pods {
		Equal(t, v.name+"'s bytes from other zones' pods", v.metric(`zonewise_agent_fetch_bytes_total{from="peer",locality="cross_zone"}`), 0)
	}

	// Whichever pod owns the URL, the library keeps what is private out of the cache.
	for i := range pages {
		for range 2 {
			if pods[0].get(fmt.Sprint("/private/", i), "X-Api-Key", "mine").hit() {
				t.Error("a request with a key was a hit")
			}
		}
	}

	var page atomic.Int64
	underLoad(t, load.Options{Cacheable: true, URL: func() string { return pods[0].URL(fmt.Sprint("/", page.Add(1))) }}, func() {
		pods[1].Kill()
		pods[0].awaitCounter("varnish_main_backend_fail", 1) // requests meet the dead pod before Kubernetes notices
		pods[1].setReady(false)
		pods[0].awaitMarkedSick(pods[1].name)
	})
}
