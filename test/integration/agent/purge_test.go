package agent_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/zonewise/zonewise/internal/varnish/purge"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
	"github.com/zonewise/zonewise/test/framework/faults"
)

const purgeToken = "the-token"

func (v *varnishPod) postPurge(body, token string) (response, error) {
	return send(http.MethodPost, "http://"+v.Address(v1alpha1.PurgePort)+"/purge", body, "Authorization", "Bearer "+token)
}

// awaitPurge sends body until the reply has that status and text.
func (v *varnishPod) awaitPurge(body string, status int, text string) {
	v.Helper()
	Eventually(v.T, func() error {
		r, err := v.postPurge(body, purgeToken)
		if err == nil && (r.status != status || !strings.Contains(r.body, text)) {
			err = fmt.Errorf("the purge gives %d %s, want %d %s", r.status, r.body, status, text)
		}
		return err
	})
}

// enablePurge returns once the pod's endpoint reaches so many pods.
func (v *varnishPod) enablePurge(pods int) {
	v.Helper()
	Check(v.T, os.WriteFile(v.tokenFile(), []byte(purgeToken+"\n"), 0o600))
	v.site.patchSpec(`{"purge":{"enabled":true}}`)
	v.awaitPurge(`{"url":"/unused"}`, http.StatusOK, varnishName(pods-1))
}

func TestPurgeInvalidatesWhatItNamesOnEveryPod(t *testing.T) {
	s := newSite(t, nil)
	s.addBackends("a1")
	pods := []*varnishPod{s.addVarnish("a"), s.addVarnish("b")}
	pods[1].setReady(false) // it keeps its cache, and may turn ready again
	pods[0].enablePurge(2)

	long := "/" + strings.Repeat("a/", 3500)
	pages := []string{"shop/a", "blog/a", "shop:8080/a", "shop/a?x=1", "shop/ab", "shop/caf%C3%A9%20bar", `shop/q?"&&\n`, "shop/img/1/x.jpg", "shop" + long}
	for _, test := range []struct {
		request purge.Request
		want    []string
	}{
		{purge.Request{URL: "/a"}, pages[:3]},
		{purge.Request{URL: " https://SHOP/a#top "}, []string{"shop/a", "shop:8080/a"}},
		{purge.Request{URL: "/a", Host: "blog"}, []string{"blog/a"}},
		{purge.Request{URL: "/a?x=1"}, []string{"shop/a?x=1"}},
		{purge.Request{URL: "/café bar"}, []string{"shop/caf%C3%A9%20bar"}},
		{purge.Request{URL: `/q?"&&\n`}, []string{`shop/q?"&&\n`}},
		{purge.Request{URL: "/.*"}, nil},
		{purge.Request{URL: long}, []string{"shop" + long}},
		{purge.Request{Pattern: `^/a && req.url ~ b`}, nil},
		{purge.Request{Pattern: `(?i)^/A[a-z]`}, []string{"shop/ab"}},
		{purge.Request{Pattern: `.*`, Host: "blog"}, []string{"blog/a"}},
		{purge.Request{Pattern: `^/img/\d+/.*\.(jpg|png)$`}, []string{"shop/img/1/x.jpg"}},
		// As written, either of these would crash varnishd on the long URL.
		{purge.Request{Pattern: `^/(\w|[a-z]|/)*/[^a]$`}, nil},
		{purge.Request{Pattern: `/.*/.*[bx]$`}, []string{"shop" + long}},
	} {
		body := string(Must(json.Marshal(test.request))(t))
		expectPurged(pods, pages, body, func() {
			pods[0].awaitPurge(body, http.StatusOK, `{"pods":[{"pod":"cache-varnish-0","purged":true},{"pod":"cache-varnish-1","purged":true}]}`)
		}, test.want...)
	}
	// What varnishd refuses is not kept, where it would hold up every later purge.
	pods[0].awaitPurge(`{"pattern":"(?:[a-c][d-f][g-i]){1000}"}`, http.StatusBadGateway, "too large")
	pods[0].mustPurge(`{"url":"/a"}`)

	// A pod whose cache has not started holds nothing. One that cannot be reached may.
	starting := s.prepareVarnish("c")
	pods[0].awaitPurge(`{"url":"/a"}`, http.StatusBadGateway,
		`{"error":"1 of 3 pods were not purged","pods":[{"pod":"cache-varnish-0","purged":true},{"pod":"cache-varnish-1","purged":true},{"pod":"cache-varnish-2","purged":false,"error":"dial`)
	Check(t, starting.Start())
	pods[0].awaitPurge(`{"url":"/a"}`, http.StatusOK, `{"pod":"cache-varnish-2","purged":true}`)
	if n := pods[0].metric(`zonewise_agent_purges_total{result="error"}`); n == 0 {
		t.Error("the failed purge was not counted")
	}
}

func TestPurgeIsOptInAndRefusesBadCalls(t *testing.T) {
	s := newSite(t, nil)
	s.addBackends("a1")
	v := s.addVarnish("a")
	closed := func() error {
		if _, err := v.postPurge("", ""); err == nil {
			return errors.New("the purge port is open")
		}
		return nil
	}
	Check(t, closed())
	v.get("/a")
	s.patchSpec(`{"purge":{"enabled":true}}`)
	v.awaitPurge(`{"url":"/a"}`, http.StatusServiceUnavailable, "has not reached this pod")
	v.enablePurge(1)

	for _, token := range []string{"", "wrong", purgeToken + "x"} {
		if r := Must(v.postPurge(`{"url":"/a"}`, token))(t); r.status != http.StatusUnauthorized {
			t.Errorf("the token %q gives %d %s", token, r.status, r.body)
		}
	}
	for body, cause := range map[string]string{
		`url=/a`:                                       "must be one JSON object",
		`{"url":"/a","hots":"x"}`:                      "unknown field",
		`{"url":"/a"}{"url":"/b"}`:                     "more follows",
		`{"pattern":"^/(\\w+/?)*$"}`:                   "could crash Varnish",
		`{"url":"` + strings.Repeat("/", 1<<16) + `"}`: "too large",
	} {
		v.awaitPurge(body, http.StatusBadRequest, cause)
	}
	if !v.get("/a").hit() {
		t.Error("a refused call purged the page")
	}
	s.patchSpec(`{"purge":{"enabled":false}}`)
	Eventually(t, closed)
}

func TestPurgesDoNotPileUpBehindAnObjectThatNobodyAsksFor(t *testing.T) {
	s := newSite(t, defaultsWith(entrypoint, "sub vcl_backend_response { set beresp.ttl = 1y; }"))
	s.addBackends("a1")
	v := s.addVarnish("a")
	if cutoff := Must(v.dial().Param(t.Context(), "ban_cutoff"))(t).Value; cutoff != "10000" {
		t.Errorf("ban_cutoff is %s", cutoff)
	}
	if faults.SoakTime(t) == 0 {
		return // varnishd takes up to two minutes to act on it
	}
	v.admin("param.set", "ban_cutoff", "5")
	v.admin("param.set", "ban_lurker_age", "0")
	v.get("/forgotten")
	v.enablePurge(1)
	for i := range 30 {
		v.awaitPurge(fmt.Sprintf(`{"url":"/%d"}`, i), http.StatusOK, "")
	}
	v.awaitCounter("varnish_main_bans_lurker_obj_killed_cutoff", 1)
	v.awaitBetween("varnish_main_bans", 0, 10)
}
