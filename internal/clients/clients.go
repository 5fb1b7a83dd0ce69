// Package clients makes the API clients that the operator and the plugin share.
package clients

import (
	"errors"

	"k8s.io/apimachinery/pkg/runtime"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"
	vpascheme "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/client/clientset/versioned/scheme"
	vpaclient "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/client/clientset/versioned/typed/autoscaling.k8s.io/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	couchbasev1alpha1 "github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	varnishv1alpha1 "github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/pkg/generated/clientset/versioned"
	"github.com/zonewise/zonewise/pkg/generated/clientset/versioned/scheme"
	couchbaseclient "github.com/zonewise/zonewise/pkg/generated/clientset/versioned/typed/couchbase/v1alpha1"
	varnishclient "github.com/zonewise/zonewise/pkg/generated/clientset/versioned/typed/varnish/v1alpha1"
)

// Set holds a client for each API group that we use. Those for custom resources read any stored
// object; see controller.InvalidField.
type Set struct {
	// Config is for further clients.
	Config   *rest.Config
	Kube     kubernetes.Interface
	Dynamic  dynamic.Interface
	Zonewise versioned.Interface
	VPA      vpaclient.AutoscalingV1Interface
}

// New returns clients that are not throttled: callers bound their concurrency instead, and
// client-go honours the API server's 429s.
func New(config *rest.Config) (*Set, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1
	protobuf := rest.CopyConfig(config)
	protobuf.ContentType = runtime.ContentTypeProtobuf
	kube, err := kubernetes.NewForConfig(protobuf)
	if err != nil {
		return nil, err
	}
	varnish, varnishErr := controller.NewLenientClient(config, varnishv1alpha1.SchemeGroupVersion, scheme.Codecs)
	couchbase, couchbaseErr := controller.NewLenientClient(config, couchbasev1alpha1.SchemeGroupVersion, scheme.Codecs)
	vpa, vpaErr := controller.NewLenientClient(config, vpav1.SchemeGroupVersion, vpascheme.Codecs)
	return &Set{
		Config: config, Kube: kube, Dynamic: dynamic.NewForConfigOrDie(config), // the config has just been accepted
		Zonewise: lenientClientset{versioned.NewForConfigOrDie(config), varnishclient.New(varnish), couchbaseclient.New(couchbase)},
		VPA:      vpaclient.New(vpa),
	}, errors.Join(varnishErr, couchbaseErr, vpaErr)
}

// lenientClientset exists because a generated clientset always picks its own serializer.
type lenientClientset struct {
	versioned.Interface
	varnish   varnishclient.VarnishV1alpha1Interface
	couchbase couchbaseclient.CouchbaseV1alpha1Interface
}

func (c lenientClientset) VarnishV1alpha1() varnishclient.VarnishV1alpha1Interface { return c.varnish }

func (c lenientClientset) CouchbaseV1alpha1() couchbaseclient.CouchbaseV1alpha1Interface {
	return c.couchbase
}
