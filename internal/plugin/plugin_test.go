package plugin

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"

	"github.com/zonewise/zonewise/internal/varnish/backends"
)

func TestKindsAreSpelledAsForKubectl(t *testing.T) {
	for word, want := range map[string]string{
		"deploy": "Deployment", "Deployments": "Deployment", "deployment.apps": "Deployment", "sts.v1.apps": "StatefulSet",
		"varnishcluster.caching.ibm.com": "VarnishCluster", "zcb": "CouchbaseCluster",
		"couchbasecluster.couchbase.com": "", "deployment.webapps": "", "pod": "", "": "",
	} {
		if k, err := lookupKind(word); k.name != want || (err == nil) != (want != "") {
			t.Errorf("%q gives %q and %v, want %q", word, k.name, err, want)
		}
	}
}

// panicking answers each list with no items, or one cluster, and panics on one path.
type panicking struct{ path string }

func (p panicking) RoundTrip(request *http.Request) (*http.Response, error) {
	body := `{"items":[]}`
	switch path := request.URL.Path; {
	case strings.HasSuffix(path, p.path):
		panic("a bug")
	case strings.HasSuffix(path, "/varnishclusters"):
		body = `{"items":[{"metadata":{"namespace":"shop","name":"web"}}]}`
	}
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func panickingSession(t *testing.T, path string) *session {
	t.Helper()
	t.Setenv("KUBECONFIG", t.TempDir()+"/none")
	s := &session{flags: genericclioptions.NewConfigFlags(false)}
	*s.flags.APIServer = "http://127.0.0.1:1" // never dialled
	s.flags.WrapConfigFn = func(config *rest.Config) *rest.Config {
		config.Wrap(func(http.RoundTripper) http.RoundTripper { return panicking{path} })
		return config
	}
	if err := s.connect(); err != nil {
		t.Fatal(err)
	}
	return s
}

func TestPanicInAParallelReadFailsTheCommand(t *testing.T) {
	for _, path := range []string{"/varnishclusters", "/couchbaseclusters", "/shop/pods"} {
		if _, err := panickingSession(t, path).zones(t.Context(), nil); err == nil || !strings.HasPrefix(err.Error(), "panic: a bug") {
			t.Errorf("%s: have %v", path, err)
		}
	}
}

func TestPanicInAPortForwardFailsTheDial(t *testing.T) {
	_, err := panickingSession(t, "/portforward").forward(t.Context(), backends.Endpoint{Namespace: "shop", Name: "web-0"}, 6082)
	if err == nil || !strings.Contains(err.Error(), "panic: a bug") {
		t.Errorf("have %v", err)
	}
}
