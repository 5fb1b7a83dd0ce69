// Package blackbox drives the operator as its users do: as a process, and through the API server.
package blackbox

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/zonewise/zonewise/test/framework"
)

// Loops are the names that --controllers takes.
var Loops = []string{"varnish", "servergroups", "vpa"}

// Operator is a running operator. Unlike a framework.Replica it may be any build, with any kubeconfig.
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
	process, err := framework.StartProcess(filepath.Join(dir, "operator.log"), []string{"KUBECONFIG=" + kubeconfig}, binary,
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
	framework.Check(t, o.Cmd.Process.Signal(syscall.SIGTERM))
	framework.Eventually(t, func() error {
		select {
		case <-o.Exited:
			return nil
		default:
			return errors.New("the operator is still running")
		}
	})
}

// AwaitReadyz waits until /readyz answers with a status, and with each fragment in its body.
func (o *Operator) AwaitReadyz(t *testing.T, status int, fragments ...string) {
	t.Helper()
	framework.Eventually(t, func() error {
		page, err := framework.Get("http://"+o.health+"/readyz", status)
		if err != nil {
			return err
		}
		return framework.Contains(page, fragments...)
	})
}

// Reports returns whether a gauge is 1 for a series whose name and labels hold name. An operator that
// is not listening reports nothing.
func (o *Operator) Reports(name string) bool {
	series, _ := framework.Scrape("http://" + o.metrics + "/metrics")
	return slices.Contains(slices.Collect(maps.Values(series.Containing(name))), 1)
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
