package warm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

// progressInterval spaces out the writes to the pod.
const progressInterval = 5 * time.Second

var (
	errTimeout = errors.New("spec.warmStart.timeoutSeconds has passed")
	errEnough  = errors.New("spec.warmStart.maxObjects is reached")
	errFull    = errors.New("the cache is nearly full")
)

// start is one warm start.
type start struct {
	cache   *Cache
	state   state
	lenders []backends.Endpoint
	limits  limits
	ctx     context.Context
	cancel  context.CancelFunc
	// begun is guarded by the cache's mutex.
	begun bool

	offered, copied atomic.Int32

	mu      sync.Mutex
	phase   v1alpha1.WarmStartPhase
	problem string
	ended   time.Time
	// behind lists the pods that a lender has said to have missed a purge.
	behind []string
}

// newStart needs the cache's mutex.
func newStart(c *Cache, lenders []backends.Endpoint, l limits) *start {
	s := &start{cache: c, state: c.state, lenders: lenders, limits: l, phase: v1alpha1.WarmStartCopying}
	s.ctx, s.cancel = context.WithCancel(c.ctx)
	return s
}

func (s *start) run() {
	var renewing sync.WaitGroup
	loans := make([]*loan, len(s.lenders))
	for i := range loans {
		loans[i] = newLoan(s, i)
		renewing.Go(loans[i].hold)
	}
	s.copyFrom(loans)
	progress := s.progress()
	klog.FromContext(s.ctx).V(2).Info("Copied the cache of peers", "objects", progress.Copied, "took", time.Since(s.state.Born), "problem", progress.Message)

	s.enter(v1alpha1.WarmStartAsking)
	asking := time.AfterFunc(s.limits.askFor, s.cancel)
	renewing.Wait()
	asking.Stop()
	s.cancel()
	s.enter(v1alpha1.WarmStartDone)
}

func (s *start) copyFrom(loans []*loan) {
	ctx, stop := context.WithCancelCause(s.ctx)
	defer stop(nil)
	defer time.AfterFunc(time.Until(s.state.Born.Add(s.limits.copyFor)), func() { stop(errTimeout) }).Stop()
	s.cache.running.Go(func() {
		for tick := time.Tick(progressInterval); ; s.cache.Changed() {
			select {
			case <-ctx.Done():
				return
			case <-tick:
			}
		}
	})

	// One lender may know that another has missed a purge.
	for _, l := range loans {
		select {
		case <-l.granted:
		case <-l.ctx.Done():
		case <-ctx.Done():
		}
	}
	c := &copier{start: s, stop: stop, have: map[uint64]struct{}{}}
	for _, l := range loans {
		if s.limits.objects == 0 {
			return
		}
		err := c.copyAll(ctx, l)
		switch {
		case s.ctx.Err() != nil:
			return
		case ctx.Err() != nil:
			s.note(context.Cause(ctx))
			return
		case err != nil:
			s.note(fmt.Errorf("%s: %w", l.Name, err))
		}
	}
}

// note records why the pod is colder than it could be.
func (s *start) note(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.problem != "" {
		s.problem += "; "
	}
	s.problem += err.Error()
}

func (s *start) enter(phase v1alpha1.WarmStartPhase) {
	s.mu.Lock()
	if s.phase = phase; phase == v1alpha1.WarmStartDone {
		s.ended = time.Now()
	}
	s.mu.Unlock()
	s.cache.Changed()
}

func (s *start) progress() v1alpha1.WarmStartStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	return v1alpha1.WarmStartStatus{Pod: s.cache.Pod, Phase: s.phase, Offered: s.offered.Load(), Copied: s.copied.Load(), Message: outcome.Truncate(s.problem)}
}

func (s *start) activeWithin(d time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ended.IsZero() || time.Since(s.ended) < d
}

// suspect records pods that have missed a purge, and reports whether pod has ever been among them.
func (s *start) suspect(behind []string, pod string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, lender := range s.lenders {
		if slices.Contains(behind, lender.Name) && !slices.Contains(s.behind, lender.Name) {
			s.behind = append(s.behind, lender.Name)
		}
	}
	return slices.Contains(s.behind, pod)
}
