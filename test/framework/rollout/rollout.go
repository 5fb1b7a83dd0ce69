// Package rollout restarts a Varnish cluster on loopback under load, for the benchmarks and the demo.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/kubelet"
)

const (
	clients      = 16
	pollInterval = 200 * time.Millisecond
)

var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients, IdleConnTimeout: 2 * time.Second}, Timeout: 5 * time.Second}

// Site is a VarnishCluster in the namespace default.
type Site struct {
	*framework.Cluster
	Name string
}

// Ready returns the pods that a Service would send requests to.
func (s Site) Ready(ctx context.Context) ([]corev1.Pod, error) {
	list, err := s.Kube.CoreV1().Pods(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{LabelSelector: backends.PeerLabels(s.Name).String()})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return !kubelet.IsReady(&pod) || pod.DeletionTimestamp != nil }), nil
}

// Restart has Kubernetes replace each pod in turn, and returns the new ones once all are ready.
func (s Site) Restart(ctx context.Context) ([]corev1.Pod, error) {
	old, err := s.Ready(ctx)
	if err != nil {
		return nil, err
	}
	patch := fmt.Sprintf(`{"spec":{"updateStrategy":{"type":"RollingUpdate"},"podAnnotations":{"restarted":%q}}}`, time.Now().Format(time.RFC3339Nano))
	if _, err := s.Zonewise.VarnishV1alpha1().VarnishClusters(metav1.NamespaceDefault).Patch(ctx, s.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(len(old))*framework.Patience*2)
	defer cancel()
	for ; ; time.Sleep(pollInterval) {
		pods, err := s.Ready(ctx)
		if err != nil {
			return nil, fmt.Errorf("wait for the rollout: %w", err)
		}
		if len(pods) == len(old) && !slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
			return slices.ContainsFunc(old, func(other corev1.Pod) bool { return other.UID == pod.UID })
		}) {
			return pods, nil
		}
	}
}

// Get requests a numbered page of a pod, with headers as name, value pairs.
func Get(ctx context.Context, pod *corev1.Pod, page int, headers ...string) (hit bool, err error) {
	url := fmt.Sprintf("http://%s/pages/%d", net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(v1alpha1.VarnishPort)), page)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return false, err
	}
	request.Host = "shop.example"
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := client.Do(request)
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	if _, err = io.Copy(io.Discard, response.Body); err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(response.Status)
	}
	return response.Header.Get("X-Varnish-Cache") == "HIT", err
}

// Tally counts requests while they are sent.
type Tally struct{ Sent, Missed, Failed atomic.Int64 }

// Load spreads so many requests a second over the ready pods, until stop is called. Calls of page do not overlap.
func (s Site) Load(ctx context.Context, perSecond int, page func() int) (_ *Tally, stop func()) {
	tally, pages := &Tally{}, make(chan int, perSecond)
	var ready atomic.Pointer[[]corev1.Pod]
	ready.Store(new([]corev1.Pod))
	sending, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		defer close(pages)
		var polled time.Time
		for start, due := time.Now(), 0; sending.Err() == nil; time.Sleep(5 * time.Millisecond) {
			if time.Since(polled) > pollInterval {
				if pods, err := s.Ready(ctx); err == nil {
					ready.Store(&pods)
				}
				polled = time.Now()
			}
			// What a busy machine could not send in time is dropped, or it would come as a burst.
			now := int(time.Since(start).Seconds() * float64(perSecond))
			for due = max(due, now-perSecond/5); due < now && len(pages) < cap(pages)/5; due++ {
				pages <- page()
			}
		}
	})
	for range clients {
		running.Go(func() {
			for page := range pages {
				hit, err := false, errors.New("no pod is ready")
				if pods := *ready.Load(); len(pods) > 0 {
					hit, err = Get(ctx, &pods[rand.IntN(len(pods))], page)
				}
				if tally.Sent.Add(1); err != nil {
					tally.Failed.Add(1)
				} else if !hit {
					tally.Missed.Add(1)
				}
			}
		})
	}
	return tally, func() {
		cancel()
		running.Wait()
	}
}
