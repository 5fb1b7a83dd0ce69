package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/zonewise/zonewise/internal/varnish/vcl"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
)

const (
	// The contenders take many short turns, so that whatever else the machine does hits each alike.
	hitTurns       = 300
	hitsInATurn    = 500
	hitConnections = 4
)

// benchCompile weighs what the agent's lighter cc_command saves against what it costs.
func benchCompile(ctx context.Context, b *bench) error {
	return b.withAgentSite(ctx, vcl.Defaults(siteEntrypoint), 3, func(s *agentSite) error {
		if err := s.growTo(ctx, b.scaled(20)); err != nil {
			return err
		}
		plain, err := s.startVarnishd(ctx, nil, "-b", net.JoinHostPort(s.servers[0].IP, "8080"))
		defer plain.stop()
		if err != nil {
			return err
		}
		command, err := plain.admin.Param(ctx, "cc_command")
		if err != nil {
			return err
		}
		light, lightErr := s.startOurs(ctx)
		defer light.stop()
		// The agent leaves any command but the default one alone.
		optimised, err := s.startOurs(ctx, "-p", "cc_command="+command.Default+" -O2")
		defer optimised.stop()
		if err := errors.Join(lightErr, err); err != nil {
			return err
		}

		fmt.Println("The peer is the default VCL with varnishd's own cc_command. The floor is a plain varnishd -b.")
		fmt.Println()
		hits, err := timeHits(ctx, b.scaled(hitTurns), light, optimised, plain)
		if err != nil {
			return err
		}
		figures := []figure{
			{"time for a cache hit, median", "µs", hits[0].micros, &hits[1].micros, &hits[2].micros},
			{"varnishd's CPU for a cache hit", "µs", hits[0].cpuMicros, &hits[1].cpuMicros, &hits[2].cpuMicros},
		}
		for _, n := range []int{b.scaled(20), b.scaled(100), b.scaled(1000)} {
			if err := s.growTo(ctx, n); err != nil {
				return err
			}
			millis, err := s.timeLoads(ctx, light, optimised)
			if err != nil {
				return err
			}
			figures = append(figures, figure{fmt.Sprintf("vcl.load with %d backends", n), "ms", millis[0], &millis[1], nil})
		}
		report(figures...)
		return nil
	})
}

// timeLoads compiles the VCL that each pod's agent has written, once all of them are idle.
func (s *agentSite) timeLoads(ctx context.Context, pods ...*varnishPod) (millis []float64, err error) {
	for _, p := range pods {
		for _, server := range s.servers {
			if err := p.awaitDeclared(ctx, "*_"+server.Name(), true); err != nil {
				return nil, err
			}
		}
	}
	for _, p := range pods {
		var samples []float64
		for i := range 3 {
			seconds, err := timed(func() error {
				_, err := p.admin.Do(ctx, "vcl.load", fmt.Sprintf("timed-%d-%d", len(s.servers), i), filepath.Join(p.VCLDir, siteEntrypoint))
				return err
			})
			if err != nil {
				return nil, err
			}
			samples = append(samples, 1000*seconds)
		}
		millis = append(millis, medianOf(samples))
	}
	return millis, nil
}

// hitCost is what one hit takes. Its micros are the inverse of the requests a second.
type hitCost struct{ micros, cpuMicros float64 }

func timeHits(ctx context.Context, turns int, pods ...*varnishPod) ([]hitCost, error) {
	const hits = hitConnections * hitsInATurn
	samples, costs := make([][]float64, len(pods)), make([]hitCost, len(pods))
	for turn := range turns * len(pods) {
		i := turn % len(pods)
		before, beforeErr := pods[i].childUsage(ctx)
		seconds, err := timed(func() error {
			var clients errgroup.Group
			for range hitConnections {
				clients.Go(func() error { return sendHits(pods[i].Address(v1alpha1.VarnishPort)) })
			}
			return clients.Wait()
		})
		after, afterErr := pods[i].childUsage(ctx)
		if err := errors.Join(beforeErr, err, afterErr); err != nil {
			return nil, err
		}
		samples[i] = append(samples[i], seconds*1e6/hits)
		costs[i].micros = medianOf(samples[i])
		costs[i].cpuMicros += (after.cpuSeconds - before.cpuSeconds) * 1e6 / float64(turns*hits)
	}
	return costs, nil
}

// childUsage returns the usage of the process that serves HTTP.
func (p *varnishPod) childUsage(ctx context.Context) (usage, error) {
	pids, err := p.admin.Do(ctx, "pid")
	if err != nil {
		return usage{}, err
	}
	_, child, _ := strings.Cut(pids, "Worker:")
	return usageOf(&framework.Process{Cmd: &exec.Cmd{Path: "varnishd", Process: &os.Process{Pid: int(number(strings.TrimSpace(child)))}}, Log: p.Log})
}

// sendHits does without net/http, whose own cost would hide a difference between the servers.
func sendHits(address string) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	request, replies := []byte("GET /page HTTP/1.1\r\nHost: example.com\r\n\r\n"), bufio.NewReader(conn)
	_ = conn.SetDeadline(time.Now().Add(framework.Patience)) // TCP has deadlines
	for range hitsInATurn {
		if _, err := conn.Write(request); err != nil {
			return err
		}
		// The first line follows the previous body, which is a backend's name.
		line, err := replies.ReadSlice('\n')
		if !bytes.HasSuffix(line, []byte(" 200 OK\r\n")) {
			return errors.Join(fmt.Errorf("%s answered %q", address, line), err)
		}
		for len(line) > len("\r\n") {
			if line, err = replies.ReadSlice('\n'); err != nil {
				return err
			}
		}
	}
	return nil
}
