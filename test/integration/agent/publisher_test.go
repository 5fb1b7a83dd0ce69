package agent_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
)

// publisher is a backend whose pages are the number of their edition.
type publisher struct {
	*backend
	mu    sync.Mutex
	pages map[string]*publishedPage
}

// publishedPage is found by its path alone.
type publishedPage struct {
	edition, fetches int
	header           http.Header
	// beforeHeader and beforeBody, if set, hold a fetch up that has read its edition.
	beforeHeader, beforeBody func()
}

func (s *site) addPublisher() *publisher {
	p := &publisher{backend: s.addBackend(podSpec{name: "publisher"}), pages: map[string]*publishedPage{}}
	p.Kill()
	var listener net.Listener
	Eventually(s.T, func() (err error) {
		listener, err = net.Listen("tcp", net.JoinHostPort(p.IP, strconv.Itoa(p.Port)))
		return err
	})
	server := &http.Server{Handler: p, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	s.Cleanup(func() { server.Close() })
	return p
}

// edit changes a page, and returns it as it is then.
func (p *publisher) edit(path string, change func(*publishedPage)) publishedPage {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pages[path] == nil {
		p.pages[path] = &publishedPage{edition: 1}
	}
	change(p.pages[path])
	return *p.pages[path]
}

func (p *publisher) publish(path string) (edition int) {
	return p.edit(path, func(page *publishedPage) { page.edition++ }).edition
}

func (p *publisher) fetches(path string) int { return p.edit(path, func(*publishedPage) {}).fetches }

func (p *publisher) setHeader(path, name string, values ...string) {
	p.edit(path, func(page *publishedPage) { page.header = http.Header{name: values} })
}

func (p *publisher) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	page := p.edit(r.URL.Path, func(page *publishedPage) { page.fetches++ })
	w.Header().Set("Cache-Control", "max-age=3600")
	for name, values := range page.header {
		w.Header()[name] = values
	}
	if page.beforeHeader != nil {
		page.beforeHeader()
	}
	if page.beforeBody != nil {
		_ = http.NewResponseController(w).Flush()
		page.beforeBody()
	}
	fmt.Fprint(w, page.edition)
}

// holdOnce returns a step that stops the first fetch until release, and a channel that tells of that fetch.
func holdOnce(ctx context.Context) (step func(), reached <-chan struct{}, release func()) {
	ctx, release = context.WithCancel(ctx)
	arrived := make(chan struct{})
	var once sync.Once
	return func() {
		once.Do(func() { close(arrived) })
		<-ctx.Done()
	}, arrived, release
}

// insistOnPurge sends a purge again if it timed out, as it can on a busy machine.
func (v *varnishPod) insistOnPurge(body string) (r response, err error) {
	for range 5 {
		r, err = v.postPurge(body, purgeToken)
		if !strings.Contains(r.body, "i/o timeout") && !strings.Contains(r.body, "deadline exceeded") {
			break
		}
	}
	return r, err
}

// mustPurge requires that the purge reaches every pod.
func (v *varnishPod) mustPurge(body string) {
	v.Helper()
	if r := Must(v.insistOnPurge(body))(v.T); r.status != http.StatusOK || strings.Contains(r.body, "warning") {
		v.Fatalf("%.200s gives %d %s", body, r.status, r.body)
	}
}

func jsonList(field string, values ...string) string {
	list, _ := json.Marshal(values)
	return fmt.Sprintf(`{%q:%s}`, field, list)
}

// expectPurged calls purge with pages in each pod's cache. Exactly those of want must then be fetched
// again. A page is written as host/path.
func expectPurged(pods []*varnishPod, pages []string, what string, purge func(), want ...string) {
	pods[0].Helper()
	missing := func(v *varnishPod) []string {
		return slices.DeleteFunc(slices.Clone(pages), func(page string) bool {
			host, path, _ := strings.Cut(page, "/")
			return v.get("/"+path, "Host", host).hit()
		})
	}
	for _, v := range pods {
		missing(v)
	}
	purge()
	for _, v := range pods {
		if got := missing(v); !slices.Equal(got, want) {
			v.Errorf("%.200s purged %.40q on %s, want %.40q", what, got, v.name, want)
		}
	}
}
