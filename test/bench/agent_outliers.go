package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zonewise/zonewise/internal/varnish/vcl"
	"github.com/zonewise/zonewise/test/framework/blackhole"
	"github.com/zonewise/zonewise/test/framework/load"
)

const (
	// Faults are timed under 200 requests a second.
	faultInterval = 5 * time.Millisecond
	faultRounds   = 3
	costRequests  = 50_000
	costWindow    = 10 * time.Second
)

// outlierRun is one Varnish pod, and backends that can lose power. Each third is in one zone.
type outlierRun struct {
	*agentSite
	pod       *varnishPod
	listeners []*blackhole.Listener
}

// benchOutliers times ejections among a few backends, and weighs what they cost among many.
func benchOutliers(ctx context.Context, b *bench) error {
	return b.withAgentSite(ctx, vcl.Defaults(siteEntrypoint), 3, func(s *agentSite) (err error) {
		r := &outlierRun{agentSite: s}
		r.pod, err = s.startOurs(ctx)
		defer r.pod.stop()
		if err := errors.Join(err, r.grow(ctx, 6)); err != nil {
			return err
		}
		var figures []figure
		timeFault := func(name string, fault func(on bool) error) error {
			seconds, err := r.timeFault(ctx, fault)
			figures = append(figures, figure{name: fmt.Sprintf("%s, %d backends: until the last bad request", name, len(s.servers)), unit: "s", ours: seconds})
			return err
		}
		if err := errors.Join(timeFault("one refuses", r.refuse), timeFault("one answers 500", r.fail), timeFault("a zone is silent", r.silenceZone),
			r.grow(ctx, b.scaled(1000)), timeFault("a zone is silent", r.silenceZone)); err != nil {
			return err
		}

		on, onErr := r.costs(ctx, 50)
		off, err := r.costs(ctx, 0)
		if err := errors.Join(onErr, err); err != nil {
			return err
		}
		for i := range on {
			on[i].floor = &off[i].ours
		}
		fmt.Printf("Times are medians of %d. Costs are those of the agent and its varnishncsa with %d backends, and the floor has the detection off.\n\n", faultRounds, len(s.servers))
		report(append(figures, on...)...)
		return nil
	})
}

func (r *outlierRun) grow(ctx context.Context, n int) error {
	if err := r.growTo(ctx, n); err != nil {
		return err
	}
	for _, server := range r.servers[len(r.listeners):] {
		listener, err := server.Restart()
		if err := errors.Join(err, r.pod.awaitDeclared(ctx, "*_"+server.Name(), true)); err != nil {
			return err
		}
		r.listeners = append(r.listeners, listener)
	}
	return r.pod.settle(ctx, 2*time.Second)
}

func (r *outlierRun) refuse(on bool) (err error) {
	if r.servers[0].Kill(); !on {
		r.listeners[0], err = r.servers[0].Restart()
	}
	return err
}

func (r *outlierRun) fail(on bool) error {
	r.servers[0].Handle(func(w http.ResponseWriter, _ *http.Request) {
		if on {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	return nil
}

func (r *outlierRun) silenceZone(on bool) (err error) {
	for i := 1; i < len(r.listeners); i += 3 {
		err = errors.Join(err, r.listeners[i].Silence(on))
	}
	return err
}

// limit sets maxEjectionPercent. At 0 the agent forgets what it knew of the backends.
func (r *outlierRun) limit(ctx context.Context, percent int) error {
	patch := fmt.Appendf(nil, `{"spec":{"backend":{"outlierDetection":{"maxEjectionPercent":%d}}}}`, percent)
	_, err := r.Zonewise.VarnishV1alpha1().VarnishClusters(r.vc.Namespace).Patch(ctx, r.vc.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return errors.Join(err, r.pod.settle(ctx, time.Second))
}

// send sends POSTs at a fixed rate for a time.
func (r *outlierRun) send(ctx context.Context, duration time.Duration) load.Result {
	return load.Run(ctx, load.Options{URL: func() string { return r.pod.URL("/") }, Interval: faultInterval, Count: int(duration / faultInterval)})
}

func (r *outlierRun) timeFault(ctx context.Context, fault func(on bool) error) (seconds float64, err error) {
	var samples []float64
	for range faultRounds {
		if err := errors.Join(r.limit(ctx, 0), r.limit(ctx, 50)); err != nil {
			return 0, err
		}
		r.send(ctx, time.Second)
		if err := fault(true); err != nil {
			return 0, err
		}
		start := time.Now()
		result := r.send(ctx, 6*time.Second)
		if result.Failed() == 0 {
			return 0, errors.New("the fault failed no request")
		}
		samples = append(samples, result.LastBad.Sub(start).Seconds())
		if err := fault(false); err != nil {
			return 0, err
		}
	}
	return medianOf(samples), nil
}

func (r *outlierRun) costs(ctx context.Context, percent int) (figures []figure, err error) {
	if err := errors.Join(r.limit(ctx, 0), r.limit(ctx, percent)); err != nil {
		return nil, err
	}
	measure := func(name, unit string, per float64, work func()) {
		before, _, beforeErr := r.usage()
		work()
		after, _, afterErr := r.usage()
		figures, err = append(figures, figure{name: name, unit: unit, ours: (after - before) / per}), errors.Join(err, beforeErr, afterErr)
	}
	flood := func(cacheable bool) func() {
		return func() {
			load.Run(ctx, load.Options{URL: func() string { return r.pod.URL("/") }, Count: costRequests, Cacheable: cacheable})
		}
	}
	const milli, micro = 1e-3, 1e-6
	measure("CPU while idle", "ms/s", costWindow.Seconds()*milli, func() { time.Sleep(costWindow) })
	measure("CPU for a cache hit", "µs", costRequests*micro, flood(true))
	measure("CPU for a fetch", "µs", costRequests*micro, flood(false))
	_, memory, memoryErr := r.usage()
	err = errors.Join(err, memoryErr, r.silenceZone(true))
	r.send(ctx, 3*time.Second)
	measure("CPU while a zone is silent", "ms/s", costWindow.Seconds()*milli, func() { time.Sleep(costWindow) })
	return append(figures, figure{name: "private memory", unit: "MiB", ours: memory}), errors.Join(err, r.silenceZone(false))
}

var privateMemory = regexp.MustCompile(`RssAnon:\s*(\d+) kB`)

// usage sums up the agent and its children. The scheduler's count has the resolution that microseconds need.
func (r *outlierRun) usage() (cpuSeconds, privateMiB float64, err error) {
	eachThread := func(pid, file string, visit func(fields []string)) {
		paths, _ := filepath.Glob(fmt.Sprintf("/proc/%s/task/*/%s", pid, file)) // the pattern is valid
		for _, path := range paths {
			text, readErr := os.ReadFile(path)
			if err = errors.Join(err, readErr); readErr == nil {
				visit(strings.Fields(string(text)))
			}
		}
	}
	pids := []string{fmt.Sprint(r.pod.sidecar.Process.Pid)}
	eachThread(pids[0], "children", func(children []string) { pids = append(pids, children...) })
	for _, pid := range pids {
		eachThread(pid, "schedstat", func(fields []string) { cpuSeconds += number(fields[0]) / 1e9 })
		status, readErr := os.ReadFile("/proc/" + pid + "/status")
		if err = errors.Join(err, readErr); readErr == nil {
			privateMiB += number(string(privateMemory.FindSubmatch(status)[1])) / 1024
		}
	}
	return cpuSeconds, privateMiB, err
}
