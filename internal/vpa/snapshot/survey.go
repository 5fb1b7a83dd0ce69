package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/pager"

	"github.com/zonewise/zonewise/internal/clients"
	"github.com/zonewise/zonewise/internal/vpa/sizing"
	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/pkg/generated/informers/externalversions"
)

// Survey is one reading of all that the loop watches, for explaining its decisions from outside.
type Survey struct {
	view     *View
	defaults sizing.Defaults
	// Installed is false if the cluster has no VPA CRD, so that the loop does not run.
	Installed bool
}

// NewSurvey reads one namespace, or all if it is empty. A name narrows it to the workloads called so.
func NewSurvey(ctx context.Context, api *clients.Set, namespace, name string) (*Survey, error) {
	v, apps, core := NewView(api), api.Kube.AppsV1(), api.Kube.CoreV1()
	s, all, named := &Survey{view: v}, metav1.ListOptions{}, controller.Named(name)
	clusters := v.WatchVarnishClusters(externalversions.NewSharedInformerFactory(api.Zonewise, 0))

	reads, ctx := errgroup.WithContext(ctx)
	read := func(load func() error, harmless ...func(error) bool) {
		reads.Go(func() error {
			err := load()
			if err == nil || slices.ContainsFunc(harmless, func(is func(error) bool) bool { return is(err) }) {
				return nil
			}
			return fmt.Errorf("read what VPAs depend on: %w", err)
		})
	}
	read(func() error {
		err := v.VPAs.Load(ctx, controller.Pages(api.VPA.VerticalPodAutoscalers(namespace)), all)
		s.Installed = err == nil
		return err
	}, apierrors.IsNotFound)
	read(func() error {
		flags, err := publishedFlags(ctx, api.Kube)
		var parseErr error
		s.defaults, parseErr = sizing.ParseDefaults(flags)
		return cmp.Or(err, parseErr)
	}, apierrors.IsForbidden) // where the vpa loop's roles are not installed
	load := func(into interface {
		Load(context.Context, pager.ListPageFunc, metav1.ListOptions) error
	}, pages pager.ListPageFunc, selectors metav1.ListOptions, harmless ...func(error) bool) {
		read(func() error { return into.Load(ctx, pages, selectors) }, harmless...)
	}
	load(v.Workloads[sizing.KindDeployment], controller.Pages(apps.Deployments(namespace)), named)
	load(v.Workloads[sizing.KindStatefulSet], controller.Pages(apps.StatefulSets(namespace)), named)
	load(v.Workloads[sizing.KindDaemonSet], controller.Pages(apps.DaemonSets(namespace)), named)
	load(v.HPAs, controller.Pages(api.Kube.AutoscalingV2().HorizontalPodAutoscalers(namespace)), all)
	load(v.Namespaces, controller.Pages(core.Namespaces()), controller.Named(namespace))
	load(v.LimitRanges, controller.Pages(core.LimitRanges(namespace)), all)
	load(v.RuntimeClasses, controller.Pages(api.Kube.NodeV1().RuntimeClasses()), all)
	load(clusters, controller.Pages(api.Zonewise.VarnishV1alpha1().VarnishClusters(namespace)), all, apierrors.IsNotFound)
	// Few people may read CRDs, and then every known mode counts.
	load(v.CRDs, controller.Pages(api.Dynamic.Resource(crdResource)), vpaCRD, apierrors.IsForbidden)
	return s, reads.Wait()
}

// Inputs returns what the loop would decide from if these were the nodes, for each workload in order.
func (s *Survey) Inputs(nodes []*corev1.Node) []*sizing.Input {
	pools := NewPools(func() []*corev1.Node { return nodes })
	var inputs []*sizing.Input
	for _, workloads := range s.view.Workloads {
		for _, w := range workloads.List(metav1.NamespaceAll) {
			inputs = append(inputs, &s.view.Snapshot(Key{w.Namespace, w.Value.Ref}, s.defaults, pools).Input)
		}
	}
	slices.SortFunc(inputs, func(a, b *sizing.Input) int {
		return cmp.Or(cmp.Compare(a.NamespaceName, b.NamespaceName), cmp.Compare(a.Workload.Name, b.Workload.Name), cmp.Compare(a.Workload.Kind, b.Workload.Kind))
	})
	return inputs
}
