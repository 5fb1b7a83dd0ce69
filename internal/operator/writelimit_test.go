package operator

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

// hangingServer answers only reads, and writes in the namespace "healthy".
type hangingServer struct{ hanging, answered atomic.Int32 }

func (s *hangingServer) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method == http.MethodGet || strings.Contains(request.URL.Path, "/healthy/") {
		s.answered.Add(1)
	} else {
		s.hanging.Add(1)
		<-request.Context().Done()
	}
	return nil, http.ErrAbortHandler
}

func TestHangingWritesAreBoundedAndLeaveRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		server, limiter := &hangingServer{}, newWriteLimiter()
		send := func(method, namespace string) {
			for range 50 {
				request := httptest.NewRequestWithContext(ctx, method, "/api/v1/namespaces/"+namespace+"/pods", nil)
				go limiter.wrap(server).RoundTrip(request) //nolint:errcheck // the server counts
			}
			synctest.Wait()
		}
		for i := range maxWrites - sharedWrites {
			send(http.MethodPost, fmt.Sprint("slow-", i))
		}
		if send(http.MethodPost, "healthy"); server.answered.Load() != 50 {
			t.Errorf("%d of the healthy namespace's 50 writes went through", server.answered.Load())
		}
		for i := range maxWrites {
			send(http.MethodPut, fmt.Sprint("later-", i))
		}
		if send(http.MethodGet, "slow-0"); server.hanging.Load() != maxWrites || server.answered.Load() != 100 {
			t.Errorf("%d writes hang, and %d of 50 reads went through", server.hanging.Load(), server.answered.Load()-50)
		}
		cancel()
		if synctest.Wait(); limiter.total != 0 || len(limiter.byNamespace) != 0 {
			t.Errorf("%d writes still count, in %v", limiter.total, limiter.byNamespace)
		}
	})
}
