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

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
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

// restartPod takes a step of a DelayedRollingUpdate. Kubernetes does the other strategies.
func (c *varnishController) restartPod(ctx context.Context, owner *clusterOwner, s *snapshot, step rolloutStep) error {
	if step.restart == nil {
		return nil
	}
	// A restart empties a cache for good, so the server's state must lead to the same step.
	vc := s.vc
	set, err := c.statefulSets.Get(ctx, vc.Namespace, statefulSet.name(vc))
	if set == nil {
		return cmp.Or(err, controller.ErrStale)
	}
	list, err := c.Kube.CoreV1().Pods(vc.Namespace).List(ctx, metav1.ListOptions{LabelSelector: labels.Set(s.podLabels).String()})
	if err != nil {
		return err
	}
	listed := make([]*corev1.Pod, len(list.Items))
	for i := range list.Items {
		listed[i] = &list.Items[i]
	}
	pods, _ := podsOf(vc, s.podLabels, listed)
	again := nextStep(vc, set, pods, time.Now())
	if again.restart == nil || again.restart.UID != step.restart.UID {
		return controller.ErrStale
	}
	if err := owner.Confirm(ctx); err != nil {
		return err
	}
	if err := c.pods.Delete(ctx, again.restart, step.reason); err != nil {
		return err
	}
	c.Recorder.Event(vc, corev1.EventTypeNormal, "PodRestarted", step.reason)
	return nil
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
