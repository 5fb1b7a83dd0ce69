package agent_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
)

// numbered returns words of the form, as many as fit into size with separators.
func numbered(form string, size int) (words []string) {
	for {
		word := fmt.Sprintf(form, len(words))
		if size -= len(word) + 1; size < -1 {
			return words
		}
		words = append(words, word)
	}
}

func TestPurgeByTagsAndByListsOfURLs(t *testing.T) {
	s := newSite(t, nil)
	origin := s.addPublisher()
	pods := []*varnishPod{s.addVarnish("a"), s.addVarnish("b")}
	pods[0].enablePurge(2)

	many := numbered("product:%d", 64<<10)
	last := many[len(many)-1]
	origin.setHeader("/drupal", "Cache-Tags", "node:1 config:system.site")
	origin.setHeader("/purge", "Purge-Cache-Tags", "node:12 user:1")
	origin.setHeader("/magento", "X-Magento-Tags", "cat_p,cat_p_1")
	origin.setHeader("/fos", "x-cache-tags", "a, café ,b")
	origin.setHeader("/xkey", "Xkey", "one", `two "&&\`)
	origin.setHeader("/long", "Cache-Tags", strings.Join(many, " "))
	origin.setHeader("/lines", "Cache-Tags", strings.Join(many[:len(many)/2], " "), strings.Join(many[len(many)/2:], " "))
	pages := []string{"shop/drupal", "blog/drupal", "shop/purge", "shop/magento", "shop/fos", "shop/xkey", "shop/long", "shop/lines", "shop/plain"}
	for _, page := range append(pages, pages...) {
		r := pods[0].get(page[len("shop"):], "Host", page[:len("shop")])
		for name := range r.header {
			if strings.Contains(name, "Tags") || name == "Xkey" || strings.HasPrefix(name, "Zonewise") {
				t.Errorf("the client of %s gets the header %s", page, name)
			}
		}
		if r.status != http.StatusOK {
			t.Errorf("%s gives %d", page, r.status)
		}
	}
	for body, want := range map[string][]string{
		`{"tags":["node:1"]}`:               {"shop/drupal", "blog/drupal"},
		`{"tags":["node:1"],"host":"blog"}`: {"blog/drupal"},
		`{"tags":["node","ode:1","NODE:1","node:.","config:system-site","cat",".*"]}`: {},
		`{"tags":[" user:1\r\n","cat_p_1","cat_p_12"]}`:                               {"shop/purge", "shop/magento"},
		`{"tags":["café","\"&&\\"]}`:                                                  {"shop/fos", "shop/xkey"},
		jsonList("tags", last):                                                        {"shop/long", "shop/lines"},
		jsonList("tags", append(numbered("product:%dx", 50<<10), "b")...):             {"shop/fos"},
		`{"urls":["/fos","https://blog/drupal"],"url":"/plain"}`:                      {"blog/drupal", "shop/fos", "shop/plain"},
		jsonList("urls", append(numbered("/plain/%d", 50<<10), "/xkey")...):           {"shop/xkey"},
	} {
		expectPurged(pods, pages, body, func() { pods[0].mustPurge(body) }, want...)
	}
}

// from sends a request without a body to the purge port, from a pod's address.
func (v *varnishPod) from(ip, request string) response {
	v.Helper()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(ip)}}
	transport := &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}
	lines := strings.Split(request, "\n")
	method, path, _ := strings.Cut(lines[0], " ")
	r := Must(http.NewRequestWithContext(v.Context(), method, "http://"+v.Address(v1alpha1.PurgePort)+path, nil))(v.T)
	for _, line := range lines[1:] {
		name, value, _ := strings.Cut(line, ": ")
		if r.Header.Set(name, value); name == "Host" {
			r.Host = value
		}
	}
	reply, err := transport.RoundTrip(r)
	Check(v.T, err)
	defer reply.Body.Close()
	return response{reply.StatusCode, reply.Header, string(Must(io.ReadAll(reply.Body))(v.T))}
}

func TestBackendsPurgeAsTheirApplicationsDo(t *testing.T) {
	s := newSite(t, nil)
	origin := s.addPublisher()
	starting, stranger := s.addBackend(podSpec{name: "starting", starting: true}), s.addBackend(podSpec{name: "stranger", app: "other"})
	pods := []*varnishPod{s.addVarnish("a"), s.addVarnish("b")}
	v := pods[0]
	v.enablePurge(2)
	origin.setHeader("/node/1", "Cache-Tags", "node:1 config:system.site")
	origin.setHeader("/shoe", "X-Magento-Tags", "cat_p,cat_p_1")
	origin.setHeader("/post", "X-Cache-Tags", "site-1,p-7,a.b c")
	origin.setHeader("/app.css", "Content-Type", "text/css")
	pages := []string{"shop/", "shop/node/1", "blog/node/1", "shop/shoe", "shop/post", "shop/app.css"}

	refused := func(ip, request string, status int, cause string) {
		t.Helper()
		if r := v.from(ip, request); r.status != status || !strings.Contains(r.body, cause) {
			t.Errorf("%q gives %d %s, want %d %s", request, r.status, r.body, status, cause)
		}
	}
	expectPurged(pods, pages, "a refused request", func() {
		refused(origin.IP, "BAN /.*", http.StatusMethodNotAllowed, "spec.purge.fromBackends")
		s.patchSpec(`{"purge":{"fromBackends":true}}`)
		Eventually(t, func() error { return Contains(v.from(origin.IP, "PURGE /unused").body, `"purged":true`) })
		refused(stranger.IP, "BAN /.*\nX-Forwarded-For: "+origin.IP, http.StatusForbidden, stranger.IP)
		refused(pods[1].IP, "BAN /.*", http.StatusForbidden, "not a pod that spec.backend selects")
		refused(origin.IP, "PURGE /\nX-Magento-Tags-Pattern: (a+)+$", http.StatusBadRequest, "X-Magento-Tags-Pattern")
		refused(origin.IP, "BAN /\nX-Url: ^/(\\w+/?)*$", http.StatusBadRequest, "X-Url can match in so many ways")
		refused(origin.IP, "BAN /\nMy-Tags: node:1", http.StatusBadRequest, "My-Tags is unknown")
		refused(origin.IP, "BAN /\nCache-Tags: ", http.StatusBadRequest, "Cache-Tags is empty")
	})

	const fos = "BAN /\nX-Host: .*\nX-Url: .*\nX-Content-Type: .*\n"
	for request, want := range map[string][]string{
		// Drupal
		"BAN /tags\nCache-Tags: node:1 node:2":     {"shop/node/1", "blog/node/1"},
		"BAN /\nPurge-Cache-Tags: node:12|cat_p":   {"shop/shoe"},
		"PURGE /node/1\nHost: blog":                {"blog/node/1"},
		"BAN /node/*\nHost: shop":                  {"shop/node/1"},
		"BAN /.*\nHost: cache-purge.shop.svc:8236": pages,
		// Magento
		"PURGE /\nHost: cache-purge\nX-Magento-Tags-Pattern: ((^|,)cat_p_1(,|$))|((^|,)node(,|$))": {"shop/shoe"},
		"PURGE /\nX-Magento-Tags-Pattern: .*":                                                      {"shop/node/1", "blog/node/1", "shop/shoe", "shop/post"},
		// WordPress
		"PURGE /\nHost: shop\nX-Purge-Method: default":                              {"shop/"},
		"PURGE /.*\nHost: blog\nX-Purge-Method: regex":                              {"blog/node/1"},
		"PURGE /\nHost: shop\nX-Purge-Method: tags\nX-Cache-Tags-Pattern: p-7|home": {"shop/post"},
		// FOSHttpCache
		fos + `X-Cache-Tags: (^|,)(a\.b c|node\:2)(,|$)`: {"shop/post"},
		fos + `X-Cache-Tags: (p\-7)(,.+)?$`:              {"shop/post"},
		fos + "X-Url: ^/node\nX-Host: ^(blog|news)$":     {"blog/node/1"},
		fos + "X-Content-Type: text/css":                 {"shop/app.css"},
		"PURGEKEYS /\nxkey-softpurge: cat_p site-1":      {"shop/shoe", "shop/post"},
	} {
		expectPurged(pods, pages, request, func() {
			if r := v.from(starting.IP, request); r.status != http.StatusOK {
				t.Errorf("%q gives %d %s", request, r.status, r.body)
			}
		}, want...)
	}
}

func TestFloodOfPurgesLeavesFewBansAndACacheThatFills(t *testing.T) {
	s := newSite(t, nil)
	origin := s.addPublisher()
	v := s.addVarnish("a")
	v.enablePurge(1)
	v.get("/forgotten")
	hold, inFlight, release := holdOnce(t.Context())
	for _, path := range []string{"/slow", "/stale"} {
		origin.edit(path, func(page *publishedPage) { page.beforeHeader = hold })
	}
	slow, stale := v.later("/slow"), v.later("/stale")
	<-inFlight
	Eventually(t, func() error { return Contains(fmt.Sprint(origin.fetches("/slow"), origin.fetches("/stale")), "1 1") })
	origin.publish("/stale")

	const clients, each = 32, 125
	var flood sync.WaitGroup
	for client := range clients {
		flood.Go(func() {
			for i := range each {
				body := fmt.Sprintf([]string{`{"url":"/%d/%d"}`, `{"pattern":"^/%d/%d/"}`}[i%2], client, i)
				if client == 0 && i == each-10 {
					body = `{"url":"/stale"}`
				}
				if r, err := v.insistOnPurge(body); err != nil || r.status != http.StatusOK {
					t.Errorf("a purge gives %d %s %v", r.status, r.body, err)
					return
				}
			}
		})
	}
	flood.Wait()
	release()
	slow()
	stale()
	if r := v.get("/stale"); r.body != "2" {
		t.Errorf("the purge amid the flood left edition %q", r.body)
	}
	Eventually(t, func() error {
		if !v.get("/slow").hit() {
			return errors.New("the slow page is not cached")
		}
		return nil
	})
	// The ban lurker clears the list, although nobody asks for the oldest object.
	v.awaitBetween("varnish_main_bans", 0, clients*each/4)
	if !v.get("/forgotten").hit() {
		t.Error("the flood cost a page that it did not name")
	}
}
