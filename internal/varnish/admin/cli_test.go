package admin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func reply(status int, body string) string {
	return fmt.Sprintf("%d %-8d\n%s\n", status, len(body), body)
}

// script is a connection that plays replies back.
type script struct{ io.Reader }

func (script) Write(p []byte) (int, error) { return len(p), nil }
func (script) Close() error                { return nil }

var challenge = reply(statusChallenge, strings.Repeat("x", challengeSize)+"\n\nAuthentication required.")

func TestLogin(t *testing.T) {
	for replies, want := range map[string]string{
		challenge + reply(200, "varnish-7.1.1 revision 7cee1c5"):         "{7.1.1 7 1 1 7cee1c5}",
		challenge + reply(200, "varnish-plus-6.0.11r4 revision 676b15e"): "{6.0.11 6 0 11 676b15e}",
		challenge + reply(500, ""):                                       "does not accept the secret",
		challenge[:20]:                                                   "unexpected EOF",
		"HTTP/1.1 400 Bad Request\r\n":                                   "is not a reply of varnishd's management port",
		"200 99999999\n":                                                 "over the limit",
	} {
		client, err := Login(t.Context(), script{strings.NewReader(replies)}, nil)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(client.Version)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q gives %s, want %s", replies, got, want)
		}
	}
}

func TestContextEndsTheWaitForASilentServer(t *testing.T) {
	ours, theirs := net.Pipe()
	defer theirs.Close()
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	if _, err := Login(ctx, ours, nil); !errors.Is(err, context.Canceled) || Refused(err) {
		t.Errorf("Login returned %v", err)
	}
}

const vclListing = `available   auto    warm    0    v-1
discarded   auto    busy    3    v-2
active      auto    warm    -    v-3    <-    (1 label)
available  auto/cold          0 boot
`

func TestParseVCLs(t *testing.T) {
	if got := parseVCLs(vclListing); got.Active != "v-3" || got.Discarded != 1 || !slices.Equal(got.Inactive, []string{"v-1", "boot"}) {
		t.Errorf("parsed %+v", got)
	}
}

const backendListing = `Backend name   Admin     Probe  Health  Last change
v-1.web        healthy   1/3    sick    Mon, 04 Jan 2027 10:48:36 GMT
 Current states  good:  1 threshold:  3 window:  3
  Oldest ================================================== Newest
  --------------------------------------------------------------44 Good IPv4
  --------------------------------------------------------------RR Good Recv
  ---------------------------------------------------------------H Happy
`

func TestParseBackend(t *testing.T) {
	for listing, want := range map[string]BackendState{
		backendListing:                           {Mark: Healthy, Probed: true, ProbeSick: true, LastProbePassed: true},
		"v-1.web probe 2/8 sick Mon\n--HH Happy": {Mark: Auto, Probed: true, ProbeSick: true},
		"v-1.web sick 0/0 healthy Mon":           {Mark: Sick},
		"v-1.web probe Sick 0/3 Mon":             {Mark: Auto, ProbeSick: true},
		"v-1.website sick 0/3 sick Mon\n":        {Mark: Auto},
	} {
		if got := parseBackend(listing, "v-1.web"); got != want {
			t.Errorf("%q gives %+v, want %+v", listing, got, want)
		}
	}
}

func FuzzReplies(f *testing.F) {
	for _, seed := range []string{
		challenge + reply(200, "varnish-7.1.1 revision 7"), reply(200, vclListing), reply(201, backendListing),
		reply(200, `[2, ["param.show"], 1.0, {"value": "a", "default": "b"}]`), "200 -1      \n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		_, _ = Login(t.Context(), script{bytes.NewReader(stream)}, nil)
		rest := bytes.NewReader(stream)
		_, body, err := readReply(rest)
		if err != nil {
			return
		}
		// The next reply must start where this one ends.
		if used := len(stream) - rest.Len(); used != headerSize+len(body)+1 || !bytes.HasPrefix(stream[headerSize:], []byte(body)) {
			t.Fatalf("read %d bytes for the body %q", used, body)
		}
		parseVCLs(body)
		parseBackend(body, "v-1.web")
		_, _ = parseParam(body)
	})
}

func FuzzEscape(f *testing.F) {
	f.Add("a \"b\" \\n\nstop << EOF\r\x00é")
	f.Fuzz(func(t *testing.T, arg string) {
		word := escape(arg)
		if back, err := strconv.Unquote(`"` + word + `"`); arg != "" && (err != nil || back != arg || strings.ContainsAny(word, "\" \t\r\n\x00")) {
			t.Fatalf("%q became %s", arg, word)
		}
	})
}
