// Package client_test builds examples/client in a module of its own, as a user of the Go client
// would, and runs it against a real API server.
package client_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zonewise/zonewise/test/framework"
)

const module = "github.com/zonewise/zonewise"

var (
	c *framework.Cluster
	// consumer is the directory of the separate module.
	consumer string
)

func TestMain(m *testing.M) {
	framework.Suite{SetUp: func(ctx context.Context, started *framework.Cluster) error {
		c, consumer = started, filepath.Join(started.Dir, "consumer")
		sums, err := os.ReadFile(filepath.Join(framework.Root(), "go.sum"))
		if err := errors.Join(err,
			os.CopyFS(consumer, os.DirFS(filepath.Join(framework.Root(), "examples", "client"))),
			os.WriteFile(filepath.Join(consumer, "go.sum"), sums, 0o600),
		); err != nil {
			return err
		}
		for _, args := range [][]string{
			{"mod", "init", "example.com/consumer"},
			{"mod", "edit", "-require", module + "@v0.0.0", "-replace", module + "=" + framework.Root()},
			{"build", "-mod=mod", "-ldflags=-s -w", "-o", "example", "."},
		} {
			if _, err := goTool(ctx, consumer, args...); err != nil {
				return err
			}
		}
		return nil
	}}.Main(m)
}

func goTool(ctx context.Context, dir string, args ...string) (string, error) {
	command := exec.CommandContext(ctx, "go", args...)
	var stderr strings.Builder
	command.Dir, command.Env, command.Stderr = dir, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off"), &stderr
	out, err := command.Output()
	if err != nil {
		err = fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, stderr.String())
	}
	return string(out), err
}

// Of our code, only the API types and the generated client may come along. Of other people's,
// only what client-go's own informers bring.
func TestClientPullsInNoOperatorCode(t *testing.T) {
	modulesByPackage := func(dir string, patterns ...string) map[string]string {
		modules := map[string]string{}
		args := append([]string{"list", "-mod=mod", "-deps", "-f", "{{with .Module}}{{$.ImportPath}} {{.Path}}{{end}}"}, patterns...)
		for line := range strings.Lines(framework.Must(goTool(t.Context(), dir, args...))(t)) {
			pkg, owner, _ := strings.Cut(strings.TrimSpace(line), " ")
			modules[pkg] = owner
		}
		return modules
	}
	allowed := map[string]bool{}
	for _, owner := range modulesByPackage(consumer, "k8s.io/client-go/informers", "k8s.io/client-go/kubernetes/fake") {
		allowed[owner] = true
	}

	public := regexp.MustCompile(`^` + module + `/pkg/(apis|generated)/`)
	pulled := modulesByPackage(consumer, module+"/pkg/apis/...", module+"/pkg/generated/...")
	if pulled[module+"/pkg/generated/clientset/versioned/fake"] != module {
		t.Fatalf("the client is not among %v", pulled)
	}
	for pkg, owner := range pulled {
		if !public.MatchString(pkg) && !allowed[owner] {
			t.Errorf("the client pulls in %s", pkg)
		}
	}
}

func TestClientPullsInNoTools(t *testing.T) {
	var pinned struct{ Tool []struct{ Path string } }
	framework.Check(t, json.Unmarshal([]byte(framework.Must(goTool(t.Context(), filepath.Join(framework.Root(), "hack", "tools"), "mod", "edit", "-json"))(t)), &pinned))
	graph := strings.Fields(framework.Must(goTool(t.Context(), consumer, "mod", "graph"))(t))
	if len(pinned.Tool) == 0 || !slices.Contains(graph, module+"@v0.0.0") {
		t.Fatalf("the tools are %v and the module graph is %v", pinned.Tool, graph)
	}
	for _, required := range slices.Compact(slices.Sorted(slices.Values(graph))) {
		path, _, _ := strings.Cut(required, "@")
		for _, tool := range pinned.Tool {
			if strings.HasPrefix(tool.Path+"/", path+"/") {
				t.Errorf("the importer's module graph has %s, the module of %s", required, tool.Path)
			}
		}
	}
}

func example(t *testing.T, args ...string) *exec.Cmd {
	command := exec.CommandContext(t.Context(), filepath.Join(consumer, "example"), append([]string{"-timeout", framework.Patience.String()}, args...)...)
	command.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig)
	return command
}

// The test plays the operator, so that it knows which states the example must print.
func TestExampleCreatesAndFollowsACluster(t *testing.T) {
	ns := c.Namespace(t)
	clusters := c.Zonewise.VarnishV1alpha1().VarnishClusters(ns)
	command := example(t, "-namespace", ns, "-name", "web", "-app", "shop")
	command.Stderr = t.Output()
	lines := bufio.NewScanner(framework.Must(command.StdoutPipe())(t))
	framework.Check(t, command.Start())
	expect := func(want string) {
		t.Helper()
		if lines.Scan(); lines.Text() != want {
			t.Fatalf("the example printed %q, want %q", lines.Text(), want)
		}
	}
	report := func(pods int, status metav1.ConditionStatus, reason string) {
		patch := fmt.Appendf(nil, `{"status": {"observedGeneration": 1, "readyReplicas": %d, "backends": 6, "conditions": [
			{"type": "Ready", "status": %q, "reason": %q, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"}]}}`, pods, status, reason)
		framework.Must(clusters.Patch(t.Context(), "web", types.MergePatchType, patch, metav1.PatchOptions{}, "status"))(t)
	}

	expect(ns + "/web created")
	expect("waiting for the operator")
	if spec := framework.Must(clusters.Get(t.Context(), "web", metav1.GetOptions{}))(t).Spec; spec.Backend.Selector["app"] != "shop" {
		t.Errorf("the spec is %+v", spec)
	}
	report(1, metav1.ConditionFalse, "PodsNotReady")
	expect("PodsNotReady: 1 of 3 pods ready, 6 backends")
	report(3, metav1.ConditionTrue, "Ready")
	expect("Ready: 3 of 3 pods ready, 6 backends")
	framework.Check(t, command.Wait())

	if out := framework.Must(example(t, "-namespace", ns, "-name", "web").Output())(t); !strings.Contains(string(out), "exists") {
		t.Errorf("a second run printed %q", out)
	}
}

func TestExampleFailsWithTheCause(t *testing.T) {
	for args, want := range map[string]string{
		"-name 1st":                 "metadata.name also names a Service",
		"-name ignored -timeout 1s": "context deadline exceeded",
	} {
		if out, err := example(t, strings.Fields(args)...).CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
			t.Errorf("with %s, it ended with %v and printed %q", args, err, out)
		}
	}
}
