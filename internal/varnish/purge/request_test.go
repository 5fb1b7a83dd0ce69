package purge

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestBadRequestsNameTheCause(t *testing.T) {
	for _, test := range []struct {
		request Request
		want    string
	}{
		{Request{}, "set either url or pattern"},
		{Request{Tags: []string{}}, "set either url or pattern"},
		{Request{URL: "/a", Pattern: "a"}, "set either url or pattern"},
		{Request{URLs: []string{"/a"}, Tags: []string{"a"}}, "or else a list in urls or tags"},
		{Request{URL: "example.com/a"}, "must start with /"},
		{Request{URLs: []string{"/a", " "}}, `urls[1] "" must start with /`},
		{Request{URL: "/a\nstop"}, "url holds a control character"},
		{Request{URL: strings.Repeat("/", MaxLength+1)}, "url is longer than the limit"},
		{Request{URL: "http://a/", Host: "b"}, "leave host out"},
		{Request{URL: "/", Host: "https://a"}, "is not a host name"},
		{Request{Tags: []string{"a", ""}}, "tags[1] is empty"},
		{Request{Tags: []string{"a b"}}, `tags[0] "a b" holds a space or a comma`},
		{Request{Tags: []string{strings.Repeat("a", MaxLength+1)}}, "tags[0] is longer than the limit"},
		{Request{Tags: slices.Repeat([]string{"a"}, MaxSize+1)}, "the request is longer than the limit"},
		{Request{Pattern: "*.jpg"}, "pattern: error parsing regexp"},
		{Request{Pattern: "^https://example.com/a"}, "give the host separately"},
		{Request{Pattern: "^/café"}, "percent-encoded"},
		{Request{Pattern: `^/(\w+/?)*$`}, "could crash Varnish"},
		{Request{Pattern: `^/(.*)*$`}, "could crash Varnish"},
		{Request{Pattern: `^/(a|aa)+$`}, "could crash Varnish"},
		{Request{Pattern: `^/(\w?){40}$`}, "could crash Varnish"},
		{Request{Pattern: `a.*b.*c.*d`}, "at most two wildcards"},
	} {
		if _, err := test.request.Targets(); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%.80s gives %v, want %q", fmt.Sprint(test.request), err, test.want)
		}
	}
}

func TestEverydayPatternsAreAccepted(t *testing.T) {
	for _, pattern := range []string{
		`.`, `.*`, `^/products/`, `.*sale.*`, `\.(jpe?g|png|gif|webp)(\?.*)?$`, `(?i)^/Blog/\d{4}/\d\d/`,
		`^/api/v\d+/users/([^/]+)/orders/\d+/.*`, `^/shop/.*/images/.*\.(jpg|png)$`, `^/([^/]+/)*index\.html$`, `^/a/.*/b/.*/c/.*`,
	} {
		if _, err := (Request{Pattern: pattern}).Targets(); err != nil {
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
		targets, err := Request{URL: url, Pattern: pattern, Host: host}.Targets()
		if err != nil {
			return
		}
		bans := layout{Stamped: true}.bans(nil, targets)
		ban := bans[0]
		if len(ban) == 7 && ban[0] == timesField && ban[3] == "&&" {
			ban = ban[4:]
		}
		if len(bans) != 1 || len(ban) != 3 || ban[0] != urlField {
			t.Fatalf("the bans are %q", bans)
		}
		if strings.Contains(strings.Join(bans[0], ""), " ") {
			t.Fatalf("varnishd would split an argument of %q", ban)
		}
		if pattern = strings.TrimSpace(pattern); pattern != "" && len(cached) < longURL {
			if want, got := regexp.MustCompile(pattern).MatchString(cached), regexp.MustCompile(ban[2]).MatchString(cached); got != want {
				t.Fatalf("%s became %s, which gives %t for %q", pattern, ban[2], got, cached)
			}
		}
	})
}
