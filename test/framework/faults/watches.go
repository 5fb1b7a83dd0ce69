package faults

import (
	"context"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Hold keeps back the watch events of a resource, such as "pods", so that its caches go stale.
// They arrive after release or Heal, unless ExpireWatches drops them first.
func (i *Injector) Hold(resource string) (release func()) {
	w := &i.watches
	w.mu.Lock()
	defer w.mu.Unlock()
	gate := make(chan struct{})
	release = sync.OnceFunc(func() { close(gate) })
	w.holds = append(w.holds, hold{resource: resource, gate: gate, release: release})
	return release
}

// ExpireWatches cuts every watch, drops what was held back, and makes informers list again.
func (i *Injector) ExpireWatches() {
	w := &i.watches
	w.mu.Lock()
	defer w.mu.Unlock()
	for stream := range w.streams {
		w.expired[stream.resource]++
		stream.cut()
	}
	clear(w.streams)
}

// Watched returns the resources that are being watched now.
func (i *Injector) Watched() []string {
	w := &i.watches
	w.mu.Lock()
	defer w.mu.Unlock()
	resources := map[string]bool{}
	for stream := range w.streams {
		resources[stream.resource] = true
	}
	return slices.Sorted(maps.Keys(resources))
}

type hold struct {
	resource string
	gate     chan struct{}
	release  func()
}

type watches struct {
	mu      sync.Mutex
	holds   []hold
	streams map[*stream]bool
	// expired counts, by resource, the cut watches whose resumption is yet to be refused.
	expired map[string]int
}

func (w *watches) releaseAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, h := range w.holds {
		h.release()
	}
	w.holds = nil
}

func (w *watches) open(resource string, request *http.Request, next http.RoundTripper) (*http.Response, error) {
	w.mu.Lock()
	expired := w.expired[resource] > 0
	if expired {
		w.expired[resource]--
	}
	w.mu.Unlock()
	if expired {
		return statusReply(request, http.StatusGone, metav1.StatusReasonExpired), nil
	}

	ctx, cut := context.WithCancel(request.Context())
	response, err := next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		cut()
		return nil, err
	}
	s := &stream{body: response.Body, resource: resource, watches: w, done: ctx.Done(), cut: cut}
	response.Body = s
	w.mu.Lock()
	defer w.mu.Unlock()
	w.streams[s] = true
	return response, nil
}

// stream is the body of one watch.
type stream struct {
	body     io.ReadCloser
	resource string
	watches  *watches
	done     <-chan struct{}
	cut      func()
}

func (s *stream) Read(buffer []byte) (int, error) {
	n, err := s.body.Read(buffer)
	s.watches.mu.Lock()
	holds := s.watches.holds
	s.watches.mu.Unlock()
	for _, h := range holds {
		if h.resource == s.resource {
			select {
			case <-h.gate:
			case <-s.done:
			}
		}
	}
	select {
	case <-s.done:
		return 0, io.EOF
	default:
		return n, err
	}
}

func (s *stream) Close() error {
	s.watches.mu.Lock()
	delete(s.watches.streams, s)
	s.watches.mu.Unlock()
	s.cut()
	return s.body.Close()
}
