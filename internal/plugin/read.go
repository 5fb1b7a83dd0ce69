package plugin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/internal/topology"
	"github.com/zonewise/zonewise/internal/varnish/backends"
	couchbasev1alpha1 "github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	varnishv1alpha1 "github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

const readsAtOnce = 8

// fromCache lets the API server answer from memory, which is as fresh as the operator's own view.
const fromCache = "0"

var errNoCRD = errors.New("the CRD is not installed")

// nodeSet is the cluster's nodes, by name.
type nodeSet map[string]*corev1.Node

func (s *session) readNodes(ctx context.Context) (nodeSet, error) {
	list, err := s.api.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{ResourceVersion: fromCache})
	if err != nil {
		return nil, fmt.Errorf("read nodes: %w", err)
	}
	set := nodeSet{}
	for _, node := range pointers(list.Items) {
		topology.Trim(node)
		set[node.Name] = node
	}
	return set, nil
}

func (n nodeSet) sorted() []*corev1.Node {
	return slices.SortedFunc(maps.Values(n), func(a, b *corev1.Node) int { return strings.Compare(a.Name, b.Name) })
}

func (n nodeSet) labels(name string) map[string]string {
	if node := n[name]; node != nil {
		return node.Labels
	}
	return nil
}

func (n nodeSet) zones() []string { return topology.Zones(slices.Collect(maps.Values(n))) }

// checkZone refuses a mistyped zone, whose loss would look harmless. Groups count as zones too.
func (n nodeSet) checkZone(zone string, groups ...string) error {
	switch known := n.zones(); {
	case zone == "" || slices.Contains(known, zone) || slices.Contains(groups, zone):
		return nil
	case len(known) == 0:
		return fmt.Errorf("--without-zone: no node has the label %s", corev1.LabelTopologyZone)
	default:
		return fmt.Errorf("--without-zone: no node is in %q; the zones are %s", zone, strings.Join(known, ", "))
	}
}

// afterLosing returns the nodes as Kubernetes marks them once a zone stops answering.
func (n nodeSet) afterLosing(zone string) nodeSet {
	after := maps.Clone(n)
	for name, node := range n {
		if topology.Zone(node.Labels) == zone {
			lost := *node
			lost.Status.Conditions = nil
			lost.Spec.Taints = slices.Concat(node.Spec.Taints, []corev1.Taint{
				{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoSchedule},
				{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoExecute},
			})
			after[name] = &lost
		}
	}
	return after
}

func (s *session) readPods(ctx context.Context, namespace string, selector labels.Set, resourceVersion string) ([]*corev1.Pod, error) {
	list, err := s.api.Kube.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector.String(), ResourceVersion: resourceVersion})
	if err != nil {
		return nil, fmt.Errorf("read pods: %w", err)
	}
	return pointers(list.Items), nil
}

// listFailed describes the failure to list one of our kinds.
func listFailed(k kind, err error) error {
	if apierrors.IsNotFound(err) {
		err = errNoCRD
	}
	return fmt.Errorf("read %s: %w", k.resource.GroupResource(), err)
}

func (s *session) notFound(k kind, name string) error {
	what, where := k.name, "any namespace"
	if name != "" {
		what += fmt.Sprintf(" %q", name)
	}
	if s.namespace != "" {
		where = "namespace " + s.namespace
	}
	return fmt.Errorf("there is no %s in %s", what, where)
}

func (s *session) readVarnishClusters(ctx context.Context, name string) ([]*varnishv1alpha1.VarnishCluster, error) {
	list, err := s.api.Zonewise.VarnishV1alpha1().VarnishClusters(s.namespace).List(ctx, controller.Named(name))
	if err != nil {
		return nil, listFailed(varnishKind, err)
	}
	return pointers(list.Items), nil
}

// varnishState is a VarnishCluster as its agents see it.
type varnishState struct {
	*varnishv1alpha1.VarnishCluster
	pods      []*corev1.Pod
	peers     []backends.Backend
	selection backends.Selection
}

// readVarnish reads the named VarnishClusters, or all, with their pods and backends.
func (s *session) readVarnish(ctx context.Context, name string, nodes nodeSet) ([]varnishState, error) {
	clusters, err := s.readVarnishClusters(ctx, name)
	if err != nil || len(clusters) == 0 {
		return nil, err
	}
	selector := labels.Set{varnishv1alpha1.LabelComponent: varnishv1alpha1.ComponentVarnish}
	if name != "" {
		selector = backends.PeerLabels(name)
	}
	pods, err := s.readPods(ctx, s.namespace, selector, fromCache)
	if err != nil {
		return nil, err
	}
	own := byOwner(pods, varnishv1alpha1.LabelOwner)

	states, queries := make([]varnishState, len(clusters)), map[[2]string]func() ([]*corev1.Pod, error){}
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(readsAtOnce)
	for i, vc := range clusters {
		var sources []func() ([]*corev1.Pod, error)
		for _, namespace := range vc.BackendNamespaces() {
			key := [2]string{namespace, labels.FormatLabels(vc.Spec.Backend.Selector)}
			if queries[key] == nil {
				queries[key] = sync.OnceValues(func() ([]*corev1.Pod, error) { return s.readPods(ctx, namespace, vc.Spec.Backend.Selector, fromCache) })
			}
			sources = append(sources, queries[key])
		}
		reads.Go(func() (err error) {
			defer outcome.Recover(&err)
			var selected []*corev1.Pod
			for _, read := range sources {
				pods, err := read()
				if err != nil {
					return fmt.Errorf("backends of VarnishCluster %s/%s: %w", vc.Namespace, vc.Name, err)
				}
				selected = append(selected, pods...)
			}
			pods := own[[2]string{vc.Namespace, vc.Name}]
			states[i] = varnishState{vc, pods, backends.Peers(vc, pods, nodes.labels), backends.Select(vc, selected, nodes.labels)}
			return nil
		})
	}
	return states, reads.Wait()
}

// readCouchbase reads the named CouchbaseClusters, or all, with their pods.
func (s *session) readCouchbase(ctx context.Context, name string, nodes nodeSet) ([]membership.Objects, error) {
	list, err := s.api.Zonewise.CouchbaseV1alpha1().CouchbaseClusters(s.namespace).List(ctx, controller.Named(name))
	if err != nil {
		return nil, listFailed(couchbaseKind, err)
	}
	if len(list.Items) == 0 {
		return nil, nil
	}
	selector := labels.Set{couchbasev1alpha1.LabelManagedBy: couchbasev1alpha1.ManagedBy}
	if name != "" {
		selector = list.Items[0].Selector()
	}
	pods, err := s.readPods(ctx, s.namespace, selector, fromCache)
	own, sorted := byOwner(pods, couchbasev1alpha1.LabelCluster), nodes.sorted()
	var states []membership.Objects
	for _, cluster := range pointers(list.Items) {
		states = append(states, membership.NewObjects(cluster, own[[2]string{cluster.Namespace, cluster.Name}], nil, sorted))
	}
	return states, err
}

// byOwner groups pods by their namespace and the value of a label.
func byOwner(pods []*corev1.Pod, label string) map[[2]string][]*corev1.Pod {
	groups := map[[2]string][]*corev1.Pod{}
	for _, pod := range pods {
		key := [2]string{pod.Namespace, pod.Labels[label]}
		groups[key] = append(groups[key], pod)
	}
	return groups
}

func pointers[T any](items []T) []*T {
	all := make([]*T, len(items))
	for i := range items {
		all[i] = &items[i]
	}
	return all
}
