package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

// followTimeout only ends a wait for a varnishd that hangs. No compile comes near it.
const followTimeout = 5 * time.Minute

// follow brings varnishd in line with the inputs: first the health marks, which take
// microseconds, then the VCL.
func (a *agent) follow(ctx context.Context) error {
	s, waitingFor := a.inputs.snapshot()
	if s == nil {
		klog.FromContext(ctx).V(4).Info("Waiting for the API server", "for", waitingFor)
		if a.active == nil {
			a.setUnready("waiting for " + waitingFor)
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, followTimeout)
	defer cancel()
	a.ejector.apply(ctx, s, a.active)
	err := a.apply(ctx, s)
	if err != nil {
		a.connectionLost(ctx, err) // and the check that reconnects calls us again
	}
	a.publish(ctx, s)
	return nil
}

func (a *agent) apply(ctx context.Context, s *snapshot) error {
	if s.configMap != nil {
		a.track(s.configMap, s.cluster.Spec.VCL.EntrypointFileName)
	}
	if a.varnishd.Client == nil {
		return nil
	}
	s.view.Varnishd = a.varnishd.traits
	a.noticeEmptyCache(ctx, s)
	if a.active != nil {
		switched, err := a.active.mark(ctx, a.varnishd.Client, s.view)
		if a.metrics.switches.Add(float64(switched)); err != nil {
			return err
		}
	}
	// While the latest VCL is broken, the last good one keeps following the backends.
	for _, r := range slices.Compact([]*revision{a.latest, a.good}) {
		if r == nil {
			continue
		}
		if wait := time.Until(r.notBefore); wait > 0 {
			a.traffic.AddAfter(followKey, wait)
			continue
		}
		start := time.Now()
		err := a.serve(ctx, r, s)
		// An Outcome is a VCL that cannot be served. Any other error is a varnishd that cannot be reached.
		failure, broken := errors.AsType[outcome.Outcome](err)
		if !broken {
			return err
		}
		if failure != r.failure {
			klog.FromContext(ctx).Error(failure, "Cannot serve the VCL", "configMapVersion", r.resourceVersion)
		}
		a.metrics.reloads.WithLabelValues("error").Inc()
		r.fail(failure, time.Since(start))
		a.traffic.AddAfter(followKey, r.backoff)
	}
	return nil
}

// serve makes r the active VCL, now or when the pace allows.
func (a *agent) serve(ctx context.Context, r *revision, s *snapshot) error {
	view := s.view
	if !a.varnishd.running {
		// A child serves the moment that it starts, and takes no marks before.
		view.Backends = slices.DeleteFunc(slices.Clone(view.Backends), func(b backends.Backend) bool { return !b.Serving })
	}
	rendered, err := vcl.Render(r.source, view)
	if err != nil {
		return outcome.New(reasonInvalidConfigMap, "%v", err)
	}
	if s.terminating {
		rendered.CloseConnections()
	}
	served, err := a.addStamps(ctx, rendered)
	if err != nil {
		return err
	}
	servedWarm, err := a.addWarmStart(ctx, rendered, s)
	if err != nil {
		return err
	}
	next := &loaded{
		Name: fmt.Sprintf("%s%s-%d", vclPrefix, r.resourceVersion, time.Now().UnixNano()), Digest: rendered.Digest(),
		Declared: rendered.Declared, Lenders: rendered.Lenders, Probes: rendered.Probes, Draining: s.terminating,
		marks: map[string]admin.Health{}, trusted: map[string]time.Time{}, unused: true,
	}

	urgency := normalPriority
	switch {
	case a.active == nil:
		urgency = highPriority
	case a.active.Digest == next.Digest && len(a.active.staleProbes) == 0:
		a.pace.pending = time.Time{}
		servedWarm()
		a.recordServed(ctx, r, view)
		return nil
	case a.warm.Pending():
		urgency = highPriority
	case r == a.good && a.active.Draining == next.Draining:
		urgency = priorityOf(a.active, rendered, view)
	}
	if wait := a.pace.wait(urgency, time.Now()); wait > 0 {
		klog.FromContext(ctx).V(4).Info("Putting a compile off, so that changes merge", "for", wait)
		a.traffic.AddAfter(followKey, wait)
		return nil
	}

	start := time.Now()
	if err := a.load(ctx, next, rendered, s.view); err != nil {
		a.restoreFiles(ctx, s.view)
		return err
	}
	served()
	servedWarm()
	a.pace = pace{finished: time.Now(), took: time.Since(start)}
	if a.active == nil {
		a.warmingSince = time.Now()
	}
	a.active, next.unused = next, false
	a.setServing()
	a.metrics.reloads.WithLabelValues("success").Inc()
	a.metrics.reloadSeconds.Observe(a.pace.took.Seconds())
	klog.FromContext(ctx).V(2).Info("Loaded VCL", "vcl", next.Name, "backends", len(next.Declared), "took", a.pace.took, "weights", view.Weights().Reason)
	a.recordServed(ctx, r, view)
	a.traffic.Add(followKey) // for the pods that a start left out
	return a.varnishd.inspect(ctx)
}

// recordServed records that the active VCL is r's, as rendered for view.
func (a *agent) recordServed(ctx context.Context, r *revision, view vcl.View) {
	r.failure, r.backoff = outcome.Outcome{}, 0
	a.good, a.weights = r, new(view.Weights())
	a.save(ctx)
}

// load compiles a VCL and switches to it.
func (a *agent) load(ctx context.Context, next *loaded, rendered *vcl.Rendered, view vcl.View) error {
	v := a.varnishd
	asVCLError := func(reason string, err error) error {
		if refusal, ok := errors.AsType[*admin.Refusal](err); ok {
			// Each attempt has another name, which must not make the same error look new.
			message := regexp.MustCompile(next.Name+`[.\d]*`).ReplaceAllString(refusal.Message, "new")
			return outcome.Outcome{Reason: reason, Message: rendered.Explain(message)}
		}
		return err
	}
	if err := a.writeFiles(rendered); err != nil {
		return outcome.New(reasonReload, "%v", err)
	}
	if rendered.IncludesLibrary() {
		if err := v.setParam(ctx, "feature", libraryFeatures); err != nil {
			return err
		}
	}
	if _, err := v.Do(ctx, "vcl.load", next.Name, filepath.Join(a.config.VCLDir, rendered.Entrypoint)); err != nil {
		return asVCLError(reasonCompilation, err)
	}

	// Pods have come and gone during the compile.
	if s, _ := a.inputs.snapshot(); s != nil {
		a.ejector.apply(ctx, s, next)
		view = next.firstView(view, s.view)
	}
	if v.running {
		if err := a.prepare(ctx, next, view); err != nil {
			return err
		}
	}
	if err := v.use(ctx, next.Name); err != nil || v.running {
		return asVCLError(reasonReload, err)
	}
	// A child starts only if every loaded VCL does, so one that failed before must go first.
	if err := v.inspect(ctx); err != nil {
		return err
	}
	if _, err := v.Do(ctx, "start"); admin.Refused(err) {
		return outcome.New(reasonReload, "varnishd does not start with this VCL, mostly because vcl_init fails: the varnish container's log has the cause")
	} else if err != nil {
		return err
	}
	if err := a.noticeRestart(ctx); err != nil {
		return err
	}
	return a.prepare(ctx, next, view)
}

// prepare gives a new VCL's backends the health that they should have.
func (a *agent) prepare(ctx context.Context, next *loaded, view vcl.View) error {
	cli := a.varnishd.Client
	if next.Probes && a.active != nil {
		if err := next.inherit(ctx, cli, a.active); err != nil {
			return err
		}
	}
	if _, err := next.mark(ctx, cli, view); err != nil || !next.Probes || a.active == nil {
		return err
	}
	return next.awaitFirstProbe(ctx, cli, view)
}

// writeFiles makes the directory hold rendered, and none of our other files.
func (a *agent) writeFiles(rendered *vcl.Rendered) error {
	names := rendered.Names()
	for _, name := range a.written {
		if !slices.Contains(names, name) {
			if err := os.Remove(filepath.Join(a.config.VCLDir, name)); err != nil && !errors.Is(err, os.ErrNotExist) {
				return err
			}
		}
	}
	a.written = names
	return rendered.Write(a.config.VCLDir)
}

// restoreFiles undoes a failed load's writes, since the running VCL may read its files at any time.
func (a *agent) restoreFiles(ctx context.Context, view vcl.View) {
	if a.good == nil {
		return
	}
	rendered, err := vcl.Render(a.good.source, view)
	if err == nil {
		err = a.writeFiles(rendered)
	}
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot put the last good files back")
	}
}
