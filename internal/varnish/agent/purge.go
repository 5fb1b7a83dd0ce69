package agent

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/purge"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

// purgeDir is in the VCL directory, which varnishd sees and which outlives the containers.
const purgeDir = ".zonewise+purges"

// purger takes purges for its own varnishd, and serves the purge endpoint while the spec enables it.
type purger struct {
	config  Config
	inputs  *inputs
	metrics *metrics
	running *sync.WaitGroup

	local       *purge.Local
	broadcaster *purge.Broadcaster
	// stop is nil while the port is closed.
	stop context.CancelFunc
}

type purgeReply struct {
	Error string         `json:"error,omitempty"`
	Pods  []purge.Result `json:"pods,omitempty"`
}

func newPurger(ctx context.Context, config Config, in *inputs, m *metrics, running *sync.WaitGroup) *purger {
	p := &purger{config: config, inputs: in, metrics: m, running: running}
	p.local = purge.NewLocal(filepath.Join(config.VCLDir, purgeDir), config.VarnishWorkdir, p.dialVarnishd)
	p.broadcaster = purge.NewBroadcaster(ctx, purge.Sender{Dial: purge.Direct, Secret: p.secret}, config.PodName, p.peers)
	m.observePodsBehind(func() int { return len(p.broadcaster.Behind()) })
	running.Go(func() { p.local.Run(ctx) })
	return p
}

func (p *purger) secret() ([]byte, error) { return os.ReadFile(p.config.SecretFile) }

func (p *purger) dialVarnishd(ctx context.Context) (*admin.Client, error) {
	secret, err := p.secret()
	if err != nil {
		return nil, err
	}
	return admin.Dial(ctx, p.config.VarnishAddress, secret)
}

func (p *purger) peers() []backends.Backend {
	// The name is enough to tell its pods, which may outlast the cluster's object.
	vc := &v1alpha1.VarnishCluster{}
	vc.Namespace, vc.Name = p.config.Namespace, p.config.ClusterName
	return backends.Peers(vc, p.inputs.peers.List(""), p.inputs.nodeLabels)
}

// messages is the handler for other agents and the plugin.
func (p *purger) messages(copies purge.Copies) http.Handler {
	return purge.MessageHandler(p.secret, p.local, p.broadcaster, copies)
}

func (p *purger) sync(ctx context.Context) error {
	vc, found := p.inputs.ownCluster()
	switch enabled := found && vc.Spec.Purge.Enabled; {
	case enabled && p.stop == nil:
		ctx, stop := context.WithCancel(ctx)
		if err := serveHTTP(ctx, p.running, p.config.ListenHost, v1alpha1.PurgePort, p.endpoint(klog.FromContext(ctx))); err != nil {
			stop()
			return err
		}
		p.stop = stop
		p.running.Go(func() {
			if p.inputs.peers.WaitForSync(ctx) {
				p.broadcaster.Resume()
			}
		})
	case !enabled && p.stop != nil:
		p.stop()
		p.stop = nil
	}
	return nil
}

// purgeReader returns what a request names, or the status and the reason with which to refuse it.
type purgeReader func(http.ResponseWriter, *http.Request) (purge.Targets, int, error)

func (p *purger) endpoint(logger klog.Logger) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /purge", p.handler(logger, p.readJSON))
	fromApplication := p.handler(logger, p.readApplication)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The path is what is to be purged, so the mux must not tidy it.
		if purge.IsApplicationMethod(r.Method) {
			fromApplication(w, r)
		} else {
			mux.ServeHTTP(w, r)
		}
	})
}

func (p *purger) handler(logger klog.Logger, read purgeReader) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var reply purgeReply
		targets, status, err := read(w, r)
		if err == nil {
			status, reply.Pods, err = p.purge(logger, targets)
		} else {
			// Some applications never look at the reply.
			p.metrics.purges.WithLabelValues("refused").Inc()
			logger.V(2).Info("Refused a purge", "from", r.RemoteAddr, "reason", err.Error())
		}
		if err != nil {
			reply.Error = err.Error()
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(reply) // the caller has left
	}
}

func (p *purger) purge(logger klog.Logger, targets purge.Targets) (status int, results []purge.Result, err error) {
	if !p.inputs.peers.HasSynced() {
		return http.StatusServiceUnavailable, nil, errors.New("the cluster's pods are not known yet")
	}
	results, err = p.broadcaster.Purge(targets)
	logger.V(2).Info("Sent a purge", "first", targets[0], "count", len(targets), "pods", results)
	switch {
	case errors.Is(err, purge.ErrBusy):
		p.metrics.purges.WithLabelValues("refused").Inc()
		return http.StatusTooManyRequests, nil, err
	case err != nil:
		p.metrics.purges.WithLabelValues("error").Inc()
		return http.StatusBadGateway, results, err
	}
	p.metrics.purges.WithLabelValues("success").Inc()
	return http.StatusOK, results, nil
}

// readJSON reads the token each time, because the kubelet mounts and updates it late.
func (p *purger) readJSON(w http.ResponseWriter, r *http.Request) (purge.Targets, int, error) {
	file, err := os.ReadFile(p.config.PurgeTokenFile)
	token := strings.TrimSpace(string(file))
	if err != nil || token == "" {
		return nil, http.StatusServiceUnavailable, errors.New("the purge token has not reached this pod yet")
	}
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare([]byte(strings.TrimSpace(given)), []byte(token)) != 1 {
		w.Header().Set("WWW-Authenticate", "Bearer")
		return nil, http.StatusUnauthorized, errors.New("send the purge token as Authorization: Bearer <token>")
	}
	targets, err := decodePurge(http.MaxBytesReader(w, r.Body, purge.MaxSize))
	return targets, http.StatusBadRequest, err
}

// decodePurge is strict, so that a misspelt field or a second request is never taken as purged.
func decodePurge(body io.Reader) (purge.Targets, error) {
	var request purge.Request
	decoder := json.NewDecoder(body)
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&request)
	if err == nil && decoder.More() {
		err = errors.New("more follows the first object")
	}
	if err != nil {
		return nil, fmt.Errorf(`the body must be one JSON object such as {"url": "/page"}: %w`, err)
	}
	return request.Targets()
}

// readApplication goes by the connection's address alone, since anybody can write a header.
func (p *purger) readApplication(_ http.ResponseWriter, r *http.Request) (purge.Targets, int, error) {
	vc, found := p.inputs.ownCluster()
	if !found || !vc.Spec.Purge.FromBackends {
		return nil, http.StatusMethodNotAllowed, fmt.Errorf("%s requests need spec.purge.fromBackends", r.Method)
	}
	pods, known := p.inputs.backendPods()
	if !known {
		return nil, http.StatusServiceUnavailable, errors.New("the backend pods are not known yet")
	}
	if from, err := netip.ParseAddrPort(r.RemoteAddr); err != nil || !backends.HasAddress(vc, pods, from.Addr().Unmap()) {
		return nil, http.StatusForbidden, fmt.Errorf("%s is not a pod that spec.backend selects", from.Addr())
	}
	// An application that was given no host for the purge sends the address that it connects to.
	site := r.Host
	host := strings.ToLower((&url.URL{Host: site}).Hostname())
	if service, _, _ := strings.Cut(host, "."); net.ParseIP(host) != nil || service == vc.Name+"-purge" {
		site = ""
	}
	targets, err := purge.FromApplication(r, site)
	return targets, http.StatusBadRequest, err
}
