package purge

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestBadRequestsNameTheCause(t *testing.T) {
	for request, want := range map[Request]string{
		{}:                                      "set either url or pattern",
		{URL: "/a", Pattern: "a"}:               "set either url or pattern",
		{URL: "example.com/a"}:                  "must start with /",
		{URL: "/a\nstop"}:                       "url holds a control character",
		{URL: strings.Repeat("/", MaxLength+1)}: "url is longer than the limit",
		{URL: "http://a/", Host: "b"}:           "leave host out",
		{URL: "/", Host: "https://a"}:           "is not a host name",
		{Pattern: "*.jpg"}:                      "pattern: error parsing regexp",
		{Pattern: "^https://example.com/a"}:     "give the host separately",
		{Pattern: "^/café"}:                     "percent-encoded",
		{Pattern: `^/(\w+/?)*$`}:                "could crash Varnish",
		{Pattern: `^/(.*)*$`}:                   "could crash Varnish",
		{Pattern: `^/(a|aa)+$`}:                 "could crash Varnish",
		{Pattern: `^/(\w?){40}$`}:               "could crash Varnish",
		{Pattern: `a.*b.*c.*d`}:                 "at most two wildcards",
	} {
		if err := request.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80v gives %v, want %q", request, err, want)
		}
	}
}

func TestEverydayPatternsAreAccepted(t *testing.T) {
	for _, pattern := range []string{
		`.`, `.*`, `^/products/`, `.*sale.*`, `\.(jpe?g|png|gif|webp)(\?.*)?$`, `(?i)^/Blog/\d{4}/\d\d/`,
		`^/api/v\d+/users/([^/]+)/orders/\d+/.*`, `^/shop/.*/images/.*\.(jpg|png)$`, `^/([^/]+/)*index\.html$`, `^/a/.*/b/.*/c/.*`,
	} {
		if err := (Request{Pattern: pattern}).Validate(); err != nil {
			t.Errorf("%s: %v", pattern, err)
		}
	}
}

// FuzzRequest checks that a request is always one test of the URL and at most one of the host,
// and that a pattern still matches what it did before it was rewritten.
func FuzzRequest(f *testing.F) {
	f.Add("/a b/é?x=1#top", "", "Example.com:80", "/")
	f.Add(`HTTPS://[::1]:8443?" && req.url ~ .`, "", "", "/")
	f.Add("", `.*(\w|\d)+/.*x.*$`, "", "/a1/x")
	f.Add("", `a && req.url ~ [ b]`, "", "a && req.url ~ b")
	f.Add("", `a*^/b|c*`, "", "/b")
	f.Fuzz(func(t *testing.T, url, pattern, host, cached string) {
		ban, err := Request{URL: url, Pattern: pattern, Host: host}.ban()
		if err != nil {
			return
		}
		if ban[0] != "req.url" || len(ban) != 3 && (len(ban) != 7 || !slices.Equal(ban[3:6], []string{"&&", "req.http.host", "~"})) {
			t.Fatalf("the ban is %q", ban)
		}
		if strings.Contains(strings.Join(ban, ""), " ") {
			t.Fatalf("varnishd would split an argument of %q", ban)
		}
		if pattern = strings.TrimSpace(pattern); pattern != "" && len(cached) < longURL {
			if want, got := regexp.MustCompile(pattern).MatchString(cached), regexp.MustCompile(ban[2]).MatchString(cached); got != want {
				t.Fatalf("%s became %s, which gives %t for %q", pattern, ban[2], got, cached)
			}
		}
	})
}
