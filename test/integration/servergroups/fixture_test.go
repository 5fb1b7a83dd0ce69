package servergroups

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/clients"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller/loop"
	"github.com/zonewise/zonewise/pkg/controller/servergroups"
	typed "github.com/zonewise/zonewise/pkg/generated/clientset/versioned/typed/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/couchbasesim"
	"github.com/zonewise/zonewise/test/framework/faults"
)

const (
	pollInterval = time.Second
	// bystander names objects that have a cluster's labels, but are someone else's.
	bystander = "theirs"
)

type spec = v1alpha1.CouchbaseClusterSpec

// fixture is one cluster in a namespace that has an operator of its own.
type fixture struct {
	*framework.Fixture
	name        string
	clusters    typed.CouchbaseClusterInterface
	site        *couchbasesim.Site
	podsCreated *atomic.Int32
	syncs       *atomic.Int32
	// wrapCouchbase, if set before the operator starts, sees its calls to Couchbase.
	wrapCouchbase framework.Middleware
}

// newFixture makes the test a parallel one, and starts its operator.
func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := idleFixture(t)
	f.start()
	return f
}

// idleFixture has no operator yet.
func idleFixture(t *testing.T) *fixture {
	f := &fixture{Fixture: c.NewFixture(t), podsCreated: &atomic.Int32{}, syncs: &atomic.Int32{}}
	f.AwaitSync = func() { f.awaitPolls(2) } // the first may have begun earlier
	f.clusters = c.Zonewise.CouchbaseV1alpha1().CouchbaseClusters(f.Namespace)
	f.Faults.OnWrite(func(call faults.Call) {
		if call.Verb == "create" && call.Resource == "pods" {
			f.podsCreated.Add(1)
		}
	})
	t.Cleanup(func() {
		if violations := f.site.Violations(); len(violations) > 0 {
			t.Errorf("the simulator saw violations:\n%s", strings.Join(violations, "\n"))
		}
		framework.Check(t, f.clusters.DeleteCollection(context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	})
	*f = *f.named("db")
	return f
}

// named returns the fixture of another cluster in the same namespace.
func (f *fixture) named(name string) *fixture {
	other := *f
	other.name, other.site = name, world.Site(name+"."+f.Namespace+".svc")
	return &other
}

// loop sees this namespace alone, so that tests can break their operators side by side.
func (f *fixture) loop() loop.Loop {
	confined := servergroups.Loop(&servergroups.Options{PollInterval: pollInterval})
	run := confined.Run
	confined.Run = func(ctx context.Context, env loop.Env) (err error) {
		config := rest.CopyConfig(env.Config)
		config.Wrap(f.confine)
		if env.Set, err = clients.New(config); err != nil {
			return err
		}
		if fence := env.Fence; f.wrapCouchbase != nil {
			env.Fence = func(next http.RoundTripper) http.RoundTripper { return fence(f.wrapCouchbase(next)) }
		}
		logger := klog.FromContext(ctx)
		return run(klog.NewContext(ctx, logger.WithSink(syncCounter{logger.GetSink(), f.syncs})), env)
	}
	return confined
}

func (f *fixture) start() { f.Start(f.loop()) }

// confine narrows lists and watches to the namespace, fails the test on any other call outside
// it and on any write to a bystander, and lets the simulator judge each delete.
func (f *fixture) confine(next http.RoundTripper) http.RoundTripper {
	return faults.TransportFunc(func(request *http.Request) (*http.Response, error) {
		switch call := faults.Describe(request); {
		case call.Namespace == "" && (call.Verb == "list" || call.Verb == "watch"):
			request = request.Clone(request.Context())
			request.URL.Path = path.Join(path.Dir(call.Path), "namespaces", f.Namespace, call.Resource)
		case call.Resource == "storageclasses" && call.Verb == "get":
		case call.Namespace != f.Namespace:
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
		own = append(own, f.Namespace+"-"+zone)
		framework.Check(f, c.AddNodes(f.Context(), framework.Node{Name: f.Namespace + "-" + zone, Zone: f.Namespace + "-" + zone}))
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

func (f *fixture) selector() metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: v1alpha1.LabelCluster + "=" + f.name, FieldSelector: "metadata.name!=" + bystander}
}

func (f *fixture) pods() []corev1.Pod {
	f.Helper()
	return framework.Must(c.Kube.CoreV1().Pods(f.Namespace).List(f.Context(), f.selector()))(f).Items
}

func (f *fixture) claims() []corev1.PersistentVolumeClaim {
	f.Helper()
	return framework.Must(c.Kube.CoreV1().PersistentVolumeClaims(f.Namespace).List(f.Context(), f.selector()))(f).Items
}

// rest calls a pod's server as its administrator would.
func (f *fixture) rest(pod string) couchbaseAdmin {
	f.Helper()
	secret := framework.Must(c.Kube.CoreV1().Secrets(f.Namespace).Get(f.Context(), f.get().AdminSecret(), metav1.GetOptions{}))(f)
	address := f.Pod(pod).Status.PodIP
	return newAdmin(address, secret)
}

func (f *fixture) otpNode(pod string) string { return "ns_1@" + f.get().Host(pod) }

func (f *fixture) expectMembers(got []string, want ...string) {
	f.Helper()
	framework.Equal(f, "members", strings.Join(got, " "), strings.Join(want, " "))
}

const (
	rebalances = "POST /controller/rebalance"
	failovers  = "POST /controller/failOver"
	inits      = "POST /clusterInit"
	recoveries = "POST /controller/setRecoveryType"
)
