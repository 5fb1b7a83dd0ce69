package agent_test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/zonewise/zonewise/internal/varnish/vcl"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
)

// killChild does what the kernel does at the memory limit, and waits for the next child.
func (v *varnishPod) killChild() {
	v.Helper()
	child := v.childPID()
	Check(v.T, syscall.Kill(child, syscall.SIGKILL))
	v.awaitListing("another child", func(listing string) bool { return !slices.Contains(strings.Fields(listing), strconv.Itoa(child)) }, "pid")
}

func TestEachRestartOfTheChildIsReported(t *testing.T) {
	const restarts, about = "zonewise_agent_child_restarts_total", "VarnishCluster/" + clusterName
	s := newSite(t, nil)
	pods := s.addBackends("a1")
	v := s.addVarnish("a")
	v.awaitAnnotation(v1alpha1.AnnotationConfigMapVersion, s.appendVCL("# edited\n"))
	Equal(t, "restarts after a start and a reload", v.metric(restarts), 0)

	v.killChild()
	v.awaitMetric(restarts, 1)
	s.AwaitWarning(about, "VarnishRestarted", "memory limit")

	v.admin("param.set", "feature", "+no_coredump")
	_, _ = v.dial().Do(t.Context(), "debug.panic.worker") // the child dies before it answers
	v.awaitMetric(restarts, 2)
	s.AwaitWarning(about, "VarnishRestarted", "You asked for it")
	v.awaitServing(pods...)

	// At the limit, cgroup v2 kills the whole container, and the agent need not be there to see it.
	v.stopAgent()
	v.Kill()
	Check(t, v.Start())
	v.startAgent()
	s.AwaitWarning(about, "VarnishRestarted", "container restarted")
	v.awaitMetric(restarts, 1)
	v.awaitServing(pods...)
}

func TestLongConnectionsThatKeepOldVCLsDoNoHarm(t *testing.T) {
	for name, args := range map[string][]string{"cli_limit can be raised": nil, "cli_limit is read-only": {"-r", "cli_limit"}} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, pipingVCL())
			pods := s.addBackends("a1")
			v := s.prepareVarnish("a")
			v.addCutter()
			Check(t, v.Start(append([]string{"-f", "", "-p", "cli_limit=8k", "-p", "pipe_timeout=600"}, args...)...))
			v.startAgent()
			v.awaitReady()

			// Labels, which need no compile, fill the listing until five more VCLs overflow it.
			cli := v.dial()
			v.admin("vcl.inline", "theirs", "vcl 4.1; backend b none;")
			for i := 0; len(Must(cli.Do(t.Context(), "vcl.list"))(t)) < 8<<10-200; i++ {
				Must(cli.Do(t.Context(), "vcl.label", fmt.Sprint("label", i), "theirs"))(t)
			}
			const edits = 5
			var pipes []pipe
			for range edits {
				pipes = append(pipes, v.openPipe())
				v.awaitAnnotation(v1alpha1.AnnotationConfigMapVersion, s.appendVCL("# edited\n"))
			}
			v.AwaitSync()
			Equal(t, "compiles", v.compiles(), 1+edits)
			Must(Get(v.readyz(), http.StatusOK))(t)
			v.awaitMetric("varnish_main_n_vcl_avail", 2) // the active one, and theirs
			v.awaitServing(pods...)
			for _, open := range pipes {
				open.use(t)
			}
		})
	}
}

func TestNewPipesGetADeadlineWhileManyOldVCLsAreHeld(t *testing.T) {
	s := newSite(t, pipingVCL())
	s.addBackends("a1")
	v := s.prepareVarnish("a")
	Check(t, v.Start("-f", "", "-p", "pipe_timeout=600", "-p", "debug=+vclrel", "-p", "thread_pool_min=100"))
	v.startAgent()
	v.awaitReady()
	cli := v.dial()
	if !vcl.ParseRelease(cli.Version.Full).AtLeast(7, 5) {
		t.Skip("pipes have a deadline from Varnish 7.5, on which .ci/e2e runs this")
	}
	awaitDeadline := func(seconds string) {
		v.Until("a deadline of "+seconds, func() bool { return Must(cli.Param(t.Context(), "pipe_task_deadline"))(t).Value == seconds })
	}
	var pipes []pipe
	for range 64 {
		awaitDeadline("0.000")
		pipes = append(pipes, v.openPipe())
		v.awaitAnnotation(v1alpha1.AnnotationConfigMapVersion, s.appendVCL("# edited\n"))
	}
	awaitDeadline("599.000")
	for _, open := range pipes {
		open.use(t)
		open.Close()
	}
	awaitDeadline("0.000")
}

// pipingVCL keeps the connection of a request for /socket open, as for a websocket.
func pipingVCL() map[string]string {
	files := legacyVCL("")
	files[entrypoint] += `
sub vcl_recv { if (req.url == "/socket") { return (pipe); } }
sub vcl_pipe { unset bereq.http.Connection; return (pipe); }
`
	return files
}

type pipe struct{ net.Conn }

func (v *varnishPod) openPipe() pipe {
	open := pipe{Must(net.Dial("tcp", v.Address(v1alpha1.VarnishPort)))(v.T)}
	v.Cleanup(func() { open.Close() })
	open.use(v.T)
	return open
}

func (p pipe) use(t *testing.T) {
	fmt.Fprint(p, "HEAD /socket HTTP/1.1\r\nHost: shop\r\n\r\n")
	reply, err := http.ReadResponse(bufio.NewReader(p), &http.Request{Method: http.MethodHead})
	Check(t, err)
	reply.Body.Close()
	Equal(t, "the status through the pipe", reply.StatusCode, http.StatusOK)
}

func TestBackendsReplacedDuringACompileLoseNoRequest(t *testing.T) {
	s := newSite(t, nil)
	old, next := s.addBackend(podSpec{name: "old"}), s.addBackend(podSpec{name: "next", app: "next"})
	v := s.addVarnish("a")
	v.awaitServing(old)

	// The compiler says when it has started, and waits to be let go.
	started, gate := filepath.Join(v.Dir, "started"), filepath.Join(v.Dir, "gate")
	compiler := Must(v.dial().Param(t.Context(), "cc_command"))(t).Value
	v.admin("param.set", "cc_command", fmt.Sprintf("touch %s; until test -e %s; do sleep 0.02; done; %s", started, gate, compiler))
	v.underLoad(func() {
		s.appendVCL("# edited\n")
		Eventually(t, func() error { _, err := os.Stat(started); return err })
		old.terminate()
		s.Patch("pods/"+next.pod, "metadata: {labels: {app: web}}")
		// The agent repairs its annotation also during a compile, which shows that its watches have had time.
		s.Annotate("pods/"+v.name, v1alpha1.AnnotationBackends, "unknown")
		v.awaitAnnotation(v1alpha1.AnnotationBackends, "1")
		Check(t, os.WriteFile(gate, nil, 0o600))
		v.awaitServing(next)
	})
}
