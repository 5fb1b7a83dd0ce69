package agent

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/zonewise/zonewise/internal/version"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

const (
	component    = "varnish-agent"
	writeTimeout = 30 * time.Second
)

// clients know only the five kinds that the agent uses. A clientset would link every API
// group, which costs more memory than all else here.
type clients struct {
	scheme        *runtime.Scheme
	core, varnish *rest.RESTClient
}

func newClients(config *rest.Config) (*clients, error) {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.Event{},
		&corev1.Pod{}, &corev1.PodList{}, &corev1.Node{}, &corev1.NodeList{}, &corev1.ConfigMap{}, &corev1.ConfigMapList{})
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		return nil, err
	}

	config = rest.CopyConfig(config)
	config.UserAgent = component + "/" + version.Version
	config.QPS = -1
	config.DisableCompression = true
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	client := func(path string, group schema.GroupVersion, contentType string) (*rest.RESTClient, error) {
		config.APIPath, config.GroupVersion, config.ContentType = path, &group, contentType
		return rest.RESTClientForConfigAndClient(config, httpClient)
	}
	core, coreErr := client("/api", corev1.SchemeGroupVersion, runtime.ContentTypeProtobuf)
	varnish, varnishErr := client("/apis", v1alpha1.SchemeGroupVersion, runtime.ContentTypeJSON)
	return &clients{scheme: scheme, core: core, varnish: varnish}, errors.Join(coreErr, varnishErr)
}

// eventSink is a record.EventSink, whose methods take no context.
type eventSink struct {
	ctx  context.Context
	core *rest.RESTClient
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
