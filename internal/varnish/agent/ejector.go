package agent

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/outlier"
	"github.com/zonewise/zonewise/internal/varnish/reach"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

const (
	// watchInterval is how often the kernel is asked for stalled connections, and outliers are judged.
	watchInterval = 250 * time.Millisecond
	// favoredShare is the share of the traffic from which a zone's backends are outlier.Target.Favored.
	favoredShare = 0.9
)

// ejector watches how varnishd's own traffic fares, and says which ready pods to leave out. It
// runs beside the traffic runner, so that a compile does not blind it.
type ejector struct {
	workdir string
	metrics *ejectionMetrics
	// changed asks for a sync, and prompt for a turn of run before the next tick.
	changed func()
	prompt  chan struct{}

	mu       sync.Mutex
	detector outlier.Detector
	ejected  map[backends.Endpoint]outlier.Reason
	routes
}

// routes are the ways by which the active VCL reaches the detector's targets.
type routes struct {
	addresses map[backends.Endpoint]netip.AddrPort
	byAddress map[netip.AddrPort]backends.Endpoint
	byName    map[string]backends.Endpoint
	// families holds true for IPv6, and false for IPv4.
	families map[bool]bool
}

func newEjector(config Config, m *metrics, changed func()) *ejector {
	return &ejector{workdir: config.VarnishWorkdir, metrics: newEjectionMetrics(m.registry), changed: changed, prompt: make(chan struct{}, 1)}
}

// apply flags the ejected pods in a snapshot. It decides anew, since the limit depends on who serves.
func (e *ejector) apply(ctx context.Context, s *snapshot, active *loaded) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var targets []outlier.Target
	switch maxPercent := ptr.Deref(s.cluster.Spec.Backend.OutlierDetection.MaxEjectionPercent, v1alpha1.DefaultMaxEjectionPercent); {
	case maxPercent == 0:
		e.routes = routes{}
		e.detector.SetTargets(nil, 0)
	case active != nil: // while varnishd restarts, what is known stays
		targets, e.routes = targetsOf(s.view, active.Declared)
		e.detector.SetTargets(targets, int(maxPercent))
	}
	e.decide(ctx)
	for _, pods := range [][]backends.Backend{s.view.Backends, s.view.Peers} {
		for i := range pods {
			pods[i].Ejected = string(e.ejected[pods[i].Endpoint])
		}
	}
}

// targetsOf returns the serving pods that are members of a director. A pod that is declared on
// several ports is judged by its own, or else by the first.
func targetsOf(view vcl.View, declared []vcl.Declared) ([]outlier.Target, routes) {
	members := map[backends.Endpoint]vcl.Declared{}
	for _, d := range declared {
		if first, seen := members[d.Pod]; d.Directors != "" && (!seen || first.Port != d.Pod.Port && d.Port == d.Pod.Port) {
			members[d.Pod] = d
		}
	}
	zones := backends.CountByZone(view.Backends)
	shares := view.Weights().Shares(zones)

	var targets []outlier.Target
	r := routes{map[backends.Endpoint]netip.AddrPort{}, map[netip.AddrPort]backends.Endpoint{}, map[string]backends.Endpoint{}, map[bool]bool{}}
	for i, pod := range slices.Concat(view.Backends, view.Peers) {
		d, member := members[pod.Endpoint]
		ip, err := netip.ParseAddr(pod.IP)
		if !member || !pod.Serving || err != nil {
			continue
		}
		target := outlier.Target{Pod: pod.Endpoint, Zone: pod.Zone, Peer: i >= len(view.Backends)}
		// A peer only passes the backends' errors on. And where the VCL also names a backend
		// directly, a mark would turn the answers that it still gives into errors.
		if !target.Peer && d.Switchable {
			target.Pool, target.Favored = d.Directors, len(zones) > 1 && shares[pod.Zone] >= favoredShare
		}
		targets = append(targets, target)
		address := netip.AddrPortFrom(ip, uint16(d.Port))
		r.addresses[pod.Endpoint], r.byAddress[address], r.families[ip.Is6()] = address, pod.Endpoint, true
	}
	for _, d := range declared {
		if address, ok := r.addresses[d.Pod]; ok && int32(address.Port()) == d.Port {
			r.byName[d.Name] = d.Pod
		}
	}
	if len(targets) < 2 {
		return nil, routes{} // one always stays, so there is nothing to watch
	}
	return targets, r
}

// decide needs the lock, and reports whether the ejected pods have changed.
func (e *ejector) decide(ctx context.Context) bool {
	decision := e.detector.Decide(time.Now())
	e.metrics.observe(decision)
	if maps.Equal(decision.Ejected, e.ejected) {
		return false
	}
	for pod, reason := range decision.Ejected {
		if e.ejected[pod] == "" {
			e.metrics.ejections.WithLabelValues(string(reason)).Inc()
			klog.FromContext(ctx).Info("Ejected a pod", "pod", klog.KRef(pod.Namespace, pod.Name), "reason", reason)
		}
	}
	for pod := range e.ejected {
		if decision.Ejected[pod] == "" {
			klog.FromContext(ctx).Info("A pod is no longer ejected", "pod", klog.KRef(pod.Namespace, pod.Name))
		}
	}
	e.ejected = decision.Ejected
	return true
}

// run watches until ctx ends.
func (e *ejector) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var stopLog context.CancelFunc
	sockets := e.metrics.source("sockets")
	for {
		select {
		case <-ctx.Done():
			return
		case <-e.prompt:
		case <-ticker.C:
			sockets.report(ctx, e.suspectStalled())
		}

		e.mu.Lock()
		watching, changed := len(e.addresses) > 0, e.decide(ctx)
		for _, pod := range e.detector.StartChecks(time.Now()) {
			address := e.addresses[pod]
			running.Go(func() { e.check(ctx, pod, address) })
		}
		e.mu.Unlock()
		if changed {
			e.changed()
		}

		switch {
		case watching && stopLog == nil:
			stopLog = e.startLog(ctx, &running)
		case !watching && stopLog != nil:
			stopLog()
			stopLog = nil
		}
	}
}

func (e *ejector) wake() {
	select {
	case e.prompt <- struct{}{}:
	default:
	}
}

func (e *ejector) suspectStalled() error {
	e.mu.Lock()
	r := e.routes
	e.mu.Unlock()
	for ipv6 := range r.families {
		stalled, err := reach.Stalled(ipv6, v1alpha1.VarnishPort)
		if err != nil {
			return err
		}
		e.mu.Lock()
		for _, address := range stalled {
			e.detector.Suspect(r.byAddress[address])
		}
		e.mu.Unlock()
	}
	return nil
}

func (e *ejector) check(ctx context.Context, pod backends.Endpoint, address netip.AddrPort) {
	result := reach.Check(ctx, address)
	e.metrics.checks.Inc()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.detector.FinishCheck(pod, result, time.Now())
	if wasEjected := e.ejected[pod] != ""; wasEjected == (result == outlier.Reachable) {
		e.wake()
	}
}

// startLog follows varnishd's log of fetches, until it is stopped or ctx ends.
func (e *ejector) startLog(ctx context.Context, running *sync.WaitGroup) context.CancelFunc {
	ctx, stop := context.WithCancel(ctx)
	running.Go(func() {
		for log := e.metrics.source("log"); ; {
			err := admin.FollowAttempts(ctx, e.workdir, func(a admin.Attempt) {
				log.report(ctx, nil)
				e.observe(a)
			})
			if ctx.Err() != nil {
				return
			}
			log.report(ctx, err)
			select {
			case <-ctx.Done():
			case <-time.After(time.Second):
			}
		}
	})
	return stop
}

func (e *ejector) observe(a admin.Attempt) {
	e.mu.Lock()
	defer e.mu.Unlock()
	pod := e.byName[a.Backend]
	if a.Broken && e.detector.Suspect(pod) {
		e.wake()
	}
	if a.Status != 0 {
		e.detector.Observe(pod, outlier.Fetch{Request: a.Request, Retry: a.Retry, Failed: a.Status >= 500 || a.Broken}, time.Now())
	}
}
