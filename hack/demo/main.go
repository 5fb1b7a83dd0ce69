// Command demo shows the three loops on a control plane of its own, on loopback.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/term"
	"k8s.io/klog/v2"

	couchbasev1alpha1 "github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/couchbasesim"
	"github.com/zonewise/zonewise/test/framework/couchbasesim/inprocess"
	"github.com/zonewise/zonewise/test/framework/kubelet"
)

// The zones have the names that the Couchbase example gives its server groups.
var nodes = []framework.Node{
	{Name: "small", Zone: "ServerGroup1", CPU: "4", Memory: "16Gi"},
	{Name: "medium", Zone: "ServerGroup2", CPU: "8", Memory: "32Gi"},
	{Name: "large", Zone: "ServerGroup3", CPU: "16", Memory: "64Gi"},
}

func main() {
	klog.SetLogger(klog.Logger{}) // the stand-in kubelet's retries are no part of the show
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := run(ctx)
	interrupted := ctx.Err() != nil
	stop()
	if err != nil && !interrupted {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	fmt.Println("Starting etcd, kube-apiserver, the controller manager and the scheduler on loopback")
	c, err := framework.Start(ctx, framework.Options{Controllers: true})
	if err != nil {
		return err
	}
	defer c.Stop()

	fmt.Println("Building the operator and the agent, and adding a node to each of three zones")
	kubelets, err := startNodes(ctx, c)
	if err != nil {
		return err
	}
	defer kubelets.Stop()
	operator, err := startOperator(ctx, c)
	if err != nil {
		return err
	}
	defer operator.Kill()

	fmt.Println("Applying manifests/examples")
	if _, err := c.Kubectl(ctx, "", "apply", "-f", "manifests/examples"); err != nil {
		return err
	}
	for _, show := range []func(context.Context, *framework.Cluster) error{showVarnish, showWarmRollout, showCouchbase, showCaps} {
		if err := show(ctx, c); err != nil {
			return fmt.Errorf("%w\nThe operator's log:\n%s", err, operator.Output())
		}
	}

	if term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd())) {
		return stayUp(ctx, c, operator)
	}
	return nil
}

func startNodes(ctx context.Context, c *framework.Cluster) (*kubelet.Kubelet, error) {
	agent, err := framework.Build(ctx, c.Dir, "./cmd/varnish-agent")
	if err != nil {
		return nil, err
	}
	if err := c.AddNodes(ctx, nodes...); err != nil {
		return nil, err
	}
	simulator := couchbasesim.New(couchbasesim.Options{Second: time.Second, Rebalance: time.Second, Bucket: true})
	return kubelet.Start(ctx, c, map[string]kubelet.Runtime{
		"varnish":                       kubelet.Varnish(c, agent),
		"nginx":                         kubelet.Backend,
		couchbasev1alpha1.ContainerName: inprocess.Runtime(simulator),
	})
}

func startOperator(ctx context.Context, c *framework.Cluster) (*framework.Process, error) {
	binary, err := framework.Build(ctx, c.Dir, "./cmd/zonewise")
	if err != nil {
		return nil, err
	}
	kubeconfig, err := c.OperatorKubeconfig(ctx)
	if err != nil {
		return nil, err
	}
	return framework.StartProcess(filepath.Join(c.Dir, "zonewise.log"), nil, binary,
		"--kubeconfig="+kubeconfig, "--metrics-bind-address=0", "--health-bind-address=0", "--agent-image=zonewise:dev", "-v=2")
}

func stayUp(ctx context.Context, c *framework.Cluster, operator *framework.Process) error {
	if _, err := framework.Build(ctx, c.Dir, "./cmd/kubectl-zonewise"); err != nil {
		return err
	}
	if err := os.Symlink(framework.Tool("kubectl"), filepath.Join(c.Dir, "kubectl")); err != nil {
		return err
	}
	fmt.Printf(`
The cluster stays up until Ctrl-C. In another terminal:

  export KUBECONFIG=%s PATH=%s:$PATH
  kubectl get varnishclusters,couchbaseclusters,vpa
  kubectl zonewise zones
  kubectl zonewise explain vc/%s
  tail -f %s
`, c.Kubeconfig, c.Dir, varnishExample, operator.Log)
	<-ctx.Done()
	return nil
}
