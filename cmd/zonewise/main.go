// Command zonewise is the operator.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/component-base/metrics/legacyregistry"
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // queue, request and election metrics
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/operator"
	"github.com/zonewise/zonewise/internal/version"
	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/pkg/controller/servergroups"
	"github.com/zonewise/zonewise/pkg/controller/varnish"
	"github.com/zonewise/zonewise/pkg/controller/vpa"
)

func main() {
	// The heap is mostly caches, and CPU is ample. Collecting sooner takes a quarter off the heap's peak.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	klog.Flush()
	if err != nil {
		fmt.Fprintln(os.Stderr, "zonewise:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	var flags processFlags
	flags.add(flag.CommandLine)
	vpaOptions := vpa.NewOptions()
	vpaOptions.AddFlags(flag.CommandLine)
	varnishOptions := varnish.NewOptions()
	varnishOptions.AddFlags(flag.CommandLine)
	couchbaseOptions := servergroups.NewOptions()
	couchbaseOptions.AddFlags(flag.CommandLine)
	klog.InitFlags(nil)
	flag.Parse()
	if flags.version {
		fmt.Println("zonewise", version.Version)
		return nil
	}
	if err := errors.Join(flags.validate(flag.CommandLine), varnishOptions.Validate(), couchbaseOptions.Validate()); err != nil {
		return err
	}
	if vpaOptions.DryRun {
		// The other loops would write, and the Lease may belong to the operator that is being replaced.
		flags.controllers, flags.leaderElect = vpa.Name, false
	}
	loops, err := flags.pick(varnish.Loop(varnishOptions), servergroups.Loop(couchbaseOptions), vpa.Loop(vpaOptions))
	if err != nil {
		return err
	}

	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = flags.kubeconfig
	kubeconfig := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil)
	options := operator.Options{Loops: loops, Metrics: legacyregistry.Registerer()}
	if options.Config, err = kubeconfig.ClientConfig(); err != nil {
		return fmt.Errorf("--kubeconfig or KUBECONFIG: %w", err)
	}
	if flags.leaderElect {
		options.Election = &operator.Election{Name: "zonewise", LeaseDuration: flags.leaseDuration}
		if options.Election.Namespace, _, err = kubeconfig.Namespace(); err != nil {
			return err
		}
	}
	options.Metrics.MustRegister(controller.Syncs)
	op := operator.New(options)

	metrics := http.NewServeMux()
	metrics.Handle("GET /metrics", legacyregistry.Handler())
	if err := errors.Join(
		serve("--metrics-bind-address", flags.metricsAddress, metrics),
		serve("--health-bind-address", flags.healthAddress, op.HealthHandler()),
	); err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Starting", "version", version.Version, "controllers", flags.controllers)
	return op.Run(ctx)
}

// serve answers on address for the life of the process.
func serve(flagName, address string, handler http.Handler) error {
	if address == "0" {
		return nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("%s: %w", flagName, err)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	go func() {
		klog.Background().Error(server.Serve(listener), "Stopped serving", "address", address)
		klog.FlushAndExit(klog.ExitFlushTimeout, 1)
	}()
	return nil
}
