package agent_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
	"github.com/zonewise/zonewise/test/framework/faults"
)

// ownVCL is a VCL without the library, with rules at its end.
func ownVCL(rules string) map[string]string {
	return map[string]string{entrypoint + ".tmpl": `vcl 4.0;
		{{ range .Backends }}backend {{ .ID }} { .host = "{{ .IP }}"; .port = "{{ .Port }}"; }{{ else }}backend nothing none;{{ end }}
		sub vcl_deliver { if (obj.hits > 0) { set resp.http.X-Varnish-Cache = "HIT"; } }
		` + rules}
}

// onBothVCLs runs a test on the library, and on a VCL that does not stream and whose vcl_recv
// takes time and must run once.
func onBothVCLs(t *testing.T, test func(*testing.T, *site)) {
	t.Parallel()
	t.Run("library", func(t *testing.T) { test(t, newSite(t, nil)) })
	t.Run("own", func(t *testing.T) {
		test(t, newSite(t, ownVCL(`import std; import vtc;
			sub vcl_recv { if (req.http.Seen) { return (synth(500)); } set req.http.Seen = "1"; vtc.sleep(2ms); std.timestamp("Seen"); }
			sub vcl_backend_response { set beresp.do_stream = false; }`)))
	})
}

// later sends a request, and returns a function that waits for the response.
func (v *varnishPod) later(path string) func() response {
	wait := sync.OnceValues(func() (response, error) { return send(http.MethodGet, v.URL(path), "") })
	go func() { _, _ = wait() }()
	return func() response { return Must(wait())(v.T) }
}

func TestPurgeHoldsAgainstAFetchInFlight(t *testing.T) {
	onBothVCLs(t, func(t *testing.T, s *site) {
		origin := s.addPublisher()
		v := s.addVarnish("a")
		v.enablePurge(1)
		v.get("/bystander")
		for i, test := range []struct {
			purge             string
			slowBody, waiters bool
			unrelated         bool
		}{
			{purge: `{"url":"/%d"}`},
			{purge: `{"url":"/%d"}`, waiters: true},
			{purge: `{"pattern":"^/%d$"}`, waiters: true},
			{purge: `{"tags":["page:%d"]}`, waiters: true},
			{purge: `{"url":"/%d"}`, slowBody: true},
			{purge: `{"tags":["page:%d"]}`, slowBody: true, waiters: true},
			{purge: `{"tags":["other:%d"]}`, waiters: true, unrelated: true},
		} {
			path := fmt.Sprint("/", i)
			hold, inFlight, release := holdOnce(t.Context())
			origin.edit(path, func(page *publishedPage) {
				page.header = http.Header{"Cache-Tags": {fmt.Sprint("page:", i)}}
				if page.beforeHeader = hold; test.slowBody {
					page.beforeHeader, page.beforeBody = nil, hold
				}
			})
			first := v.later(path)
			<-inFlight
			want := 1
			if !test.unrelated {
				want = origin.publish(path)
			}
			v.mustPurge(fmt.Sprintf(test.purge, i))

			var after []func() response
			if test.waiters {
				parked := v.series()["varnish_main_busy_sleep"]
				after = append(after, v.later(path), v.later(path), v.later(path))
				// Behind a streamed body, they start a fetch of their own instead.
				Eventually(t, func() error {
					if v.series()["varnish_main_busy_sleep"] < parked+3 && origin.fetches(path) < 2 {
						return errors.New("the requests do not wait for the fetch yet")
					}
					return nil
				})
			} else if test.slowBody {
				time.Sleep(200 * time.Millisecond) // makes the body slow
			}
			release()
			first()
			for _, wait := range append(after, v.later(path)) {
				if r := wait(); r.body != strconv.Itoa(want) {
					t.Errorf("%+v: a request after the purge got %d %.40q, want edition %d", test, r.status, r.body, want)
				}
			}
			// The requests still share fetches, and a purge of something else costs none.
			if fetches := origin.fetches(path); fetches > want+1 || !test.slowBody && !v.get(path).hit() {
				t.Errorf("%+v: the page took %d fetches, or is not cached", test, fetches)
			}
		}
		if !v.get("/bystander").hit() {
			t.Error("a page that nobody purged is gone")
		}
	})
}

// Each page is published and purged while clients fetch it slowly, through two pods.
func TestPurgesRaceFetches(t *testing.T) {
	onBothVCLs(t, func(t *testing.T, s *site) {
		const pages, clients = 4, 6
		seed := faults.Seed(t)
		origin := s.addPublisher()
		pods := []*varnishPod{s.addVarnish("a"), s.addVarnish("b")}
		for _, v := range pods {
			v.enablePurge(2)
		}
		for i := range pages {
			var mu sync.Mutex
			random := rand.New(rand.NewPCG(seed, uint64(i)))
			origin.edit(fmt.Sprint("/", i), func(page *publishedPage) {
				page.header = http.Header{"Xkey": {fmt.Sprint("page-", i)}}
				page.beforeHeader = func() {
					mu.Lock()
					delay := time.Duration(random.ExpFloat64() * float64(40*time.Millisecond))
					mu.Unlock()
					time.Sleep(delay)
				}
			})
		}

		var purged [pages]atomic.Int64
		var hits atomic.Int64
		var running sync.WaitGroup
		ctx, stop := context.WithCancel(t.Context())
		defer running.Wait()
		defer stop()
		for client := range clients {
			running.Go(func() {
				for random := rand.New(rand.NewPCG(seed, uint64(pages+client))); ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
					i, v := random.IntN(pages), pods[random.IntN(len(pods))]
					least := purged[i].Load()
					r, err := send(http.MethodGet, v.URL(fmt.Sprint("/", i)), "")
					if edition, _ := strconv.ParseInt(r.body, 10, 64); err != nil || edition < max(least, 1) {
						t.Errorf("%s serves %.40q of /%d after edition %d was purged in: %v", v.name, r.body, i, least, err)
						return
					}
					if r.hit() {
						hits.Add(1)
					}
				}
			})
		}
		random, end := rand.New(rand.NewPCG(seed, pages+clients)), time.Now().Add(faults.SoakTime(t)/10)
		for round := 0; round < 150 || time.Now().Before(end); round++ {
			i := random.IntN(pages)
			edition := origin.publish(fmt.Sprint("/", i))
			forms := []string{`{"url":"/%d"}`, `{"pattern":"^/%d"}`, `{"tags":["page-%d"]}`}
			pods[random.IntN(len(pods))].mustPurge(fmt.Sprintf(forms[random.IntN(len(forms))], i))
			purged[i].Store(int64(edition))
			time.Sleep(time.Duration(random.IntN(50)) * time.Millisecond)
		}
		if hits.Load() == 0 {
			t.Error("nothing was cached")
		}
	})
}

func TestPurgeHoldsAcrossARestartOfTheAgent(t *testing.T) {
	s := newSite(t, nil)
	origin := s.addPublisher()
	v := s.addVarnish("a")
	v.enablePurge(1)
	v.get("/other")
	hold, inFlight, release := holdOnce(t.Context())
	origin.edit("/page", func(page *publishedPage) { page.beforeHeader = hold })
	time.Sleep(time.Second) // an object that is younger than its check goes too
	first := v.later("/page")
	<-inFlight
	origin.publish("/page")
	v.mustPurge(`{"url":"/page"}`)
	v.stopAgent()
	release()
	first()
	if r := v.get("/page"); r.body != "2" {
		t.Errorf("without the agent, the page is edition %q", r.body)
	}
	v.startAgent()
	Eventually(t, func() error {
		if r := v.get("/page"); r.body != "2" {
			t.Fatalf("with the new agent, the page is edition %q", r.body)
		} else if !r.hit() {
			return errors.New("the page is not cached again")
		}
		return nil
	})
	if !v.get("/other").hit() {
		t.Error("the restart cost the cache")
	}
}

func TestPurgeFindsAnObjectUnderEachOfItsNames(t *testing.T) {
	s := newSite(t, ownVCL(`import std;
		sub vcl_hash {
			hash_data(std.tolower(  # not the tracking parameters
				regsuball(req.url, {"[?&]utm_[^&]*"}, "")));
			return (lookup);
		}
		sub vcl_backend_fetch { set bereq.url = "/origin" + bereq.url; set bereq.http.host = "origin"; }`))
	origin := s.addPublisher()
	v := s.addVarnish("a")
	v.enablePurge(1)
	for i, test := range []struct{ fetched, purge string }{
		{"/%d", `{"url":"/%d"}`},
		{"/%d?utm_source=mail", `{"url":"/%d"}`},
		{"/%d?utm_source=mail", `{"pattern":"^/%d$"}`},
		{"/%d", `{"url":"/%d?utm_source=ad"}`},
		{"/%d?utm_source=mail", `{"url":"https://another.host/%d"}`},
	} {
		alias, other := fmt.Sprintf("/%d?utm_medium=web", i), fmt.Sprintf("/%d0", i)
		v.get(fmt.Sprintf(test.fetched, i))
		v.get(other)
		origin.publish(fmt.Sprint("/origin/", i))
		if r := v.get(alias); r.body != "1" {
			t.Fatalf("%s is no alias: it gives %d %.40q", alias, r.status, r.body)
		}
		v.mustPurge(fmt.Sprintf(test.purge, i))
		if r := v.get(alias); r.body != "2" || !v.get(other).hit() {
			t.Errorf("%+v: the alias gives edition %.40q, or another page is gone", test, r.body)
		}
	}
	expectPurged([]*varnishPod{v}, []string{"shop/Mixed", "shop/mixed?page=2"}, "a path", func() { v.mustPurge(`{"url":"/MIXED"}`) }, "shop/Mixed")
}

func TestPurgeTakesWhatAnotherVCLCached(t *testing.T) {
	s := newSite(t, nil)
	origin := s.addPublisher()
	v := s.prepareVarnish("a")
	Check(t, v.Start("-b", fmt.Sprintf("%s:%d", origin.IP, origin.Port)))
	Eventually(t, func() error { _, err := Get(v.URL("/page"), http.StatusOK); return err })
	v.startAgent()
	v.awaitReady()
	edition := origin.publish("/page")
	if r := v.get("/page"); r.body != "1" {
		t.Fatalf("the page from before the agent is gone: have %.40q", r.body)
	}
	v.enablePurge(1)
	v.mustPurge(`{"url":"/page"}`)
	if r := v.get("/page"); r.body != strconv.Itoa(edition) {
		t.Errorf("have edition %.40q", r.body)
	}
}
