package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/load"
	"github.com/zonewise/zonewise/test/integration/agent/rig"
)

// subject is the backend that comes and goes. Its weight draws nearly every request, so that
// the time of a switch shows to the millisecond.
const subject = "subject"

// sharedVCL uses only what both sidecars offer.
var sharedVCL = map[string]string{siteEntrypoint + ".tmpl": `vcl 4.1;
import directors;
{{ range .Backends }}
backend {{ .PodName }} { .host = "{{ .IP }}"; .port = "{{ $.TargetPort }}"; }
{{- end }}
sub vcl_init {
  new pods = directors.random();
  {{- range .Backends }}
  pods.add_backend({{ .PodName }}, {{ if eq .PodName "` + subject + `" }}1000000{{ else }}{{ .Weight }}{{ end }});
  {{- end }}
}
sub vcl_recv { set req.backend_hint = pods.backend(); }
`}

type agentWork struct{ backends, nodes, otherPods, rounds int }

func benchAgent(ctx context.Context, b *bench) error {
	return b.compareAgent(ctx, agentWork{backends: b.scaled(20), nodes: b.scaled(50), otherPods: b.scaled(5000), rounds: 7})
}

func benchAgentLarge(ctx context.Context, b *bench) error {
	return b.compareAgent(ctx, agentWork{backends: b.scaled(1000), nodes: b.scaled(600), rounds: 3})
}

// agentResult is what one contender needed. The lists hold milliseconds, one for each round.
type agentResult struct {
	off, on, first, write []float64
	failed                float64
	usage
	// Only ours serves Varnish's counters.
	scrapeMillis, scrapedMiB float64
}

func (b *bench) compareAgent(ctx context.Context, work agentWork) error {
	fmt.Printf("One Varnish pod, %d backends, %d nodes, %d other pods in the same namespace; medians of %d\n\n", work.backends, work.nodes, work.otherPods, work.rounds)
	return b.withAgentSite(ctx, sharedVCL, work.nodes, func(s *agentSite) (err error) {
		ours := func(ctx context.Context) (*varnishPod, error) { return s.startOurs(ctx) }
		var alone, crowded, peer *agentResult
		if err := s.growTo(ctx, work.backends); err != nil {
			return err
		}
		if work.otherPods > 0 {
			if alone, err = s.measure(ctx, work, ours); err != nil {
				return err
			}
			if err := addOtherPods(ctx, s.Cluster, s.vc.Namespace, work.otherPods); err != nil {
				return err
			}
		}
		if crowded, err = s.measure(ctx, work, ours); err != nil {
			return err
		}
		if b.varnishController != "" {
			if peer, err = s.measure(ctx, work, s.startPeer); err != nil {
				return fmt.Errorf("IBM's sidecar: %w", err)
			}
		}

		row := func(name, unit string, floor *float64, of func(*agentResult) float64) figure {
			f := figure{name: name, unit: unit, ours: of(crowded), floor: floor}
			if peer != nil {
				f.peer = new(of(peer))
			}
			return f
		}
		write := new(medianOf(crowded.write))
		figures := []figure{
			row("pod turns unready until its last request", "ms", write, func(r *agentResult) float64 { return medianOf(r.off) }),
			row("starting pod turns Ready until its first request", "ms", write, func(r *agentResult) float64 { return medianOf(r.on) }),
			row("pod first seen Ready until its first request", "ms", nil, func(r *agentResult) float64 { return medianOf(r.first) }),
			row("failed requests", "", nil, func(r *agentResult) float64 { return r.failed }),
			row("peak memory", "MiB", nil, func(r *agentResult) float64 { return r.peakMiB }),
			{name: "a scrape of Varnish's counters", unit: "ms", ours: crowded.scrapeMillis},
			{name: "peak memory with scrapes", unit: "MiB", ours: crowded.scrapedMiB},
		}
		if alone != nil {
			figures = append(figures, figure{name: "peak memory without the other pods", unit: "MiB", ours: alone.peakMiB})
		}
		report(figures...)
		fmt.Println("\nTimes start when the pod's status is sent to the API server. The floor is that write alone.")
		return nil
	})
}

func (s *agentSite) measure(ctx context.Context, work agentWork, start func(context.Context) (*varnishPod, error)) (*agentResult, error) {
	p, err := start(ctx)
	defer p.stop()
	if err != nil {
		return nil, err
	}
	server, err := rig.Serve(subject, s.network.IP(), 8080)
	if err != nil {
		return nil, err
	}
	defer server.Kill()
	loading, stopLoad := context.WithCancel(ctx)
	defer stopLoad()
	traffic := make(chan load.Result, 1)
	go func() {
		traffic <- load.Run(loading, load.Options{URL: func() string { return p.URL("/") }, Pause: 4 * time.Millisecond})
	}()

	run := &agentRun{agentSite: s, pod: p, server: server, quiet: time.Second + time.Duration(work.backends)*2*time.Millisecond}
	for range work.rounds {
		if err := run.round(ctx); err != nil {
			return nil, err
		}
	}
	stopLoad()
	run.failed = float64((<-traffic).Failed())
	if run.usage, err = usageOf(p.sidecar); err != nil || p.Wrapper != nil {
		return &run.agentResult, err
	}
	return &run.agentResult, run.scrape()
}

// agentRun takes the subject through its life, beside one contender.
type agentRun struct {
	*agentSite
	agentResult
	pod    *varnishPod
	server *rig.Backend
	// quiet is how long a sidecar must do nothing to count as finished.
	quiet time.Duration
}

func (r *agentRun) round(ctx context.Context) error {
	create := func() error { return r.createPod(ctx, subject, heavyLabels("web"), 0) }
	remove := func() error {
		if err := r.Kube.CoreV1().Pods(r.vc.Namespace).Delete(ctx, subject, *metav1.NewDeleteOptions(0)); err != nil {
			return err
		}
		return r.pod.awaitDeclared(ctx, subject, false)
	}
	for _, step := range []func() error{
		func() error { return errors.Join(create(), r.setStatus(ctx, r.server, false)) },
		func() error { return r.turn(ctx, true, &r.on) },
		func() error { return r.turn(ctx, false, &r.off) },
		remove, create,
		func() error { return r.turn(ctx, true, &r.first) },
		remove,
	} {
		if err := errors.Join(step(), r.pod.settle(ctx, r.quiet)); err != nil {
			return err
		}
	}
	return nil
}

// turn changes the subject's readiness, and records how long traffic takes to follow.
func (r *agentRun) turn(ctx context.Context, ready bool, samples *[]float64) error {
	r.server.Reset()
	start := time.Now()
	millis := func(until time.Time) float64 { return max(0, until.Sub(start).Seconds()*1000) }
	if err := r.setStatus(ctx, r.server, ready); err != nil {
		return err
	}
	r.write = append(r.write, millis(time.Now()))
	return framework.Await(ctx, func() error {
		switch requests, first, last := r.server.Seen(); {
		case ready && requests > 0:
			*samples = append(*samples, millis(first))
		case !ready && min(time.Since(last), time.Since(start)) > time.Second:
			*samples = append(*samples, millis(last))
		default:
			return fmt.Errorf("traffic did not follow the readiness %t:\n%s", ready, r.pod.sidecar.Output())
		}
		return nil
	})
}

func (r *agentRun) scrape() error {
	var samples []float64
	for range 5 {
		seconds, err := timed(func() error {
			response, err := http.Get("http://" + r.pod.Address(v1alpha1.ExporterPort) + "/metrics")
			if err != nil {
				return err
			}
			defer response.Body.Close()
			_, err = io.Copy(io.Discard, response.Body)
			return err
		})
		if err != nil {
			return err
		}
		samples = append(samples, 1000*seconds)
	}
	after, err := usageOf(r.pod.sidecar)
	r.scrapeMillis, r.scrapedMiB = medianOf(samples), after.peakMiB
	return err
}
