package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/zonewise/zonewise/test/framework"
)

// startOperator runs our operator's binary with one loop, under its shipped RBAC and log level.
func (b *bench) startOperator(kubeconfig, loop string, args ...string) (*framework.Process, error) {
	return framework.StartProcess(filepath.Join(b.dir, "zonewise.log"), nil, b.operator, append([]string{
		"--kubeconfig=" + kubeconfig, "--controllers=" + loop, "-v=2", "--leader-elect=false", "--metrics-bind-address=0", "--health-bind-address=0",
	}, args...)...)
}

func connectAsOperator(ctx context.Context, c *framework.Cluster) (*framework.Clients, error) {
	kubeconfig, err := c.OperatorKubeconfig(ctx)
	if err != nil {
		return nil, err
	}
	return framework.Connect(kubeconfig)
}

// usage is what a process has cost so far.
type usage struct {
	cpuSeconds, peakMiB float64
}

var peakMemory = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

func usageOf(p *framework.Process) (usage, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.Process.Pid))
	if err != nil {
		return usage{}, fmt.Errorf("%s has ended:\n%s", p.Path, p.Output())
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Process.Pid))
	if err != nil {
		return usage{}, err
	}
	_, afterName, _ := strings.Cut(string(stat), ") ")
	fields := strings.Fields(afterName)
	const user, system, ticksPerSecond = 11, 12, 100
	return usage{
		cpuSeconds: (number(fields[user]) + number(fields[system])) / ticksPerSecond,
		peakMiB:    number(string(peakMemory.FindSubmatch(status)[1])) / 1024,
	}, nil
}

func number(text string) float64 {
	value, _ := strconv.ParseFloat(text, 64) // the kernel and the API server print valid numbers
	return value
}

var writeCounter = regexp.MustCompile(`(?m)^apiserver_request_total\{.*resource="([a-z]+)".*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*\} (\S+)$`)

// countWrites returns how many writes the API server has been sent so far, by anyone, to the
// given resources; with none given, to all but those that it writes for its own upkeep.
func countWrites(ctx context.Context, c *framework.Cluster, resources ...string) (float64, error) {
	metrics, err := c.Kube.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	total := 0.0
	for _, match := range writeCounter.FindAllStringSubmatch(string(metrics), -1) {
		upkeep := match[1] == "leases" || match[1] == "ipaddresses"
		if slices.Contains(resources, match[1]) || len(resources) == 0 && !upkeep {
			total += number(match[2])
		}
	}
	return total, err
}

// inParallel calls do for 0 to n-1, as many at once as keeps the API server busy.
func inParallel(ctx context.Context, n int, do func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i := range n {
		group.Go(func() error { return do(ctx, i) })
	}
	return group.Wait()
}

// timed returns how many seconds do took.
func timed(do func() error) (float64, error) {
	start := time.Now()
	err := do()
	return time.Since(start).Seconds(), err
}

// figure is one row of a report. Less is better; a nil peer or floor was not measured.
type figure struct {
	name, unit  string
	ours        float64
	peer, floor *float64
}

// report prints figures as a Markdown table.
func report(figures ...figure) {
	fmt.Println("| Figure | zonewise | Peer | Peer / zonewise | Floor | zonewise / floor |\n|---|---|---|---|---|---|")
	for _, f := range figures {
		amount := func(value float64) string {
			return strings.TrimSpace(strconv.FormatFloat(number(fmt.Sprintf("%.4g", value)), 'f', -1, 64) + " " + f.unit)
		}
		ratio := func(a, b float64) string {
			if b == 0 {
				return ""
			}
			return fmt.Sprintf("%.2f", a/b)
		}
		cells := []string{f.name, amount(f.ours), "", "", "", ""}
		if f.peer != nil {
			cells[2], cells[3] = amount(*f.peer), ratio(*f.peer, f.ours)
		}
		if f.floor != nil {
			cells[4], cells[5] = amount(*f.floor), ratio(f.ours, *f.floor)
		}
		fmt.Println("| " + strings.Join(cells, " | ") + " |")
	}
}
