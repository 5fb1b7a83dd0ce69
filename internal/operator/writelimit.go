package operator

import (
	"context"
	"net/http"
	"strings"
	"sync"
)

const (
	// sharedWrites may be in flight for any namespaces. The rest, up to maxWrites, are kept for
	// namespaces that have none in flight.
	sharedWrites = 32
	// maxWrites is well under the 244 seats that an API server gives all service accounts by default.
	maxWrites = 96
)

// writeLimiter bounds the writes that all loops have in flight. One that hangs in a webhook keeps
// its seat in the API server, and enough of them would starve our Leases and everyone's clients.
type writeLimiter struct {
	mu          sync.Mutex
	total       int
	byNamespace map[string]int
	// released is closed and replaced whenever a write ends.
	released chan struct{}
}

func newWriteLimiter() *writeLimiter {
	return &writeLimiter{byNamespace: map[string]int{}, released: make(chan struct{})}
}

func (l *writeLimiter) acquire(ctx context.Context, namespace string) error {
	for {
		l.mu.Lock()
		if l.total < sharedWrites || l.total < maxWrites && l.byNamespace[namespace] == 0 {
			l.total++
			l.byNamespace[namespace]++
			l.mu.Unlock()
			return nil
		}
		released := l.released
		l.mu.Unlock()
		select {
		case <-released:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (l *writeLimiter) release(namespace string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.total--
	if l.byNamespace[namespace]--; l.byNamespace[namespace] == 0 {
		delete(l.byNamespace, namespace)
	}
	close(l.released)
	l.released = make(chan struct{})
}

func (l *writeLimiter) wrap(next http.RoundTripper) http.RoundTripper {
	return limitedTransport{l, next}
}

type limitedTransport struct {
	limiter *writeLimiter
	next    http.RoundTripper
}

func (t limitedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		_, path, _ := strings.Cut(request.URL.Path, "/namespaces/")
		namespace, _, _ := strings.Cut(path, "/")
		if err := t.limiter.acquire(request.Context(), namespace); err != nil {
			return nil, err
		}
		defer t.limiter.release(namespace)
	}
	return t.next.RoundTrip(request)
}
