package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

// benchWarmHit weighs what a hit pays for being ready to lend: a few rules, and a varnishlog beside varnishd.
func benchWarmHit(ctx context.Context, b *bench) error {
	fmt.Print("The default VCL. The peer has warmStart off, and the floor is a plain varnishd -b.\n\n")
	return b.withAgentSite(ctx, vcl.Defaults(siteEntrypoint), 3, func(s *agentSite) error {
		if err := s.growTo(ctx, 6); err != nil {
			return err
		}
		start := func(warm bool) (*varnishPod, error) {
			patch := fmt.Appendf(nil, `{"spec":{"warmStart":{"enabled":%t}}}`, warm)
			_, patchErr := s.Zonewise.VarnishV1alpha1().VarnishClusters(s.vc.Namespace).Patch(ctx, s.vc.Name, types.MergePatchType, patch, metav1.PatchOptions{})
			p, err := s.startOurs(ctx)
			if err = errors.Join(patchErr, err); err == nil {
				err = p.settle(ctx, time.Second)
			}
			return p, err
		}
		off, err := start(false)
		defer off.stop()
		if err != nil {
			return err
		}
		off.sidecar.Kill() // or it would follow the spec
		on, onErr := start(true)
		defer on.stop()
		plain, err := s.startVarnishd(ctx, nil, "-b", net.JoinHostPort(s.servers[0].IP, "8080"))
		defer plain.stop()
		if err := errors.Join(onErr, err); err != nil {
			return err
		}
		hits, err := timeHits(ctx, b.scaled(hitTurns), on, off, plain)
		if err == nil {
			report(figure{"time for a cache hit, median", "µs", hits[0].micros, &hits[1].micros, &hits[2].micros},
				figure{"varnishd's CPU for a cache hit", "µs", hits[0].cpuMicros, &hits[1].cpuMicros, &hits[2].cpuMicros})
		}
		return err
	})
}
