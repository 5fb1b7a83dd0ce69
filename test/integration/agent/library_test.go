package agent_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
	"github.com/zonewise/zonewise/test/integration/agent/rig"
)

func TestRulesRunBeforeAndAfterTheLibrary(t *testing.T) {
	s := newShop(t, map[string]string{entrypoint: `vcl 4.0;
sub vcl_recv { set req.http.Before = req.http.Cookie; }
include "zonewise/v1.vcl";
sub vcl_recv {
  set req.http.After = req.http.Cookie;
  if (req.url == "/admin") { return (synth(403)); }
}
sub vcl_deliver { set resp.http.Seen = req.http.Before + "/" + req.http.After; } # no newline follows`}, 1, setHeaders)
	if got := s.get("/", "Cookie", "_ga=1").header.Get("Seen"); got != "_ga=1/" {
		t.Errorf("the rules saw the cookies %q", got)
	}
	for _, header := range [][]string{{"X-Api-Key", "1"}, {"Upgrade", "websocket"}, {"Zonewise-State", "expired"}, {"Zonewise-State", "pipe"}} {
		if got := s.get("/admin", header...).status; got != http.StatusForbidden {
			t.Errorf("with %q, /admin gives %d", header, got)
		}
	}
	if r := Must(send(http.MethodPost, s.URL("/"), ""))(t); r.header.Get("Seen") != "/" {
		t.Errorf("a POST without a body skipped vcl_deliver: %v", r.header)
	}
}

func TestReleasedDefaultVCLKeepsWorkingAndMovesToTheLibrary(t *testing.T) {
	s := newShop(t, releasedVCL(t), 1, setHeaders)
	if _, err := os.Stat(filepath.Join(s.VCLDir, vcl.Library)); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a VCL that does not include the library got it: %v", err)
	}
	if s.get("/").hit() || !s.get("/").hit() || s.get("/", "Cookie", "_ga=1").hit() {
		t.Error("want a miss, a hit, and a pass for a cookie")
	}
	s.underLoad(func() {
		s.awaitAnnotation(v1alpha1.AnnotationConfigMapVersion, s.site.setVCL(vcl.Defaults(entrypoint)))
	})
	if !s.get("/", "Cookie", "_ga=1").hit() {
		t.Error("after the move, the cached page is no hit")
	}
}

// An agent that is older than the library writes the entrypoint alone, and reports varnishd's words.
func TestMissingLibraryNamesTheCure(t *testing.T) {
	t.Parallel()
	v := Must(rig.NewVarnishd(filepath.Join(c.Dir, t.Name()), network.IP(), nil))(t)
	file := filepath.Join(v.VCLDir, entrypoint)
	Check(t, os.WriteFile(file, []byte(vcl.DefaultEntrypoint), 0o600))
	Check(t, v.Start("-f", file))
	<-v.Exited
	Check(t, Contains(v.Output(), "--agent-image"))
}

func TestUsersGetTheirOwnResponses(t *testing.T) {
	s := newShop(t, nil, 1, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get(r.URL.Path[1:])) })
	check := func(header string) {
		t.Helper()
		for _, user := range []string{"alice", "", "bob"} {
			var headers []string
			if user != "" {
				headers = []string{header, user}
			}
			if r := s.get("/"+header, headers...); r.body != user {
				t.Errorf("%s: %q got the response for %q", header, user, r.body)
			}
		}
	}
	for _, header := range []string{"Authorization", "X-Api-Key", "apikey", "X-Auth-Token", "X-Forwarded-User", "Cf-Access-Jwt-Assertion"} {
		check(header)
	}

	// The longest list, with a name that the library has and names that only look alike.
	names := []string{"x-CUSTOMER", "X_Customer", "x-api-key", strings.Repeat("n", 64)}
	for len(names) < 64 {
		names = append(names, fmt.Sprint("X-", len(names)))
	}
	s.changeCaching(`{"identityHeaders":["` + strings.Join(names, `","`) + `"]}`)
	for _, header := range []string{"X-Customer", "X_Customer", names[3], "X-63"} {
		check(header)
	}
}

func (s shop) changeCaching(caching string) {
	before := s.compiles()
	s.site.patchSpec(`{"caching":` + caching + `}`)
	s.awaitCounter(`zonewise_agent_reloads_total{result="success"}`, float64(before+1))
}

func TestAnalyticsCookiesDoNotPreventAHit(t *testing.T) {
	s := newShop(t, nil, 1, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("Cookie")) })
	check := func(ignored map[string]bool) {
		t.Helper()
		for cookies, want := range ignored {
			if r := s.get("/", "Cookie", cookies); r.hit() != want || !want && r.body != cookies {
				t.Errorf("%.60q: a hit: %t, and the origin saw %.60q", cookies, r.hit(), r.body)
			}
		}
	}
	if r := s.get("/", "Cookie", "_ga=first"); r.body != "" {
		t.Errorf("a page for everyone was made with the cookies %q", r.body)
	}
	check(map[string]bool{
		"_ga=GA1.2.3": true, "_ga=1;_ga_X1Y2=2;  _fbp=3; __utma=4;": true, strings.Repeat("_gid=1; ", 1000) + "_ga=1": true,
		"_ga=1; session=2": false, "session=_ga=1": false, "_gateway=1": false, "my_ga=1": false, "_GA=1": false, "_ga=1; flag": false, "seen.v1=1": false,
	})
	if r := Must(send(http.MethodPost, s.URL("/"), "order", "Cookie", "_fbp=1"))(t); r.body != "_fbp=1" {
		t.Errorf("a POST arrived with the cookies %q", r.body)
	}
	conn := s.connect("GET / HTTP/1.1\r\nHost: " + s.Address(v1alpha1.VarnishPort) + "\r\nCookie: _ga=1\r\nCookie: session=2\r\n\r\n")
	if body := Must(io.ReadAll(Must(http.ReadResponse(conn.Reader, nil))(t).Body))(t); string(body) != "_ga=1; session=2" { //nolint:bodyclose // it ends with the connection
		t.Errorf("of two Cookie lines, the origin saw %q", body)
	}

	s.changeCaching(`{"ignoredCookies":["seen.v1","ab_*","a|b(\\"]}`)
	check(map[string]bool{`seen.v1=1; ab_7=2; _ga=3; a|b(\=4`: true, "seenXv1=1": false, "a=1": false})
}

func TestOnlyHealthChecksGoUncached(t *testing.T) {
	s := newShop(t, nil, 1, setHeaders)
	for path, want := range map[string]bool{
		"/p/healthy-snacks": true, "/search?q=health": true, page("/c/health", "Cache-Control", "max-age=60"): true,
		page("/p/healthy-snacks", "Cache-Control", "no-store"): false,
		page("/healthz", "Cache-Control", "max-age=60"):        false, "/health": false, "/actuator/health/liveness": false, "/health_check.php": false,
	} {
		if s.get(path); s.get(path).hit() != want {
			t.Errorf("%s: want a hit: %t", path, want)
		}
	}
}

// rawConn is a client that the test writes for.
type rawConn struct {
	net.Conn
	*bufio.Reader
}

func (s shop) connect(request string) rawConn {
	conn := Must(net.Dial("tcp", s.Address(v1alpha1.VarnishPort)))(s.T)
	s.Cleanup(func() { conn.Close() })
	Check(s.T, conn.SetDeadline(time.Now().Add(Patience)))
	Must(io.WriteString(conn, request))(s.T)
	return rawConn{conn, bufio.NewReader(conn)}
}

func TestWebsockets(t *testing.T) {
	s := newShop(t, nil, 1, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/chat" || !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") || !strings.Contains(r.Header.Get("Connection"), "Upgrade") {
			w.WriteHeader(http.StatusUpgradeRequired)
			return
		}
		conn, buffered, _ := http.NewResponseController(w).Hijack() // HTTP/1.1 allows it
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
		_, _ = io.Copy(conn, buffered)
	})
	const upgrade = " HTTP/1.1\r\nHost: shop\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n\r\n"
	conn := s.connect("GET /chat" + upgrade)
	if got := Must(http.ReadResponse(conn.Reader, nil))(t).StatusCode; got != http.StatusSwitchingProtocols { //nolint:bodyclose // it ends with the connection
		t.Fatalf("the handshake gives %d", got)
	}
	s.awaitAnnotation(v1alpha1.AnnotationConfigMapVersion, s.site.appendVCL("# edited\n"))
	fmt.Fprintln(conn.Conn, "hello")
	if got := Must(conn.ReadString('\n'))(t); got != "hello\n" {
		t.Errorf("the echo is %q", got)
	}

	// A pipe that stayed open would take any request past the VCL.
	if n := s.fetches(func() {
		Must(io.ReadAll(s.connect("GET /declined" + upgrade + "GET /admin HTTP/1.1\r\nHost: shop\r\n\r\n").Reader))(t)
	}); n != 1 {
		t.Errorf("a declined upgrade let %d requests through", n)
	}
}

func TestESI(t *testing.T) {
	var carts atomic.Int32
	s := newShop(t, nil, 1, func(w http.ResponseWriter, r *http.Request) {
		setHeaders(w, r)
		switch {
		case r.URL.Path == "/cart":
			w.Header().Set("Cache-Control", "private")
			fmt.Fprint(w, "cart ", carts.Add(1))
		case strings.Contains(r.Header.Get("Accept-Encoding"), "br"):
			w.Header().Set("Content-Encoding", "br")
		case strings.Contains(r.Header.Get("Surrogate-Capability"), "ESI/1.0"):
			fmt.Fprint(w, `Your <esi:include src="https://shop/cart"/>.`)
		}
	})
	const esi = `content="ESI/1.0"`
	for path, cached := range map[string]bool{
		page("/", "Surrogate-Control", esi, "Etag", `"1"`):              true,
		page("/", "Surrogate-Control", esi, "Cache-Control", "private"): false,
		page("/", "Surrogate-Control", "no-store, "+esi):                false,
	} {
		s.get(path)
		r := s.get(path, "If-None-Match", `"1"`)
		if r.body != fmt.Sprintf("Your cart %d.", carts.Load()) || r.hit() != cached || r.header.Get("Surrogate-Control") != "" {
			t.Errorf("%s gives %+v", path, r)
		}
	}
	if r := s.get(page("/", "Surrogate-Control", esi), "Cookie", "session=1", "Accept", "text/html", "Accept-Encoding", "gzip, br"); !strings.HasPrefix(r.body, "Your cart") {
		t.Errorf("a shopper's browser gets %+v", r)
	}
	if r := s.get("/plain"); !strings.Contains(r.body, "<esi:include") {
		t.Errorf("a response that did not ask for ESI became %q", r.body)
	}
}

// The pods are not in the API server, which would take a minute to admit them.
func TestLibraryServesTheLimitOfBackends(t *testing.T) {
	s := newShop(t, nil, 1, setHeaders)
	s.stopAgent()
	view := vcl.View{Varnishd: vcl.ParseRelease(s.dial().Version.Full)}
	for i := range vcl.MaxBackends {
		name := fmt.Sprintf("storefront-7c9d5b6f4d-%05d", i)
		view.Backends = append(view.Backends, backends.Backend{Endpoint: backends.Endpoint{Namespace: "shop", Name: name, IP: s.origins[0].IP, Port: 8080}, Serving: true})
	}
	Check(t, Must(vcl.Render(vcl.Source{Entrypoint: entrypoint, Files: vcl.Defaults(entrypoint)}, view))(t).Write(s.VCLDir))
	s.admin("vcl.load", "limit", filepath.Join(s.VCLDir, entrypoint))
	s.admin("vcl.use", "limit")
	s.admin("backend.set_health", "pod_*", "sick")
	s.admin("backend.set_health", "*-04999", "auto")
	if got := s.get("/").status; got != http.StatusOK {
		t.Errorf("the last backend gives %d", got)
	}
}
