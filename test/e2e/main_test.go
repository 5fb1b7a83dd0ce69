//go:build e2e

// Package e2e tests the installed operator on a cluster with real kubelets in three zones.
// It installs CRDs and powers nodes off, so give it a cluster that you can spare.
package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/zonewise/zonewise/test/framework"
)

var (
	kubeconfig   = flag.String("cluster", "", "kubeconfig of the cluster to test; required")
	image        = flag.String("image", "", "the operator's image, from make image; required")
	testImage    = flag.String("test-image", "", "the image from make test-image; required")
	varnishImage = flag.String("varnish-image", "", "a stock Varnish image; the default is the operator's")
	powerOff     = flag.String("power-off", "", "command that cuts the power of the node named after it; required")
	powerOn      = flag.String("power-on", "", "command that starts the node named after it; required")
	apiOff       = flag.String("api-off", "", "command that cuts pods off from the API server; required")
	apiOn        = flag.String("api-on", "", "command that undoes -api-off; required")
	crossed      = flag.String("crossed-bytes", "", "command that prints how many bytes have gone from one zone to another; required")
)

// c reaches the cluster under test as its administrator.
var c *framework.Clients

func TestMain(m *testing.M) {
	flag.Parse()
	if err := install(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
}

// install follows docs/install.md: a kustomization that names the image, and one apply.
func install(ctx context.Context) error {
	for _, name := range []string{"cluster", "image", "test-image", "power-off", "power-on", "api-off", "api-on", "crossed-bytes"} {
		if flag.Lookup(name).Value.String() == "" {
			return fmt.Errorf("-%s is required: see docs/development.md", name)
		}
	}
	var err error
	if c, err = framework.Connect(*kubeconfig); err != nil {
		return err
	}
	vpa, err := framework.VPACRDFile(ctx)
	if err != nil {
		return err
	}
	if _, err := c.Kubectl(ctx, "", "apply", "-f", vpa); err != nil {
		return err
	}

	overlay, err := os.MkdirTemp(filepath.Join(framework.Root(), "bin"), "overlay-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(overlay)
	name, tag := (*image)[:strings.LastIndex(*image, ":")], (*image)[strings.LastIndex(*image, ":")+1:]
	kustomization := fmt.Sprintf("resources: [../../manifests]\nimages: [{name: zonewise, newName: %q, newTag: %q}]\n", name, tag)
	if *varnishImage != "" {
		patch := fmt.Sprintf(`[{"op":"add","path":"/spec/template/spec/containers/0/args/-","value":"--varnish-image=%s"}]`, *varnishImage)
		kustomization += fmt.Sprintf("patches: [{target: {kind: Deployment}, patch: %q}]\n", patch)
	}
	if err := os.WriteFile(filepath.Join(overlay, "kustomization.yaml"), []byte(kustomization), 0o600); err != nil {
		return err
	}
	_, applyErr := c.Kubectl(ctx, "", "apply", "-k", overlay)
	_, err = c.Kubectl(ctx, "", "-n", "zonewise-system", "rollout", "status", "--timeout=3m", "deployment/zonewise")
	return errors.Join(applyErr, err)
}

// newFixture has a namespace that enforces the restricted level, and deletes it after the test.
// If the test failed, it first logs what is in there.
func newFixture(t *testing.T) *framework.Fixture {
	t.Helper()
	f := c.NewFixture(t)
	name := f.Namespace
	f.Kubectl("label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted")
	t.Cleanup(func() {
		ctx := context.Background()
		if t.Failed() {
			t.Log(c.Kubectl(ctx, "", "-n", name, "get", "pods", "-o", "wide"))
			t.Log(c.Kubectl(ctx, "", "-n", name, "events", "--types=Warning"))
			t.Log(c.Kubectl(ctx, "", "-n", "zonewise-system", "logs", "--tail=25", "-l", "app.kubernetes.io/name=zonewise"))
		}
		if _, err := c.Kubectl(ctx, "", "delete", "namespace", name, "--wait=false"); err != nil {
			t.Error(err)
		}
	})
	return f
}

// cutPower powers a node off. The returned function powers it on, as does the end of the test.
func cutPower(t *testing.T, node string) (restore func()) {
	t.Helper()
	runHook(t, *powerOff, node)
	restore = sync.OnceFunc(func() { runHook(t, *powerOn, node) })
	t.Cleanup(restore)
	return restore
}

// runHook runs a command that the user gave in a flag.
func runHook(t *testing.T, command string, args ...string) {
	t.Helper()
	words := append(strings.Fields(command), args...)
	if out, err := exec.Command(words[0], words[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", words, err, out)
	}
}
