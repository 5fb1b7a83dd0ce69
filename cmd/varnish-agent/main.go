// Command varnish-agent is the sidecar in each Varnish pod.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/varnish/agent"
	"github.com/zonewise/zonewise/internal/version"
)

const usage = `Usage:
  varnish-agent [flags]          keep varnishd serving the cluster's VCL and backends
  varnish-agent drain [flags]    wait until clients have left varnishd
  varnish-agent install PATH     copy this program to PATH

The first form needs NAMESPACE, POD_NAME, NODE_NAME and VARNISH_CLUSTER_NAME, and either
in-cluster credentials or KUBECONFIG.

Flags:
`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "varnish-agent:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	command := ""
	if len(args) > 0 && !strings.HasPrefix(args[0], "-") {
		command, args = args[0], args[1:]
	}
	var config agent.Config
	flags := flag.NewFlagSet("varnish-agent", flag.ExitOnError)
	flags.StringVar(&config.ListenHost, "listen-host", "0.0.0.0", "address of the health, metrics and purge ports; 0.0.0.0 includes IPv6")
	flags.StringVar(&config.VarnishAddress, "varnish-address", "127.0.0.1:6082", "varnishd's management port")
	flags.StringVar(&config.SecretFile, "secret-file", "/etc/varnish-secret/secret", "the management port's secret")
	flags.StringVar(&config.VCLDir, "vcl-dir", "/etc/varnish", "where to write VCL; varnishd must see the same path")
	flags.StringVar(&config.VarnishWorkdir, "varnish-workdir", "", "varnishd's -n, for its counters (default: varnishstat's own)")
	flags.StringVar(&config.PurgeTokenFile, "purge-token-file", "/etc/varnish-purge/token", "the purge endpoint's bearer token")
	drainMin := flags.Duration("drain-min", 5*time.Second, "drain: how long to wait at least, for endpoints to drop the pod")
	drainMax := flags.Duration("drain-max", 25*time.Second, "drain: how long to wait at most")
	verbosity := flags.Int("v", -1, "log verbosity, in place of spec.logLevel: 2 says what was done, 4 shows each decision")
	showVersion := flags.Bool("version", false, "print the version and exit")
	flags.Usage = func() {
		fmt.Fprint(flags.Output(), usage)
		flags.PrintDefaults()
	}
	_ = flags.Parse(args) // it exits on an error

	logs := newLogs(os.Stderr, *verbosity)
	klog.SetLoggerWithOptions(logs.logger(), klog.ContextualLogger(true))
	config.SetLogging = logs.set

	switch {
	case *showVersion:
		fmt.Println(version.Version)
		return nil
	case command == "install" && flags.NArg() == 1:
		return install(flags.Arg(0))
	case command == "drain" && flags.NArg() == 0:
		ctx, cancel := context.WithTimeout(ctx, *drainMax)
		defer cancel()
		agent.Drain(ctx, config.VarnishWorkdir, *drainMin)
		return nil
	case command == "" && flags.NArg() == 0:
		return serve(ctx, config)
	default:
		flags.Usage()
		return fmt.Errorf("cannot make sense of %q", strings.TrimSpace(command+" "+strings.Join(flags.Args(), " ")))
	}
}

func serve(ctx context.Context, config agent.Config) (err error) {
	required := func(name string) string {
		if os.Getenv(name) == "" {
			err = errors.Join(err, fmt.Errorf("%s is not set", name))
		}
		return os.Getenv(name)
	}
	config.Namespace, config.PodName = required("NAMESPACE"), required("POD_NAME")
	config.NodeName, config.ClusterName = required("NODE_NAME"), required("VARNISH_CLUSTER_NAME")
	if err != nil {
		return err
	}
	// varnishd resolves paths from another directory.
	if config.VCLDir, err = filepath.Abs(config.VCLDir); err != nil {
		return err
	}
	if config.API, err = clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig(); err != nil {
		return err
	}
	staySmall()
	klog.Background().Info("Starting", "version", version.Version, "pod", klog.KRef(config.Namespace, config.PodName))
	return agent.Run(ctx, config)
}

// staySmall trades a little CPU for memory, which every Varnish pod pays for. The runtime's own
// variables still win.
func staySmall() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(2)
	}
}

// install renames its copy into place, which works also while an older copy runs.
func install(path string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	from, err := os.Open(self)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	if err := errors.Join(err, to.Close()); err != nil {
		return err
	}
	return os.Rename(to.Name(), path)
}
