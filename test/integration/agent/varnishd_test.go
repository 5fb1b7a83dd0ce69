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
			files := legacyVCL("")
			files[entrypoint] += "sub vcl_recv { if (req.url == \"/socket\") { return (pipe); } }\nsub vcl_pipe { unset bereq.http.Connection; return (pipe); }\n"
			s := newSite(t, files)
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
			var pipes []func()
			for range edits {
				pipes = append(pipes, v.openPipe("/socket"))
				v.awaitAnnotation(v1alpha1.AnnotationConfigMapVersion, s.appendVCL("# edited\n"))
			}
			v.AwaitSync()
			Equal(t, "compiles", v.compiles(), 1+edits)
			Must(Get(v.readyz(), http.StatusOK))(t)
			v.awaitMetric("varnish_main_n_vcl_avail", 2) // the active one, and theirs
			v.awaitServing(pods...)
			for _, use := range pipes {
				use()
			}
		})
	}
}

// openPipe holds a piped connection open, and returns a function that sends a request through it.
func (v *varnishPod) openPipe(path string) (use func()) {
	conn := Must(net.Dial("tcp", v.Address(v1alpha1.VarnishPort)))(v.T)
	v.Cleanup(func() { conn.Close() })
	replies := bufio.NewReader(conn)
	use = func() {
		fmt.Fprintf(conn, "HEAD %s HTTP/1.1\r\nHost: shop\r\n\r\n", path)
		reply := Must(http.ReadResponse(replies, &http.Request{Method: http.MethodHead}))(v.T)
		reply.Body.Close()
		Equal(v.T, "the status through the pipe", reply.StatusCode, http.StatusOK)
	}
	use()
	return use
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
