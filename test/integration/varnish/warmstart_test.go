package varnish

import (
	"testing"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

func TestStatusListsTheWarmStartsUnderWay(t *testing.T) {
	f := newFixture(t)
	f.create(withStrategy("", 0))
	report := func(pod, text string) {
		f.Kubectl("annotate", "--overwrite", "pod/"+pod, v1alpha1.AnnotationWarmStart+"="+text)
	}
	report("web-varnish-0", "garbled")
	report("web-varnish-1", `{"phase":"Done","offered":9,"copied":9}`)
	report("web-varnish-2", `{"phase":"Copying","offered":9,"copied":4}`)
	f.AwaitField("vc/web", "{.status.warmStarts}", `[{"copied":4,"offered":9,"phase":"Copying","pod":"web-varnish-2"}]`)
	report("web-varnish-2", `{"phase":"Done"}`)
	f.AwaitField("vc/web", "{.status.warmStarts}", "")
}
