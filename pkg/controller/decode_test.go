package controller

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/generated/clientset/versioned/scheme"
)

func TestOnlyWhatCannotBeDecodedIsLeftOut(t *testing.T) {
	const object = `{"apiVersion":"caching.ibm.com/v1alpha1","kind":"VarnishCluster","metadata":{"name":"web","labels":{"commit":"12e34567"}},
		"spec":{"priorityClassName":"kept"%s},"status":{"backends":3%s}}`
	decoder := lenientDecoder{scheme.Codecs.UniversalDeserializer()}
	for _, test := range []struct{ spec, status, want string }{
		{},
		{spec: `,"replicas":110.00000000000001`, want: "spec.replicas: cannot read the value 110.00000000000001: it must be of type int32"},
		{spec: `,"tolerations":[{"key":"a"},{"tolerationSeconds":1e30}]`, want: "spec.tolerations[1].tolerationSeconds: cannot read the value 1e30"},
		{spec: `,"backend":{"port":80.5}`, want: "spec.backend.port: cannot read the value 80.5"},
		{spec: `,"varnish":{"args":{"a":"b"}}`, want: `spec.varnish.args: cannot read the value {"a":"b"}`},
		{spec: `,"varnish":{"resources":{"limits":{"cpu":"1e1.5"}}}`, want: `spec.varnish.resources.limits.cpu: cannot read the value "1e1.5"`},
		{spec: `,"varnish":{"resources":{"limits":{"cpu":"1e-999999999"}}}`, want: `spec.varnish.resources.limits.cpu: cannot read the value "1e-999999999"`},
		{status: `,"conditions":[{"lastTransitionTime":"noon"}]`, want: `status.conditions[0].lastTransitionTime: cannot read the value "noon"`},
	} {
		item, sound := fmt.Sprintf(object, test.spec, test.status), fmt.Sprintf(object, "", "")
		watched, err := runtime.Decode(decoder, []byte(item))
		if err != nil {
			t.Fatalf("%s: %v", item, err)
		}
		var list v1alpha1.VarnishClusterList
		listed := `{"apiVersion":"caching.ibm.com/v1alpha1","kind":"VarnishClusterList","metadata":{"continue":"more"},"items":[` + item + "," + sound + "]}"
		if err := runtime.DecodeInto(decoder, []byte(listed), &list); err != nil || len(list.Items) != 2 || list.Continue != "more" || InvalidField(&list.Items[1]) != nil {
			t.Fatalf("%s: got %+v, %v", listed, list, err)
		}
		for _, vc := range []*v1alpha1.VarnishCluster{watched.(*v1alpha1.VarnishCluster), &list.Items[0]} {
			if err := InvalidField(vc); (err == nil) != (test.want == "") || err != nil && !strings.HasPrefix(err.Error(), test.want) {
				t.Errorf("got %v, want %q", err, test.want)
			}
			if vc.Spec.PriorityClassName != "kept" || vc.Status.Backends != 3 || vc.Labels["commit"] != "12e34567" {
				t.Errorf("%s lost a sound value: %+v", item, vc)
			}
			if inBackend := InvalidField(vc, "spec.backend") != nil; inBackend != strings.HasPrefix(test.want, "spec.backend") {
				t.Errorf("%s: invalid under spec.backend is %t", item, inBackend)
			}
		}
	}
}
