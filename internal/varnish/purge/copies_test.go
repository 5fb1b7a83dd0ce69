package purge

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/zonewise/zonewise/internal/varnish/backends"
)

// Whenever a pod is purged, it copies at once whatever one of its lenders still has.
func TestNoCopyOutlastsAPurge(t *testing.T) {
	for seed := range uint64(200) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			var mu sync.Mutex
			var all, known []backends.Backend
			stale, borrowers := map[backends.Endpoint]bool{}, map[backends.Endpoint][]backends.Endpoint{}
			for i := range 2 + random.IntN(6) {
				pod := backends.Backend{Endpoint: backends.Endpoint{Name: fmt.Sprint(i)}}
				for range min(i, 1+random.IntN(3)) {
					lender := all[random.IntN(i)].Endpoint
					borrowers[lender] = append(borrowers[lender], pod.Endpoint)
				}
				if all, stale[pod.Endpoint] = append(all, pod), true; i == 0 || random.IntN(4) > 0 {
					known = append(known, pod)
				}
			}
			results, err := onEach(known, func(pod backends.Backend) (Receipt, error) {
				mu.Lock()
				delay := time.Duration(random.IntN(1000))
				mu.Unlock()
				time.Sleep(delay)
				mu.Lock()
				defer mu.Unlock()
				stale[pod.Endpoint] = slices.ContainsFunc(all, func(lender backends.Backend) bool {
					return stale[lender.Endpoint] && slices.Contains(borrowers[lender.Endpoint], pod.Endpoint)
				})
				return Receipt{Borrowers: borrowers[pod.Endpoint]}, nil
			})
			if err != nil || len(results) != len(all) || slices.ContainsFunc(all, func(pod backends.Backend) bool { return stale[pod.Endpoint] }) {
				t.Fatalf("seed %d: %v are stale after %v, with the borrowers %v: %v", seed, stale, results, borrowers, err)
			}
		})
	}
}

func TestPurgeThatALenderMissesFollowsItsBorrower(t *testing.T) {
	for _, comesBack := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			lender, borrower := twoPods[0], twoPods[1]
			var mu sync.Mutex
			pods, cutOff := twoPods, true
			var received []Message
			dial := func(_ context.Context, pod backends.Endpoint, _ int) (io.ReadWriteCloser, error) {
				mu.Lock()
				defer mu.Unlock()
				if pod == lender.Endpoint && cutOff {
					return nil, errors.New("no route")
				}
				client, server := net.Pipe()
				go func() {
					defer server.Close()
					request, err := http.ReadRequest(bufio.NewReader(server))
					if err != nil {
						return
					}
					reply := httptest.NewRecorder()
					message, _ := readMessage(reply, request, noSecret)
					receipt := Receipt{Borrowers: []backends.Endpoint{borrower.Endpoint}}
					if mu.Lock(); pod == borrower.Endpoint {
						received, receipt = append(received, message), Receipt{}
					}
					mu.Unlock()
					_ = gob.NewEncoder(reply).Encode(receipt)
					response := reply.Result()
					defer response.Body.Close()
					_ = response.Write(server)
				}()
				return client, nil
			}
			b := NewBroadcaster(t.Context(), Sender{Secret: noSecret, Dial: dial}, borrower.Name, func() []backends.Backend {
				mu.Lock()
				defer mu.Unlock()
				return slices.Clone(pods)
			})
			targets := Targets{{Path: "/a"}}
			if _, err := b.Purge(targets); err == nil || !slices.Equal(b.Behind(), []string{lender.Name}) {
				t.Fatalf("%v are behind after %v", b.Behind(), err)
			}

			mu.Lock()
			want := Message{Targets: targets}
			if received, cutOff = nil, false; !comesBack {
				pods, want.Lender = pods[1:], lender.Endpoint
			}
			mu.Unlock()
			time.Sleep(time.Second)
			synctest.Wait()
			if len(received) != 1 || !slices.Equal(received[0].Targets, targets) || received[0].Lender != want.Lender {
				t.Errorf("the borrower has received %+v, want %+v", received, want)
			}
		})
	}
}
