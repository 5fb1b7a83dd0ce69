// Package blackbox drives the operator as its users do: as a process, and through the API server.
package blackbox

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/zonewise/zonewise/test/framework"
)

// Loops are the names that --controllers takes.
var Loops = []string{"varnish", "servergroups", "vpa"}

// Operator is a running operator binary.
type Operator struct {
	*framework.Process
	health, metrics string
}

// Launch starts an operator that logs to a file in dir. The caller must Kill it.
func Launch(dir, binary, kubeconfig string, args ...string) (*Operator, error) {
	addresses, err := framework.FreeAddresses(2)
	if err != nil {
		return nil, err
	}
	process, err := framework.StartProcess(filepath.Join(dir, "operator.log"), []string{"KUBECONFIG=" + kubeconfig, "KUBE_CACHE_MUTATION_DETECTOR=true"}, binary,
		append([]string{"-v=2", "--couchbase-poll-interval=1s", "--health-bind-address=" + addresses[0], "--metrics-bind-address=" + addresses[1]}, args...)...)
	return &Operator{Process: process, health: addresses[0], metrics: addresses[1]}, err
}

// Start runs an operator until the test ends, and shows the end of its log if the test fails.
func Start(t *testing.T, binary, kubeconfig string, args ...string) *Operator {
	t.Helper()
	o := framework.Must(Launch(t.TempDir(), binary, kubeconfig, args...))(t)
	t.Cleanup(func() {
		o.Kill()
		if log := o.Output(); t.Failed() {
			t.Logf("the log of the operator %v ends:\n%s", args, log[max(0, len(log)-3000):])
		}
	})
	return o
}

// Stop ends the operator as a kubelet would, so that syncs in flight finish first.
func (o *Operator) Stop(t *testing.T) {
	t.Helper()
	framework.Check(t, o.Signal(syscall.SIGTERM))
	framework.Eventually(t, func() error {
		select {
		case <-o.Exited:
			return nil
		default:
			return errors.New("the operator is still running")
		}
	})
}

// Signal sends the operator a signal.
func (o *Operator) Signal(signal syscall.Signal) error { return o.Cmd.Process.Signal(signal) }

// AwaitReadyz waits until /readyz answers with a status, and with each fragment in its body.
func (o *Operator) AwaitReadyz(t *testing.T, status int, fragments ...string) {
	t.Helper()
	framework.Eventually(t, func() error {
		got, body, err := get("http://" + o.health + "/readyz")
		if err != nil {
			return err
		}
		if got != status {
			return fmt.Errorf("/readyz answers %d, want %d:\n%s", got, status, body)
		}
		for _, fragment := range fragments {
			if !strings.Contains(body, fragment) {
				return fmt.Errorf("/readyz does not name %s:\n%s", fragment, body)
			}
		}
		return nil
	})
}

// Reports returns whether a gauge is 1 for a series that starts with prefix. An operator that
// is not listening reports nothing.
func (o *Operator) Reports(prefix string) bool {
	_, body, _ := get("http://" + o.metrics + "/metrics")
	for line := range strings.Lines(body) {
		if strings.HasPrefix(line, prefix) && strings.HasSuffix(line, " 1\n") {
			return true
		}
	}
	return false
}

// Runs returns whether the operator runs a loop.
func (o *Operator) Runs(loop string) bool {
	return o.Reports(fmt.Sprintf("zonewise_loop_running{loop=%q}", loop))
}

// AwaitLeaders waits until each loop runs in one of the operators.
func AwaitLeaders(t *testing.T, loops []string, operators ...*Operator) {
	t.Helper()
	for _, loop := range loops {
		framework.Eventually(t, func() error {
			if Leaders(loop, operators...) == 0 {
				return fmt.Errorf("no operator runs the %s loop", loop)
			}
			return nil
		})
	}
}

// Leaders counts the operators that run a loop.
func Leaders(loop string, operators ...*Operator) (count int) {
	for _, o := range operators {
		if o.Runs(loop) {
			count++
		}
	}
	return count
}

func get(url string) (status int, body string, err error) {
	response, err := http.Get(url)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}
