package snapshot

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"

	"github.com/zonewise/zonewise/pkg/controller"
)

// The VPA's CRD is read unstructured: its typed client would add megabytes to the operator's memory.
var (
	crdResource = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	vpaCRD      = controller.Named(VPAResource.GroupResource().String())
)

// acceptedModes reads the update modes from the VPA's CRD. It returns nil if the CRD names none.
func acceptedModes(crd *unstructured.Unstructured) (modes []vpav1.UpdateMode) {
	field, _, _ := unstructured.NestedFieldNoCopy(crd.Object, "spec", "versions")
	versions, _ := field.([]any) // the types are apimachinery's
	for _, item := range versions {
		if version, _ := item.(map[string]any); version["name"] == VPAResource.Version {
			names, _, _ := unstructured.NestedStringSlice(version,
				"schema", "openAPIV3Schema", "properties", "spec", "properties", "updatePolicy", "properties", "updateMode", "enum")
			for _, name := range names {
				modes = append(modes, vpav1.UpdateMode(name))
			}
		}
	}
	return modes
}
