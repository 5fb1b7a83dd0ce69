// Package purge invalidates cached objects on every Varnish pod of a cluster.
//
// A Request becomes Targets, which a Sender takes to the agent of each pod. There Local turns them
// into bans, and repeats those for the fetches that were in flight. Agents send through a
// Broadcaster, which merges purges and keeps them for the pods that are out of reach.
package purge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/internal/varnish/backends"
)

// Result is the outcome on one pod.
type Result struct {
	Pod    string `json:"pod"`
	Purged bool   `json:"purged"`
	Error  string `json:"error,omitempty"`
	// Warning says what a purge could not promise on a pod that it reached.
	Warning string `json:"warning,omitempty"`
}

// Purge is for a caller that does not stay: it leaves the purge with the agents for the pods that
// it misses. It returns a result for each of pods, which come from backends.Peers, sorted by name.
// The error is nil only if there are pods and none was missed.
func (s Sender) Purge(ctx context.Context, targets Targets, pods []backends.Backend) ([]Result, error) {
	results, err := onEach(pods, func(pod backends.Backend) (Receipt, error) { return s.send(ctx, pod, targets) })
	if missed := missedPods(results); len(missed) > 0 {
		reached := slices.DeleteFunc(slices.Clone(pods), func(pod backends.Backend) bool { return !pod.Serving || slices.Contains(missed, pod.Name) })
		if keepErr := s.handOver(ctx, targets, missed, reached); keepErr != nil {
			err = fmt.Errorf("%w, and %w", err, keepErr)
		}
	}
	return results, err
}

// onEach purges all pods at once, so that none waits for another.
func onEach(pods []backends.Backend, purge func(backends.Backend) (Receipt, error)) ([]Result, error) {
	if len(pods) == 0 {
		return nil, errors.New("the cluster has no running Varnish pod")
	}
	pods = slices.Clone(pods)
	results, due := make([]Result, len(pods)), make([]bool, len(pods))
	// A pod may have fetched from another just after its own purge, and before the other's. A copy
	// may have been copied again, but only ever by a newer pod.
	for round := 0; round == 0 || round <= len(pods) && slices.Contains(due, true); round++ {
		var group sync.WaitGroup
		receipts := make([]Receipt, len(pods))
		for i, pod := range pods {
			if round > 0 && !due[i] {
				continue
			}
			group.Go(func() {
				var err error
				receipts[i], err = purge(pod)
				results[i] = Result{Pod: pod.Name, Purged: err == nil, Warning: receipts[i].Warning}
				if err != nil {
					results[i].Error = outcome.Truncate(err.Error())
				}
			})
		}
		group.Wait()

		for i, receipt := range receipts {
			due[i] = round == 0 && results[i].Purged && receipt.Tiered
		}
		for _, receipt := range receipts {
			for _, borrower := range receipt.Borrowers {
				if i := indexOf(pods, borrower); i >= 0 {
					due[i] = due[i] || results[i].Purged
				} else {
					pods, results, due = append(pods, backends.Backend{Endpoint: borrower}), append(results, Result{}), append(due, true)
				}
			}
		}
	}

	slices.SortFunc(results, func(a, b Result) int { return cmp.Compare(a.Pod, b.Pod) })
	if missed := missedPods(results); len(missed) > 0 {
		return results, fmt.Errorf("%d of %d pods were not purged", len(missed), len(results))
	}
	return results, nil
}

func missedPods(results []Result) (names []string) {
	for _, result := range results {
		if !result.Purged {
			names = append(names, result.Pod)
		}
	}
	return names
}

func indexOf(pods []backends.Backend, endpoint backends.Endpoint) int {
	return slices.IndexFunc(pods, func(pod backends.Backend) bool { return pod.Endpoint == endpoint })
}
