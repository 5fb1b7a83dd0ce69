package agent_test

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
)

func unavailable(w http.ResponseWriter, _ *http.Request) {
	http.Error(w, "back soon", http.StatusServiceUnavailable)
}

func echo(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }

func TestIdempotentRequestsTryAnotherOrigin(t *testing.T) {
	s := newShop(t, nil, 6, echo)
	s.site.turnEjectionOff()
	s.origins[0].Handle(unavailable)
	s.origins[1].Kill()
	for i := range 100 {
		for method, body := range map[string]string{http.MethodGet: "", http.MethodDelete: "", http.MethodPut: "content"} {
			if r := Must(send(method, s.URL(fmt.Sprint("/", i)), body))(t); r.status != http.StatusOK || r.body != body {
				t.Fatalf("%s gives %d %q", method, r.status, r.body)
			}
		}
	}
}

func TestRetriesDoNotSwampFailingOrigins(t *testing.T) {
	s := newShop(t, nil, 6, unavailable)
	const requests = 50
	if n := s.fetches(func() {
		for i := range requests {
			if r := s.get(fmt.Sprint("/", i)); r.body != "back soon\n" {
				t.Fatalf("want the origin's own error, have %d %q", r.status, r.body)
			}
		}
	}); n != requests+2 {
		t.Errorf("%d requests took %d attempts, want three for the first and one for each other", requests, n)
	}

	for _, origin := range s.origins[1:] {
		origin.Handle(echo)
	}
	Eventually(t, func() error { _, err := Get(s.URL("/healthz"), http.StatusOK); return err })
	for range requests {
		if got := s.get("/healthz").status; got != http.StatusOK {
			t.Fatalf("retries did not resume after a good response: %d", got)
		}
	}
}

func TestTimeoutIsNotMultiplied(t *testing.T) {
	s := newShop(t, nil, 4, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, "-p", "first_byte_timeout=1")
	if n := s.fetches(func() { s.get("/report") }); n != 1 {
		t.Errorf("a response that takes too long was asked for %d times", n)
	}
}

func TestPOSTIsSentOnce(t *testing.T) {
	var orders atomic.Int32
	s := newShop(t, nil, 2, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/crash":
			orders.Add(1)
			panic(http.ErrAbortHandler)
		case "/busy":
			orders.Add(1)
			unavailable(w, r)
		}
	})
	for _, method := range []string{http.MethodPost, http.MethodPatch} {
		for _, path := range []string{"/crash", "/busy"} {
			for _, body := range []string{"", "order"} {
				for range 20 { // varnishd repeats a request only on a connection that it reuses
					s.get("/healthz")
				}
				r, err := send(method, s.URL(path), body)
				if n := orders.Swap(0); n != 1 || err == nil && r.status != http.StatusServiceUnavailable {
					t.Errorf("%s %s with the body %q arrived %d times, and gave %d", method, path, body, n, r.status)
				}
			}
		}
	}
}

func TestOwnBackendsAreNotReplacedByARetry(t *testing.T) {
	s := newShop(t, defaultsWith(entrypoint, `backend legacy none; sub vcl_recv { set req.backend_hint = legacy; }`), 2, echo)
	if n := s.fetches(func() { s.get("/", "Zonewise-Tried", "forged") }); n > 0 {
		t.Error("a request for another backend reached the pods")
	}
}
