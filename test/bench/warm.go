package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/kubelet"
	"github.com/zonewise/zonewise/test/framework/rollout"
)

const (
	warmPods = 3
	// pageLifetime is in seconds.
	pageLifetime = 3600
	pageSize     = 2048
	// ageHeader makes the origin answer with a page that is so many seconds old.
	ageHeader = "Wanted-Age"
	// loadWindow is the stretch over which the origin's load is averaged.
	loadWindow = 5 * time.Second
)

// warmSite is the example's cluster under the real operator, in front of an origin that counts.
type warmSite struct {
	rollout.Site
	fetches atomic.Int64
}

// restartCost is what one rolling restart took.
type restartCost struct {
	fetches, failed, seconds float64
	// steady and peak are the origin's fetches for 1,000 requests, before the restart and in its worst window.
	steady, peak float64
	agentMiB     float64
}

func benchWarm(ctx context.Context, b *bench) error {
	pages := b.scaled(600)
	fmt.Printf("A rolling restart of %d pods that each have %d pages, under 200 requests a second. The peer has warmStart off.\n\n", warmPods, pages)
	return b.withWarmSite(ctx, func(s *warmSite) error {
		fill := func() error {
			pods, err := s.Ready(ctx)
			return errors.Join(err, inParallel(ctx, pages*len(pods), func(ctx context.Context, i int) error {
				_, err := rollout.Get(ctx, &pods[i%len(pods)], i/len(pods))
				return err
			}))
		}
		if err := fill(); err != nil {
			return err
		}
		var costs [2]restartCost
		for i, enabled := range []bool{true, false} {
			before := s.fetches.Load()
			cost, err := s.restart(ctx, enabled, 200, 0, func() int { return rand.IntN(pages) })
			if err := errors.Join(err, fill()); err != nil {
				return err
			}
			cost.fetches = float64(s.fetches.Load()-before) / float64(pages)
			costs[i] = cost
		}
		on, off := costs[0], costs[1]
		report(figure{"origin fetches for each cached page", "", on.fetches, &off.fetches, nil},
			figure{"failed requests", "", on.failed, &off.failed, nil}, figure{"time for the restart", "s", on.seconds, &off.seconds, nil})
		return nil
	})
}

func benchWarmLarge(ctx context.Context, b *bench) error {
	const perSecond, skew = 1500, 1.01
	objects := b.scaled(100_000)
	fmt.Printf("A rolling restart of %d pods under %d requests a second for %d objects, by Zipf's law. The peer has warmStart off.\n\n", warmPods, perSecond, objects)
	return b.withWarmSite(ctx, func(s *warmSite) error {
		pods, err := s.Ready(ctx)
		if err != nil {
			return err
		}
		// The caches are filled as hours of this load would leave them: an object that a pod is asked
		// for n times in a lifetime is there with the odds n to 1, at any age.
		total := 0.0
		for i := range objects {
			total += math.Pow(float64(1+i), -skew)
		}
		if err := inParallel(ctx, objects*len(pods), func(ctx context.Context, i int) (err error) {
			page := i / len(pods)
			if n := math.Pow(float64(1+page), -skew) / total * perSecond / warmPods * pageLifetime; rand.Float64() < n/(1+n) {
				_, err = rollout.Get(ctx, &pods[i%len(pods)], page, ageHeader, strconv.Itoa(rand.IntN(pageLifetime)))
			}
			return err
		}); err != nil {
			return err
		}
		fmt.Printf("Each pod has about %d of them.\n\n", s.fetches.Load()/warmPods)

		zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 0)), skew, 1, uint64(objects-1))
		page := func() int { return int(zipf.Uint64()) }
		on, err := s.restart(ctx, true, perSecond, 4*loadWindow, page)
		if err != nil {
			return err
		}
		off, err := s.restart(ctx, false, perSecond, 0, page)
		report(
			figure{"origin fetches for 1,000 requests, before", "", on.steady, nil, nil},
			figure{"the same in the worst 5 seconds", "", on.peak, &off.peak, &on.steady},
			figure{"failed requests", "", on.failed, &off.failed, nil},
			figure{"time for the restart", "s", on.seconds, &off.seconds, nil},
			figure{"an agent's memory, at most", "MiB", on.agentMiB, &off.agentMiB, nil},
		)
		return err
	})
}

func (b *bench) withWarmSite(ctx context.Context, measure func(*warmSite) error) error {
	c, err := framework.Start(ctx, framework.Options{Controllers: true})
	if err != nil {
		return err
	}
	defer c.Stop()
	s := &warmSite{Site: rollout.Site{Cluster: c, Name: "varnish-cluster-example"}}
	if err := c.AddNodes(ctx, framework.Node{Name: "a", Zone: "a"}, framework.Node{Name: "b", Zone: "b"}, framework.Node{Name: "c", Zone: "c"}); err != nil {
		return err
	}
	kubelets, err := kubelet.Start(ctx, c, map[string]kubelet.Runtime{"varnish": kubelet.Varnish(c, b.agent), "nginx": s.serveOrigin})
	if err != nil {
		return err
	}
	defer kubelets.Stop()
	kubeconfig, err := c.OperatorKubeconfig(ctx)
	if err != nil {
		return err
	}
	if _, err := c.Kubectl(ctx, "", "apply", "-f", "manifests/examples/varnish.yaml"); err != nil {
		return err
	}
	// The stand-in kubelet sets no limit, and varnishd's own default of 100 MiB would not hold the objects.
	if _, err := c.Kubectl(ctx, "", "patch", "vc/"+s.Name, "--type=merge", "-p", `{"spec":{"varnish":{"args":["-s","malloc,1g"]}}}`); err != nil {
		return err
	}
	operator, err := b.startOperator(kubeconfig, "varnish", "--agent-image=zonewise:dev")
	if err != nil {
		return err
	}
	defer operator.Kill()
	if err := framework.Await(ctx, func() error {
		pods, err := s.Ready(ctx)
		if err == nil && (len(pods) != warmPods || slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Annotations[v1alpha1.AnnotationBackends] != "6" })) {
			err = fmt.Errorf("want %d Varnish pods that are ready with all backends", warmPods)
		}
		return err
	}); err != nil {
		return err
	}
	return measure(s)
}

func (s *warmSite) serveOrigin(ctx context.Context, pod *kubelet.Pod) error {
	listener, err := net.Listen("tcp", net.JoinHostPort(pod.IP, "8080"))
	if err != nil {
		return err
	}
	body := strings.Repeat("x", pageSize)
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.fetches.Add(1)
		w.Header().Set("Cache-Control", fmt.Sprint("max-age=", pageLifetime))
		w.Header()["Age"] = r.Header[ageHeader]
		fmt.Fprint(w, body)
	})}
	go func() { _ = server.Serve(listener) }() // it ends only when closed
	<-ctx.Done()
	return server.Close()
}

// restart runs the load from lead before the restart until two windows after it.
func (s *warmSite) restart(ctx context.Context, warm bool, perSecond int, lead time.Duration, page func() int) (cost restartCost, err error) {
	if _, err := s.Kubectl(ctx, "", "patch", "vc/"+s.Name, "--type=merge", "-p", fmt.Sprintf(`{"spec":{"warmStart":{"enabled":%t}}}`, warm)); err != nil {
		return cost, err
	}
	tally, stop := s.Load(ctx, perSecond, page)
	defer stop()
	originLoad := func(over time.Duration) float64 {
		fetches, sent := s.fetches.Load(), tally.Sent.Load()
		time.Sleep(over)
		return 1000 * float64(s.fetches.Load()-fetches) / float64(max(1, tally.Sent.Load()-sent))
	}
	cost.steady = originLoad(lead)

	restarted := make(chan float64, 1)
	go func() {
		var seconds float64
		seconds, err = timed(func() error {
			_, err := s.Restart(ctx)
			return err
		})
		restarted <- seconds
	}()
	for after := 0; after < 2; after += len(restarted) {
		cost.peak = max(cost.peak, originLoad(loadWindow))
		pods, _ := s.Ready(ctx) // the restart reports an API server that fails
		cost.agentMiB = max(cost.agentMiB, largestAgent(pods))
	}
	cost.seconds, cost.failed = <-restarted, float64(tally.Failed.Load())
	return cost, err
}

func largestAgent(pods []corev1.Pod) (mebibytes float64) {
	for _, pod := range pods {
		if series, err := framework.Scrape(fmt.Sprintf("http://%s:%d/metrics", pod.Status.PodIP, v1alpha1.AgentMetricsPort)); err == nil {
			mebibytes = max(mebibytes, float64(series["process_resident_memory_bytes"])/(1<<20))
		}
	}
	return mebibytes
}
