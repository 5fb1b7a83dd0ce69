package agent_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/internal/varnish/agent"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
	"github.com/zonewise/zonewise/test/framework/faults"
	"github.com/zonewise/zonewise/test/framework/load"
	"github.com/zonewise/zonewise/test/integration/agent/rig"
)

// varnishPod is a varnishd, its agent and their Pod object.
type varnishPod struct {
	*rig.Varnishd
	t          *testing.T
	site       *site
	name, node string
	faults     *faults.Injector
	// adminAddress is where the agent finds the management port.
	adminAddress string
	// stopAgent is as good as a crash: an agent does nothing on its way out.
	stopAgent func()
}

// addVarnish starts a Varnish pod and waits until it is ready.
func (s *site) addVarnish(node string) *varnishPod {
	s.t.Helper()
	v := s.prepareVarnish(node)
	Check(s.t, v.Start())
	v.startAgent()
	v.awaitReady()
	v.setReady(true)
	return v
}

// prepareVarnish starts no process.
func (s *site) prepareVarnish(node string) *varnishPod {
	t := s.t
	v := &varnishPod{t: t, site: s, name: varnishName(s.varnishes), node: node, faults: faults.New(faults.Seed(t))}
	s.varnishes++
	v.Varnishd = Must(rig.NewVarnishd(filepath.Join(c.Dir, s.namespace, v.name), network.IP(), []byte("\x00secret of\n"+s.namespace)))(t)
	v.adminAddress = v.Address(v1alpha1.AdminPort)
	s.createPod(s.namespace, v.name, node, s.vc.PodLabels(), corev1.Container{Name: "app", Image: "varnish"})
	v.setReady(false)
	t.Cleanup(func() {
		if v.Process != nil {
			v.Kill()
			if t.Failed() {
				t.Logf("%s's varnishd said:\n%s", v.name, v.Output())
			}
		}
		if t.Failed() {
			log, _ := os.ReadFile(v.agentLog())
			t.Logf("the end of %s's log:\n%s", v.name, log[max(0, len(log)-6000):])
		}
	})
	return v
}

func (v *varnishPod) agentLog() string  { return filepath.Join(v.Dir, "agent.log") }
func (v *varnishPod) tokenFile() string { return filepath.Join(v.Dir, "token") }

func (v *varnishPod) setReady(ready bool) {
	Check(v.t, rig.SetStatus(v.t.Context(), c, v.site.namespace, v.name, v.IP, ready))
}

func (v *varnishPod) startAgent() {
	t := v.t
	api := Must(clientcmd.BuildConfigFromFlags("", v.site.kubeconfig))(t)
	api.Wrap(v.faults.Wrap)
	log := Must(os.OpenFile(v.agentLog(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))(t)
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(log), textlogger.Verbosity(2)))))
	config := agent.Config{
		Namespace: v.site.namespace, PodName: v.name, NodeName: v.node, ClusterName: clusterName, API: api,
		ListenHost: v.IP, VarnishAddress: v.adminAddress, SecretFile: v.SecretFile,
		VCLDir: v.VCLDir, VarnishWorkdir: v.Workdir, PurgeTokenFile: v.tokenFile(),
	}
	ended := make(chan error)
	go func() { ended <- agent.Run(ctx, config) }()
	v.stopAgent = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			t.Errorf("the agent failed: %v", err)
		}
		log.Close()
	})
	t.Cleanup(v.stopAgent)
}

// startBinary runs the agent as a process.
func (v *varnishPod) startBinary(program string) *Process {
	process := Must(StartProcess(v.agentLog(), []string{
		"KUBECONFIG=" + v.site.kubeconfig, "NAMESPACE=" + v.site.namespace, "POD_NAME=" + v.name, "NODE_NAME=" + v.node, "VARNISH_CLUSTER_NAME=" + clusterName,
	}, program, append(v.AgentFlags(), "--purge-token-file="+v.tokenFile())...))(v.t)
	v.t.Cleanup(process.Kill)
	return process
}

type response struct {
	status int
	header http.Header
	body   string
}

var httpClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: Patience}

// send takes headers as name, value pairs.
func send(method, url, body string, headers ...string) (response, error) {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return response{}, err
	}
	for pair := range slices.Chunk(headers, 2) {
		if request.Header.Set(pair[0], pair[1]); pair[0] == "Host" {
			request.Host = pair[1]
		}
	}
	reply, err := httpClient.Do(request)
	if err != nil {
		return response{}, err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	return response{reply.StatusCode, reply.Header, string(text)}, err
}

func (v *varnishPod) get(path string, headers ...string) response {
	v.t.Helper()
	return Must(send(http.MethodGet, v.URL(path), "", headers...))(v.t)
}

func (r response) hit() bool { return r.header.Get("X-Varnish-Cache") == "HIT" }

func (v *varnishPod) page(port int, path string) (response, error) {
	return send(http.MethodGet, "http://"+v.Address(port)+path, "")
}

func (v *varnishPod) awaitReady() { v.t.Helper(); v.awaitReadyz(http.StatusOK, "") }

func (v *varnishPod) awaitReadyz(status int, text string) {
	v.t.Helper()
	Eventually(v.t, func() error {
		r, err := v.page(v1alpha1.AgentHealthPort, "/readyz")
		if err == nil && (r.status != status || !strings.Contains(r.body, text)) {
			err = fmt.Errorf("/readyz says %d %s, want %d %s", r.status, r.body, status, text)
		}
		return err
	})
}

// dial returns a connection that lasts as long as the test.
func (v *varnishPod) dial() *admin.Client {
	v.t.Helper()
	client := Must(v.Dial(v.t.Context()))(v.t)
	v.t.Cleanup(client.Close)
	return client
}

func (v *varnishPod) admin(command string, args ...string) string {
	v.t.Helper()
	client := Must(v.Dial(v.t.Context()))(v.t)
	defer client.Close()
	return Must(client.Do(v.t.Context(), command, args...))(v.t)
}

func (v *varnishPod) annotations() map[string]string {
	return Must(c.Kube.CoreV1().Pods(v.site.namespace).Get(v.t.Context(), v.name, metav1.GetOptions{}))(v.t).Annotations
}

// awaitAnnotation waits for the whole value to match a regular expression; "" waits until it is absent.
func (v *varnishPod) awaitAnnotation(key, pattern string) {
	v.t.Helper()
	Eventually(v.t, func() error {
		if got := v.annotations(); !regexp.MustCompile(`^(?s:` + pattern + `)$`).MatchString(got[key]) {
			return fmt.Errorf("want %s to match %q, have %q", key, pattern, got)
		}
		return nil
	})
}

// awaitListing waits until the output of a command passes a test.
func (v *varnishPod) awaitListing(want string, ok func(listing string) bool, command string) {
	v.t.Helper()
	Eventually(v.t, func() error {
		client, err := v.Dial(v.t.Context())
		if err != nil {
			return err
		}
		defer client.Close()
		listing, err := client.Do(v.t.Context(), command)
		if err == nil && !ok(listing) {
			err = fmt.Errorf("want %s, have:\n%s", want, listing)
		}
		return err
	})
}

func (v *varnishPod) awaitMarkedSick(pod string) {
	v.t.Helper()
	v.awaitListing(pod+" marked sick", regexp.MustCompile(pod+` +sick`).MatchString, "backend.list")
}

func (v *varnishPod) awaitOneVCL() {
	v.t.Helper()
	v.awaitListing("no old VCL", func(listing string) bool { return !strings.Contains(listing, "available") }, "vcl.list")
}

// childPID returns the process that serves HTTP.
func (v *varnishPod) childPID() int {
	_, child, _ := strings.Cut(v.admin("pid"), "Worker:")
	return Must(strconv.Atoi(strings.TrimSpace(child)))(v.t)
}

// awaitDeclared waits until the active VCL does, or does not, have a backend for the pod.
func (v *varnishPod) awaitDeclared(b *backend, want bool) {
	v.t.Helper()
	v.awaitListing(fmt.Sprint(b.pod, " declared: ", want), func(listing string) bool { return strings.Contains(listing, b.pod+" ") == want }, "backend.list")
}

func (v *varnishPod) sample(requests int) load.Result {
	return load.Run(v.t.Context(), load.Options{URL: func() string { return v.URL("/") }, Count: requests})
}

// awaitServing waits until traffic reaches exactly these backends.
func (v *varnishPod) awaitServing(backends ...*backend) {
	v.t.Helper()
	var want []string
	for _, b := range backends {
		want = append(want, b.Name())
	}
	slices.Sort(want)
	Eventually(v.t, func() error {
		result := v.sample(30 * (len(want) + 1))
		if !slices.Equal(slices.Sorted(maps.Keys(result.Answers)), want) || len(want) > 0 && result.Failed() > 0 {
			return fmt.Errorf("want answers from %v, have %v and failures %v", want, result.Answers, result.Failures)
		}
		return nil
	})
}

// underLoad fails the test if one request fails during change. The requests are POSTs on
// kept-alive connections, so no retry hides a failure.
func (v *varnishPod) underLoad(change func()) {
	v.t.Helper()
	underLoad(v.t, load.Options{URL: func() string { return v.URL("/") }}, change)
}

func underLoad(t *testing.T, options load.Options, change func()) {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	options.Pause = 4 * time.Millisecond
	done := make(chan load.Result, 1)
	go func() { done <- load.Run(ctx, options) }()
	change()
	stop()
	result := <-done
	if result.Failed() > 0 || result.Succeeded() == 0 {
		t.Errorf("%d requests succeeded, and these failed: %v", result.Succeeded(), result.Failures)
	}
}
