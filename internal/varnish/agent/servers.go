package agent

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/internal/varnish/purge"
	"github.com/zonewise/zonewise/internal/varnish/usage"
	"github.com/zonewise/zonewise/internal/varnish/warm"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

const requestTimeout = 30 * time.Second

// serveHTTP serves handler on a port until ctx ends. Go takes 0.0.0.0 to include IPv6.
func serveHTTP(ctx context.Context, running *sync.WaitGroup, host string, port int, handler http.Handler) error {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil {
		return err
	}
	server := &http.Server{Handler: handler, ReadTimeout: requestTimeout, WriteTimeout: 2 * requestTimeout, IdleTimeout: 5 * time.Minute}
	running.Go(func() { _ = server.Serve(listener) }) // it ends only when closed
	context.AfterFunc(ctx, func() { _ = server.Close() })
	return nil
}

func (a *agent) listen(ctx context.Context, running *sync.WaitGroup) error {
	health := http.NewServeMux()
	health.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	health.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		s := a.status.Load()
		if unready := cmp.Or(s.unready, a.warm.Unready()); unready != "" {
			http.Error(w, unready, http.StatusServiceUnavailable)
		} else {
			fmt.Fprintln(w, "serving", s.vcl)
		}
	})
	health.Handle("POST "+purge.MessagePath, a.purger.messages(a.warm))
	health.Handle(warm.PathPrefix, a.warm.Handler())
	// A compressor takes a megabyte, which a few kilobytes of text do not repay.
	own := http.NewServeMux()
	own.Handle("GET /metrics", promhttp.HandlerFor(a.metrics.registry, promhttp.HandlerOpts{DisableCompression: true}))
	own.Handle("GET "+usage.Path, a.meter)
	counters := http.NewServeMux()
	counters.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "Varnish's counters are at /metrics") })
	counters.Handle("GET /metrics", a.counters(ctx))

	for port, handler := range map[int]http.Handler{v1alpha1.AgentHealthPort: health, v1alpha1.AgentMetricsPort: own, v1alpha1.ExporterPort: counters} {
		if err := serveHTTP(ctx, running, a.config.ListenHost, port, handler); err != nil {
			return err
		}
	}
	return nil
}

// counters runs one varnishstat at a time, however many scrapes arrive.
func (a *agent) counters(ctx context.Context) http.HandlerFunc {
	var turn sync.Mutex
	read := func(request *http.Request) (*admin.Exposition, *status) {
		turn.Lock()
		defer turn.Unlock()
		limited, cancel := context.WithTimeout(request.Context(), requestTimeout)
		defer cancel()
		for attempt := 1; ; attempt++ {
			before := a.status.Load()
			exposition := admin.NewExposition(before.vcl)
			if err := admin.ReadCounters(limited, a.config.VarnishWorkdir, exposition.Add); err != nil {
				klog.FromContext(ctx).Error(err, "Cannot read Varnish's counters")
				return admin.NewExposition(before.vcl), before
			}
			// A reload in between may have taken the backends' counters away.
			if a.status.Load().vcl == before.vcl || attempt == 3 {
				return exposition, before
			}
		}
	}
	return func(w http.ResponseWriter, request *http.Request) {
		exposition, s := read(request)
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		_ = exposition.Write(w, s.version, s.unready == "") // the scraper has left
	}
}
