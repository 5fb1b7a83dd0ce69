package vpa

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/zonewise/zonewise/internal/vpa/sizing"
)

// Survey is one reading of all that the loop watches, for explaining its decisions from outside.
type Survey struct {
	view *view
	// Installed is false if the cluster has no VPA CRD, so that the loop does not run.
	Installed bool
}

// NewSurvey reads one namespace, or all if it is empty. A name narrows it to the workloads called so.
func NewSurvey(ctx context.Context, config *rest.Config, kube kubernetes.Interface, namespace, name string) (*Survey, error) {
	v, err := newView(config, kube, namespace, name)
	if err != nil {
		return nil, err
	}
	s := &Survey{view: v}
	v.varnishClusters.Store(v.newVarnishClusters())

	reads, ctx := errgroup.WithContext(ctx)
	read := func(load func(context.Context) error, harmless ...func(error) bool) {
		reads.Go(func() error {
			err := load(ctx)
			if err == nil || slices.ContainsFunc(harmless, func(is func(error) bool) bool { return is(err) }) {
				return nil
			}
			return fmt.Errorf("read what VPAs depend on: %w", err)
		})
	}
	read(func(ctx context.Context) error {
		err := v.vpas.Load(ctx)
		s.Installed = err == nil
		return err
	}, apierrors.IsNotFound)
	read(v.varnishClusters.Load().Load, apierrors.IsNotFound)
	read(v.modes.Load, apierrors.IsForbidden) // few people may read CRDs, and then every known mode counts
	for _, load := range []func(context.Context) error{v.hpas.Load, v.namespaces.Load, v.limitRanges.Load, v.runtimeClasses.Load} {
		read(load)
	}
	for _, workloads := range v.workloads {
		read(workloads.Load)
	}
	return s, reads.Wait()
}

// Inputs returns what the loop would decide from if these were the nodes, for each workload in
// order. The operator's flags are taken from the VPAs that it has served.
func (s *Survey) Inputs(nodes []*corev1.Node) []*sizing.Input {
	defaults, pools := s.defaults(), newPools(func() []*corev1.Node { return nodes })
	var inputs []*sizing.Input
	for _, workloads := range s.view.workloads {
		for _, w := range workloads.List() {
			in := &s.view.snapshot(w.Namespace, w.Value.Ref).Input
			in.Defaults, in.Pool = defaults, pools.get(keyOf(w.Namespace, w.Value.Ref), in.Workload.PoolKey())
			inputs = append(inputs, in)
		}
	}
	slices.SortFunc(inputs, func(a, b *sizing.Input) int {
		return cmp.Or(cmp.Compare(a.NamespaceName, b.NamespaceName), cmp.Compare(a.Workload.Name, b.Workload.Name), cmp.Compare(a.Workload.Kind, b.Workload.Kind))
	})
	return inputs
}

// defaults goes by the majority, since a VPA may be edited, or about to be rewritten.
func (s *Survey) defaults() sizing.Defaults {
	votes, winner := map[string]int{}, ""
	for _, vpa := range s.view.vpas.List() {
		if flags := vpa.Value.Policy.Flags; vpa.Value.Serves != nil {
			votes[flags]++
			if votes[flags] > votes[winner] || votes[flags] == votes[winner] && flags > winner {
				winner = flags
			}
		}
	}
	if defaults, err := sizing.ParseDefaults(winner); err == nil {
		return defaults
	}
	return sizing.NewDefaults()
}
