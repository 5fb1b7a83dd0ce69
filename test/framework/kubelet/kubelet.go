// Package kubelet stands in for the kubelets of every node, with no containers: each pod gets
// a loopback address of its own, and a Runtime that plays its part there.
package kubelet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"

	"github.com/zonewise/zonewise/internal/topology"
	"github.com/zonewise/zonewise/test/framework"
)

const podWorkers = 8

// ErrDeleted is the cause with which a pod's context ends when it may shut down gracefully.
// Any other cause is a power cut.
var ErrDeleted = errors.New("the pod was deleted")

// Runtime plays a pod until ctx ends. If it returns earlier it is started again.
type Runtime func(ctx context.Context, pod *Pod) error

// Pod is a pod as it was when it started.
type Pod struct {
	*corev1.Pod
	// IP is the address to listen on. It changes when the node is powered off and on.
	IP string
	// Dir is the pod's own directory. It lasts as long as the cluster.
	Dir string
	// Claims maps the name of each volume that is a claim to the name of its PersistentVolume.
	Claims map[string]string
}

// Kubelet runs every pod that is bound to a ready node.
type Kubelet struct {
	cluster  *framework.Cluster
	runtimes map[string]Runtime
	pods     corelisters.PodLister
	nodes    corelisters.NodeLister
	claims   corelisters.PersistentVolumeClaimLister
	queue    queue
	subnet   int
	// Stop ends every pod and waits for them.
	Stop func()

	mu        sync.Mutex
	workers   map[cache.ObjectName]*worker
	addresses int
	running   sync.WaitGroup
}

// worker is one run of one pod.
type worker struct {
	uid   types.UID
	pod   *Pod
	stop  context.CancelCauseFunc
	ended chan struct{}
	// ready is guarded by the kubelet's mutex.
	ready bool
}

// Start runs pods until ctx ends or Stop is called. Runtimes are chosen by the name of a
// pod's first container; other pods do nothing and are ready at once. Start also provides
// claims of the default storage class with volumes in their first pod's zone.
func Start(ctx context.Context, c *framework.Cluster, runtimes map[string]Runtime) (*Kubelet, error) {
	subnet, lock, err := ClaimSubnet()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	factory := informers.NewSharedInformerFactory(c.Kube, 0)
	core := factory.Core().V1()
	k := &Kubelet{
		cluster: c, runtimes: runtimes, subnet: subnet, workers: map[cache.ObjectName]*worker{}, queue: newQueue(ctx),
		pods: core.Pods().Lister(), nodes: core.Nodes().Lister(), claims: core.PersistentVolumeClaims().Lister(),
	}
	k.Stop = func() {
		cancel()
		k.running.Wait()
		factory.Shutdown()
		lock.Close()
	}
	claimQueue := newQueue(ctx)
	err = errors.Join(
		onChange(core.Pods().TypedInformer(), k.queue.Add),
		onChange(core.Nodes().TypedInformer(), k.enqueuePodsOn),
		onChange(core.PersistentVolumeClaims().TypedInformer(), claimQueue.Add),
		k.createStorageClass(ctx),
	)
	factory.StartWithContext(ctx)
	if err := errors.Join(err, factory.WaitForCacheSyncWithContext(ctx).AsError()); err != nil {
		k.Stop()
		return nil, err
	}
	for range podWorkers {
		k.running.Go(func() { runWorker(ctx, k.queue, k.sync) })
	}
	k.running.Go(func() { runWorker(ctx, claimQueue, k.provisionVolume) })
	return k, nil
}

func (k *Kubelet) enqueuePodsOn(node cache.ObjectName) {
	pods, _ := k.pods.List(labels.Everything()) // a lister's List cannot fail
	for _, pod := range pods {
		if pod.Spec.NodeName == node.Name {
			k.queue.Add(cache.MetaObjectToName(pod))
		}
	}
}

// ClaimSubnet finds a 127.N.0.0/16 that no other stand-in uses, and holds a port in it as a lock.
func ClaimSubnet() (int, net.Listener, error) {
	for subnet := 10; subnet < 250; subnet++ {
		if lock, err := net.Listen("tcp", fmt.Sprintf("127.%d.0.1:10250", subnet)); err == nil {
			return subnet, lock, nil
		}
	}
	return 0, nil, errors.New("no loopback subnet is free: is port 10250 taken on every address?")
}

// SetPower turns a node off or on. Its pods stop at once, and cannot finish terminating until it is back.
func (k *Kubelet) SetPower(ctx context.Context, name string, on bool) error {
	client := k.cluster.Kube.CoreV1().Nodes()
	status := corev1.ConditionUnknown
	if on {
		status = corev1.ConditionTrue
	}
	if _, err := client.PatchStatus(ctx, name, fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","status":%q}]}}`, status)); err != nil {
		return err
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := client.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeUnreachable })
		if !on {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoSchedule})
		}
		_, err = client.Update(ctx, node, metav1.UpdateOptions{})
		return err
	})
}

func (k *Kubelet) sync(ctx context.Context, key cache.ObjectName) error {
	pod, err := k.pods.Pods(key.Namespace).Get(key.Name)
	exists := err == nil && pod.Spec.NodeName != ""
	k.mu.Lock()
	w := k.workers[key]
	k.mu.Unlock()
	powered := false
	if exists {
		node, err := k.nodes.Get(pod.Spec.NodeName)
		powered = err == nil && topology.Ready(node) && pod.Status.Phase != corev1.PodFailed && pod.Status.Phase != corev1.PodSucceeded
	}
	if w != nil && (!powered || w.uid != pod.UID) {
		w.stop(nil)
		k.mu.Lock()
		delete(k.workers, key)
		k.mu.Unlock()
		w = nil
	}

	switch {
	case !exists:
		return nil
	case !powered:
		return k.report(ctx, pod, pod.Status.PodIP, false)
	case pod.DeletionTimestamp != nil:
		return k.terminate(ctx, pod, w)
	case w == nil:
		if w, err = k.launch(ctx, pod); err != nil {
			return err
		}
	}
	k.mu.Lock()
	ready := w.ready
	k.mu.Unlock()
	return k.report(ctx, pod, w.pod.IP, ready)
}

func (k *Kubelet) terminate(ctx context.Context, pod *corev1.Pod, w *worker) error {
	if w != nil {
		w.stop(ErrDeleted)
		select {
		case <-w.ended:
		default:
			return nil // the worker enqueues the pod when it has ended
		}
	}
	options := metav1.NewPreconditionDeleteOptions(string(pod.UID))
	options.GracePeriodSeconds = new(int64)
	if err := k.cluster.Kube.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *options); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

func (k *Kubelet) launch(ctx context.Context, pod *corev1.Pod) (*worker, error) {
	claims, err := k.boundClaims(ctx, pod)
	if err != nil {
		return nil, err
	}
	key := cache.MetaObjectToName(pod)
	ctx, stop := context.WithCancelCause(ctx)
	runtime, plays := k.runtimes[pod.Spec.Containers[0].Name]

	k.mu.Lock()
	defer k.mu.Unlock()
	k.addresses++
	w := &worker{uid: pod.UID, stop: stop, ended: make(chan struct{}), ready: !plays, pod: &Pod{
		Pod: pod, Claims: claims, Dir: filepath.Join(k.cluster.Dir, "pods", string(pod.UID)[:8]),
		IP: fmt.Sprintf("127.%d.%d.%d", k.subnet, 1+k.addresses/250%250, 1+k.addresses%250),
	}}
	k.workers[key] = w
	if !plays {
		close(w.ended)
		return w, nil
	}
	k.running.Go(func() { k.probe(ctx, w) })
	k.running.Go(func() {
		keepRunning(ctx, func() error { return runtime(ctx, w.pod) })
		close(w.ended)
		k.queue.Add(key)
	})
	return w, nil
}
