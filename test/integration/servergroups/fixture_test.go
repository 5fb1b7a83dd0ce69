package servergroups

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/zonewise/zonewise/internal/operator"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller/servergroups"
	"github.com/zonewise/zonewise/pkg/generated/clientset/versioned"
	typed "github.com/zonewise/zonewise/pkg/generated/clientset/versioned/typed/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/couchbasesim"
	"github.com/zonewise/zonewise/test/framework/faults"
)

const (
	pollInterval = time.Second
	// quiet is long enough for the operator to look again.
	quiet = pollInterval * 3 / 2
	// bystander names objects that have a cluster's labels, but are someone else's.
	bystander = "theirs"
)

type spec = v1alpha1.CouchbaseClusterSpec

// fixture is one cluster in a namespace that has an operator of its own.
type fixture struct {
	*testing.T
	namespace, name string
	clusters        typed.CouchbaseClusterInterface
	site            *couchbasesim.Site
	injector        *faults.Injector
	operator        *framework.Operator
	// log is the file that the operator logs to.
	log         *os.File
	podsCreated *atomic.Int32
	// wrapCouchbase, if set before the operator starts, sees its calls to Couchbase.
	wrapCouchbase func(http.RoundTripper) http.RoundTripper
}

// newFixture makes the test a parallel one, and starts its operator.
func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := idleFixture(t, 0)
	f.start()
	return f
}

// idleFixture has no operator yet.
func idleFixture(t *testing.T, seed uint64) *fixture {
	f := &fixture{T: t, namespace: c.Namespace(t), injector: faults.New(seed), podsCreated: &atomic.Int32{}}
	f.log = framework.Must(os.Create(filepath.Join(t.TempDir(), "operator.log")))(t)
	f.clusters = c.Zonewise.CouchbaseV1alpha1().CouchbaseClusters(f.namespace)
	f.injector.OnWrite(func(call faults.Call) {
		if call.Verb == "create" && call.Resource == "pods" {
			f.podsCreated.Add(1)
		}
	})
	t.Cleanup(func() {
		f.stop()
		defer f.log.Close()
		if violations := f.site.Violations(); len(violations) > 0 {
			t.Errorf("the simulator saw violations:\n%s", strings.Join(violations, "\n"))
		}
		if log := f.logged(); t.Failed() {
			t.Logf("the operator's log ends:\n%s", log[max(0, len(log)-12_000):])
		}
		framework.Check(t, f.clusters.DeleteCollection(context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	})
	*f = *f.named("db")
	return f
}

func (f *fixture) logged() string { return string(framework.Must(os.ReadFile(f.log.Name()))(f)) }

// logging returns a context that outlasts the test's own, and logs to its file.
func (f *fixture) logging() context.Context {
	return klog.NewContext(context.Background(), textlogger.NewLogger(textlogger.NewConfig(textlogger.Verbosity(2), textlogger.Output(f.log))))
}

// named returns the fixture of another cluster in the same namespace.
func (f *fixture) named(name string) *fixture {
	other := *f
	other.name, other.site = name, world.Site(name+"."+f.namespace+".svc")
	return &other
}

// loop sees this namespace alone, so that tests can break their operators side by side.
func (f *fixture) loop() operator.Loop {
	loop := servergroups.Loop(&servergroups.Options{PollInterval: pollInterval})
	run := loop.Run
	loop.Run = func(ctx context.Context, env operator.Env, ready func()) error {
		config := rest.CopyConfig(env.Config)
		config.Wrap(f.confine)
		env.Zonewise = versioned.NewForConfigOrDie(config)
		config.ContentType = runtime.ContentTypeProtobuf
		env.Kube = kubernetes.NewForConfigOrDie(config)
		if fence := env.Fence; f.wrapCouchbase != nil {
			env.Fence = func(next http.RoundTripper) http.RoundTripper { return fence(f.wrapCouchbase(next)) }
		}
		return run(ctx, env, ready)
	}
	return loop
}

func (f *fixture) start() {
	f.operator = framework.Must(c.StartOperator(f.logging(), f.injector, f.loop()))(f)
}

func (f *fixture) stop() {
	if f.operator != nil {
		framework.Check(f, f.operator.Stop())
	}
}

// confine narrows lists and watches to the namespace, fails the test on any other call outside
// it and on any write to a bystander, and lets the simulator judge each delete.
func (f *fixture) confine(next http.RoundTripper) http.RoundTripper {
	return faults.TransportFunc(func(request *http.Request) (*http.Response, error) {
		switch call := faults.Describe(request); {
		case call.Namespace == "" && (call.Verb == "list" || call.Verb == "watch"):
			request = request.Clone(request.Context())
			request.URL.Path = path.Join(path.Dir(call.Path), "namespaces", f.namespace, call.Resource)
		case call.Namespace != f.namespace:
			f.Errorf("the operator reached outside the namespace: %s", call)
		case call.Name == bystander && call.Verb != "get":
			f.Errorf("the operator wrote to someone else's object: %s", call)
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
		framework.Check(f, c.AddNodes(f.Context(), framework.Node{Name: f.namespace + "-" + zone, Zone: f.namespace + "-" + zone}))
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
	framework.Must(f.clusters.Create(f.Context(), &v1alpha1.CouchbaseCluster{ObjectMeta: metav1.ObjectMeta{Name: f.name}, Spec: s}, metav1.CreateOptions{}))(f)
}

func (f *fixture) get() *v1alpha1.CouchbaseCluster {
	f.Helper()
	return framework.Must(f.clusters.Get(f.Context(), f.name, metav1.GetOptions{}))(f)
}

func (f *fixture) edit(change func(*spec)) {
	f.Helper()
	edited := f.get().Spec
	change(&edited)
	// An update would conflict with the operator's writes of status.
	patch := fmt.Appendf(nil, `[{"op": "replace", "path": "/spec", "value": %s}]`, framework.Must(json.Marshal(edited))(f))
	framework.Must(f.clusters.Patch(f.Context(), f.name, types.JSONPatchType, patch, metav1.PatchOptions{}))(f)
}

func (f *fixture) resize(size int32) { f.edit(func(s *spec) { s.Servers[0].Size = size }) }

func (f *fixture) kubectl(args ...string) string {
	f.Helper()
	return framework.Must(c.Kubectl(f.Context(), "", append([]string{"-n", f.namespace}, args...)...))(f)
}

func (f *fixture) selector() metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: v1alpha1.LabelCluster + "=" + f.name, FieldSelector: "metadata.name!=" + bystander}
}

func (f *fixture) pods() []corev1.Pod {
	f.Helper()
	return framework.Must(c.Kube.CoreV1().Pods(f.namespace).List(f.Context(), f.selector()))(f).Items
}

func (f *fixture) claims() []corev1.PersistentVolumeClaim {
	f.Helper()
	return framework.Must(c.Kube.CoreV1().PersistentVolumeClaims(f.namespace).List(f.Context(), f.selector()))(f).Items
}

func (f *fixture) deletePod(name string) {
	f.Helper()
	framework.Check(f, c.Kube.CoreV1().Pods(f.namespace).Delete(f.Context(), name, metav1.DeleteOptions{}))
}

// rest calls a pod's server as its administrator would.
func (f *fixture) rest(pod string) couchbaseAdmin {
	f.Helper()
	secret := framework.Must(c.Kube.CoreV1().Secrets(f.namespace).Get(f.Context(), f.get().AdminSecret(), metav1.GetOptions{}))(f)
	address := framework.Must(c.Kube.CoreV1().Pods(f.namespace).Get(f.Context(), pod, metav1.GetOptions{}))(f).Status.PodIP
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
	recoveries = "POST /controller/setRecoveryType"
)
