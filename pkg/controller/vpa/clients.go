package vpa

import (
	"regexp"
	"slices"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/json"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"
	"k8s.io/client-go/rest"

	varnishv1alpha1 "github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

var (
	vpaResource     = vpav1.SchemeGroupVersion.WithResource("verticalpodautoscalers")
	varnishResource = varnishv1alpha1.VarnishClusterResource
)

// newReader returns a client that decodes one kind into the given types.
func newReader(config *rest.Config, kind schema.GroupVersionKind, item, list runtime.Object) (*rest.RESTClient, error) {
	version, scheme := kind.GroupVersion(), runtime.NewScheme()
	scheme.AddKnownTypeWithName(kind, item)
	scheme.AddKnownTypeWithName(version.WithKind(kind.Kind+"List"), list)
	metav1.AddToGroupVersion(scheme, version)

	config = rest.CopyConfig(config)
	config.APIPath, config.GroupVersion = "/apis", &version
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	return rest.RESTClientFor(config)
}

// lenientVPA decodes whatever the CRD lets in. Its schema passes values such as "1e1.5" that
// Go refuses, and one of those, in anyone's VPA, would otherwise break the list of them all.
type lenientVPA struct {
	vpav1.VerticalPodAutoscaler
}

func (v *lenientVPA) UnmarshalJSON(data []byte) error {
	if !hasEndlessQuantity(data) && json.Unmarshal(data, &v.VerticalPodAutoscaler) == nil {
		return nil
	}
	var identity struct {
		metav1.TypeMeta `json:",inline"`
		Metadata        metav1.ObjectMeta `json:"metadata"`
		Spec            struct {
			TargetRef *autoscalingv1.CrossVersionObjectReference `json:"targetRef"`
		} `json:"spec"`
	}
	err := json.Unmarshal(data, &identity)
	v.VerticalPodAutoscaler = vpav1.VerticalPodAutoscaler{
		TypeMeta: identity.TypeMeta, ObjectMeta: identity.Metadata,
		Spec: vpav1.VerticalPodAutoscalerSpec{TargetRef: identity.Spec.TargetRef},
	}
	return err
}

var hugeExponent = regexp.MustCompile(`":"[+-]?[0-9.]+[eE][+-]?[0-9]{4,}"`)

// hasEndlessQuantity finds a quantity such as "1e-999999999", which takes hours to parse. To tell
// it from a name or a label that looks the same, it puts a word there and sees if that decodes.
func hasEndlessQuantity(data []byte) bool {
	return hugeExponent.Match(data) && json.Unmarshal(hugeExponent.ReplaceAll(data, []byte(`":"word"`)), &vpav1.VerticalPodAutoscaler{}) != nil
}

func (v *lenientVPA) DeepCopyObject() runtime.Object { return &lenientVPA{*v.DeepCopy()} }

type lenientVPAList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []lenientVPA `json:"items"`
}

func (l *lenientVPAList) DeepCopyObject() runtime.Object {
	out := &lenientVPAList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		out.Items = append(out.Items, lenientVPA{*l.Items[i].DeepCopy()})
	}
	return out
}

// acceptedModes reads the update modes from the VPA's CRD. It returns nil if the CRD names none.
func acceptedModes(crd *apiextensionsv1.CustomResourceDefinition) (modes []vpav1.UpdateMode) {
	i := slices.IndexFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool {
		return v.Name == vpaResource.Version && v.Schema != nil && v.Schema.OpenAPIV3Schema != nil
	})
	if i < 0 {
		return nil
	}
	spec := crd.Spec.Versions[i].Schema.OpenAPIV3Schema.Properties["spec"]
	for _, value := range spec.Properties["updatePolicy"].Properties["updateMode"].Enum {
		var mode vpav1.UpdateMode
		if json.Unmarshal(value.Raw, &mode) == nil {
			modes = append(modes, mode)
		}
	}
	return modes
}
