package agent_test

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
	"github.com/zonewise/zonewise/test/framework/faults"
)

var changesVarnishd = regexp.MustCompile(`^(vcl\.(load|use|discard)|backend\.set_health|start|param\.set)\b`)

// cutter sits on the management port. It counts the agent's polls, and lets nothing through after a given number of changes.
type cutter struct{ left, polls atomic.Int32 }

func (v *varnishPod) addCutter() *cutter {
	cut := &cutter{}
	cut.left.Store(-1)
	// The agent asks for varnishd's VCLs four times a second, in the queue that also takes its inputs.
	v.AwaitSync = func() { v.AwaitMore("polls", func() int { return int(cut.polls.Load()) }, 5) }
	admin := v.adminAddress
	v.adminAddress = relay(v.T, func() string { return admin }, func(to io.Writer, from io.Reader) (int64, error) {
		for lines := bufio.NewScanner(from); lines.Scan() && cut.left.Load() != 0; {
			fmt.Fprintln(to, lines.Text())
			if strings.HasPrefix(lines.Text(), "vcl.list") {
				cut.polls.Add(1)
			}
			if changesVarnishd.Match(lines.Bytes()) && cut.left.Add(-1) == 0 {
				break // the reply is lost
			}
		}
		return 0, nil
	})
	return cut
}

// crashAfter restarts the agent after its k-th change to varnishd. It reports false if done came first.
func (v *varnishPod) crashAfter(cut *cutter, k int32, begin func(), done func() bool) (crashed bool) {
	cut.left.Store(k)
	begin()
	Eventually(v.T, func() error {
		if cut.left.Load() != 0 && !done() {
			return fmt.Errorf("the agent stalled %d changes before its crash", cut.left.Load())
		}
		return nil
	})
	if crashed = cut.left.Load() == 0; crashed {
		v.stopAgent()
		defer v.startAgent()
	}
	cut.left.Store(-1)
	return crashed
}

func TestCrashAfterEachStepOfAReload(t *testing.T) {
	s := newSite(t, nil)
	ready := s.addBackends("a1", "a2")
	starting := s.addBackend(podSpec{name: "starting", starting: true})
	v := s.prepareVarnish("a")
	cut := v.addCutter()
	Check(t, v.Start())
	v.startAgent()
	v.awaitMarkedSick("starting")

	k := int32(0)
	v.underLoad(func() {
		for crashed := true; crashed; {
			k++
			var version string
			crashed = v.crashAfter(cut, k, func() { version = s.appendVCL("# edited\n") }, func() bool {
				return v.annotations()[v1alpha1.AnnotationConfigMapVersion] == version
			})
			v.awaitAnnotation(v1alpha1.AnnotationConfigMapVersion, version)
			v.awaitReady()
			v.awaitServing(ready...)
			v.awaitOneVCL()
		}
	})
	if n, _, _ := starting.Seen(); n > 0 || k < 5 {
		t.Errorf("over %d crashes, want one each after load, mark, use and discard, a starting pod got %d requests", k-1, n)
	}
}

func TestCrashAfterEachStepOfAStart(t *testing.T) {
	s := newSite(t, nil)
	ready := s.addBackends("a1")
	starting := s.addBackend(podSpec{name: "starting", starting: true})
	v := s.prepareVarnish("a")
	cut := v.addCutter()
	k := int32(0)
	for crashed := true; crashed; {
		k++
		Check(t, v.Start())
		crashed = v.crashAfter(cut, k, v.startAgent, func() bool {
			_, err := Get(v.readyz(), http.StatusOK)
			return err == nil
		})
		v.awaitReady()
		v.awaitServing(ready...)
		v.stopAgent()
		v.Kill()
	}
	if n, _, _ := starting.Seen(); n > 0 || k < 5 {
		t.Errorf("over %d crashes, a starting pod got %d requests", k-1, n)
	}
}

// TestRandomWalkEndsWhereAnUndisturbedAgentDoes changes every input while one of two agents has
// stale caches, misses events, fails to write and restarts.
func TestRandomWalkEndsWhereAnUndisturbedAgentDoes(t *testing.T) {
	s := newSite(t, nil)
	Check(t, c.AddNodes(t.Context(), Node{Name: s.Namespace, Zone: "a"}))
	anchor := s.addBackends("b-anchor")[0]
	s.patchSpec(`{"warmStart":{"enabled":false}}`) // or each pod's VCL would have its own token and peers
	v := s.prepareVarnish("a")
	v.addCutter()
	v.start()
	calm := s.addVarnish("a")
	v.Faults.OnWrite(func(call faults.Call) {
		if call != (faults.Call{Verb: "patch", Resource: "pods", Namespace: s.Namespace, Name: v.name, Path: call.Path}) {
			t.Errorf("the agent wrote to what is not its own pod: %s", call)
		}
	})

	random := rand.New(rand.NewPCG(faults.Seed(t), 0))
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	pods, ready := map[string]*backend{}, map[string]bool{}
	steps := []func(name string){
		func(name string) {
			// Its server stays, since an agent with a stale cache is right to go on using it.
			if pods[name] != nil {
				Check(t, c.Kube.CoreV1().Pods(s.Namespace).Delete(t.Context(), name, *metav1.NewDeleteOptions(0)))
				pods[name].Rename("replaced")
			}
			ready[name] = random.IntN(2) == 0
			pods[name] = s.addBackend(podSpec{name: name, node: pick("a", "c", s.Namespace), starting: !ready[name]})
		},
		func(name string) {
			if pods[name] != nil {
				ready[name] = !ready[name]
				pods[name].setReady(ready[name])
			}
		},
		func(name string) { s.setVCL(defaultsWith(entrypoint, pick("# "+name, "nonsense"))) },
		func(string) {
			s.patchSpec(fmt.Sprintf(`{"backend":{"zoneBalancing":{"type":"thresholds","thresholds":[{"threshold":100,"local":%s,"remote":2}]}}}`, pick("1", "3")))
		},
		func(string) { s.labelNode(s.Namespace, corev1.LabelTopologyZone, pick("a", "b")) },
		func(name string) {
			// What the agent once wrote on its pod is anyone's to spoil.
			key := pick(v1alpha1.AnnotationActiveVCL, v1alpha1.AnnotationBackends, v1alpha1.AnnotationVCLError, v1alpha1.AnnotationConfigMapVersion)
			s.Patch("pods/"+v.name, fmt.Sprintf(`{"metadata":{"annotations":{%q:%s}}}`, key, pick("null", `""`, `"-1e9\n`+name+`"`)))
		},
		func(string) { v.Faults.Hold(pick("pods", "nodes", "configmaps", "varnishclusters")) },
		func(string) { v.stopAgent(); v.startAgent() },
	}

	for round, end := 0, time.Now().Add(faults.SoakTime(t)); round < 2 || time.Now().Before(end); round++ {
		v.underLoad(func() {
			v.Faults.FailWrites(0.5)
			for _, i := range random.Perm(3 * len(steps)) {
				steps[i%len(steps)](pick("p1", "p2", "p3"))
			}
			version := s.setVCL(defaultsWith(entrypoint, fmt.Sprint("# round ", round)))
			if round%2 == 1 {
				v.Faults.ExpireWatches()
			}
			v.Faults.Heal()

			serving := []*backend{anchor}
			for name, pod := range pods {
				if ready[name] {
					serving = append(serving, pod)
				}
			}
			v.awaitAnnotation(v1alpha1.AnnotationConfigMapVersion, version)
			v.awaitSameAs(calm)
			v.awaitServing(serving...)
			v.awaitOneVCL()
		})
		v.AwaitIdle()
	}
}

func (v *varnishPod) awaitSameAs(other *varnishPod) {
	v.Helper()
	// Annotations hold the outcome, and the VCL that they name must be the active one.
	outcome := func(v *varnishPod) map[string]string {
		got := v.annotations()
		client := Must(v.Dial(v.Context()))(v.T)
		defer client.Close()
		vcls := Must(client.VCLs(v.Context()))(v.T)
		Must(client.Do(v.Context(), "param.set", "cli_limit", "1M"))(v.T)
		text, err := client.Do(v.Context(), "vcl.show", "-v", got[v1alpha1.AnnotationActiveVCL])
		if err != nil || vcls.Active != got[v1alpha1.AnnotationActiveVCL] {
			text = v.name + " serves " + vcls.Active
		}
		got[v1alpha1.AnnotationActiveVCL] = regexp.MustCompile(`(?m)^// VCL.SHOW.*`).ReplaceAllString(strings.ReplaceAll(text, v.VCLDir, ""), "")
		return got
	}
	Eventually(v.T, func() error {
		if diff := cmp.Diff(outcome(other), outcome(v)); diff != "" {
			return fmt.Errorf("%s differs from %s: %s", v.name, other.name, diff)
		}
		return nil
	})
}

func TestNeedsNoAPIServerToKeepServing(t *testing.T) {
	s := newSite(t, nil)
	pods := s.addBackends("a1", "a2")
	v := s.addVarnish("a")
	v.awaitServing(pods...)
	v.Faults.CrashAfter(0)
	v.Faults.ExpireWatches()

	v.Kill()
	Check(t, v.Start())
	v.awaitServing(pods...)
	v.underLoad(func() {
		v.stopAgent()
		v.startAgent()
		v.awaitReady()
		pods[0].setReady(false)
		v.Faults.Heal()
		v.awaitServing(pods[1])
	})
}

func TestNothingIsWrittenOrCompiledWhileNothingChanges(t *testing.T) {
	s := newSite(t, nil)
	pod := s.addBackends("a1")[0]
	v := s.prepareVarnish("a")
	v.addCutter()
	v.start().awaitAnnotation(v1alpha1.AnnotationBackends, "1")
	v.ExpectNoWrites(func() {
		v.stopAgent()
		v.startAgent()
		v.awaitReady()
		pod.setReady(true)
		s.addBackend(podSpec{name: "unrelated", app: "other"})
		s.patchSpec(`{"replicas":2}`)
	})
	Equal(t, "compiles", v.compiles(), 0)
}
