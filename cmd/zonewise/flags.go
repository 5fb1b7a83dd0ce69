package main

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/zonewise/zonewise/pkg/controller/loop"
)

// processFlags are the flags that belong to no loop.
type processFlags struct {
	kubeconfig     string
	controllers    string
	leaderElect    bool
	leaseDuration  time.Duration
	metricsAddress string
	healthAddress  string
	version        bool
}

func (f *processFlags) add(flags *flag.FlagSet) {
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "Path to a kubeconfig. The default is KUBECONFIG, then ~/.kube/config, then the pod's own credentials.")
	flags.StringVar(&f.controllers, "controllers", "varnish,servergroups,vpa", "Loops to run, separated by commas.")
	flags.BoolVar(&f.leaderElect, "leader-elect", true, "Run each loop only while holding its Lease, so that replicas can stand by.")
	flags.DurationVar(&f.leaseDuration, "leader-elect-lease-duration", 15*time.Second, "How long a standby waits for a silent leader.")
	flags.StringVar(&f.metricsAddress, "metrics-bind-address", ":8080", "Address of /metrics, or 0 for none.")
	flags.StringVar(&f.healthAddress, "health-bind-address", ":8081", "Address of /healthz and /readyz, or 0 for none.")
	flags.BoolVar(&f.version, "version", false, "Print the version and exit.")
}

func (f *processFlags) validate(flags *flag.FlagSet) error {
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q: write flags as --name=value", flags.Arg(0))
	}
	if f.leaseDuration < time.Second {
		return fmt.Errorf("--leader-elect-lease-duration: %s is shorter than 1s", f.leaseDuration)
	}
	return nil
}

// pick returns the loops that --controllers names.
func (f *processFlags) pick(all ...loop.Loop) ([]loop.Loop, error) {
	var known []string
	for _, l := range all {
		known = append(known, l.Name)
	}
	wanted := strings.FieldsFunc(strings.ToLower(f.controllers), func(r rune) bool { return r == ',' || r == ' ' })
	if len(wanted) == 0 || slices.ContainsFunc(wanted, func(name string) bool { return !slices.Contains(known, name) }) {
		return nil, fmt.Errorf("--controllers: %q is not a list of %s", f.controllers, strings.Join(known, ", "))
	}
	return slices.DeleteFunc(all, func(l loop.Loop) bool { return !slices.Contains(wanted, l.Name) }), nil
}
