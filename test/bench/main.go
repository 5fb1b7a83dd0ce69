// Command bench measures the real binaries from outside, against a real API server and a
// real varnishd. Given a peer's binary, it runs that on the same work and prints ratios.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"strings"
	"syscall"

	"github.com/zonewise/zonewise/test/framework"
)

// scenario is one piece of work, measured for us, the peer and the floor.
type scenario struct {
	name string
	run  func(ctx context.Context, b *bench) error
}

var scenarios = []scenario{
	{"vpa", benchVPA},
	{"vpa-crowded", benchVPACrowded},
	{"vpa-flood", benchVPAFlood},
	{"varnish", benchVarnish},
	{"agent", benchAgent},
	{"agent-large", benchAgentLarge},
	{"agent-compile", benchCompile},
	{"agent-outliers", benchOutliers},
	{"purge", benchPurge},
	{"warm", benchWarm},
	{"warm-large", benchWarmLarge},
	{"warm-hit", benchWarmHit},
	{"couchbase", benchCouchbase},
	{"plugin", benchPlugin},
	{"caches", benchCaches},
}

// bench is what each scenario is given.
type bench struct {
	// scale multiplies the size of the work.
	scale float64
	// dir holds binaries and logs.
	dir string
	// Our binaries.
	operator, agent string
	// The peers' binaries, each empty if not given.
	vpaButler, varnishOperator, varnishController string
}

// scaled returns a count at the run's scale.
func (b *bench) scaled(n int) int { return max(1, int(float64(n)*b.scale)) }

func main() {
	b := &bench{}
	only := flag.String("run", "", "run only the scenarios that match this regular expression")
	flag.Float64Var(&b.scale, "scale", 1, "multiply the size of the work")
	flag.StringVar(&b.operator, "zonewise", "", "path of an operator to measure in place of the checkout's, such as a release's")
	flag.StringVar(&b.agent, "varnish-agent", "", "the same for the agent")
	flag.StringVar(&b.vpaButler, "vpa-butler", "", "path of vpa_butler's binary")
	flag.StringVar(&b.varnishOperator, "varnish-operator", "", "path of the binary of IBM's operator")
	flag.StringVar(&b.varnishController, "varnish-controller", "", "path of the binary of IBM's sidecar")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := b.runAll(ctx, *only)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func (b *bench) runAll(ctx context.Context, only string) error {
	wanted, err := regexp.Compile(only)
	if err != nil {
		return fmt.Errorf("-run: %w", err)
	}
	if b.dir, err = os.MkdirTemp("", "zonewise-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	for pkg, binary := range map[string]*string{"./cmd/zonewise": &b.operator, "./cmd/varnish-agent": &b.agent} {
		if *binary == "" {
			if *binary, err = framework.Build(ctx, b.dir, pkg); err != nil {
				return err
			}
		}
	}

	ran := false
	for _, s := range scenarios {
		if !wanted.MatchString(s.name) {
			continue
		}
		ran = true
		load, _ := os.ReadFile("/proc/loadavg")
		before, _, _ := strings.Cut(string(load), " ")
		fmt.Printf("\n## %s (scale %g, %d cores, load %s at the start)\n\n", s.name, b.scale, runtime.NumCPU(), before)
		if err := s.run(ctx, b); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	if !ran {
		return fmt.Errorf("-run: no scenario matches %q", only)
	}
	return nil
}
