package varnish

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

const defaultDelaySeconds = 60

// rolloutStep is what DelayedRollingUpdate does next. The zero value is nothing.
type rolloutStep struct {
	// restart is the pod to delete now.
	restart *corev1.Pod
	// notBefore is the end of the pause, while there is one.
	notBefore time.Time
	reason    string
}

// rollOut takes one step of a DelayedRollingUpdate. Kubernetes does the other strategies.
func (c *loop) rollOut(ctx context.Context, o *observed) error {
	vc := o.vc
	if vc.Spec.UpdateStrategy.Type != v1alpha1.DelayedRollingUpdate {
		return nil
	}
	o.rollout = nextStep(vc, o.statefulSet, o.pods, time.Now())
	klog.FromContext(ctx).V(4).Info("Decided the rollout's next step", "reason", o.rollout.reason)
	if !o.rollout.notBefore.IsZero() {
		c.runner.EnqueueAfter(cache.MetaObjectToName(vc), time.Until(o.rollout.notBefore))
	}
	pod := o.rollout.restart
	if pod == nil {
		return nil
	}

	// A restart empties a cache for good, so the server's state must agree with our caches'.
	if again, err := c.nextStepOnServer(ctx, vc); err != nil {
		return err
	} else if again.restart == nil || again.restart.UID != pod.UID {
		return staleError(vc)
	}
	if err := c.Kube.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID))); err != nil {
		return fmt.Errorf("restart pod %s: %w", pod.Name, err)
	}
	klog.FromContext(ctx).V(2).Info("Deleted an outdated pod", "pod", klog.KObj(pod), "reason", o.rollout.reason)
	c.Recorder.Event(vc, corev1.EventTypeNormal, "PodRestarted", o.rollout.reason)
	return nil
}

func (c *loop) nextStepOnServer(ctx context.Context, vc *v1alpha1.VarnishCluster) (rolloutStep, error) {
	set, err := c.Kube.AppsV1().StatefulSets(vc.Namespace).Get(ctx, statefulSet.name(vc), metav1.GetOptions{})
	if err != nil {
		return rolloutStep{}, err
	}
	list, err := c.Kube.CoreV1().Pods(vc.Namespace).List(ctx, metav1.ListOptions{LabelSelector: labels.Set(vc.PodLabels()).String()})
	if err != nil {
		return rolloutStep{}, err
	}
	pods := make([]*corev1.Pod, len(list.Items))
	for i := range list.Items {
		pods[i] = &list.Items[i]
	}
	return nextStep(vc, set, podsOf(vc, pods), time.Now()), c.confirm(ctx, vc)
}

// nextStep decides from API timestamps alone, so that a restarted operator carries on the pause.
func nextStep(vc *v1alpha1.VarnishCluster, set *appsv1.StatefulSet, pods []*corev1.Pod, now time.Time) rolloutStep {
	var outdated []*corev1.Pod
	var lastUpdate time.Time
	for _, pod := range pods {
		if revision(pod) != set.Status.UpdateRevision {
			outdated = append(outdated, pod)
		} else if pod.CreationTimestamp.After(lastUpdate) {
			lastUpdate = pod.CreationTimestamp.Time
		}
	}
	if len(outdated) == 0 || set.Status.ObservedGeneration != set.Generation {
		return rolloutStep{}
	}
	if len(pods) != int(replicas(vc)) || slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }) {
		return rolloutStep{reason: "waiting for pods to be created or to end"}
	}

	var broken *corev1.Pod
	for _, pod := range pods {
		switch {
		case serving(pod):
		case slices.Contains(outdated, pod) && brokenByRollout(pod, pods):
			broken = pod
		default:
			return rolloutStep{reason: fmt.Sprintf("waiting for pod %s to be ready", pod.Name)}
		}
	}
	if broken != nil {
		return rolloutStep{restart: broken, reason: fmt.Sprintf("restarting pod %s, which an earlier template left unready", broken.Name)}
	}

	next := outdated[len(outdated)-1]
	delay := cmp.Or(cmp.Or(vc.Spec.UpdateStrategy.DelayedRollingUpdate, &v1alpha1.Delay{}).DelaySeconds, defaultDelaySeconds)
	// Timestamps are rounded down to the second; one more keeps the pause from falling short.
	if due := lastUpdate.Add(time.Duration(delay)*time.Second + time.Second); now.Before(due) {
		return rolloutStep{notBefore: due, reason: fmt.Sprintf("pod %s restarts at %s", next.Name, due.UTC().Format(time.RFC3339))}
	}
	return rolloutStep{restart: next, reason: fmt.Sprintf("restarting pod %s with the current template", next.Name)}
}

// brokenByRollout tells an unready pod that a bad template made, and that will never recover,
// from one that is unwell for a while: no ready pod shares its template, or it is the newest.
func brokenByRollout(pod *corev1.Pod, pods []*corev1.Pod) bool {
	proven := slices.ContainsFunc(pods, func(other *corev1.Pod) bool { return serving(other) && revision(other) == revision(pod) })
	newest := !slices.ContainsFunc(pods, func(other *corev1.Pod) bool {
		return other != pod && !other.CreationTimestamp.Before(&pod.CreationTimestamp)
	})
	return !proven || newest
}

func revision(pod *corev1.Pod) string { return pod.Labels[appsv1.StatefulSetRevisionLabel] }
