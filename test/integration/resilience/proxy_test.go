package resilience

import (
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/zonewise/zonewise/test/framework"
)

// proxied returns a kubeconfig with the operator's permissions, whose requests pass through
// intercept. That may change a request, or return the error with which to answer it.
func proxied(t *testing.T, intercept func(*http.Request) *apierrors.StatusError) string {
	config := framework.Must(clientcmd.BuildConfigFromFlags("", kubeconfig))(t)
	proxy := httputil.NewSingleHostReverseProxy(framework.Must(url.Parse(config.Host))(t))
	proxy.Transport, proxy.FlushInterval, proxy.ErrorLog = framework.Must(rest.TransportFor(config))(t), -1, log.New(io.Discard, "", 0)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		err := intercept(r)
		if err == nil {
			proxy.ServeHTTP(w, r)
			return
		}
		status := err.Status()
		status.APIVersion, status.Kind = "v1", "Status"
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(int(status.Code))
		_ = json.NewEncoder(w).Encode(status) // the caller may have gone
	}))
	t.Cleanup(func() {
		// Close alone would wait for the watches of a client that is still running.
		_ = server.Config.Close()
	})

	file := framework.Must(clientcmd.LoadFromFile(kubeconfig))(t)
	for _, cluster := range file.Clusters {
		cluster.Server, cluster.CertificateAuthority = server.URL, ""
	}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	framework.Check(t, clientcmd.WriteToFile(*file, path))
	return path
}
