package main

import (
	"context"
	"fmt"
	"math/rand/v2"

	corev1 "k8s.io/api/core/v1"

	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/rollout"
)

const cachedPages = 600

func showWarmRollout(ctx context.Context, c *framework.Cluster) error {
	fmt.Printf("\nVarnish: a rolling restart under load, with %d pages in each cache\n\n", cachedPages)
	site := rollout.Site{Cluster: c, Name: varnishExample}
	pods, err := site.Ready(ctx)
	if err != nil {
		return err
	}
	for i := range pods {
		if _, err := countHits(ctx, &pods[i]); err != nil {
			return err
		}
	}

	tally, stop := site.Load(ctx, 100, func() int { return rand.IntN(cachedPages) })
	pods, err = site.Restart(ctx)
	if stop(); err != nil {
		return err
	}
	rows, misses := [][]string{{"NEW POD", "PAGES THAT IT HAS"}}, tally.Missed.Load()
	for i := range pods {
		hits, err := countHits(ctx, &pods[i])
		if err != nil {
			return err
		}
		misses += int64(cachedPages - hits)
		rows = append(rows, []string{pods[i].Name, bar(float64(hits) / cachedPages)})
	}
	if err := printTable(rows); err != nil {
		return err
	}
	fmt.Printf("\nOf %d requests meanwhile, %d missed the cache and %d failed.\n", tally.Sent.Load(), tally.Missed.Load(), tally.Failed.Load())
	if misses >= cachedPages/10 || tally.Failed.Load() > 0 {
		return fmt.Errorf("the rollout cost %d misses and %d failures", misses, tally.Failed.Load())
	}
	return nil
}

func countHits(ctx context.Context, pod *corev1.Pod) (hits int, err error) {
	for page := range cachedPages {
		hit, err := rollout.Get(ctx, pod, page)
		if err != nil {
			return 0, fmt.Errorf("page %d through %s: %w", page, pod.Name, err)
		}
		if hit {
			hits++
		}
	}
	return hits, nil
}
