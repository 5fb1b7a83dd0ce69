package controller_test

import (
	"context"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/test/framework"
)

// The tests of the cache and the applier use a real API server: fakes have no resource versions,
// defaults or preconditions.
var cluster *framework.Cluster

func TestMain(m *testing.M) {
	framework.Suite{
		Options: framework.Options{NoCRDs: true},
		SetUp:   func(_ context.Context, c *framework.Cluster) error { cluster = c; return nil },
	}.Main(m)
}

// clientThrough returns a client whose requests pass through wrap.
func clientThrough(wrap func(http.RoundTripper) http.RoundTripper) kubernetes.Interface {
	config := rest.CopyConfig(cluster.Config)
	config.Wrap(wrap)
	return kubernetes.NewForConfigOrDie(config)
}

// startServices returns a synced cache of the labelled Services in a namespace.
func startServices(t *testing.T, kube kubernetes.Interface, namespace string) *controller.Cache[*corev1.Service] {
	factory := informers.NewSharedInformerFactoryWithOptions(kube, 0, informers.WithNamespace(namespace),
		informers.WithTweakListOptions(controller.ListOptions(metav1.ListOptions{LabelSelector: "owner"})))
	informer := factory.Core().V1().Services()
	services := controller.CacheOf(informer, informer.Lister().Services)
	factory.StartWithContext(t.Context())
	services.WaitForSync(t.Context())
	return services
}

func newService(namespace string) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "web", Labels: map[string]string{"owner": "shop"}},
		Spec:       corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Selector: map[string]string{"app": "web"}},
	}
}
