package agent

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zonewise/zonewise/internal/topology"
	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// inputs are the API objects that an agent follows.
type inputs struct {
	// ctx bounds the watches, which are started long after the agent is.
	ctx    context.Context
	config Config
	api    *clients
	// wake asks for a snapshot to be taken after a delay.
	wake func(time.Duration)

	cluster     *controller.Cache[*v1alpha1.VarnishCluster]
	self, peers *controller.Cache[*corev1.Pod]
	nodes       *controller.Cache[*corev1.Node]

	// ownUID is that of the first pod that was seen under our name.
	ownUID atomic.Pointer[types.UID]
	// backendCaches holds the watches of the last snapshot, for other goroutines.
	backendCaches atomic.Pointer[[]*controller.Cache[*corev1.Pod]]

	// The rest belongs to the caller of snapshot.
	configMapName string
	configMap     *watch[*corev1.ConfigMap]
	pods          map[podQuery]*watch[*corev1.Pod]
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

func newInputs(ctx context.Context, config Config, api *clients, wake func(time.Duration)) *inputs {
	in := &inputs{ctx: ctx, config: config, api: api, wake: wake, pods: map[podQuery]*watch[*corev1.Pod]{}}
	in.cluster = controller.NewPagedCache(api.clusters.VarnishClusters(config.Namespace), controller.Named(config.ClusterName),
		controller.CacheOptions[*v1alpha1.VarnishCluster]{Same: func(before, after *v1alpha1.VarnishCluster) bool { return before.Generation == after.Generation }})
	in.self = controller.NewPagedCache(api.pods(config.Namespace), controller.Named(config.PodName), controller.CacheOptions[*corev1.Pod]{})
	in.peers = in.newPodCache(podQuery{config.Namespace, backends.PeerLabels(config.ClusterName).String()}, nil)
	in.nodes = controller.NewPagedCache(api.nodes(), metav1.ListOptions{}, controller.CacheOptions[*corev1.Node]{Trim: topology.Trim, Same: topology.Same})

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

func (in *inputs) newPodCache(query podQuery, onError func(error)) *controller.Cache[*corev1.Pod] {
	return controller.NewPagedCache(in.api.pods(query.namespace), metav1.ListOptions{LabelSelector: query.selector},
		controller.CacheOptions[*corev1.Pod]{Trim: backends.Trim, Same: backends.Same, OnError: onError})
}

func (in *inputs) start() {
	startCache(in.ctx, in, in.cluster)
	startCache(in.ctx, in, in.self)
	startCache(in.ctx, in, in.peers)
	startCache(in.ctx, in, in.nodes)
}

func startCache[T controller.Object](ctx context.Context, in *inputs, objects *controller.Cache[T]) {
	objects.StartWithContext(ctx)
	go func() {
		if objects.WaitForSync(ctx) {
			in.wake(0)
		}
	}()
}

func (in *inputs) ownCluster() (*v1alpha1.VarnishCluster, bool) {
	return in.cluster.Get(in.config.Namespace, in.config.ClusterName)
}

// ownPod never returns a successor: after a forced deletion we run on beside a pod with our name.
func (in *inputs) ownPod() (*corev1.Pod, bool) {
	pod, found := in.self.Get(in.config.Namespace, in.config.PodName)
	if !found {
		return nil, false
	}
	in.ownUID.CompareAndSwap(nil, new(pod.UID))
	if pod.UID != *in.ownUID.Load() {
		return nil, false
	}
	return pod, true
}

func (in *inputs) nodeLabels(name string) map[string]string {
	if node, ok := in.nodes.Get("", name); ok {
		return node.Labels
	}
	return nil
}

// backendPods returns the pods that are watched as backends now, also while a compile holds snapshots up.
func (in *inputs) backendPods() (pods []*corev1.Pod, known bool) {
	caches := in.backendCaches.Load()
	if caches == nil {
		return nil, false
	}
	for _, cache := range *caches {
		pods = append(pods, cache.List("")...)
	}
	return pods, true
}

// snapshot points the watches at what the spec names and reads them. If it cannot yet, it says
// what it waits for.
func (in *inputs) snapshot() (s *snapshot, waitingFor string) {
	waitingFor = fmt.Sprintf("VarnishCluster %s/%s", in.config.Namespace, in.config.ClusterName)
	// Once the cluster is deleted, or what we read of it is invalid, its last spec serves.
	if vc, ok := in.ownCluster(); ok {
		if err := controller.InvalidField(vc, "spec.backend", "spec.vcl", "spec.caching", "spec.warmStart"); err != nil {
			waitingFor += ": " + err.Error()
		} else {
			in.wanted = vc
		}
	}
	if in.wanted == nil {
		return nil, waitingFor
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
	var caches []*controller.Cache[*corev1.Pod]
	for _, query := range queries(in.selecting) {
		if w := in.pods[query]; w.HasSynced() {
			pods, caches = append(pods, w.List("")...), append(caches, w.Cache)
		} else {
			problems = append(problems, fmt.Sprintf("namespace %s is missing, or the pod may not list its pods", query.namespace))
		}
	}
	in.backendCaches.Store(&caches)
	selection := backends.Select(in.selecting, pods, in.nodeLabels)
	if problem := selection.Problem(); problem != "" {
		problems = append(problems, problem)
	}
	s.backendProblem = strings.Join(problems, "; ")
	s.view = vcl.View{
		Self: in.config.PodName, Zone: topology.Zone(in.nodeLabels(in.config.NodeName)), Balancing: in.wanted.Spec.Backend.ZoneBalancing,
		Backends: selection.Backends, Peers: backends.Peers(in.wanted, in.peers.List(""), in.nodeLabels), Caching: in.wanted.Spec.Caching,
	}
	self, found := in.ownPod()
	s.terminating = found && self.DeletionTimestamp != nil
	return s, ""
}

func (in *inputs) readConfigMap() (configMap *corev1.ConfigMap, problem string) {
	name := in.wanted.Spec.VCL.ConfigMapName
	if in.configMap == nil || in.configMapName != name {
		if in.configMap != nil {
			in.configMap.stop()
		}
		in.configMapName, in.configMap = name, newWatch(in, func(onError func(error)) *controller.Cache[*corev1.ConfigMap] {
			return controller.NewPagedCache(in.api.configMaps(in.config.Namespace), controller.Named(name), controller.CacheOptions[*corev1.ConfigMap]{OnError: onError})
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
			in.pods[query] = newWatch(in, func(onError func(error)) *controller.Cache[*corev1.Pod] { return in.newPodCache(query, onError) })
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
