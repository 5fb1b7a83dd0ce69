package agent_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/internal/varnish/agent"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
	"github.com/zonewise/zonewise/test/framework/load"
	"github.com/zonewise/zonewise/test/integration/agent/rig"
)

// varnishPod is a varnishd, its agent and their Pod object.
type varnishPod struct {
	*rig.Varnishd
	// Fixture has the injector and the log of this pod's agent.
	*Fixture
	site       *site
	name, node string
	// adminAddress is where the agent finds the management port.
	adminAddress string
	// meterClock moves only in endSample, so that measured rates do not depend on the machine.
	meterClock *clocktesting.FakeClock
	// stopAgent is as good as a crash: an agent does nothing on its way out.
	stopAgent func()
}

// addVarnish starts a Varnish pod and waits until it is ready.
func (s *site) addVarnish(node string) *varnishPod {
	s.Helper()
	return s.prepareVarnish(node).start()
}

func (v *varnishPod) start() *varnishPod {
	v.Helper()
	Check(v.T, v.Start())
	v.startAgent()
	v.awaitReady()
	v.setReady(true)
	return v
}

// Start and Kill are varnishd's.
func (v *varnishPod) Start(args ...string) error { return v.Varnishd.Start(args...) }
func (v *varnishPod) Kill()                      { v.Varnishd.Kill() }

// prepareVarnish starts no process.
func (s *site) prepareVarnish(node string) *varnishPod {
	t := s.T
	v := &varnishPod{Fixture: s.For(t), site: s, name: varnishName(s.varnishes), node: node}
	s.varnishes++
	v.Varnishd = Must(rig.NewVarnishd(filepath.Join(c.Dir, s.Namespace, v.name), network.IP(), []byte("\x00secret of\n"+s.Namespace)))(t)
	v.adminAddress = v.Address(v1alpha1.AdminPort)
	s.createPod(s.Namespace, v.name, node, s.vc.PodLabels(), corev1.Container{Name: "app", Image: "varnish"})
	v.setReady(false)
	t.Cleanup(func() {
		if v.Process != nil {
			v.Kill()
			if t.Failed() {
				t.Logf("%s's varnishd said:\n%s", v.name, v.Output())
			}
		}
	})
	return v
}

func (v *varnishPod) tokenFile() string { return filepath.Join(v.Dir, "token") }

func (v *varnishPod) setReady(ready bool) {
	Check(v.T, rig.SetStatus(v.Context(), c, v.Namespace, v.name, v.IP, ready))
}

func (v *varnishPod) startAgent() {
	t := v.T
	api := Must(clientcmd.BuildConfigFromFlags("", v.site.kubeconfig))(t)
	api.Wrap(v.Faults.Wrap)
	v.meterClock = clocktesting.NewFakeClock(time.Unix(0, 0))
	ctx, cancel := context.WithCancel(v.LogContext())
	config := agent.Config{
		Namespace: v.Namespace, PodName: v.name, NodeName: v.node, ClusterName: clusterName, API: api,
		ListenHost: v.IP, VarnishAddress: v.adminAddress, SecretFile: v.SecretFile,
		VCLDir: v.VCLDir, VarnishWorkdir: v.Workdir, PurgeTokenFile: v.tokenFile(), MeterClock: v.meterClock,
	}
	ended := make(chan error)
	go func() { ended <- agent.Run(ctx, config) }()
	v.stopAgent = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			t.Errorf("the agent failed: %v", err)
		}
	})
	t.Cleanup(v.stopAgent)
}

// startBinary runs the agent as a process.
func (v *varnishPod) startBinary(program string) *Process {
	process := Must(StartProcess(v.LogFile(), []string{
		"KUBECONFIG=" + v.site.kubeconfig, "NAMESPACE=" + v.Namespace, "POD_NAME=" + v.name, "NODE_NAME=" + v.node, "VARNISH_CLUSTER_NAME=" + clusterName,
	}, program, append(v.AgentFlags(), "--purge-token-file="+v.tokenFile())...))(v.T)
	v.Cleanup(process.Kill)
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
	v.Helper()
	return Must(send(http.MethodGet, v.URL(path), "", headers...))(v.T)
}

func (r response) hit() bool { return r.header.Get("X-Varnish-Cache") == "HIT" }

func (v *varnishPod) readyz() string {
	return "http://" + v.Address(v1alpha1.AgentHealthPort) + "/readyz"
}

func (v *varnishPod) awaitReady() { v.Helper(); v.awaitReadyz(http.StatusOK, "") }

func (v *varnishPod) awaitReadyz(status int, text string) {
	v.Helper()
	Eventually(v.T, func() error {
		page, err := Get(v.readyz(), status)
		return errors.Join(err, Contains(page, text))
	})
}

// dial returns a connection that lasts as long as the test.
func (v *varnishPod) dial() *admin.Client {
	v.Helper()
	client := Must(v.Dial(v.Context()))(v.T)
	v.Cleanup(client.Close)
	return client
}

func (v *varnishPod) admin(command string, args ...string) string {
	v.Helper()
	client := Must(v.Dial(v.Context()))(v.T)
	defer client.Close()
	return Must(client.Do(v.Context(), command, args...))(v.T)
}

func (v *varnishPod) annotations() map[string]string {
	return v.Pod(v.name).Annotations
}

// awaitAnnotation waits for the whole value to match a regular expression; "" waits until it is absent.
func (v *varnishPod) awaitAnnotation(key, pattern string) {
	v.Helper()
	Eventually(v.T, func() error {
		if got := v.annotations(); !regexp.MustCompile(`^(?s:` + pattern + `)$`).MatchString(got[key]) {
			return fmt.Errorf("want %s to match %q, have %q", key, pattern, got)
		}
		return nil
	})
}

// awaitListing waits until the output of a command passes a test.
func (v *varnishPod) awaitListing(want string, ok func(listing string) bool, command string) {
	v.Helper()
	Eventually(v.T, func() error {
		client, err := v.Dial(v.Context())
		if err != nil {
			return err
		}
		defer client.Close()
		listing, err := client.Do(v.Context(), command)
		if err == nil && !ok(listing) {
			err = fmt.Errorf("want %s, have:\n%s", want, listing)
		}
		return err
	})
}

func (v *varnishPod) awaitMarkedSick(pod string) {
	v.Helper()
	v.awaitListing(pod+" marked sick", regexp.MustCompile(pod+` +sick`).MatchString, "backend.list")
}

func (v *varnishPod) awaitOneVCL() {
	v.Helper()
	v.awaitListing("no old VCL", func(listing string) bool { return !strings.Contains(listing, "available") }, "vcl.list")
}

// childPID returns the process that serves HTTP.
func (v *varnishPod) childPID() int {
	_, child, _ := strings.Cut(v.admin("pid"), "Worker:")
	return Must(strconv.Atoi(strings.TrimSpace(child)))(v.T)
}

// awaitDeclared waits until the active VCL does, or does not, have a backend for the pod.
func (v *varnishPod) awaitDeclared(b *backend, want bool) {
	v.Helper()
	v.awaitListing(fmt.Sprint(b.pod, " declared: ", want), func(listing string) bool { return strings.Contains(listing, b.pod+" ") == want }, "backend.list")
}

func (v *varnishPod) sample(requests int) load.Result {
	return load.Run(v.Context(), load.Options{URL: func() string { return v.URL("/") }, Count: requests})
}

// awaitServing waits until traffic reaches exactly these backends.
func (v *varnishPod) awaitServing(backends ...*backend) {
	v.Helper()
	var want []string
	for _, b := range backends {
		want = append(want, b.Name())
	}
	slices.Sort(want)
	Eventually(v.T, func() error {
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
	v.Helper()
	underLoad(v.T, load.Options{URL: func() string { return v.URL("/") }}, change)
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
