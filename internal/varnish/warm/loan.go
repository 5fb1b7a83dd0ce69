package warm

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

const (
	renewInterval, retryInterval = time.Second, 100 * time.Millisecond
	// patience is how long a lender may fail to renew a lease.
	patience = 5 * time.Second
	// askAhead is for how many more seconds a renewal lets misses go to the lender.
	askAhead = 2
)

var errBehind = errors.New("it has missed a purge")

// refusal is an answer that asking again does not change.
type refusal struct{ error }

// loan is a borrower's side of a lease.
type loan struct {
	backends.Endpoint
	start *start
	// index is the lender's number in the VCL.
	index   int
	client  *http.Client
	limiter *rate.Limiter
	// granted is closed by the first lease.
	granted chan struct{}
	// ctx ends with the loan, and says why.
	ctx context.Context
	end context.CancelCauseFunc
}

func newLoan(s *start, index int) *loan {
	l := &loan{
		Endpoint: s.lenders[index], start: s, index: index, limiter: rate.NewLimiter(1, 100), granted: make(chan struct{}),
		client: &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true, ResponseHeaderTimeout: 3 * patience}},
	}
	l.ctx, l.end = context.WithCancelCause(s.ctx)
	return l
}

// hold renews the lease until the loan ends.
func (l *loan) hold() {
	dir := filepath.Join(l.start.cache.Dir, vcl.AskedDir, l.IP)
	granted := sync.OnceFunc(func() { close(l.granted) })
	defer os.RemoveAll(dir)
	for deadline := time.Now().Add(patience); l.ctx.Err() == nil; {
		pause := retryInterval
		ask, err := l.renew(deadline)
		if _, refused := errors.AsType[refusal](err); refused || errors.Is(err, syscall.ECONNREFUSED) || err != nil && time.Until(deadline) < 2*retryInterval {
			l.end(err)
		} else if err == nil {
			deadline, pause = time.Now().Add(renewInterval+patience), renewInterval
			if ask {
				err = allowAsking(dir)
			}
			if err != nil {
				l.end(err)
			}
			granted()
		}
		select {
		case <-l.ctx.Done():
		case <-time.After(pause):
		}
	}
}

// renew also reports whether misses should go to the lender.
func (l *loan) renew(deadline time.Time) (ask bool, err error) {
	s, peers := l.start, l.start.cache.Peers()
	copying := s.progress().Phase == v1alpha1.WarmStartCopying
	i := slices.IndexFunc(peers, func(peer backends.Backend) bool { return peer.Endpoint == l.Endpoint })
	// A pod that is asked would not finish draining.
	if i < 0 || peers[i].Terminating && !copying {
		return false, refusal{errors.New("it is gone")}
	}
	if slices.ContainsFunc(peers, func(peer backends.Backend) bool { return peer.Name == s.cache.Pod && peer.Terminating }) {
		return false, refusal{errors.New("this pod is terminating")}
	}
	secret, err := s.cache.Secret()
	if err != nil {
		return false, err
	}
	body, err := json.Marshal(leaseRequest{state: s.state, Pod: s.cache.Pod, Copying: copying})
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithDeadline(l.ctx, deadline)
	defer cancel()
	response, err := l.call(ctx, http.MethodPost, leasePath, body, sign(body, secret))
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	var granted grant
	if err := json.NewDecoder(io.LimitReader(response.Body, maxLeaseMessage)).Decode(&granted); err != nil {
		return false, err
	}
	if s.suspect(append(granted.Behind, s.cache.Behind()...), l.Name) {
		return false, refusal{errBehind}
	}
	l.limiter.SetLimit(rate.Limit(granted.Rate))

	// The agent's answer says nothing of its varnishd, or of the way there.
	probe := &session{address: net.JoinHostPort(l.IP, strconv.Itoa(int(l.Port)))}
	defer probe.close()
	if _, err := probe.get(ctx, "/\rHost: zonewise", vcl.WarmHeader+": "+s.state.Token); err != nil {
		return false, fmt.Errorf("its varnishd does not answer: %w", err)
	}
	return s.limits.askFor > 0 && !peers[i].Terminating, nil
}

// call sends a request to the lender's agent. Any status but 200 is an error.
func (l *loan) call(ctx context.Context, method, path string, body []byte, signature string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+net.JoinHostPort(l.IP, strconv.Itoa(v1alpha1.AgentHealthPort))+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set(signatureHeader, signature)
	request.Header.Set(vcl.WarmHeader, l.start.state.Token)
	response, err := l.client.Do(request)
	if err != nil || response.StatusCode == http.StatusOK {
		return response, err
	}
	defer response.Body.Close()
	reason, _ := io.ReadAll(io.LimitReader(response.Body, 200)) // any part of it helps
	switch err = errors.New(strings.TrimSpace(string(reason))); response.StatusCode {
	case http.StatusServiceUnavailable:
		return nil, err
	case http.StatusNotFound:
		return nil, refusal{errors.New("its agent is too old to lend")}
	default:
		return nil, refusal{err}
	}
}

// allowAsking fills one directory of vcl.AskedDir. The permission runs out by itself if the agent dies.
func allowAsking(dir string) error {
	now := time.Now().Unix()
	name := func(second int64) string { return filepath.Join(dir, strconv.FormatInt(second, 10)) }
	err := os.MkdirAll(dir, 0o755)
	for ahead := range int64(askAhead + 1) {
		err = errors.Join(err, os.WriteFile(name(now+ahead), nil, 0o644))
		_ = os.Remove(name(now - 1 - ahead)) // the whole directory goes in the end
	}
	return err
}
