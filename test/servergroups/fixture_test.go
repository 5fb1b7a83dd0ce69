package servergroups

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller/servergroups"
	"github.com/zonewise/zonewise/pkg/generated/clientset/versioned"
	typed "github.com/zonewise/zonewise/pkg/generated/clientset/versioned/typed/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/nodes"
	"github.com/zonewise/zonewise/pkg/operator"
	"github.com/zonewise/zonewise/test/cluster"
	"github.com/zonewise/zonewise/test/couchbasesim"
	"github.com/zonewise/zonewise/test/faults"
	"github.com/zonewise/zonewise/test/kubelet"
)

const (
	pollInterval = time.Second
	// quiet is long enough for the operator to look again.
	quiet = pollInterval * 3 / 2
)

type spec = v1alpha1.CouchbaseClusterSpec

// fixture is one cluster in a namespace that has an operator of its own.
type fixture struct {
	*testing.T
	namespace, name string
	clusters        typed.CouchbaseClusterInterface
	site            *couchbasesim.Site
	injector        *faults.Injector
	operator        *cluster.Operator
	logger          klog.Logger
	podsCreated     *atomic.Int32
}

func newFixture(t *testing.T) *fixture { return newSeededFixture(t, 0) }

func newSeededFixture(t *testing.T, seed uint64) *fixture {
	t.Parallel()
	return startFixture(t, seed)
}

func startFixture(t *testing.T, seed uint64) *fixture {
	f := &fixture{T: t, namespace: c.Namespace(t), injector: faults.New(seed), podsCreated: &atomic.Int32{}}
	f.logger = ktesting.NewLogger(t, ktesting.NewConfig(ktesting.Verbosity(2), ktesting.BufferLogs(true)))
	f.clusters = c.Zonewise.CouchbaseV1alpha1().CouchbaseClusters(f.namespace)
	f.injector.OnWrite(func(call faults.Call) {
		if call.Verb == "create" && call.Resource == "pods" {
			f.podsCreated.Add(1)
		}
	})
	t.Cleanup(func() {
		f.stop()
		if violations := f.site.Violations(); len(violations) > 0 {
			t.Errorf("the simulator saw violations:\n%s", strings.Join(violations, "\n"))
		}
		cluster.Check(t, f.clusters.DeleteCollection(context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	})
	*f = *f.named("db")
	f.start()
	return f
}

// named returns the fixture of another cluster in the same namespace.
func (f *fixture) named(name string) *fixture {
	other := *f
	other.name, other.site = name, world.Site(name+"."+f.namespace+".svc")
	return &other
}

// start runs an operator that sees this namespace alone, so that tests can break theirs side by side.
func (f *fixture) start() {
	loop := servergroups.Loop(&servergroups.Options{PollInterval: pollInterval})
	run := loop.Run
	loop.Run = func(ctx context.Context, env operator.Env, ready func()) error {
		config := rest.CopyConfig(env.Config)
		config.Wrap(f.confine)
		env.Zonewise = versioned.NewForConfigOrDie(config)
		config.ContentType = runtime.ContentTypeProtobuf
		env.Kube = kubernetes.NewForConfigOrDie(config)
		return run(ctx, env, ready)
	}
	f.operator = cluster.Must(c.StartOperator(klog.NewContext(context.Background(), f.logger), f.injector, loop))(f)
}

func (f *fixture) stop() { cluster.Check(f, f.operator.Stop()) }

// confine narrows lists and watches to the namespace, fails the test on any other call outside
// it, and lets the simulator judge each delete.
func (f *fixture) confine(next http.RoundTripper) http.RoundTripper {
	return faults.TransportFunc(func(request *http.Request) (*http.Response, error) {
		switch call := faults.Describe(request); {
		case call.Namespace == "" && (call.Verb == "list" || call.Verb == "watch"):
			request = request.Clone(request.Context())
			request.URL.Path = path.Join(path.Dir(call.Path), "namespaces", f.namespace, call.Resource)
		case call.Namespace != f.namespace:
			f.Errorf("the operator reached outside the namespace: %s", call)
		case call.Verb == "delete" && (call.Resource == "pods" || call.Resource == "persistentvolumeclaims"):
			f.site.DeletedOnPurpose(call.Name[:min(len(call.Name), len(f.name+"-0000"))], call.Resource != "pods")
		}
		return next.RoundTrip(request)
	})
}

// ownZones adds three zones whose nodes, one each and of the zone's name, the test may break.
func (f *fixture) ownZones() []string {
	var own []string
	for _, zone := range zones {
		own = append(own, f.namespace+"-"+zone)
		cluster.Check(f, c.AddNodes(f.Context(), cluster.Node{Name: f.namespace + "-" + zone, Zone: f.namespace + "-" + zone}))
	}
	return own
}

func class(name string, size int32, services ...v1alpha1.Service) v1alpha1.ServerClass {
	return v1alpha1.ServerClass{Name: name, Size: size, Services: services}
}

// ephemeral describes data members without volumes, which fail over after half a second.
func ephemeral(groups []string, size int32) spec {
	return spec{
		ServerGroups: groups, Servers: []v1alpha1.ServerClass{class("data", size, v1alpha1.ServiceData)},
		Cluster: v1alpha1.ClusterSettings{AutoFailoverTimeout: &metav1.Duration{Duration: 5 * time.Second}},
	}
}

// durable is ephemeral with volumes.
func durable(groups []string, size int32) spec {
	s := ephemeral(groups, size)
	s.Servers[0].VolumeMounts = &v1alpha1.VolumeMounts{Default: "disk"}
	s.VolumeClaimTemplates = []v1alpha1.ClaimTemplate{{
		Metadata: v1alpha1.ClaimMetadata{Name: "disk"},
		Spec: corev1.PersistentVolumeClaimSpec{Resources: corev1.VolumeResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
		}},
	}}
	return s
}

func (f *fixture) create(s spec) {
	f.Helper()
	cluster.Must(f.clusters.Create(f.Context(), &v1alpha1.CouchbaseCluster{ObjectMeta: metav1.ObjectMeta{Name: f.name}, Spec: s}, metav1.CreateOptions{}))(f)
}

func (f *fixture) get() *v1alpha1.CouchbaseCluster {
	f.Helper()
	return cluster.Must(f.clusters.Get(f.Context(), f.name, metav1.GetOptions{}))(f)
}

func (f *fixture) tryEdit(change func(*spec)) error {
	return retry.OnError(retry.DefaultBackoff, func(err error) bool { return strings.Contains(err.Error(), "modified") }, func() error {
		current := f.get()
		change(&current.Spec)
		current.ResourceVersion = f.get().ResourceVersion // only the test writes the spec
		_, err := f.clusters.Update(f.Context(), current, metav1.UpdateOptions{})
		return err
	})
}

func (f *fixture) edit(change func(*spec)) {
	f.Helper()
	cluster.Eventually(f, func() error { return f.tryEdit(change) })
}

func (f *fixture) resize(size int32) { f.edit(func(s *spec) { s.Servers[0].Size = size }) }

func (f *fixture) kubectl(args ...string) string {
	f.Helper()
	return cluster.Must(c.Kubectl(f.Context(), "", append([]string{"-n", f.namespace}, args...)...))(f)
}

func (f *fixture) selector() metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: v1alpha1.LabelCluster + "=" + f.name}
}

func (f *fixture) pods() []corev1.Pod {
	f.Helper()
	return cluster.Must(c.Kube.CoreV1().Pods(f.namespace).List(f.Context(), f.selector()))(f).Items
}

func (f *fixture) claims() []corev1.PersistentVolumeClaim {
	f.Helper()
	return cluster.Must(c.Kube.CoreV1().PersistentVolumeClaims(f.namespace).List(f.Context(), f.selector()))(f).Items
}

func (f *fixture) deletePod(name string) {
	f.Helper()
	cluster.Check(f, c.Kube.CoreV1().Pods(f.namespace).Delete(f.Context(), name, metav1.DeleteOptions{}))
}

// awaitCondition waits for a condition of the current spec, and checks what its message names.
func (f *fixture) awaitCondition(kind, reason string, mentions ...string) {
	f.Helper()
	cluster.Eventually(f, func() error {
		current := f.get()
		condition := meta.FindStatusCondition(current.Status.Conditions, kind)
		if condition == nil || condition.ObservedGeneration != current.Generation || condition.Reason != reason ||
			slices.ContainsFunc(mentions, func(text string) bool { return !strings.Contains(condition.Message, text) }) {
			return fmt.Errorf("%s is %v, want %s mentioning %q", kind, condition, reason, mentions)
		}
		return nil
	})
}

// settle waits until status, Kubernetes and the simulator all agree with the spec, and returns the members' names.
func (f *fixture) settle() []string {
	f.Helper()
	var members []string
	cluster.Eventually(f, func() (err error) {
		members, err = f.settled()
		return err
	})
	return members
}

func (f *fixture) settled() ([]string, error) {
	current := f.get()
	if ready := meta.FindStatusCondition(current.Status.Conditions, v1alpha1.ConditionReady); ready == nil || ready.Status != metav1.ConditionTrue || ready.ObservedGeneration != current.Generation {
		return nil, fmt.Errorf("not ready: %v", ready)
	}
	groups, err := f.site.Settled()
	if err != nil {
		return nil, err
	}
	pods, volumes := f.pods(), 0
	if len(pods) != len(groups) || len(pods) != int(current.Status.Size) || current.Status.ReadyMembers != current.Status.Size {
		return nil, fmt.Errorf("%d pods, %d nodes in Couchbase, status %d of %d", len(pods), len(groups), current.Status.ReadyMembers, current.Status.Size)
	}
	counts := map[[2]string]int{}
	for _, pod := range pods {
		group := pod.Labels[v1alpha1.LabelGroup]
		if !kubelet.IsReady(&pod) || groups[pod.Name] == "" || pod.Spec.Containers[0].Image != current.Spec.Image {
			return nil, fmt.Errorf("pod %s is unready, outdated or no member", pod.Name)
		}
		if zone := f.zoneOf(pod.Spec.NodeName, current.Spec.ZoneLabel); group != "" && (zone != group || groups[pod.Name] != group) {
			return nil, fmt.Errorf("pod %s of group %s runs in %s and is in Couchbase's group %s", pod.Name, group, zone, groups[pod.Name])
		}
		counts[[2]string{pod.Labels[v1alpha1.LabelClass], group}]++
		volumes += len(slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim == nil }))
	}
	for _, class := range current.Spec.Servers {
		var sizes []int
		total := 0
		for _, group := range current.GroupsOf(&class) {
			sizes = append(sizes, counts[[2]string{class.Name, group}])
			total += sizes[len(sizes)-1]
		}
		if total != int(class.Size) || slices.Max(sizes)-slices.Min(sizes) > 1 {
			return nil, fmt.Errorf("class %s of size %d is spread %v", class.Name, class.Size, sizes)
		}
	}
	if claims := f.claims(); len(claims) != volumes {
		return nil, fmt.Errorf("%d claims for %d volumes", len(claims), volumes)
	}
	return slices.Sorted(maps.Keys(groups)), nil
}

func (f *fixture) zoneOf(name, label string) string {
	node := cluster.Must(c.Kube.CoreV1().Nodes().Get(f.Context(), name, metav1.GetOptions{ResourceVersion: "0"}))(f)
	if label != "" {
		return node.Labels[label]
	}
	return nodes.Zone(node.Labels)
}

// expectNoWrites lets the operator finish, does something, and fails if a write follows.
func (f *fixture) expectNoWrites(during func()) {
	f.Helper()
	cluster.Check(f, f.injector.AwaitQuiet(pollInterval/2))
	before := len(f.injector.Writes())
	during()
	time.Sleep(quiet)
	if writes := f.injector.Writes()[before:]; len(writes) > 0 {
		f.Errorf("the operator wrote although nothing had changed: %v", writes)
	}
}

// rest calls a pod's server as its administrator would.
func (f *fixture) rest(pod string) couchbaseAdmin {
	f.Helper()
	secret := cluster.Must(c.Kube.CoreV1().Secrets(f.namespace).Get(f.Context(), f.get().AdminSecret(), metav1.GetOptions{}))(f)
	address := cluster.Must(c.Kube.CoreV1().Pods(f.namespace).Get(f.Context(), pod, metav1.GetOptions{}))(f).Status.PodIP
	return newAdmin(address, secret)
}

func (f *fixture) otpNode(pod string) string { return "ns_1@" + f.get().Host(pod) }

func expect[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (f *fixture) expectMembers(got []string, want ...string) {
	f.Helper()
	expect(f, "members", strings.Join(got, " "), strings.Join(want, " "))
}

const (
	rebalances = "POST /controller/rebalance"
	failovers  = "POST /controller/failOver"
	inits      = "POST /clusterInit"
)
