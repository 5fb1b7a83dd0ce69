package varnish

import (
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

func TestNextStep(t *testing.T) {
	now := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	type pod struct {
		revision      string
		age           time.Duration
		unready, gone bool
	}
	old, warm, cold := pod{revision: "old", age: time.Hour}, pod{revision: "new", age: 61 * time.Second}, pod{revision: "new", age: 60 * time.Second}
	for _, test := range []struct {
		name    string
		pods    []pod
		restart string
		reason  string
	}{
		{"all are current", []pod{warm, warm, cold}, "", ""},
		{"the highest goes first, at once", []pod{old, old, old}, "pod-2", "with the current template"},
		{"the pause counts from creation", []pod{old, old, cold}, "", "pod-1 restarts at 2030-01-01T12:00:01Z"},
		{"the pause is over", []pod{old, old, warm}, "pod-1", "with the current template"},
		{"an unready new pod stops the rollout", []pod{old, old, {revision: "new", age: time.Hour, unready: true}}, "", "waiting for pod pod-2"},
		{"so does an old pod that is unwell", []pod{{revision: "old", age: time.Hour, unready: true}, old, warm}, "", "waiting for pod pod-0"},
		{"a missing pod", []pod{old, old}, "", "to be created"},
		{"a terminating pod", []pod{old, old, {revision: "old", gone: true}}, "", "to end"},
		{"a rollback replaces the broken pod first", []pod{warm, cold, {revision: "bad", unready: true}}, "pod-2", "left unready"},
	} {
		var pods []*corev1.Pod
		for i, p := range test.pods {
			built := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
				Name: fmt.Sprint("pod-", i), CreationTimestamp: metav1.NewTime(now.Add(-p.age)), Labels: map[string]string{appsv1.StatefulSetRevisionLabel: p.revision},
			}}
			if !p.unready {
				built.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
			}
			if p.gone {
				built.DeletionTimestamp = &metav1.Time{Time: now}
			}
			pods = append(pods, built)
		}
		vc := &v1alpha1.VarnishCluster{Spec: v1alpha1.VarnishClusterSpec{Replicas: new(int32(3))}}
		step, restart := nextStep(vc, &appsv1.StatefulSet{Status: appsv1.StatefulSetStatus{UpdateRevision: "new"}}, pods, now), ""
		if step.restart != nil {
			restart = step.restart.Name
		}
		if restart != test.restart || !strings.Contains(step.reason, test.reason) {
			t.Errorf("%s: restarts %q because %q, want %q because %q", test.name, restart, step.reason, test.restart, test.reason)
		}
	}
}
