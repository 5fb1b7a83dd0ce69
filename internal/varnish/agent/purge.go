package agent

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"

	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/purge"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

const (
	maxPurgeBody = 64 << 10
	// maxPurges bounds the connections that purges hold to each management port.
	maxPurges = 4
)

// purger serves the purge endpoint while the spec enables it.
type purger struct {
	config  Config
	inputs  *inputs
	metrics *metrics
	running *sync.WaitGroup
	// stop is nil while the port is closed.
	stop context.CancelFunc
}

type purgeReply struct {
	Error string         `json:"error,omitempty"`
	Pods  []purge.Result `json:"pods,omitempty"`
}

func (p *purger) sync(ctx context.Context) error {
	vc, found := p.inputs.ownCluster()
	switch enabled := found && vc.Spec.Purge.Enabled; {
	case enabled && p.stop == nil:
		ctx, stop := context.WithCancel(ctx)
		if err := serveHTTP(ctx, p.running, p.config.ListenHost, v1alpha1.PurgePort, p.handler(klog.FromContext(ctx), vc)); err != nil {
			stop()
			return err
		}
		p.stop = stop
	case !enabled && p.stop != nil:
		p.stop()
		p.stop = nil
	}
	return nil
}

func (p *purger) handler(logger klog.Logger, vc *v1alpha1.VarnishCluster) http.Handler {
	turns := make(chan struct{}, maxPurges)
	answer := func(w http.ResponseWriter, r *http.Request) (status int, results []purge.Result, err error) {
		if status, err := p.authenticate(w, r); err != nil {
			return status, nil, err
		}
		request, err := decodePurge(http.MaxBytesReader(w, r.Body, maxPurgeBody))
		if err != nil {
			return http.StatusBadRequest, nil, err
		}
		secret, err := os.ReadFile(p.config.SecretFile)
		if err == nil && !p.inputs.peers.HasSynced() {
			err = errors.New("the cluster's pods are not known yet")
		}
		if err != nil {
			return http.StatusServiceUnavailable, nil, err
		}
		select {
		case turns <- struct{}{}:
			defer func() { <-turns }()
		case <-r.Context().Done():
			return http.StatusServiceUnavailable, nil, r.Context().Err()
		}

		results, err = purge.Purge(r.Context(), request, backends.Peers(vc, p.inputs.peers.List(""), p.inputs.nodeLabels), secret, purge.Direct)
		if err != nil {
			p.metrics.purges.WithLabelValues("error").Inc()
			logger.Error(err, "Purge failed", "request", request, "pods", results)
			return http.StatusBadGateway, results, err
		}
		p.metrics.purges.WithLabelValues("success").Inc()
		logger.V(2).Info("Purged", "request", request, "pods", len(results))
		return http.StatusOK, results, nil
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /purge", func(w http.ResponseWriter, r *http.Request) {
		status, results, err := answer(w, r)
		reply := purgeReply{Pods: results}
		if err != nil {
			reply.Error = err.Error()
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(reply) // the caller has left
	})
	return mux
}

// authenticate reads the token each time, because the kubelet mounts and updates it late.
func (p *purger) authenticate(w http.ResponseWriter, r *http.Request) (status int, err error) {
	file, err := os.ReadFile(p.config.PurgeTokenFile)
	token := strings.TrimSpace(string(file))
	if err != nil || token == "" {
		return http.StatusServiceUnavailable, errors.New("the purge token has not reached this pod yet")
	}
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare([]byte(strings.TrimSpace(given)), []byte(token)) != 1 {
		w.Header().Set("WWW-Authenticate", "Bearer")
		return http.StatusUnauthorized, errors.New("send the purge token as Authorization: Bearer <token>")
	}
	return http.StatusOK, nil
}

// decodePurge is strict, so that a misspelt field or a second request is never taken as purged.
func decodePurge(body io.Reader) (purge.Request, error) {
	var request purge.Request
	decoder := json.NewDecoder(body)
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&request)
	if err == nil && decoder.More() {
		err = errors.New("more follows the first object")
	}
	if err != nil {
		return request, fmt.Errorf(`the body must be one JSON object such as {"url": "/page"}: %w`, err)
	}
	return request, request.Validate()
}
