package backends

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

type ports = []corev1.ContainerPort

func newCluster() *v1alpha1.VarnishCluster {
	return &v1alpha1.VarnishCluster{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "cache"},
		Spec:       v1alpha1.VarnishClusterSpec{Backend: v1alpha1.Backend{Selector: map[string]string{"app": "web"}}},
	}
}

func newPod(changes ...func(*corev1.Pod)) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", Labels: map[string]string{"app": "web"}},
		Spec:       corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{{Ports: ports{{Name: "http", ContainerPort: 8080}}}}},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning, PodIP: "10.0.0.1", Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
		},
	}
	for _, change := range changes {
		change(pod)
	}
	return pod
}

func declaring(declared ...corev1.ContainerPort) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.Containers[0].Ports = declared }
}

func inZoneA(string) map[string]string { return map[string]string{corev1.LabelTopologyZone: "a"} }

// podCases holds what becomes of a pod by default, and as one of the cluster's own.
var podCases = []struct {
	name            string
	change          func(*corev1.Pod)
	backend, asPeer string
}{
	{"ready", func(*corev1.Pod) {}, "10.0.0.1:8080 true", "10.0.0.1:6081 true"},
	{"IPv6", func(p *corev1.Pod) { p.Status.PodIP = "fd00::1" }, "[fd00::1]:8080 true", "[fd00::1]:6081 true"},
	{"unready", func(p *corev1.Pod) { p.Status.Conditions[0].Status = corev1.ConditionFalse }, "10.0.0.1:8080 false", "10.0.0.1:6081 false"},
	{"terminating", func(p *corev1.Pod) { p.DeletionTimestamp = &metav1.Time{} }, "Terminating", "10.0.0.1:6081 false"},
	{"succeeded", func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded }, "Finished", ""},
	{"evicted", func(p *corev1.Pod) { p.Status.Phase = corev1.PodFailed }, "Finished", ""},
	{"no IP", func(p *corev1.Pod) { p.Status.PodIP = "" }, "NoAddress", ""},
	{"no node", func(p *corev1.Pod) { p.Spec.NodeName = "" }, "NoAddress", ""},
	{"no port", declaring(), "NoPort", "10.0.0.1:6081 true"},
	{"other labels", func(p *corev1.Pod) { p.Labels = map[string]string{"app": "db"} }, "", "10.0.0.1:6081 true"},
	{"other namespace", func(p *corev1.Pod) { p.Namespace = "other" }, "", ""},
	{"port of a sidecar", func(p *corev1.Pod) {
		p.Spec.InitContainers = []corev1.Container{
			{Ports: ports{{Name: "http", ContainerPort: 1}}},
			{Ports: ports{{Name: "http", ContainerPort: 2}}, RestartPolicy: new(corev1.ContainerRestartPolicyAlways)},
		}
		p.Spec.Containers[0].Ports = ports{{ContainerPort: 3}}
	}, "10.0.0.1:2 true", "10.0.0.1:6081 true"},
}

func outcome(s Selection) string {
	var words []string
	for _, b := range s.Backends {
		words = append(words, fmt.Sprint(net.JoinHostPort(b.IP, fmt.Sprint(b.Port)), " ", b.Serving))
	}
	for _, skipped := range s.Skipped {
		words = append(words, string(skipped.Reason))
	}
	return strings.Join(words, ", ")
}

func TestSelectAndPeers(t *testing.T) {
	for _, test := range podCases {
		t.Run(test.name, func(t *testing.T) {
			vc, pods := newCluster(), []*corev1.Pod{newPod(test.change)}
			if got := outcome(Select(vc, pods, inZoneA)); got != test.backend {
				t.Errorf("as a backend: %q, want %q", got, test.backend)
			}
			vc.Spec.Backend.OnlyReady = new(false)
			if got, want := outcome(Select(vc, pods, inZoneA)), strings.Replace(test.backend, "false", "true", 1); got != want {
				t.Errorf("with onlyReady false: %q, want %q", got, want)
			}

			pods[0].Labels, vc.Spec.Backend.Selector = PeerLabels(vc.Name), nil
			if got := outcome(Selection{Backends: Peers(vc, pods, inZoneA)}); got != test.asPeer {
				t.Errorf("as a peer: %q, want %q", got, test.asPeer)
			}
			if got := outcome(Select(vc, pods, inZoneA)); got != "" {
				t.Errorf("an empty selector makes the cluster its own backend: %q", got)
			}
		})
	}
}

func TestNamespacesReplaceTheOwnAndBackendsSortByIPAsText(t *testing.T) {
	vc := newCluster()
	vc.Spec.Backend.Namespaces = []string{"x", "y", "x"}
	at := func(namespace, ip string) *corev1.Pod {
		return newPod(func(p *corev1.Pod) { p.Namespace, p.Status.PodIP = namespace, ip })
	}
	selection := Select(vc, []*corev1.Pod{at("shop", "10.0.0.1"), at("x", "10.0.0.9"), at("y", "10.0.0.10")}, inZoneA)
	if got := outcome(selection); got != "10.0.0.10:8080 true, 10.0.0.9:8080 true" || CountByZone(selection.Backends)["a"] != 2 {
		t.Errorf("selected %+v", selection)
	}
}

func TestWantedPort(t *testing.T) {
	pod := newPod(declaring(corev1.ContainerPort{ContainerPort: 15090}, corev1.ContainerPort{Name: "web", ContainerPort: 80},
		corev1.ContainerPort{Name: "dns", ContainerPort: 53, Protocol: corev1.ProtocolUDP}))
	for port, want := range map[string]string{
		"80":  "10.0.0.1:80 true",
		"web": "10.0.0.1:80 true",
		"81":  "pod shop/web does not declare backend.port 81, only 15090, web=80",
		"dns": "does not declare backend.port dns",
	} {
		vc := newCluster()
		vc.Spec.Backend.Port = new(intstr.Parse(port))
		selection := Select(vc, []*corev1.Pod{pod}, inZoneA)
		if got := outcome(selection) + selection.Problem(); !strings.Contains(got, want) {
			t.Errorf("port %s gives %q, want %q", port, got, want)
		}
	}
}

func TestPortWhenNoneIsSet(t *testing.T) {
	port := func(name string, number int32) corev1.ContainerPort {
		return corev1.ContainerPort{Name: name, ContainerPort: number}
	}
	for _, test := range []struct {
		pods []ports
		want string
	}{
		{nil, ErrNoPods.Error()},
		{[]ports{{port("", 80)}, {port("web", 80)}, {}}, "80"},
		{[]ports{{port("metrics", 9090), port("http", 80)}}, "80"},
		{[]ports{{port("web", 80)}, {port("web", 81)}}, "web"},
		{[]ports{{port("", 80)}, {port("", 81)}}, "the selected pods declare different ports (80, 81): set backend.port"},
		{[]ports{{port("a", 1), port("b", 2)}}, "pod shop/web declares several ports (a=1, b=2) and none is named http: set backend.port"},
	} {
		var pods []*corev1.Pod
		for _, declared := range test.pods {
			pods = append(pods, newPod(declaring(declared...)))
		}
		target, err := Port(newCluster(), pods)
		got := target.String()
		if err != nil {
			got = err.Error()
		}
		if got != test.want {
			t.Errorf("%v gives %q, want %q", test.pods, got, test.want)
		}
	}
}

func TestTrimAndSameKeepWhatSelectReads(t *testing.T) {
	draw := func(t *rapid.T) *corev1.Pod {
		pod := newPod()
		for _, i := range rapid.SliceOfN(rapid.IntRange(0, len(podCases)-1), 0, 2).Draw(t, "changes") {
			podCases[i].change(pod)
		}
		return pod
	}
	selectOne := func(pod *corev1.Pod) Selection { return Select(newCluster(), []*corev1.Pod{pod}, inZoneA) }
	rapid.Check(t, func(t *rapid.T) {
		before, after := draw(t), draw(t)
		trimmed := before.DeepCopy()
		Trim(trimmed)
		if diff := cmp.Diff(selectOne(before), selectOne(trimmed)); diff != "" || !Same(before, trimmed) {
			t.Fatalf("Trim changed the pod: %s", diff)
		}
		if diff := cmp.Diff(selectOne(before), selectOne(after)); diff != "" && before.Namespace == after.Namespace && Same(before, after) {
			t.Fatalf("Same hides a change: %s", diff)
		}
	})
}
