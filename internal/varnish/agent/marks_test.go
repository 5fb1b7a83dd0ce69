package agent

import (
	"maps"
	"testing"

	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

func servedBy(pods ...string) (view vcl.View) {
	for _, pod := range pods {
		view.Backends = append(view.Backends, backends.Backend{Endpoint: backends.Endpoint{Name: pod}, Serving: true})
	}
	return view
}

func TestFirstMarksOfAVCLWhoseBackendsChangedDuringTheCompile(t *testing.T) {
	for name, test := range map[string]struct {
		latest vcl.View
		want   map[string]admin.Health
	}{
		"one is gone":      {servedBy("a", "new"), map[string]admin.Health{"b": admin.Sick}},
		"all are gone":     {servedBy(), map[string]admin.Health{"a": admin.Sick, "b": admin.Sick}},
		"all are replaced": {servedBy("new"), nil},
	} {
		rendered, next := servedBy("a", "b"), &loaded{marks: map[string]admin.Health{}, unused: true}
		for _, pod := range rendered.Backends {
			next.Declared = append(next.Declared, vcl.Declared{Name: pod.Name, Pod: pod.Endpoint, Switchable: true})
		}
		if got := next.wantedMarks(next.firstView(rendered, test.latest), next.marks); !maps.Equal(got, test.want) {
			t.Errorf("%s: have %v, want %v", name, got, test.want)
		}
	}
}
