package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	varnishv1alpha1 "github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

// responsiveness is how the rest of the operator fares while VPAs are written.
type responsiveness struct {
	varnishMillis, couchbaseMillis, leaseGap float64
}

// benchVPAFlood times the other loops while the operator serves every VPA. The floor has
// another client send as many writes at once, which leaves only the wait for the API server.
func benchVPAFlood(ctx context.Context, b *bench) error {
	work := vpaWork{workloads: b.scaled(6000), nodes: b.scaled(600), namespaces: b.scaled(100), constraints: 1}
	fmt.Printf("%d Deployments get their VPAs\n\n", work.workloads)
	under := func(loops string, flood func(*vpaRun, context.Context) error) (responsiveness, error) {
		return onFreshCluster(ctx, work, func(r *vpaRun, ctx context.Context) (result responsiveness, err error) {
			operator, err := b.startOperator(r.operator.Kubeconfig, loops, "--leader-elect=true")
			if err != nil {
				return result, err
			}
			defer operator.Kill()
			group, ctx := errgroup.WithContext(ctx)
			group.Go(func() error { return flood(r, ctx) })
			group.Go(func() (err error) {
				result, err = r.probeDuringFlood(ctx)
				return err
			})
			err = group.Wait()
			return result, err
		})
	}
	floor, err := under("varnish,servergroups", func(r *vpaRun, ctx context.Context) error {
		return inParallel(ctx, r.workloads, func(ctx context.Context, i int) error { return r.createVPA(ctx, r.deployments[i]) })
	})
	if err != nil {
		return fmt.Errorf("floor: %w", err)
	}
	ours, err := under("varnish,servergroups,vpa", func(*vpaRun, context.Context) error { return nil })
	if err != nil {
		return err
	}
	report(
		figure{"new VarnishCluster until its StatefulSet, median", "ms", ours.varnishMillis, nil, &floor.varnishMillis},
		figure{"new CouchbaseCluster until its first pod, median", "ms", ours.couchbaseMillis, nil, &floor.couchbaseMillis},
		figure{"longest time between lease renewals, due every 2 s", "s", ours.leaseGap, nil, &floor.leaseGap},
	)
	return nil
}

// probeDuringFlood creates clusters one after another, from the first VPA to the last.
func (r *vpaRun) probeDuringFlood(ctx context.Context) (result responsiveness, err error) {
	const namespace = "team-0"
	for r.countWithCap(usualCap) == 0 && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	leases, err := r.Kube.CoordinationV1().Leases("zonewise-system").Watch(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return result, err
	}
	gap := make(chan float64, 1)
	go func() { gap <- longestGap(leases) }()

	var varnish, couchbase []float64
	for i := 0; err == nil && r.countWithCap(usualCap) < r.workloads; i++ {
		vc, db := smallVarnishCluster(namespace, i), smallCouchbaseCluster(namespace, i, 1)
		toStatefulSet, varnishErr := timeUntilAdded(ctx, r.Kube.AppsV1().StatefulSets(namespace).Watch, map[string]string{varnishv1alpha1.LabelOwner: vc.Name}, func() error {
			_, err := r.Zonewise.VarnishV1alpha1().VarnishClusters(namespace).Create(ctx, vc, metav1.CreateOptions{})
			return err
		})
		toPod, couchbaseErr := timeUntilAdded(ctx, r.Kube.CoreV1().Pods(namespace).Watch, db.Selector(), func() error {
			_, err := r.Zonewise.CouchbaseV1alpha1().CouchbaseClusters(namespace).Create(ctx, db, metav1.CreateOptions{})
			return err
		})
		varnish, couchbase, err = append(varnish, toStatefulSet), append(couchbase, toPod), errors.Join(varnishErr, couchbaseErr)
	}
	leases.Stop()
	if err == nil && len(varnish) < 5 {
		err = errors.New("the flood ended too soon to measure: raise -scale")
	}
	if err != nil {
		return result, err
	}
	return responsiveness{1000 * medianOf(varnish), 1000 * medianOf(couchbase), <-gap}, nil
}

func medianOf(samples []float64) float64 {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

// longestGap returns the most seconds that passed without an event, once the watch has ended.
func longestGap(events watch.Interface) float64 {
	longest, last := time.Duration(0), time.Now()
	for range events.ResultChan() {
		longest, last = max(longest, time.Since(last)), time.Now()
	}
	return max(longest, time.Since(last)).Seconds()
}

// timeUntilAdded returns the seconds from the start of act until an object with the labels exists.
func timeUntilAdded(ctx context.Context, open func(context.Context, metav1.ListOptions) (watch.Interface, error), labels map[string]string, act func() error) (float64, error) {
	events, err := open(ctx, metav1.ListOptions{
		LabelSelector: metav1.FormatLabelSelector(&metav1.LabelSelector{MatchLabels: labels}), ResourceVersion: "0", TimeoutSeconds: new(int64(120)),
	})
	if err != nil {
		return 0, err
	}
	defer events.Stop()
	return timed(func() error {
		if err := act(); err != nil {
			return err
		}
		if event := <-events.ResultChan(); event.Type != watch.Added {
			return fmt.Errorf("no object with the labels %v appeared", labels)
		}
		return nil
	})
}
