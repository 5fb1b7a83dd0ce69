package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

const (
	// probeGracePeriod is how long a backend is trusted without a passed probe. It is above
	// varnishd's default probe timeout.
	probeGracePeriod = 3 * time.Second
	// firstProbeWait bounds the wait for a VCL's first healthy backend.
	firstProbeWait = time.Second
)

// loaded is a VCL in varnishd, and the health marks on its backends.
type loaded struct {
	Name     string
	Digest   string
	Declared []vcl.Declared
	Lenders  []vcl.Declared
	Probes   bool
	Draining bool

	// marks holds each mark other than auto. It is nil while the marks are unknown.
	marks map[string]admin.Health
	// trusted holds the backends that count as healthy while their new probe collects a
	// history, and until when. varnishd starts each probe of a new VCL as sick.
	trusted map[string]time.Time
	// staleProbes holds the backends whose pod turned ready while their probe still remembers it
	// starting. A new VCL's probe needs one success, where this one would need several intervals.
	staleProbes []string
	// unused is true until the VCL has served.
	unused bool
}

// reachesNoBackend reports that some backends should serve, and the VCL can reach none of them.
func (l *loaded) reachesNoBackend(view vcl.View) bool {
	declared := make(map[backends.Endpoint]bool, len(l.Declared))
	for _, d := range l.Declared {
		declared[d.Pod] = !slices.Contains(l.staleProbes, d.Name)
	}
	return slices.ContainsFunc(view.Backends, func(b backends.Backend) bool { return b.Serving }) &&
		!slices.ContainsFunc(view.Backends, func(b backends.Backend) bool { return b.Serving && declared[b.Endpoint] })
}

// firstView picks the view that a VCL is first marked by. If all its backends were replaced while
// it compiled, the latest one would mark them all sick, so they serve until the next compile.
func (l *loaded) firstView(rendered, latest vcl.View) vcl.View {
	if l.reachesNoBackend(latest) {
		return rendered
	}
	return latest
}

// wantedMarks returns the marks other than auto that should follow the known ones.
func (l *loaded) wantedMarks(view vcl.View, known map[string]admin.Health) map[string]admin.Health {
	// While all their successors await a compile, the outgoing pods are better than a 503.
	serving, bridging := view.Serving(), l.reachesNoBackend(view)
	ejected := map[backends.Endpoint]bool{}
	for _, pod := range slices.Concat(view.Backends, view.Peers) {
		if pod.Ejected != "" {
			ejected[pod.Endpoint] = true
		}
	}
	marks := map[string]admin.Health{}
	for _, d := range l.Declared {
		_, trusted := l.trusted[d.Name]
		inUse := !l.unused && known != nil && known[d.Name] != admin.Sick
		wanted := serving[d.Pod] || bridging && inUse
		if d.Switchable && !wanted || d.Directors != "" && ejected[d.Pod] {
			marks[d.Name] = admin.Sick
		} else if trusted {
			marks[d.Name] = admin.Healthy
		}
	}
	return marks
}

// mark sends the marks that differ, and returns how many backends it switched on or off.
func (l *loaded) mark(ctx context.Context, cli *admin.Client, view vcl.View) (switched int, err error) {
	var wanted map[string]admin.Health
	known := l.marks
	l.marks = nil // unless all of them get through
	// Backends are switched on before others are switched off, so that some always serve.
	for _, off := range []bool{false, true} {
		wanted = l.wantedMarks(view, known) // the first pass may find stale probes
		for _, d := range l.Declared {
			was, mark := known[d.Name], wanted[d.Name]
			unchanged := known != nil && was == mark
			if unchanged || (mark == admin.Sick) != off {
				continue
			}
			mark = cmp.Or(mark, admin.Auto)
			if err := ignoreUnknown(cli.SetHealth(ctx, l.Name, d.Name, mark)); err != nil {
				return switched, err
			}
			if known != nil && !l.unused && off != (was == admin.Sick) {
				switched++
				klog.FromContext(ctx).V(2).Info("Switched backend", "pod", klog.KRef(d.Pod.Namespace, d.Pod.Name), "serving", !off, "vcl", l.Name)
			}
			if l.Probes && was == admin.Sick && mark == admin.Auto {
				state, err := cli.Backend(ctx, l.Name, d.Name)
				if ignoreUnknown(err) != nil {
					return switched, err
				}
				if state.ProbeSick {
					l.staleProbes = append(l.staleProbes, d.Name)
				}
			}
		}
	}
	l.marks = wanted
	return switched, nil
}

// ignoreUnknown forgives a name that varnishd does not know: the compiler drops some backends.
func ignoreUnknown(err error) error {
	if refusal, ok := errors.AsType[*admin.Refusal](err); ok && refusal.Status == admin.StatusParam {
		return nil
	}
	return err
}

// inherit trusts each backend that is healthy in the previous VCL and not yet in this one.
func (l *loaded) inherit(ctx context.Context, cli *admin.Client, previous *loaded) error {
	before := make(map[vcl.Declared]bool, len(previous.Declared))
	for _, d := range previous.Declared {
		before[d] = true
	}
	for _, d := range l.Declared {
		if !before[d] {
			continue
		}
		now, err := cli.Backend(ctx, l.Name, d.Name)
		if err = ignoreUnknown(err); err != nil {
			return err
		}
		if !now.ProbeSick {
			continue
		}
		old, err := cli.Backend(ctx, previous.Name, d.Name)
		if err = ignoreUnknown(err); err != nil {
			return err
		}
		// Trust that is handed on keeps its deadline, or a stream of reloads would make it endless.
		if until, ok := previous.trusted[d.Name]; ok && old.ProbeSick && !old.LastProbePassed {
			l.trusted[d.Name] = until
		} else if !old.ProbeSick || old.Mark == admin.Healthy {
			l.trusted[d.Name] = time.Now().Add(probeGracePeriod)
		}
	}
	return nil
}

// awaitFirstProbe gives the probes a moment if no serving pod would be healthy without them.
func (l *loaded) awaitFirstProbe(ctx context.Context, cli *admin.Client, view vcl.View) error {
	serving := view.Serving()
	candidates := slices.DeleteFunc(slices.Clone(l.Declared), func(d vcl.Declared) bool { return !serving[d.Pod] })
	for deadline := time.Now().Add(firstProbeWait); len(candidates) > 0 && time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		for _, d := range candidates {
			state, err := cli.Backend(ctx, l.Name, d.Name)
			if _, trusted := l.trusted[d.Name]; err != nil || trusted || !state.ProbeSick {
				return ignoreUnknown(err)
			}
		}
	}
	return nil
}

// review ends trust that is no longer needed or deserved, and notices lost marks. It reports
// whether the marks need to be sent again.
func (l *loaded) review(ctx context.Context, cli *admin.Client) (stale bool, err error) {
	for name := range l.trusted {
		state, err := cli.Backend(ctx, l.Name, name)
		switch {
		case ignoreUnknown(err) != nil:
			return stale, err
		case state.ProbeSick && state.LastProbePassed:
			l.trusted[name] = time.Now().Add(probeGracePeriod)
		case !state.ProbeSick || time.Now().After(l.trusted[name]):
			delete(l.trusted, name)
			stale = true
		}
	}
	// A child that restarts forgets all marks at once, so any one of them tells.
	for name, mark := range l.marks {
		state, err := cli.Backend(ctx, l.Name, name)
		if err == nil && state.Mark != mark {
			l.marks, stale = nil, true
		}
		return stale, ignoreUnknown(err)
	}
	return stale, nil
}
