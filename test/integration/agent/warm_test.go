package agent_test

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
)

// withLibrary returns a VCL with rules before and after the library's.
func withLibrary(before, after string) map[string]string {
	return map[string]string{entrypoint: "vcl 4.1;\n" + before + "\ninclude \"zonewise/v1.vcl\";\n" + after}
}

// newWarmSite has limits that a busy machine does not run into.
func newWarmSite(t *testing.T, files map[string]string) *site {
	s := newSite(t, files)
	s.patchSpec(`{"warmStart":{"timeoutSeconds":600,"askPeerSeconds":600}}`)
	return s
}

// awaitWarmStart waits until the pod reports one of the phases.
func (v *varnishPod) awaitWarmStart(phases ...v1alpha1.WarmStartPhase) (status v1alpha1.WarmStartStatus) {
	v.Helper()
	Eventually(v.T, func() error {
		text := v.annotations()[v1alpha1.AnnotationWarmStart]
		if status = (v1alpha1.WarmStartStatus{}); json.Unmarshal([]byte(text), &status) != nil || !slices.Contains(phases, status.Phase) {
			return fmt.Errorf("want a warm start in %v, have %q", phases, text)
		}
		return nil
	})
	return status
}

func (v *varnishPod) awaitCopied() v1alpha1.WarmStartStatus {
	v.Helper()
	return v.awaitWarmStart(v1alpha1.WarmStartAsking, v1alpha1.WarmStartDone)
}

func numberedPages(n int) (pages []string) {
	for i := range n {
		pages = append(pages, fmt.Sprint("/page/", i))
	}
	return pages
}

// hits requests each page, and returns those that were cached.
func (v *varnishPod) hits(pages []string) []string {
	v.Helper()
	return slices.DeleteFunc(slices.Clone(pages), func(page string) bool { return !v.get(page, "Host", "shop").hit() })
}

// awaitAsks waits until a miss on v is answered by the lender, and returns that page.
func (v *varnishPod) awaitAsks(lender *varnishPod, origin *publisher) (page string) {
	v.Helper()
	Eventually(v.T, func() error {
		page = fmt.Sprint("/late/", time.Now().UnixNano())
		lender.get(page, "Host", "shop")
		if r := v.get(page, "Host", "shop"); r.body != "1" || origin.fetches(page) != 1 {
			return fmt.Errorf("have %d %q after %d fetches", r.status, r.body, origin.fetches(page))
		}
		return nil
	})
	return page
}

func TestWarmStartCopiesObjectsAsTheyAre(t *testing.T) {
	// No rule here is safe to run twice.
	s := newWarmSite(t, withLibrary(`
		sub vcl_recv { set req.url = "/r" + req.url; }
		sub vcl_backend_fetch { set bereq.url = "/f" + bereq.url; }`, `
		sub vcl_hash { call hash_tenant; }
		sub hash_tenant { hash_data(req.http.x-tenant); }
		sub vcl_backend_response {
			set beresp.http.Stored = beresp.http.Stored + "+";
			if (beresp.http.Custom) { set beresp.ttl = 5h; set beresp.grace = 3h; set beresp.keep = 2h; }
		}
		sub vcl_deliver {
			set resp.http.Delivered = resp.http.Delivered + "+";
			set resp.http.Lifetime = "" + std.real(time = req.time + obj.ttl) + " " + obj.grace + " " + obj.keep;
		}`))
	origin := s.addBackends("a-origin")[0]
	origin.Handle(func(w http.ResponseWriter, r *http.Request) {
		header, body := w.Header(), fmt.Sprint(r.RequestURI, r.Host, r.Header["Accept-Language"], r.Header["X-Tenant"])
		header.Set("Cache-Control", "max-age=3600")
		switch strings.TrimPrefix(r.URL.Path, "/f/r") {
		case "/aged":
			header.Set("Age", "1000")
			header.Set("Via", "1.1 proxy")
			header.Set("Etag", `"7"`)
		case "/custom":
			header.Set("Custom", "yes")
		case "/stale":
			header.Set("Cache-Control", "max-age=1, stale-while-revalidate=3600")
		case "/if-error":
			header.Set("Cache-Control", "max-age=600, stale-if-error=3600")
		case "/languages":
			header.Set("Vary", "accept-language, Accept-Encoding")
		case "/tagged":
			header["Cache-Tags"] = []string{"node:1", "node:2"}
		case "/moved":
			w.WriteHeader(http.StatusGone)
		case "/large":
			body = strings.Repeat(body, 50_000)
		case "/esi":
			header.Set("Surrogate-Control", `content="ESI/1.0"`)
			body = `before <esi:include src="/fragment"/> after`
			fallthrough
		case "/zipped":
			header.Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(w)
			defer zipped.Close()
			fmt.Fprint(zipped, body)
			return
		}
		fmt.Fprint(w, body)
	})
	requests := [][]string{
		{"/stale"}, {"/aged"}, {"/custom"}, {"/if-error"}, {"/tagged"}, {"/moved"}, {"/large"}, {"/esi"}, {"/zipped"},
		{"//a/../b%2f?q=caf\xe9|%"}, {"/long?" + strings.Repeat("x", 3000)},
		{"/languages", "Accept-Language", "de"}, {"/languages", "Accept-Language", "fr,\ten"}, {"/languages"},
		{"/tenant", "X-Tenant", "a"}, {"/tenant", "X-Tenant", "b"}, {"/tenant"}, {"/tenant", "Host", "other:8080"},
	}
	get := func(v *varnishPod, request []string) response {
		return v.get(request[0], append([]string{"Host", "shop"}, request[1:]...)...)
	}
	old := s.addVarnish("a")
	var originals []response
	for _, request := range requests {
		if get(old, request); request[0] != "/stale" {
			originals = append(originals, get(old, request))
		}
	}
	time.Sleep(time.Second) // for /stale to become so

	origin.Reset()
	fresh := s.addVarnish("b")
	status := fresh.awaitCopied()
	Equal(t, "the status", status, v1alpha1.WarmStartStatus{Pod: fresh.name, Phase: v1alpha1.WarmStartAsking, Offered: int32(len(requests) + 1), Copied: int32(len(requests) + 1)})
	series := Must(Scrape("http://" + fresh.Address(v1alpha1.AgentMetricsPort) + "/metrics"))(t)
	Equal(t, "the metric", int(series["zonewise_agent_warm_start_copied_objects"]), len(requests)+1)

	for i, want := range originals {
		request := requests[i+1]
		got := get(fresh, request)
		if got.status != want.status || got.body != want.body {
			t.Errorf("%.40q gives %d %.80q, want %d %.80q", request, got.status, got.body, want.status, want.body)
		}
		number := func(r response, name string) float64 {
			first, rest, _ := strings.Cut(r.header.Get(name), " ")
			r.header.Set(name, rest)
			return Must(strconv.ParseFloat(first, 64))(t)
		}
		// A copy loses the time that it was on its way.
		if gained := number(got, "Lifetime") - number(want, "Lifetime"); gained > 0.01 || gained < -5 {
			t.Errorf("the copy of %.40q expires %g seconds after the original", request, gained)
		}
		if age, was := number(got, "Age"), number(want, "Age"); age <= was {
			t.Errorf("the copy of %.40q has the age %g, and the original had %g", request, age, was)
		}
		for _, r := range []response{got, want} {
			r.header["X-Varnish"] = []string{strconv.Itoa(len(r.header["X-Varnish"]))}
		}
		if !maps.EqualFunc(got.header, want.header, slices.Equal) {
			t.Errorf("%.40q has the headers\n%v, want\n%v", request, got.header, want.header)
		}
	}
	fetches, _, _ := origin.Seen()
	Equal(t, "fetches from the origin", fetches, 0)
	Equal(t, "a hit on the stale copy", get(fresh, requests[0]).hit(), true)

	// The fragment is an object of its own, and tags came along.
	fresh.enablePurge(2)
	fresh.mustPurge(`{"tags":["node:2"]}`)
	fresh.mustPurge(`{"url":"/r/fragment"}`)
	Equal(t, "a hit after the tag's purge", get(fresh, []string{"/tagged"}).hit(), false)
	origin.Handle(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "new") })
	Equal(t, "the page around a new fragment", get(fresh, []string{"/esi"}).body, "before new after")
}

func TestWarmStartCopiesNothingPrivate(t *testing.T) {
	s := newWarmSite(t, withLibrary(`
		sub vcl_recv { if (req.url ~ "^/(by-cookie|varies)") { return (hash); } }
		sub vcl_hash {
			if (req.url == "/by-cookie") { hash_data(req.http.Cookie); }
			if (req.url == "/by-address") { hash_data(req.http.X-Forwarded-For); }
		}
		sub vcl_backend_response { if (bereq.url == "/forced") { return (deliver); } }`, ""))
	origin := s.addPublisher()
	origin.setHeader("/private", "Cache-Control", "private, max-age=3600")
	origin.setHeader("/sets-cookie", "Set-Cookie", "session=s3cret")
	origin.setHeader("/forced", "Set-Cookie", "session=s3cret")
	origin.setHeader("/varies", "Vary", "Authorization")
	requests := [][]string{
		{"/private"}, {"/sets-cookie"}, {"/forced"}, {"/passed", "Cookie", "session=s3cret"}, {"/keyed", "X-Api-Key", "s3cret"},
		{"/by-cookie", "Cookie", "session=s3cret"}, {"/varies", "Authorization", "Bearer s3cret"}, {"/by-address", "X-Forwarded-For", "192.0.2.1"},
	}
	old := s.addVarnish("a")
	for _, request := range append(requests, []string{"/public", "X-Unrelated", "s3cret"}) {
		old.get(request[0], append(request[1:], "Host", "shop")...)
	}
	fresh := s.addVarnish("a")
	Equal(t, "objects copied", fresh.awaitCopied().Copied, 1)
	fresh.awaitAsks(old, origin)
	for _, request := range requests {
		fresh.get(request[0], append(request[1:], "Host", "shop")...)
		Equal(t, "fetches of "+request[0], origin.fetches(request[0]), 2)
	}
	journal := string(Must(os.ReadFile(filepath.Join(old.VCLDir, ".zonewise+warm-start", "journal")))(t))
	if !strings.Contains(journal, "/public") || strings.Contains(journal, "s3cret") {
		t.Errorf("the journal is:\n%q", journal)
	}
}

func TestMissesAskAPeerForAWhile(t *testing.T) {
	s := newWarmSite(t, withLibrary(`sub vcl_recv { set req.http.Runs = req.http.Runs + "r"; }`, `
		sub vcl_backend_fetch { set bereq.http.Runs = bereq.http.Runs + "f" + bereq.retries; }`))
	origin := s.addPublisher()
	old, fresh := s.addVarnish("a"), s.addVarnish("a")
	page := fresh.awaitAsks(old, origin)
	Equal(t, "a hit on what was asked for", fresh.get(page, "Host", "shop").hit(), true)
	Eventually(t, func() error {
		fresh.awaitAsks(old, origin)
		endSample(fresh)
		series, err := Scrape("http://" + fresh.Address(v1alpha1.AgentMetricsPort) + "/metrics")
		if err == nil && series[`zonewise_agent_fetch_bytes_total{from="peer",locality="same_zone"}`] == 0 {
			err = fmt.Errorf("no copy is among %v", series.Containing("fetch_bytes"))
		}
		return err
	})

	// What neither has is fetched once, by the pod that needs it, and by the rules as they are written.
	step, reached, release := holdOnce(t.Context())
	origin.edit("/nowhere", func(page *publishedPage) { page.beforeHeader = step })
	var clients sync.WaitGroup
	for range 10 {
		clients.Go(func() {
			if r, err := send(http.MethodGet, fresh.URL("/nowhere"), "", "Host", "shop"); err != nil || r.body != "1" {
				t.Errorf("have %v, %v", r, err)
			}
		})
	}
	<-reached
	release()
	clients.Wait()
	Equal(t, "fetches", origin.fetches("/nowhere"), 1)
	Equal(t, "a hit on the lender", old.get("/nowhere", "Host", "shop").hit(), false)

	echo := s.addBackend(podSpec{name: "echo"})
	echo.Handle(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header["Runs"], r.Header["Zonewise-Warm"])
	})
	origin.remove()
	Eventually(t, func() error {
		return Contains(fresh.get(fmt.Sprint("/echo/", time.Now().UnixNano())).body, "[rf0] []")
	})

	// An older pod never asks a newer one, and a pod that drains is left alone.
	Equal(t, "the older pod's warm start", old.annotations()[v1alpha1.AnnotationWarmStart], "")
	Must(c.Kubectl(t.Context(), "", "-n", s.Namespace, "delete", "pod", old.name, "--wait=false"))(t)
	fresh.awaitWarmStart(v1alpha1.WarmStartDone)
	fresh.awaitListing("no peer", func(listing string) bool { return !strings.Contains(listing, "zonewise_peer") }, "backend.list")
}

func TestAskingAPeerSkipsNoRefusal(t *testing.T) {
	s := newWarmSite(t, withLibrary("", `
		sub staff_only { if (!req.http.Staff) { return (synth(403)); } }
		sub vcl_hit { call staff_only; }
		sub vcl_miss { call staff_only; }`))
	s.addPublisher()
	old, fresh := s.addVarnish("a"), s.addVarnish("a")
	fresh.awaitWarmStart(v1alpha1.WarmStartAsking)
	for _, page := range numberedPages(20) {
		Equal(t, "the status for staff", old.get(page, "Host", "shop", "Staff", "yes").status, http.StatusOK)
		Equal(t, "the status for others", fresh.get(page, "Host", "shop").status, http.StatusForbidden)
	}
}

func TestNoClientPosesAsAPeer(t *testing.T) {
	s := newWarmSite(t, withLibrary("", `
		sub vcl_recv {
			if (req.url ~ "^/admin" && (!req.http.Staff || req.restarts > 0)) { return (synth(403)); }
			if (req.http.Again && req.restarts == 0) { std.rollback(req); return (restart); }
		}`))
	origin := s.addPublisher()
	origin.setHeader("/tagged", "Cache-Tags", "node:1")
	old := s.addVarnish("a")
	old.get("/admin", "Host", "shop", "Staff", "yes")
	old.get("/tagged", "Host", "shop")
	fresh := s.addVarnish("a")
	Equal(t, "objects copied", fresh.awaitCopied().Copied, 2)

	guess := strings.Repeat("A", 26)
	for _, v := range []*varnishPod{old, fresh} {
		for _, claim := range []string{guess, "", ".", "..", "../state", "lend", "lend " + guess, "missed", "missed " + guess, "copy 0 " + guess, "ask 0 " + guess} {
			Equal(t, "the status of /admin as "+claim, v.get("/admin", "Host", "shop", "Zonewise-Warm", claim).status, http.StatusForbidden)
			r := v.get("/tagged", "Host", "shop", "Zonewise-Warm", claim, "Again", "yes")
			if text := fmt.Sprint(r.header); r.body != "1" || regexp.MustCompile(`Zonewise|Cache-Tags`).MatchString(text) {
				t.Errorf("as %q, have %q with %s", claim, r.body, text)
			}
		}
		agent := "http://" + v.Address(v1alpha1.AgentHealthPort) + "/v1/warm/"
		lease := fmt.Sprintf(`{"Token":%q,"Born":"2100-01-01T00:00:00Z","Pod":%q}`, guess, fresh.name)
		Equal(t, "an unsigned lease", Must(send(http.MethodPost, agent+"lease", lease))(t).status, http.StatusUnauthorized)
		for _, token := range []string{guess, "", ".."} {
			Equal(t, "the keys without a lease", Must(send(http.MethodGet, agent+"keys", "", "Zonewise-Warm", token))(t).status, http.StatusUnauthorized)
		}
	}
}

// hang stops varnishd's child, whose port then accepts connections and answers none.
func (v *varnishPod) hang() {
	child := v.childPID()
	v.admin("param.set", "cli_timeout", "600")
	Check(v.T, syscall.Kill(child, syscall.SIGSTOP))
	v.Cleanup(func() { _ = syscall.Kill(child, syscall.SIGCONT) })
}

func TestSlowOrDeadPeerOnlyMakesAPodColder(t *testing.T) {
	s := newWarmSite(t, nil)
	origin := s.addPublisher()
	pages := numberedPages(20)
	far, near := s.addVarnish("b"), s.addVarnish("a")
	far.hits(pages[:10])
	near.hits(pages[10:])
	near.awaitAsks(far, origin)

	near.hang()
	fresh := s.prepareVarnish("a")
	Check(t, fresh.Start())
	fresh.startAgent()
	fresh.awaitReadyz(http.StatusServiceUnavailable, "copying the cache of its peers")
	fresh.awaitReady()
	Check(t, Contains(fresh.awaitCopied().Message, near.name+": its varnishd does not answer"))
	Equal(t, "hits", fmt.Sprint(fresh.hits(pages)), fmt.Sprint(pages[:10]))

	fresh.awaitAsks(far, origin)
	far.hang()
	Equal(t, "a miss while the peer hangs", fresh.get("/hangs").body, "1")
	far.Kill()
	Equal(t, "a miss once it is dead", fresh.get("/dead").body, "1")
	fresh.awaitWarmStart(v1alpha1.WarmStartDone)
}

func TestWarmStartAfterACrash(t *testing.T) {
	s := newWarmSite(t, nil)
	origin := s.addPublisher()
	pages := numberedPages(20)
	first, second := s.addVarnish("a"), s.addVarnish("b")
	second.hits(pages)
	// The list of objects outlives the agent, and varnishd's log.
	Eventually(t, func() error {
		journal, err := os.ReadFile(filepath.Join(second.VCLDir, ".zonewise+warm-start", "journal"))
		return errors.Join(err, Contains(string(journal), pages[len(pages)-1]))
	})
	second.stopAgent()
	second.startAgent()
	second.awaitReady()

	Check(t, syscall.Kill(first.childPID(), syscall.SIGKILL))
	Equal(t, "objects copied after the child's crash", first.awaitCopied().Copied, 20)
	Equal(t, "hits", len(first.hits(pages)), 20)

	second.Kill()
	second.awaitReadyz(http.StatusServiceUnavailable, "")
	Check(t, second.Start())
	second.awaitReady()
	Equal(t, "hits after the container's restart", len(second.hits(pages)), 20)
	for _, page := range pages {
		Equal(t, "fetches of "+page, origin.fetches(page), 1)
	}
}

func TestWarmStartTakesTheMostUsedFromTheOwnZone(t *testing.T) {
	s := newWarmSite(t, nil)
	s.patchSpec(`{"warmStart":{"askPeerSeconds":0}}`)
	origin := s.addPublisher()
	pages := numberedPages(30)
	far, near := s.addVarnish("b"), s.addVarnish("a")
	near.awaitWarmStart(v1alpha1.WarmStartDone)
	far.hits(pages)
	for _, page := range pages {
		origin.publish(page)
	}
	Equal(t, "hits without asking", len(near.hits(pages)), 0)
	near.hits(pages[10:15])

	s.patchSpec(`{"warmStart":{"maxObjects":5}}`)
	fresh := s.addVarnish("a")
	status := fresh.awaitCopied()
	Equal(t, "objects copied", status.Copied, 5)
	Check(t, Contains(status.Message, "maxObjects"))
	for _, page := range pages[10:15] {
		if r := fresh.get(page, "Host", "shop"); !r.hit() || r.body != "2" {
			t.Errorf("%s: have edition %s, hit: %t", page, r.body, r.hit())
		}
	}
}

func TestWarmStartIsBounded(t *testing.T) {
	s := newWarmSite(t, nil)
	origin := s.addBackends("a-origin")[0]
	origin.Handle(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat("x", 20_000)) })
	old := s.addVarnish("a")
	pages := numberedPages(150)
	old.hits(pages)
	old.hits(pages[:5])

	small := s.prepareVarnish("b")
	Check(t, small.Start("-f", "", "-s", "malloc,2m"))
	small.startAgent()
	Check(t, Contains(small.awaitCopied().Message, "the cache is nearly full"))
	Equal(t, "hits on the most used", len(small.hits(pages[:5])), 5)

	// A peer that never answers holds a pod back no longer than the spec says.
	s.patchSpec(`{"warmStart":{"timeoutSeconds":1}}`)
	old.hang()
	Check(t, Contains(s.addVarnish("a").awaitCopied().Message, "timeoutSeconds"))
}

func TestWarmStartIsOff(t *testing.T) {
	const purges = `sub vcl_recv { if (req.method == "PURGE") { return (purge); } }`
	for name, test := range map[string]struct {
		vcl  map[string]string
		spec string
		warm bool
	}{
		"by the spec":              {spec: `{"enabled":false}`},
		"if the VCL purges":        {vcl: withLibrary(purges, ""), spec: `{}`},
		"unless the spec says yes": {vcl: withLibrary(purges, ""), spec: `{"enabled":true}`, warm: true},
		"without the library": {spec: `{"enabled":true}`, vcl: map[string]string{
			entrypoint + ".tmpl": `vcl 4.1; {{ range .Backends }}backend b { .host = "{{ .IP }}"; .port = "{{ .Port }}"; }{{ end }}`,
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, test.vcl)
			s.patchSpec(`{"warmStart":` + test.spec + `}`)
			origin := s.addPublisher()
			old := s.addVarnish("a")
			old.hits([]string{"/"})
			s.addVarnish("a").hits([]string{"/"})
			Equal(t, "a warm start", origin.fetches("/") == 1, test.warm)
			_, err := os.Stat(filepath.Join(old.VCLDir, ".zonewise+warm-start", "journal"))
			Equal(t, "a journal", !errors.Is(err, fs.ErrNotExist), test.warm)
		})
	}
}
