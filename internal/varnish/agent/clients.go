package agent

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"

	"github.com/zonewise/zonewise/internal/version"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
	varnishclient "github.com/zonewise/zonewise/pkg/generated/clientset/versioned/typed/varnish/v1alpha1"
)

const (
	component    = "varnish-agent"
	writeTimeout = 30 * time.Second
)

// clients know only the five kinds that the agent uses. A clientset would link every API
// group, which costs more memory than all else here.
type clients struct {
	scheme   *runtime.Scheme
	core     rest.Interface
	clusters varnishclient.VarnishClustersGetter
}

func newClients(config *rest.Config) (*clients, error) {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.Event{},
		&corev1.Pod{}, &corev1.PodList{}, &corev1.Node{}, &corev1.NodeList{}, &corev1.ConfigMap{}, &corev1.ConfigMapList{})
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)
	utilruntime.Must(v1alpha1.AddToScheme(scheme))

	config = rest.CopyConfig(config)
	config.UserAgent = component + "/" + version.Version
	config.QPS = -1
	config.DisableCompression = true
	codecs := serializer.NewCodecFactory(scheme)
	varnish, varnishErr := controller.NewLenientClient(config, v1alpha1.SchemeGroupVersion, codecs)
	config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	config.ContentType, config.NegotiatedSerializer = runtime.ContentTypeProtobuf, codecs.WithoutConversion()
	core, coreErr := rest.RESTClientFor(config)
	return &clients{scheme: scheme, core: core, clusters: varnishclient.New(varnish)}, errors.Join(coreErr, varnishErr)
}

func (c *clients) pods(namespace string) *gentype.ClientWithList[*corev1.Pod, *corev1.PodList] {
	return coreClient[*corev1.Pod, *corev1.PodList](c, "pods", namespace)
}

func (c *clients) configMaps(namespace string) *gentype.ClientWithList[*corev1.ConfigMap, *corev1.ConfigMapList] {
	return coreClient[*corev1.ConfigMap, *corev1.ConfigMapList](c, "configmaps", namespace)
}

func (c *clients) nodes() *gentype.ClientWithList[*corev1.Node, *corev1.NodeList] {
	return coreClient[*corev1.Node, *corev1.NodeList](c, "nodes", "")
}

func coreClient[T controller.Object, L runtime.Object](c *clients, resource, namespace string) *gentype.ClientWithList[T, L] {
	return gentype.NewClientWithList(resource, c.core, runtime.NewParameterCodec(c.scheme), namespace, controller.NewObject[T], controller.NewObject[L])
}

// eventSink is a record.EventSink, whose methods take no context.
type eventSink struct {
	ctx  context.Context
	core rest.Interface
}

func (s eventSink) Create(event *corev1.Event) (*corev1.Event, error) {
	return s.send(s.core.Post().Namespace(event.Namespace).Resource("events").Body(event))
}

func (s eventSink) Update(event *corev1.Event) (*corev1.Event, error) {
	return s.send(s.core.Put().Namespace(event.Namespace).Resource("events").Name(event.Name).Body(event))
}

func (s eventSink) Patch(event *corev1.Event, patch []byte) (*corev1.Event, error) {
	return s.send(s.core.Patch(types.StrategicMergePatchType).Namespace(event.Namespace).Resource("events").Name(event.Name).Body(patch))
}

func (s eventSink) send(request *rest.Request) (*corev1.Event, error) {
	event := &corev1.Event{}
	return event, request.Timeout(writeTimeout).Do(s.ctx).Into(event)
}
