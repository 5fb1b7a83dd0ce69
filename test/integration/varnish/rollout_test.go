package varnish

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/kubelet"
)

func withStrategy(strategy v1alpha1.UpdateStrategyType, delay int32) func(*v1alpha1.VarnishClusterSpec) {
	return func(spec *v1alpha1.VarnishClusterSpec) {
		spec.Replicas = new(int32(3))
		spec.UpdateStrategy = v1alpha1.UpdateStrategy{Type: strategy, DelayedRollingUpdate: &v1alpha1.Delay{DelaySeconds: delay}}
	}
}

func (f fixture) setImage(image string) {
	f.Helper()
	f.patch(fmt.Sprintf(`{"spec":{"varnish":{"image":%q}}}`, image))
}

// awaitImages waits until the pods run these images, and fails if two are ever down at once.
func (f fixture) awaitImages(want ...string) {
	f.Helper()
	framework.Eventually(f, func() error {
		var images []string
		ready := 0
		for _, pod := range f.varnishPods() {
			image := pod.Spec.Containers[0].Image
			if kubelet.IsReady(&pod) {
				ready++
			} else if image != brokenImage {
				image += " (unready)"
			}
			images = append(images, image)
		}
		if ready < len(want)-1 {
			f.Fatalf("more than one pod is down: %v", images)
		}
		if !slices.Equal(images, want) {
			return fmt.Errorf("pods run %v, want %v", images, want)
		}
		return nil
	})
}

func TestOnDeleteWaitsForTheUser(t *testing.T) {
	f := newFixture(t)
	f.create(withStrategy("", 0))
	f.setImage("varnish:2")
	f.awaitReason(v1alpha1.ConditionPodsUpdated, "AwaitingPodDeletion", "3 of 3")
	f.Kubectl("delete", "--wait=false", "pod/web-varnish-1") // kubectl can wait for ever if a successor takes the name
	f.awaitImages("varnish:1", "varnish:2", "varnish:1")
}

// syncPastDelay has the operator sync twice after a deadline, so that a wrong next step would show.
func (f fixture) syncPastDelay(deadline time.Time) {
	f.Helper()
	f.Until("the delay to pass", func() bool { return time.Now().After(deadline) })
	for _, port := range []int{81, 80} {
		f.patch(fmt.Sprintf(`{"spec":{"service":{"port":%d}}}`, port))
		f.awaitReason(v1alpha1.ConditionReconciled, "Reconciled")
	}
}

func TestBadRolloutStopsAndCanBeUndone(t *testing.T) {
	t.Parallel()
	for _, strategy := range []v1alpha1.UpdateStrategyType{v1alpha1.RollingUpdate, v1alpha1.DelayedRollingUpdate} {
		t.Run(string(strategy), func(t *testing.T) {
			f := newFixture(t)
			f.create(withStrategy(strategy, 1))
			f.setImage(brokenImage)
			f.awaitImages("varnish:1", "varnish:1", brokenImage)
			f.syncPastDelay(f.varnishPods()[2].CreationTimestamp.Add(2 * time.Second))
			f.awaitImages("varnish:1", "varnish:1", brokenImage)

			f.setImage("varnish:1")
			f.awaitImages("varnish:1", "varnish:1", "varnish:1")
			pods := f.varnishPods()
			f.Kubectl("rollout", "restart", "sts/web-varnish")
			framework.Eventually(t, func() error {
				if now := f.varnishPods(); len(now) == 0 || now[0].Name != pods[0].Name || now[0].UID == pods[0].UID {
					return fmt.Errorf("the first pod has not been restarted")
				}
				return nil
			})
			f.awaitReason(v1alpha1.ConditionPodsUpdated, "PodsUpdated")
		})
	}
}

// checkPauses fails unless each pod was created at least delay after the next higher one.
func (f fixture) checkPauses(delay time.Duration) {
	f.Helper()
	pods := f.varnishPods()
	for i := range len(pods) - 1 {
		if pause := pods[i].CreationTimestamp.Sub(pods[i+1].CreationTimestamp.Time); pause < delay {
			f.Errorf("%s came %s after %s, want at least %s", pods[i].Name, pause, pods[i+1].Name, delay)
		}
	}
}

func TestDelayedRollingUpdatePauses(t *testing.T) {
	f := newFixture(t)
	f.create(withStrategy(v1alpha1.DelayedRollingUpdate, 2))
	f.setImage("varnish:2")
	f.awaitImages("varnish:2", "varnish:2", "varnish:2")
	f.checkPauses(2 * time.Second)
}
