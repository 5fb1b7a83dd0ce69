package agent

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/zonewise/zonewise/internal/topology"
	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// inputs are the API objects that an agent follows.
type inputs struct {
	// ctx bounds the watches, which are started long after the agent is.
	ctx     context.Context
	config  Config
	api     *clients
	running *sync.WaitGroup
	// wake asks for a snapshot to be taken after a delay.
	wake func(time.Duration)

	cluster     *controller.Cache[*v1alpha1.VarnishCluster]
	self, peers *controller.Cache[*corev1.Pod]
	nodes       *controller.Cache[*corev1.Node]

	// The rest belongs to the caller of snapshot.
	configMap *watch[*corev1.ConfigMap]
	pods      map[podQuery]*watch[*corev1.Pod]
	// wanted is the newest spec. selecting is the newest one whose pods are all known: until
	// then the old backends stay, so that a new selector never leaves a moment without any.
	wanted, selecting *v1alpha1.VarnishCluster
}

type podQuery struct{ namespace, selector string }

// snapshot is everything that a sync decides from.
type snapshot struct {
	cluster *v1alpha1.VarnishCluster
	view    vcl.View
	// configMap is nil while it is being fetched, or if configMapProblem says why.
	configMap        *corev1.ConfigMap
	configMapProblem string
	backendProblem   string
	terminating      bool
}

func newInputs(ctx context.Context, config Config, api *clients, running *sync.WaitGroup, wake func(time.Duration)) *inputs {
	in := &inputs{ctx: ctx, config: config, api: api, running: running, wake: wake, pods: map[podQuery]*watch[*corev1.Pod]{}}
	in.cluster = controller.NewCache(&v1alpha1.VarnishCluster{}, controller.Source[*v1alpha1.VarnishCluster]{
		Client: api.varnish, Resource: v1alpha1.VarnishClusterResource.Resource, Namespace: config.Namespace, FieldSelector: named(config.ClusterName),
		Same: func(before, after *v1alpha1.VarnishCluster) bool { return before.Generation == after.Generation },
	})
	in.self = controller.NewCache(&corev1.Pod{}, controller.Source[*corev1.Pod]{
		Client: api.core, Resource: "pods", Namespace: config.Namespace, FieldSelector: named(config.PodName),
	})
	in.peers = controller.NewCache(&corev1.Pod{}, in.podSource(podQuery{config.Namespace, backends.PeerLabels(config.ClusterName).String()}))
	in.nodes = controller.NewCache(&corev1.Node{}, controller.Source[*corev1.Node]{Client: api.core, Resource: "nodes", Trim: topology.Trim, Same: topology.Same})

	in.cluster.OnChange(ctx, func(_, _ *v1alpha1.VarnishCluster) { wake(0) })
	in.peers.OnChange(ctx, func(_, _ *corev1.Pod) { wake(0) })
	in.self.OnEach(ctx, func(pod *corev1.Pod) {
		if pod.DeletionTimestamp != nil {
			wake(0)
		}
	})
	in.nodes.OnChange(ctx, func(before, after *corev1.Node) {
		if before == nil || after == nil || !maps.Equal(before.Labels, after.Labels) {
			wake(0)
		}
	})
	return in
}

func named(name string) string { return fields.OneTermEqualSelector("metadata.name", name).String() }

func (in *inputs) podSource(query podQuery) controller.Source[*corev1.Pod] {
	return controller.Source[*corev1.Pod]{
		Client: in.api.core, Resource: "pods", Namespace: query.namespace, LabelSelector: query.selector,
		Trim: backends.Trim, Same: backends.Same,
	}
}

func (in *inputs) start() {
	for _, informer := range []controller.Informer{in.cluster, in.self, in.peers, in.nodes} {
		in.run(in.ctx, informer)
	}
}

func (in *inputs) run(ctx context.Context, informer controller.Informer) {
	in.running.Go(func() { informer.Run(ctx) })
	in.running.Go(func() {
		if informer.WaitForSync(ctx) {
			in.wake(0)
		}
	})
}

func (in *inputs) ownCluster() (*v1alpha1.VarnishCluster, bool) {
	return in.cluster.Get(in.config.Namespace, in.config.ClusterName)
}

func (in *inputs) ownPod() (*corev1.Pod, bool) {
	return in.self.Get(in.config.Namespace, in.config.PodName)
}

func (in *inputs) nodeLabels(name string) map[string]string {
	if node, ok := in.nodes.Get("", name); ok {
		return node.Labels
	}
	return nil
}

// snapshot points the watches at what the spec names and reads them. If it cannot yet, it says
// what it waits for.
func (in *inputs) snapshot() (s *snapshot, waitingFor string) {
	if vc, ok := in.ownCluster(); ok {
		in.wanted = vc // once it is deleted, its last spec serves for as long as the pod lives
	}
	if in.wanted == nil {
		return nil, fmt.Sprintf("VarnishCluster %s/%s", in.config.Namespace, in.config.ClusterName)
	}
	s = &snapshot{cluster: in.wanted}
	s.configMap, s.configMapProblem = in.readConfigMap()
	in.watchBackends()
	switch {
	case !in.nodes.HasSynced():
		return nil, "the list of nodes"
	case in.selecting == nil || !in.peers.HasSynced() || !in.self.HasSynced():
		return nil, "the list of pods"
	}

	var pods []*corev1.Pod
	var problems []string
	for _, query := range queries(in.selecting) {
		if w := in.pods[query]; w.HasSynced() {
			pods = append(pods, w.List()...)
		} else {
			problems = append(problems, fmt.Sprintf("namespace %s is missing, or the pod may not list its pods", query.namespace))
		}
	}
	selection := backends.Select(in.selecting, pods, in.nodeLabels)
	if problem := selection.Problem(); problem != "" {
		problems = append(problems, problem)
	}
	s.backendProblem = strings.Join(problems, "; ")
	s.view = vcl.View{
		Self: in.config.PodName, Zone: topology.Zone(in.nodeLabels(in.config.NodeName)), Balancing: in.wanted.Spec.Backend.ZoneBalancing,
		Backends: selection.Backends, Peers: backends.Peers(in.wanted, in.peers.List(), in.nodeLabels),
	}
	self, found := in.ownPod()
	s.terminating = found && self.DeletionTimestamp != nil
	return s, ""
}

func (in *inputs) readConfigMap() (configMap *corev1.ConfigMap, problem string) {
	name := in.wanted.Spec.VCL.ConfigMapName
	if in.configMap == nil || in.configMap.source.FieldSelector != named(name) {
		if in.configMap != nil {
			in.configMap.stop()
		}
		in.configMap = newWatch(in, &corev1.ConfigMap{}, controller.Source[*corev1.ConfigMap]{
			Client: in.api.core, Resource: "configmaps", Namespace: in.config.Namespace, FieldSelector: named(name),
		})
	}
	if !in.configMap.poll() {
		return nil, ""
	}
	if !in.configMap.HasSynced() {
		return nil, fmt.Sprintf("the pod may not read ConfigMap %s", name)
	}
	if configMap, ok := in.configMap.Get(in.config.Namespace, name); ok {
		return configMap, ""
	}
	return nil, fmt.Sprintf("ConfigMap %s does not exist", name)
}

func (in *inputs) watchBackends() {
	needed, answered := queries(in.wanted), true
	for _, query := range needed {
		if in.pods[query] == nil {
			in.pods[query] = newWatch(in, &corev1.Pod{}, in.podSource(query))
		}
		answered = in.pods[query].poll() && answered
	}
	if answered {
		in.selecting = in.wanted
	} else if in.selecting != nil {
		needed = append(needed, queries(in.selecting)...)
	}
	for query, w := range in.pods {
		if !slices.Contains(needed, query) {
			w.stop()
			delete(in.pods, query)
		}
	}
}

func queries(vc *v1alpha1.VarnishCluster) []podQuery {
	var all []podQuery
	for _, namespace := range vc.BackendNamespaces() {
		all = append(all, podQuery{namespace, labels.Set(vc.Spec.Backend.Selector).String()})
	}
	return all
}
