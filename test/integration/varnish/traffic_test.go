package varnish

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/load"
)

func urlOf(pod *corev1.Pod) string {
	return "http://" + net.JoinHostPort(pod.Status.PodIP, fmt.Sprint(v1alpha1.VarnishPort))
}

// TestExampleServesTraffic runs the operator, the agent and varnishd together, under their real permissions.
func TestExampleServesTraffic(t *testing.T) {
	f := newFixture(t)
	example := string(framework.Must(os.ReadFile("../../../manifests/examples/varnish.yaml"))(t))
	f.Apply(strings.NewReplacer("varnish-cluster-example", "web", "replicas: 3", "varnish: {image: '"+realImage+"'}").Replace(example))
	f.AwaitField("vc/web", "{.status.backends} {.status.vcl.availability}", "6 1 latest / 0 outdated")
	f.awaitReason(v1alpha1.ConditionReady, "Ready")
	varnish := &f.varnishPods()[0]
	url := func() string { return urlOf(varnish) }

	const requests = 2000
	result, local := load.Run(t.Context(), load.Options{URL: url, Count: requests}), 0
	for _, backend := range f.Pods("app=nginx") {
		if backend.Spec.NodeName == varnish.Spec.NodeName {
			local += result.Answers[backend.Name]
		}
	}
	// Two backends of weight 10 against four of weight 1; the margin is six standard deviations.
	if share := float64(local) / requests; result.Failed() > 0 || math.Abs(share-20.0/24) > 0.05 {
		t.Errorf("%.3f of the requests stayed in the zone, want 0.833: %+v", share, result)
	}

	ctx, stop := context.WithCancel(t.Context())
	steady := make(chan load.Result, 1)
	go func() { steady <- load.Run(ctx, load.Options{URL: url, Pause: 5 * time.Millisecond}) }()

	entrypoint := f.Kubectl("get", "cm/vcl-config", "-o", `jsonpath={.data.entrypoint\.vcl}`)
	setVCL := func(text string) {
		f.Kubectl("patch", "cm/vcl-config", "-p", fmt.Sprintf(`{"data":{"entrypoint.vcl":%q}}`, text))
	}
	setVCL("vcl 4.1;\n\nnonsense;\n")
	f.awaitReason(v1alpha1.ConditionReady, "VCLError")
	framework.Check(t, framework.Contains(f.Kubectl("describe", "vc/web"), "entrypoint.vcl:3", "0 latest / 1 outdated"))

	f.Kubectl("scale", "deployment/nginx", "--replicas=9")
	f.AwaitField("vc/web", "{.status.backends}", "9")
	setVCL(entrypoint + "\n# mended\n")
	f.awaitReason(v1alpha1.ConditionVCLCurrent, "VCLCurrent")

	stop()
	if result := <-steady; result.Failed() > 0 || len(result.Answers) <= 6 {
		t.Errorf("want answers from old and new backends and no failure, got %+v", result)
	}
}

// TestStalledDownloadCannotFillTheMemory is about Varnish before 7.3, which fetches as fast as it can.
func TestStalledDownloadCannotFillTheMemory(t *testing.T) {
	const limit, size = 256 << 20, 400 << 20
	f := newFixture(t)
	var pages atomic.Int32
	sent := make(chan int64, 1)
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/page" {
			fmt.Fprint(w, "fetch ", pages.Add(1))
			return
		}
		w.Header().Set("Cache-Control", "private")
		n, _ := io.CopyN(w, rand.NewChaCha8([32]byte{}), size) // n tells how far it got
		sent <- n
	}))
	t.Cleanup(origin.Close)
	f.Kubectl("create", "configmap", "vcl", fmt.Sprintf(`--from-literal=main.vcl=vcl 4.1; backend b { .host = %q; }`, origin.Listener.Addr()))
	f.submit("web", func(spec *v1alpha1.VarnishClusterSpec) {
		spec.Varnish.Image = realImage
		spec.Varnish.Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: *resource.NewQuantity(limit, resource.BinarySI)}
	})
	f.AwaitField("vc/web", "{.status.readyReplicas}", "1")
	url := urlOf(&f.varnishPods()[0])
	page := framework.Must(framework.Get(url+"/page", http.StatusOK))(t)

	stalled, err := http.Get(url + "/download")
	framework.Check(t, err)
	defer stalled.Body.Close()
	f.Until("the fetch to end", func() bool { return len(sent) > 0 })
	if held := <-sent; held > limit/2 {
		t.Errorf("varnishd took %d MiB for a client that reads nothing", held>>20)
	}
	framework.Equal(t, "the cached page", framework.Must(framework.Get(url+"/page", http.StatusOK))(t), page)
}
