package agent_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
)

// editions is an origin whose pages can change, and that fails with status unless that is 0.
type editions struct{ status, edition atomic.Int32 }

func (e *editions) serve(w http.ResponseWriter, r *http.Request) {
	if status := e.status.Load(); status != 0 {
		w.WriteHeader(int(status))
		return
	}
	setHeaders(w, r)
	fmt.Fprint(w, r.URL.Path, " ", e.edition.Load())
}

// cacheUntilExpired fetches pages that live for a second, and returns when that has passed.
func (s shop) cacheUntilExpired(paths ...string) {
	s.Helper()
	for _, path := range paths {
		s.get(path)
	}
	clock := fmt.Sprint("/clock/", clocks.Add(1))
	Eventually(s.T, func() error {
		if age, _ := strconv.Atoi(s.get(clock).header.Get("Age")); age < 1 {
			return fmt.Errorf("the pages are %d s old", age)
		}
		return nil
	})
}

var clocks atomic.Int32

func TestStaleIfError(t *testing.T) {
	var origin editions
	// This rule would spoil the URL if it ran twice for a request.
	s := newShop(t, map[string]string{entrypoint: `vcl 4.1; sub vcl_recv { set req.url = "/shop" + req.url; } include "zonewise/v1.vcl";`}, 3, origin.serve)
	allowed := []string{
		page("/", "Cache-Control", "max-age=1, stale-if-error=3600"),
		page("/", "Cache-Control", "max-age=0, Stale-If-Error=3600"),
		page("/", "Cache-Control", "s-maxage=1, stale-while-revalidate=600, stale-if-error=3600"),
	}
	forbidden := []string{
		page("/", "Cache-Control", "max-age=1"),
		page("/", "Cache-Control", "max-age=1, stale-if-error=0"),
		page("/", "Cache-Control", "max-age=1, must-revalidate, stale-if-error=3600"),
	}
	expect := func(when string, paths []string, want string) {
		t.Helper()
		var clients sync.WaitGroup
		for i := range 10 * len(paths) {
			clients.Go(func() {
				r, err := send(http.MethodGet, s.URL(paths[i%len(paths)]), "")
				if err != nil || strings.TrimPrefix(r.body, "/shop/ ") != want || r.header.Get("Zonewise-Grace") != "" {
					t.Errorf("%s, %s gives %+v, %v", when, paths[i%len(paths)], r, err)
				}
			})
		}
		clients.Wait()
	}

	s.cacheUntilExpired(append(forbidden, allowed...)...)
	for _, status := range []int32{500, 503, 504} {
		origin.status.Store(status)
		expect(fmt.Sprint("while origins answer ", status), allowed, "0")
		expect(fmt.Sprint("while origins answer ", status), forbidden, "")
	}
	if n := s.fetches(func() { s.get(allowed[0]) }); n > 1 {
		t.Errorf("one stale response took %d fetches", n)
	}

	for _, b := range s.origins {
		b.Kill()
	}
	expect("while origins refuse connections", allowed, "0")
	for _, b := range s.origins {
		b.remove()
	}
	s.awaitServing()
	expect("without origins", allowed, "0")

	origin.status.Store(0)
	origin.edition.Store(1)
	s.site.addBackends("a-new")[0].Handle(origin.serve)
	for _, path := range allowed {
		Eventually(t, func() error { return Contains(s.get(path).body, "/shop/ 1") })
	}
}

func TestPagesAreNotStaleWhileTheirOriginIsHealthy(t *testing.T) {
	var origin editions
	s := newShop(t, nil, 1, origin.serve)
	edition := map[string]string{
		"max-age=1": "/ 1", "max-age=1, stale-if-error=3600": "/ 1", "max-age=0, stale-if-error=3600": "/ 1",
		"max-age=1, stale-while-revalidate=0, stale-if-error=3600":   "/ 1",
		"max-age=1, stale-while-revalidate=600":                      "/ 0",
		"max-age=1, stale-while-revalidate=600, stale-if-error=3600": "/ 0",
		"max-age=1, stale-while-revalidate=600, stale-if-error=0":    "/ 0",
	}
	var paths []string
	for control := range edition {
		paths = append(paths, page("/", "Cache-Control", control))
	}
	s.cacheUntilExpired(paths...)
	origin.edition.Store(1)
	for control, want := range edition {
		if got := s.get(page("/", "Cache-Control", control), "Zonewise-State", "stale").body; got != want {
			t.Errorf("%s gives %q, want %q", control, got, want)
		}
	}
}
