package agent_test

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
)

// shop is a Varnish pod in front of origins that share one handler.
type shop struct {
	*varnishPod
	origins []*backend
}

// newShop takes the default VCL if files is nil. The arguments go to varnishd.
func newShop(t *testing.T, files map[string]string, origins int, handler http.HandlerFunc, args ...string) shop {
	s := newSite(t, files)
	sh := shop{varnishPod: s.prepareVarnish("a")}
	for i := range origins {
		sh.origins = append(sh.origins, s.addBackend(podSpec{name: fmt.Sprint("origin-", i)}))
		sh.origins[i].Handle(handler)
	}
	Check(t, sh.Start(append([]string{"-f", ""}, args...)...))
	sh.startAgent()
	sh.awaitReady()
	return sh
}

// fetches returns how many requests the origins get during act.
func (s shop) fetches(act func()) (total int) {
	for _, origin := range s.origins {
		origin.Reset()
	}
	act()
	for _, origin := range s.origins {
		n, _, _ := origin.Seen()
		total += n
	}
	return total
}

// page returns a URL whose query holds the headers that setHeaders answers with, as name, value pairs.
func page(path string, headers ...string) string {
	query := url.Values{}
	for pair := range slices.Chunk(headers, 2) {
		query.Add(pair[0], pair[1])
	}
	return path + "?" + query.Encode()
}

// setHeaders copies the query's capitalized names into the response.
func setHeaders(w http.ResponseWriter, r *http.Request) {
	for name, values := range r.URL.Query() {
		if name != strings.ToLower(name) {
			w.Header()[name] = values
		}
	}
}

// releasedVCL is the ConfigMap of a cluster that was created before there was a library.
func releasedVCL(t *testing.T) map[string]string {
	files := map[string]string{}
	for _, name := range []string{entrypoint, "backends.vcl.tmpl"} {
		files[name] = string(Must(os.ReadFile(filepath.Join("testdata", "released", name)))(t))
	}
	return files
}
