package varnish

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

// fixedArgs are the arguments that every varnishd gets.
var fixedArgs = len(varnishArgs(v1alpha1.Varnish{}, firstLayout)) - len([]string{"-a", ":6081"})

func TestVarnishArgs(t *testing.T) {
	for _, test := range []struct {
		name, memory string
		args         []string
		want         string
	}{
		{"no limit leaves varnishd's own sizes", "", nil, "-a :6081 -p debug=+vclrel"},
		{"the sizes follow the limit", "2Gi", nil, "-a :6081 -s malloc,1026M -s Transient=malloc,272M -p vsl_space=80M -p debug=+vclrel"},
		{"a small limit", "256Mi", nil, "-a :6081 -s malloc,66M -s Transient=malloc,48M -p vsl_space=16M -p debug=+vclrel"},
		{"a tiny limit keeps an eighth", "128Mi", nil, "-a :6081 -s malloc,16M -s Transient=malloc,32M -p vsl_space=8M -p debug=+vclrel"},
		{"the user's storage wins", "1Gi", []string{"-s", "file,/disk/cache,9G"}, "-a :6081 -s Transient=malloc,144M -p vsl_space=64M -p debug=+vclrel -s file,/disk/cache,9G"},
		{"transient storage is not the cache", "1Gi", []string{"-sTransient=malloc,9M"}, "-a :6081 -s malloc,462M -p vsl_space=64M -p debug=+vclrel -s Transient=malloc,9M"},
		{"order is kept and -T dropped", "", []string{"-p", "b=1", "-T", ":1", " -p a=2 "}, "-a :6081 -p debug=+vclrel -p b=1 -p a=2"},
		{"a further listener", "", []string{"-a", ":8443,PROXY"}, "-a :6081 -p debug=+vclrel -a :8443,PROXY"},
		{"our port is not bound twice", "", []string{"-a", "0.0.0.0:6081,HTTP"}, "-p debug=+vclrel -a 0.0.0.0:6081,HTTP"},
	} {
		spec := v1alpha1.Varnish{Args: test.args}
		if test.memory != "" {
			spec.Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(test.memory)}
		}
		if got := formatArgs(varnishArgs(spec, currentLayout)[fixedArgs:]); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

// FuzzVarnishArgs holds that the agent can always reach varnishd where it expects to.
func FuzzVarnishArgs(f *testing.F) {
	for _, seed := range []string{"-T", "-T\n-T\n:1", "-p\n-T", " -T:7\r", "-a\n\n-s", "-é x"} {
		f.Add(seed)
	}
	fixed := varnishArgs(v1alpha1.Varnish{}, currentLayout)[:fixedArgs]
	f.Fuzz(func(t *testing.T, lines string) {
		args := varnishArgs(v1alpha1.Varnish{Args: strings.Split(lines, "\n")}, currentLayout)
		if !slices.Equal(args[:fixedArgs], fixed) || slices.Contains(args[fixedArgs:], "-T") {
			t.Errorf("got %q", args)
		}
	})
}
