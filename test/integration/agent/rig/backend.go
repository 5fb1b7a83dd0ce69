package rig

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zonewise/zonewise/test/framework/blackhole"
)

// ProbePath is where a backend answers probes, which it does not count as requests.
const ProbePath = "/probe"

// Backend is an HTTP server that answers with its name, followed by the request's body.
type Backend struct {
	IP   string
	Port int
	// FailProbes makes ProbePath answer 503.
	FailProbes atomic.Bool

	handler     atomic.Pointer[http.HandlerFunc]
	kill        func()
	mu          sync.Mutex
	name        string
	requests    int
	first, last time.Time
}

// Serve starts a backend. Port 0 picks a free one. The query "status" sets a response's status.
func Serve(name, ip string, port int) (*Backend, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(ip, strconv.Itoa(port)))
	if err != nil {
		return nil, err
	}
	b := &Backend{name: name, IP: ip, Port: listener.Addr().(*net.TCPAddr).Port}
	b.serve(listener)
	return b, nil
}

func (b *Backend) serve(listener net.Listener) {
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(b.answer)}
	b.kill = func() { _, _ = server.Close(), listener.Close() } // Serve may not have the listener yet
	go func() { _ = server.Serve(listener) }()                  // it ends only when closed
}

// Restart kills the backend if it runs, and starts it on a listener that can lose power.
func (b *Backend) Restart() (*blackhole.Listener, error) {
	b.Kill()
	listener, err := blackhole.Listen(net.JoinHostPort(b.IP, strconv.Itoa(b.Port)))
	if err == nil {
		b.serve(listener)
	}
	return listener, err
}

func (b *Backend) answer(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == ProbePath {
		if b.FailProbes.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return
	}
	b.mu.Lock()
	if b.last = time.Now(); b.requests == 0 {
		b.first = b.last
	}
	b.requests++
	b.mu.Unlock()
	if handler := b.handler.Load(); handler != nil {
		(*handler)(w, r)
		return
	}
	body, _ := io.ReadAll(r.Body) // the caller sees a short echo
	if status, err := strconv.Atoi(r.URL.Query().Get("status")); err == nil {
		w.WriteHeader(status)
	}
	fmt.Fprintf(w, "%s%s", b.Name(), body)
}

// Handle replaces the backend's answers. Requests are still counted.
func (b *Backend) Handle(handler http.HandlerFunc) { b.handler.Store(&handler) }

// Name returns what the backend answers with.
func (b *Backend) Name() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.name
}

// Rename changes that.
func (b *Backend) Rename(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.name = name
}

// Seen returns the number of requests since Reset, and when the first and the last arrived.
func (b *Backend) Seen() (requests int, first, last time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.requests, b.first, b.last
}

// Reset forgets the requests so far.
func (b *Backend) Reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.requests, b.first, b.last = 0, time.Time{}, time.Time{}
}

// Kill cuts every connection.
func (b *Backend) Kill() { b.kill() }
