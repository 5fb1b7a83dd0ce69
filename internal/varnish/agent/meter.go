package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/usage"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/weights"
)

const (
	usageSamples = int(time.Minute / weights.SampleInterval)
	// maxFailedReads is how many reads in a row may fail before the rate is withdrawn.
	maxFailedReads = 5
)

// meteredCounters count bytes, except for a backend's req.
var meteredCounters = []string{"MAIN.s_req_*bytes", "MAIN.s_resp_*bytes", "MAIN.s_pipe_*", "VBE.*bytes", "VBE.*.pipe_*", "VBE.*.req"}

// meter measures the pod's traffic from varnishd's counters.
type meter struct {
	config Config
	clock  clock.Clock
	inputs *inputs
	soon   chan struct{}

	destinations atomic.Pointer[destinations]
	// lastRead is what the last attempt to read the counters went by.
	lastRead atomic.Pointer[destinations]
	// published is the rate's text. It is nil until this agent has something to say.
	published  atomic.Pointer[string]
	lastMinute atomic.Pointer[usage.Usage]

	clientBytes prometheus.Counter
	fetchBytes  *prometheus.CounterVec
	fetchRate   prometheus.Gauge

	// The rest belongs to run. counters is nil before the first read.
	counters    map[string]uint64
	failedReads int
	current     sample
	history     []usage.Usage
	rate        weights.Rate
}

// destinations says where the active VCL's backends lead. It is replaced, never changed.
type destinations struct {
	vcl      string
	backends map[string]destination
	// ready is true while clients are sent to the pod.
	ready bool
	// previous is for the VCL before, whose own previous is nil.
	previous *destinations
}

type destination struct{ peer, crossZone bool }

// sample is the traffic since start. It is whole if the counters were read then.
type sample struct {
	usage.Usage
	fetches uint64
	start   time.Time
	whole   bool
}

func newMeter(config Config, in *inputs, registry prometheus.Registerer) *meter {
	m := &meter{
		config: config, clock: cmp.Or[clock.Clock](config.MeterClock, clock.RealClock{}), inputs: in, soon: make(chan struct{}, 1),
		clientBytes: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "zonewise_agent_client_bytes_total", Help: "Measured: bytes to and from clients, other Varnish pods among them.",
		}),
		fetchBytes: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "zonewise_agent_fetch_bytes_total", Help: "Measured: bytes to and from a backend or a peer, in the same zone or another.",
		}, []string{"from", "locality"}),
		fetchRate: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "zonewise_agent_fetch_rate", Help: "Measured: requests to backends in a second, smoothed as balanced uses them.",
		}),
	}
	m.destinations.Store(&destinations{previous: &destinations{}})
	m.lastRead.Store(&destinations{})
	m.lastMinute.Store(&usage.Usage{})
	m.count(usage.Usage{})
	registry.MustRegister(m.clientBytes, m.fetchBytes, m.fetchRate)
	return m
}

// follow tells the meter what is served, and returns the pod's v1alpha1.AnnotationFetchRate.
func (m *meter) follow(s *snapshot, active *loaded, lenders []backends.Endpoint) string {
	view, byPod := s.view, map[backends.Endpoint]destination{}
	for _, backend := range view.Backends {
		byPod[backend.Endpoint] = destination{crossZone: backend.Zone != view.Zone}
	}
	var self backends.Backend
	for _, peer := range view.Peers {
		if byPod[peer.Endpoint] = (destination{peer: true, crossZone: peer.Zone != view.Zone}); peer.Name == view.Self {
			self = peer
		}
	}
	if active != nil {
		before := m.destinations.Load()
		next := &destinations{vcl: active.Name, backends: map[string]destination{}, ready: self.Serving, previous: before.previous}
		if before.vcl == next.vcl {
			maps.Copy(next.backends, before.backends) // a pod that has left may still be answering
		} else {
			next.previous = &destinations{vcl: before.vcl, backends: before.backends}
			defer m.readSoon()
		}
		for _, d := range slices.Concat(active.Declared, active.Lenders) {
			if r, known := byPod[d.Pod]; known {
				next.backends[d.Name] = r
			}
		}
		for i, lender := range lenders {
			if r, known := byPod[lender]; known {
				next.backends[vcl.LenderName(i)] = r
			}
		}
		m.destinations.Store(next)
	}

	// A restarted agent leaves the rate that it finds, and a cluster that has never had traffic writes none.
	text := *cmp.Or(m.published.Load(), &self.FetchRate)
	rate, _ := weights.ParseRate(text)
	inUse := rate > 0 || slices.ContainsFunc(view.Peers, func(peer backends.Backend) bool { return peer.FetchRate != "" })
	if view.Balancing.Type != v1alpha1.ZoneBalancingBalanced || !inUse {
		return ""
	}
	return text
}

// needs reports whether a VCL that is no longer active has counts that would be lost with it.
func (m *meter) needs(vcl string) bool {
	d := m.destinations.Load()
	return vcl == d.vcl || vcl == d.previous.vcl && m.lastRead.Load().vcl != d.vcl
}

// readSoon has the counters read without waiting for the next sample.
func (m *meter) readSoon() {
	select {
	case m.soon <- struct{}{}:
	default:
	}
}

func (m *meter) run(ctx context.Context) {
	// Going by the clock, all pods see a change at once, and their new rates share one compile.
	nextSample := func() <-chan time.Time {
		now := m.clock.Now()
		return m.clock.After(now.Truncate(weights.SampleInterval).Add(weights.SampleInterval).Sub(now))
	}
	m.read(ctx)
	for next := nextSample(); ; {
		select {
		case <-ctx.Done():
			return
		case <-m.soon:
			m.read(ctx)
		case <-next:
			m.endSample(m.read(ctx))
			next = nextSample()
		}
	}
}

// read adds what the counters have gained to the current sample, and returns the destinations that it went by.
func (m *meter) read(ctx context.Context) *destinations {
	limited, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	r, counters := m.destinations.Load(), make(map[string]uint64, len(m.counters))
	defer m.lastRead.Store(r)
	var gained sample
	err := admin.ReadCounters(limited, m.config.VarnishWorkdir, func(c admin.Counter) {
		counted, increase := m.counters[c.Name], c
		if counted <= c.Value { // or else the child has restarted
			increase.Value -= counted
		}
		// What a new VCL has counted waits until its destinations are known.
		if gained.add(increase, r) || gained.add(increase, r.previous) || m.counters == nil {
			counted = c.Value
		}
		if counted > 0 {
			counters[c.Name] = counted
		}
	}, meteredCounters...)
	if err != nil {
		if m.counters == nil {
			m.counters = map[string]uint64{} // varnishd has yet to start
		}
		if m.failedReads++; m.failedReads == maxFailedReads && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot measure the traffic")
		}
		return r
	}
	// What a restarted agent finds in its first read is no traffic of the last seconds.
	if m.counters != nil {
		m.current.Add(gained.Usage)
		m.current.fetches += gained.fetches
		m.count(gained.Usage)
	}
	m.counters, m.failedReads = counters, 0
	return r
}

// add reports whether it knew what the counter belongs to.
func (s *sample) add(c admin.Counter, r *destinations) bool {
	if strings.HasPrefix(c.Name, "MAIN.") {
		s.Clients += c.Value
		return true
	}
	rest, active := strings.CutPrefix(c.Name, "VBE."+r.vcl+".")
	backend, field, _ := strings.Cut(rest, ".")
	to, known := r.backends[backend]
	hop := &s.Backends
	if to.peer {
		hop = &s.Peers
	}
	switch {
	case !active || !known:
		return false
	case field != "req":
		if hop.Total += c.Value; to.crossZone {
			hop.CrossZone += c.Value
		}
	case !to.peer:
		s.fetches += c.Value
	}
	return true
}

func (m *meter) count(gained usage.Usage) {
	m.clientBytes.Add(float64(gained.Clients))
	for from, hop := range map[string]usage.Hop{"backend": gained.Backends, "peer": gained.Peers} {
		m.fetchBytes.WithLabelValues(from, "same_zone").Add(float64(hop.Total - hop.CrossZone))
		m.fetchBytes.WithLabelValues(from, "cross_zone").Add(float64(hop.CrossZone))
	}
}

func (m *meter) endSample(r *destinations) {
	ended := m.current
	m.current = sample{start: m.clock.Now(), whole: r.vcl != "" && m.failedReads == 0}

	m.history = append(m.history[max(0, len(m.history)+1-usageSamples):], ended.Usage)
	var lastMinute usage.Usage
	for _, u := range m.history {
		lastMinute.Add(u)
	}
	m.lastMinute.Store(&lastMinute)

	switch {
	case r.vcl == "":
		return
	case !r.ready || m.failedReads >= maxFailedReads:
		m.rate = weights.Rate{}
	case !ended.whole || !m.current.whole:
		return // its fetches are not those of its time
	default:
		if m.rate.Add(float64(ended.fetches) / m.current.start.Sub(ended.start).Seconds()); m.rate.String() == "" {
			return
		}
	}
	m.fetchRate.Set(m.rate.Value())
	text := m.rate.String()
	if before := m.published.Swap(&text); before == nil || *before != text {
		m.inputs.wake(0)
	}
}

// ServeHTTP serves usage.Path.
func (m *meter) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(m.lastMinute.Load()) // the caller has left
}
