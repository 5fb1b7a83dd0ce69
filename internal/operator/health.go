package operator

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

type loopState string

const (
	connecting    loopState = "waiting for the API server"
	standingBy    loopState = "standing by"
	starting      loopState = "filling its caches"
	waitingForCRD loopState = "waiting for its CRD"
	running       loopState = "running"
)

// health tracks each loop's state for /readyz and for alerts.
type health struct {
	loopUp *prometheus.GaugeVec

	mu    sync.Mutex
	loops map[string]loopState
}

func newHealth(loops []Loop) *health {
	h := &health{
		loops: map[string]loopState{},
		loopUp: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "zonewise_loop_running",
			Help: "1 while this replica runs the loop, 0 while it stands by, starts or waits for the CRD.",
		}, []string{"loop"}),
	}
	for _, loop := range loops {
		h.set(loop.Name, connecting)
	}
	return h
}

func (h *health) set(loop string, state loopState) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.loops[loop] = state
	up := 0.0
	if state == running {
		up = 1
	}
	h.loopUp.WithLabelValues(loop).Set(up)
}

// standBy counts as ready: otherwise a rolling update could never replace the leader.
func (h *health) standBy() { h.move(standingBy, connecting) }

func (h *health) lead() { h.move(starting, connecting, standingBy) }

func (h *health) move(to loopState, from ...loopState) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for loop, state := range h.loops {
		if slices.Contains(from, state) {
			h.loops[loop] = to
		}
	}
}

// HealthHandler serves /healthz, and /readyz with a line for each loop.
func (o *Operator) HealthHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		o.health.mu.Lock()
		loops := maps.Clone(o.health.loops)
		o.health.mu.Unlock()
		if states := slices.Collect(maps.Values(loops)); slices.Contains(states, connecting) || slices.Contains(states, starting) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		for _, loop := range slices.Sorted(maps.Keys(loops)) {
			fmt.Fprintf(w, "%s: %s\n", loop, loops[loop])
		}
	})
	return mux
}
